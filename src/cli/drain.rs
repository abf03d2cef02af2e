//! `sluicegate drain`.

use std::{sync::Arc, time::Duration};

use clap::{ArgGroup, Args, builder::NonEmptyStringValueParser};
use futures::{FutureExt, future::BoxFuture};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    analysis::hide_analysis,
    context::{Context, Execute},
    flags::{Choices, Common, Gating, Why},
    rebalance::running_jobs,
    settings::STARTING,
};
use crate::{
    engine::{DrainWork, Drainer, Executor, Gatekeeper},
    lifecycle::{
        Conduct, Goal, Maintain, Rebalance,
        drain::{Request, Selection},
    },
    model::{Event, Key, LeftBehind, Node, Outcome, Result, Settings, Summary, Timing},
    platform::Platform,
    report::{
        hooks::{Hook, Hooks},
        json,
    },
};

/// The default time limit of `--on-drained`. It is long because that hook may patch a host.
const HOOK_TIMEOUT: Duration = Duration::from_secs(3600);
const REBALANCE_ALL: &str = "sluicegate rebalance --all --namespace '*'";

#[derive(Args)]
#[command(group(ArgGroup::new("selection").args(["nodes", "node_class", "node_pool"]).required(true).multiple(true)))]
#[command(mut_args(hide_analysis))]
pub struct Drain {
    /// Names of Nomad nodes, or their IDs or ID prefixes; they are drained one after another
    #[arg(value_name = "NODE", value_parser = NonEmptyStringValueParser::new(), conflicts_with_all = ["node_class", "node_pool"])]
    nodes: Vec<String>,
    /// Every ready node of this class
    #[arg(long, value_name = "CLASS", value_parser = NonEmptyStringValueParser::new())]
    node_class: Option<String>,
    /// Every ready node of this pool
    #[arg(long, value_name = "POOL", value_parser = NonEmptyStringValueParser::new())]
    node_pool: Option<String>,
    /// Let this job go down with its node, if it cannot move; can be repeated
    #[arg(long, value_name = "[NAMESPACE/]JOB", value_parser = NonEmptyStringValueParser::new())]
    force_job: Vec<String>,
    /// How long Nomad's own drain waits for batch jobs
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = deadline)]
    deadline: Duration,
    /// List each job, whether it can move and whether it would lose requests, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Drain every node again, even those that an earlier, unfinished run with --on-drained has done
    #[arg(long)]
    start_over: bool,
    /// End by spreading every job that has a spread block, as `rebalance --all` does
    #[arg(long)]
    rebalance: bool,
    /// Run for each node once it is empty, for up to 1h; sluicegate then waits for the node to be healthy, and makes it
    /// eligible again
    #[arg(long, env = "SLUICEGATE_ON_DRAINED", value_name = "COMMAND|URL", help_heading = "Hooks")]
    on_drained: Option<String>,
    #[command(flatten)]
    gating: Gating<STARTING>,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    common: Common,
}

struct Work<'a> {
    context: &'a Context,
    /// The hooks that run for each job that is moved. They lack `--on-finish`, which runs once for the whole drain.
    hooks: Hooks,
    /// The `--on-drained` hook and its time limit.
    on_drained: Option<(Hook, Duration)>,
}

impl Execute for Drain {
    fn common(&self) -> &Common {
        &self.common
    }

    fn only_tells(&self) -> bool {
        self.dry_run
    }

    fn choices(&self) -> Choices {
        self.gating.choices_to_start(&self.why)
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        context.warn_that_it_does_not_stay();
        context.refuse_batching("a drain")?;
        let (choices, prefix, keeper) = (self.choices(), &self.common.kv_prefix, &context.gatekeeper);
        let hook = self.on_drained.as_ref().filter(|text| !text.trim().is_empty());
        let hook = hook.map(|text| Hook::parse(text, "--on-drained", prefix)).transpose()?;
        let limit = choices.following.hooks.hook_timeout.filter(|limit| !limit.is_zero());
        let selection = Selection {
            names: self.nodes.clone(),
            class: self.node_class.clone(),
            pool: self.node_pool.clone(),
        };
        let digest = Sha256::digest(json!([selection.names, selection.class, selection.pool]).to_string());
        let request = Request {
            selection,
            forced: self.force_job.iter().cloned().collect(),
            dry_run: self.dry_run,
            has_hook: hook.is_some(),
            starts_over: self.start_over,
            soak: keeper.settings.resolve()?.policy.timing(Timing::default()).min_healthy,
            deadline: self.deadline,
        };
        let work = Work {
            context,
            hooks: Hooks { on_finish: None, ..choices.hooks(prefix)? },
            on_drained: hook.map(|hook| (hook, limit.unwrap_or(HOOK_TIMEOUT))),
        };
        let region = context.nomad.region_name().await?;
        let key = ["nomad.drain".into(), region, "default".into(), hex::encode(&digest[..8])];
        let drained =
            Drainer { keeper, nodes: Arc::new(context.nomad.clone()), work: &work, key }.run(request).await;
        if self.rebalance && drained.outcome == Outcome::Planned {
            return Ok(drained.hint(
                "afterwards it would rebalance every job that has a spread block, in every namespace",
            ));
        }
        if !self.rebalance || !matches!(drained.outcome, Outcome::Succeeded | Outcome::Unchanged) {
            return Ok(drained);
        }
        keeper.leave_behind(LeftBehind {
            what: "the nodes are drained, and the jobs are not all rebalanced".into(),
            hint: Some(format!("to go on, run: {REBALANCE_ALL}")),
        });
        let jobs = running_jobs(&context.nomad.in_namespace("*")).await?;
        let rebalanced = context.rebalance(jobs, &Rebalance::default(), &work.hooks).await;
        let message = format!("{}; {}", drained.message, rebalanced.message);
        Ok(match rebalanced.outcome.exit_code() {
            0 => Summary { message, ..drained },
            _ if rebalanced.outcome == Outcome::Frozen => {
                Summary { message, ..rebalanced }.hint(format!("after the freeze, run: {REBALANCE_ALL}"))
            }
            _ => Summary { message, ..rebalanced },
        })
    }
}

impl DrainWork for Work<'_> {
    fn move_job(&self, key: Key, ask: Maintain, is_quiet: bool) -> BoxFuture<'_, Summary> {
        self.context.change_job(key, Goal::Maintain(ask.into()), &self.hooks, is_quiet).boxed()
    }

    fn await_job(&self, key: Key) -> BoxFuture<'_, Summary> {
        let (Context { nomad, gatekeeper, printer, .. }, job) = (self.context, key.clone());
        let printer = printer.clone();
        let events = Arc::new(move |event: Event| printer.event_of_job(&job, event));
        let keeper =
            Gatekeeper { before_release: None, events, left_behind: Arc::default(), ..gatekeeper.clone() };
        let run = async move {
            Executor::new(keeper, nomad.locate(&key).await?).run(Goal::WaitIfRunning, Conduct::COMMAND).await
        };
        run.map(|result| result.unwrap_or_else(Summary::from)).boxed()
    }

    fn run_hook(&self, node: &Node) -> BoxFuture<'_, Result<(), String>> {
        let event = json::drained(node);
        Box::pin(async move {
            let Some((hook, limit)) = &self.on_drained else { return Ok(()) };
            hook.call(&event, *limit).await
        })
    }

    fn tell_of_job(&self, key: &Key, event: Event) {
        self.context.printer.event_of_job(key, event);
    }
}

/// Parses `--deadline`. Zero becomes one millisecond, because Nomad would read zero as no deadline.
fn deadline(text: &str) -> Result<Duration, String> {
    Settings::parse_duration(text).map(|time| time.max(Duration::from_millis(1)))
}

//! Sets up what a command works with, runs it until it ends or is stopped, and prints how it went.

use std::{
    fs::File,
    io,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::future::join_all;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{
    config::Config,
    flags::{Choices, Common, DEFAULT_PREFIX},
    limits::{Limits, no_resources},
    platforms::{DockerFlags, KubernetesFlags},
};
use crate::{
    consul::{Consul, Session, store::Store},
    engine::Gatekeeper,
    input::off_thread,
    model::{Error, Holder, LeftBehind, Outcome, Result, Secrets, Summary, plain, suggest_commands_with},
    platform::nomad::Nomad,
    report::{
        Format, Printer,
        hooks::Listener,
        output::{self, Stream},
    },
};

/// The time that hooks still get after `--timeout` has passed, so that `--on-finish` can report the timeout.
const HOOK_GRACE: Duration = Duration::from_secs(5);
/// The time that the final output still gets after a timeout or a signal.
const OUTPUT_GRACE: Duration = Duration::from_secs(1);

/// The connections, the gatekeeper and the printer that a command works with.
#[derive(Clone)]
pub struct Context {
    pub nomad: Nomad,
    pub kubernetes: KubernetesFlags,
    pub docker: DockerFlags,
    pub gatekeeper: Gatekeeper,
    pub printer: Arc<Printer>,
    /// The job's name in its stack, if this context is for one job of `apply`.
    pub member: Option<String>,
    /// The Consul session of every store that was opened. They are closed however the command ends.
    pub sessions: Arc<Mutex<Vec<Session>>>,
}

impl Context {
    /// Opens a store in another Consul than the gatekeeper's, and has its session closed when the command ends.
    pub fn open_store(&self, consul: &Consul) -> Store {
        let store = Store::new(consul, &self.gatekeeper.store.prefix);
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner).push(store.session.clone());
        store
    }
}

/// A command that talks to a cluster.
pub trait Execute {
    /// Whether the command runs until it is stopped. A signal then counts as a success.
    const IS_SERVICE: bool = false;

    fn common(&self) -> &Common;

    fn choices(&self) -> Choices {
        Choices::default()
    }

    /// Whether the command's only result is what it prints. Such a command fails if its output cannot be written.
    fn only_tells(&self) -> bool {
        false
    }

    /// Whether a dry run that finds something to do gets an exit code of its own, as `--detailed-exitcode` asks.
    fn tells_drift(&self) -> bool {
        false
    }

    /// Does the command's work. A signal or a timeout drops the future, which must be safe at any point, just as the
    /// death of the process is.
    async fn execute(&self, context: &Context) -> Result<Summary>;
}

pub fn run(name: &str, command: &impl Execute, config: &Config) -> Outcome {
    let common = command.common();
    if common.verbose {
        let layer = tracing_subscriber::fmt::layer().with_writer(|| Stream::Err).with_target(false);
        let ours = Targets::new().with_target("sluicegate", tracing::Level::DEBUG);
        tracing_subscriber::registry().with(layer).with(ours).init();
    }
    // The log lines of `--verbose` would break up a block that is redrawn in place, so plain lines are used.
    let format = if common.verbose && common.output == Format::Text { Format::Plain } else { common.output };
    if common.kv_prefix != DEFAULT_PREFIX {
        suggest_commands_with(vec!["--kv-prefix".into(), common.kv_prefix.clone()]);
    }
    let secrets = Secrets::default();
    let printer = Arc::new(Printer::new(format, secrets.clone(), common.no_color));
    block_on(command.choices().following.timeout, async |limits| {
        let result = attempt(name, command, &printer, &secrets, limits).await;
        let summary = result.unwrap_or_else(|error| config.blame(error).into());
        finish(&printer, &summary, command.only_tells(), limits).await
    })
}

/// Prints a summary and returns the outcome, for a command that needs no cluster.
pub fn tell(summary: &Summary) -> Outcome {
    let printer = Printer::new(Format::Plain, Secrets::default(), false);
    block_on(None, async |limits| finish(&printer, summary, true, limits).await)
}

fn block_on(timeout: Option<Duration>, work: impl AsyncFnOnce(&mut Limits) -> Outcome) -> Outcome {
    let run = || -> Result<Outcome> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(no_resources)?;
        let result = runtime.block_on(async { Ok(work(&mut Limits::start(timeout)?).await) });
        // Do not wait for the runtime's threads: a read of stdin or a name lookup may still be blocked.
        runtime.shutdown_background();
        result
    };
    run().unwrap_or_else(|error| {
        let _ = io::Write::write_all(&mut io::stderr(), format!("error: {}\n", error.with_hint()).as_bytes());
        Outcome::Unavailable
    })
}

async fn finish(printer: &Printer, summary: &Summary, only_tells: bool, limits: &mut Limits) -> Outcome {
    let written = limits.within(OUTPUT_GRACE, async {
        printer.finish(summary).await;
        output::stdout_error().inspect(|error| {
            let what = if only_tells { "error" } else { "warning" };
            Stream::Err.send(format!("{what}: cannot write to stdout: {error}\n"));
        });
        output::flushed().await;
    });
    match (written.await, output::stdout_error()) {
        _ if !only_tells || summary.outcome.exit_code() != 0 => summary.outcome,
        (Err((outcome, _)), _) => outcome,
        (_, Some(_)) => Outcome::Unavailable,
        (Ok(()), None) => summary.outcome,
    }
}

async fn attempt<C: Execute>(
    name: &str,
    command: &C,
    printer: &Arc<Printer>,
    secrets: &Secrets,
    limits: &mut Limits,
) -> Result<Summary> {
    let (context, listener) =
        match limits.within(Duration::ZERO, set_up(name, command, printer, secrets)).await {
            Ok(set_up) => set_up?,
            Err((outcome, why)) => {
                let summary = LeftBehind::default().summary(outcome, &format!("{why} while opening a file"));
                return Ok(
                    summary.hint("check that no file among the flags is a pipe with nobody at its other end")
                );
            }
        };
    let gatekeeper = &context.gatekeeper;
    let work = async { Box::pin(context.stay(command.execute(&context).await?)).await };
    let result = match limits.within(Duration::ZERO, work).await {
        Ok(Ok(summary)) if summary.outcome == Outcome::Planned && command.tells_drift() => {
            Ok(Summary { outcome: Outcome::Drifted, ..summary })
        }
        Ok(result) => result,
        Err(_) if C::IS_SERVICE && command.only_tells() => Ok(Summary::new(Outcome::Succeeded, "stopped")),
        Err(_) if C::IS_SERVICE => Ok(Summary::new(
            Outcome::Succeeded,
            "stopped; its rollouts are held until another supervisor takes them",
        )),
        Err((outcome, why)) => Ok(gatekeeper.stopped(outcome, &why)),
    };
    let sessions = context.sessions.lock().unwrap_or_else(PoisonError::into_inner).clone();
    join_all(sessions.iter().map(Session::close)).await;
    if !limits.was_signalled() {
        let summary = result.clone().unwrap_or_else(Summary::from);
        if let Err((_, why)) = limits.within(HOOK_GRACE, listener.finish(&summary)).await {
            gatekeeper.warn(format!("stopped before the hooks had finished: {why}"));
        }
    }
    result
}

async fn set_up(
    name: &str,
    command: &impl Execute,
    printer: &Arc<Printer>,
    secrets: &Secrets,
) -> Result<(Context, Arc<Listener>)> {
    let (common, choices) = (command.common(), command.choices());
    if let Some(path) = choices.following.report() {
        let open = move || {
            File::options().create(true).append(true).open(&path).map_err(|error| {
                Error::usage(format!("cannot write the report {}: {error}", path.display()))
                    .hint("check the path given to --report")
            })
        };
        printer.report_to(off_thread(open).await?);
    }
    let (connections, known) = (common.connections.clone(), secrets.clone());
    let (nomad, consul) = off_thread(move || connections.open(&known)).await?;
    let (flags, known) = (choices.analysis.clone(), secrets.clone());
    let (analysis, prometheus) =
        off_thread(move || Ok((flags.settings()?, flags.prometheus.open(&known)?))).await?;
    let sink = printer.clone();
    let hooks = choices.hooks(&common.kv_prefix)?;
    let listener = Listener::new(hooks, secrets.clone(), Arc::new(move |event| sink.event(event)));
    let occasion =
        choices.why.map(|why| why.labels.occasion(&common.actor(), why.reason.as_ref())).transpose()?;
    let gatekeeper = Gatekeeper {
        occasion: occasion.unwrap_or_default().into(),
        identity: Holder {
            who: plain(&common.actor()),
            command: name.into(),
            pid: std::process::id(),
            ..Holder::default()
        },
        settings: analysis.over(choices.settings),
        prometheus,
        before_release: listener.before_release(),
        skips_hook: choices.skips_hook,
        take_over: choices.take_over,
        ignores_freeze: choices.ignores_freeze,
        events: listener.events(),
        ..Gatekeeper::new(Store::new(&consul, &common.kv_prefix), secrets.clone())
    };
    let (kubernetes, docker) = (common.kubernetes.clone(), common.docker.clone());
    let (printer, sessions) = (printer.clone(), Arc::new(Mutex::new(vec![gatekeeper.store.session.clone()])));
    Ok((Context { nomad, kubernetes, docker, gatekeeper, printer, member: None, sessions }, listener))
}

//! `sluicegate audit`, and the flags that it shares with `supervise --audit`.

use std::time::Duration;

use clap::Args;

use super::{
    context::{Context, Execute},
    flags::Common,
    platforms::PlatformFlags,
};
use crate::{
    audit::Rules,
    engine::{Auditor, Untagger},
    model::{LeftBehind, Outcome, Result, Settings, Summary},
    report::{Format, Log},
};

#[derive(Args)]
pub struct Audit {
    /// Remove the catalog entries of ended instances and of dead nodes, once they are proven stale, and the version
    /// tags of jobs that have been stopped for a day
    #[arg(long)]
    fix: bool,
    /// Show what --fix would remove, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also list the strangers: catalog entries that cannot be proven to belong to this platform
    #[arg(long)]
    strangers: bool,
    /// Let --fix remove this entry, which --strangers lists
    #[arg(long, value_name = "[NODE/]ID")]
    remove_stranger: Vec<String>,
    #[command(flatten)]
    platforms: PlatformFlags,
    #[command(flatten)]
    flags: AuditFlags,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct AuditFlags {
    /// How long after its instance has ended an entry may be removed
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = Settings::parse_duration, help_heading = "Audit")]
    orphan_after: Duration,
    /// How long an instance or a node may take to reach Consul
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = Settings::parse_duration, help_heading = "Audit")]
    join_timeout: Duration,
    /// How long a node may be down before that is a finding
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = Settings::parse_duration, help_heading = "Audit")]
    node_down_after: Duration,
    /// How many further reads must agree before a removal
    #[arg(long, value_name = "N", default_value = "2", value_parser = clap::value_parser!(u32).range(1..=1000), help_heading = "Audit")]
    confirmations: u32,
    /// The time between those reads
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = interval, help_heading = "Audit")]
    interval: Duration,
    /// Remove nothing if there is more than this to remove [default: the larger of 10 and 10% of the platform's
    /// entries]
    #[arg(long, value_name = "N", help_heading = "Audit")]
    max_removals: Option<usize>,
    /// Also remove a node from Consul and from the platform, if both call it dead
    #[arg(long, help_heading = "Audit")]
    remove_nodes: bool,
    /// Remove a stale entry even if it is its service's last passing one
    #[arg(long, help_heading = "Audit")]
    remove_last: bool,
    /// Where a node's Consul agent is; '*=https://{address}:8501' stands for every node [default, without a token
    /// or client key: its address, with the scheme and port of --consul-addr]
    #[arg(long, value_name = "NODE=URL", value_parser = assignment, help_heading = "Audit")]
    agent_addr: Vec<(String, String)>,
}

impl AuditFlags {
    pub fn rules(&self, fix: bool) -> Rules {
        let Self {
            orphan_after,
            join_timeout,
            node_down_after,
            confirmations,
            interval,
            max_removals,
            remove_nodes,
            remove_last,
            ..
        } = *self;
        let agents = self.agent_addr.iter().cloned().collect();
        Rules {
            orphan_after,
            join_timeout,
            node_down_after,
            confirmations,
            interval,
            max_removals,
            remove_nodes,
            remove_last,
            agents,
            fix,
            ..Rules::default()
        }
    }
}

impl Execute for Audit {
    fn common(&self) -> &Common {
        &self.common
    }

    fn only_tells(&self) -> bool {
        true
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        let Context { gatekeeper, printer, .. } = context;
        let rules = Rules {
            dry_run: self.dry_run,
            strangers: self.remove_stranger.clone(),
            ..self.flags.rules(self.fix || self.dry_run)
        };
        let log = Log::new(self.common.output == Format::Json, gatekeeper.secrets.clone());
        if !rules.fix && (rules.remove_nodes || rules.remove_last || !rules.strangers.is_empty()) {
            log.warn("nothing is removed without --fix");
        }
        if rules.fix && !rules.dry_run {
            gatekeeper.leave_behind(LeftBehind {
                what: "any removal that it made is logged above".into(),
                hint: None,
            });
        }
        let platforms = self.platforms.open(context).await?;
        let untagger = rules.fix.then(|| Untagger::new(platforms.clone(), log.clone(), rules.dry_run));
        let mut report =
            Auditor::new(&gatekeeper.store, &gatekeeper.secrets, log, platforms, rules).once().await?;
        if let Some(mut untagger) = untagger {
            report.untagged = untagger.round(|_| true).await;
        }
        if !self.strangers {
            report.strangers.clear();
        }
        printer.audit(&report);
        Ok(Summary::new(if report.is_clean() { Outcome::Succeeded } else { Outcome::Failed }, ""))
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    Some(Settings::parse_duration(text)?)
        .filter(|time| *time >= Duration::from_millis(100))
        .ok_or_else(|| "expected at least 100ms".into())
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(node, address)| (node.into(), address.into()))
        .ok_or("expected NODE=URL, such as node-a=10.0.0.5:8500")
}

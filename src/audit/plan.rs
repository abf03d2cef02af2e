//! The user's rules, and which removals they allow.

use std::{collections::BTreeMap, time::Duration};

use super::{
    ledger::Case,
    mismatch::{Class, Remedy},
};
use crate::model::{CheckStatus, Entry};

/// Without `--max-removals`, the limit on removals is a tenth of the platforms' entries, but at least this.
const LEAST_LIMIT: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub orphan_after: Duration,
    pub join_timeout: Duration,
    pub node_down_after: Duration,
    pub confirmations: u32,
    pub interval: Duration,
    pub fix: bool,
    pub dry_run: bool,
    pub max_removals: Option<usize>,
    pub remove_nodes: bool,
    pub remove_last: bool,
    /// The strangers that the user wants removed, each as `ID` or `NODE/ID`.
    pub strangers: Vec<String>,
    /// The addresses of agents, by node.
    pub agents: BTreeMap<String, String>,
}

impl Rules {
    pub fn grace(&self, class: Class) -> Duration {
        match class {
            Class::Orphan => self.orphan_after,
            Class::JoinFailure => self.join_timeout,
            Class::NodeDown => self.node_down_after,
            Class::Stranger => Duration::ZERO,
        }
    }

    /// Whether the rules ask for this case's entry or host to be removed, once the case is confirmed.
    pub fn wants(&self, Case { mismatch, .. }: &Case) -> bool {
        self.fix
            && match (&mismatch.remedy, &mismatch.entry) {
                (Remedy::RemoveEntry, Some(entry)) => {
                    mismatch.class != Class::Stranger || self.strangers.iter().any(|name| names(name, entry))
                }
                (Remedy::RemoveHost(..), _) => self.remove_nodes,
                _ => false,
            }
    }

    /// The removals that are due, entries before nodes, or why all are refused. Removals that are not due yet count
    /// against the limit too, or a mass removal could get past it a few at a time.
    pub fn plan<'a>(&self, cases: &'a [Case], ours: usize) -> Result<Vec<&'a Case>, String> {
        let mut wanted: Vec<&Case> = cases.iter().filter(|case| self.wants(case)).collect();
        let limit = self.max_removals.unwrap_or(LEAST_LIMIT.max(ours / 10));
        if wanted.len() > limit {
            return Err(format!(
                "nothing is removed: {} removals are more than the limit of {limit}; if the evidence is right, raise --max-removals",
                wanted.len()
            ));
        }
        wanted.retain(|case| case.is_confirmed || self.dry_run && case.grace_left.is_zero());
        // An agent takes a sidecar away with its service, so the sidecar goes first, to be checked and logged.
        wanted.sort_by_key(|case| {
            case.mismatch.entry.as_ref().map_or(2, |entry| u8::from(!entry.id.ends_with("-sidecar-proxy")))
        });
        Ok(wanted)
    }

    /// Whether `entry` must stay because clients find it, and none of the service's `others` is as healthy.
    pub fn protects<'a>(&self, entry: &Entry, mut others: impl Iterator<Item = &'a Entry>) -> bool {
        // Clients that look up a service get the entries that warn, too.
        let is_found = |entry: &Entry| entry.checks.iter().all(|check| check.status != CheckStatus::Critical);
        let passes = |entry: &Entry| entry.checks.iter().all(|check| check.status == CheckStatus::Passing);
        !self.remove_last
            && is_found(entry)
            && !others.any(|other| passes(other) || is_found(other) && !passes(entry))
    }
}

/// Whether `name`, written as `ID` or `NODE/ID`, means this entry.
pub fn names(name: &str, entry: &Entry) -> bool {
    name == entry.id
        || name.strip_prefix(&entry.node).and_then(|rest| rest.strip_prefix('/')) == Some(&entry.id)
}

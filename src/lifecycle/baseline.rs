//! Keeps a version that did not succeed from becoming the baseline of the next analysis.
//!
//! Such a rollout leaves two things to the next: the IDs of its instances, which are not compared with, and the record
//! of the last good version, in case none of that version's instances remains. A success clears both.

use std::collections::BTreeSet;

use crate::model::{
    ANALYSIS_METRICS, Analysis, Baselines, Change, InstanceId, Outcome, Phase, Record, Rule, TargetState,
    Version,
};

#[derive(Default)]
pub struct Leftovers {
    /// See `Memory::unproven`.
    pub unproven: BTreeSet<InstanceId>,
    /// See `Memory::earlier_baselines`.
    pub baselines: Baselines,
}

impl TargetState {
    /// Whether this job has ever been rolled out with success, under any version number, or needed no rollout.
    pub(super) fn is_proven(&self, version: &Version) -> bool {
        let mut twins = self.versions.iter().filter(|twin| twin.content.digest == version.content.digest);
        let needed_no_rollout =
            version.rollout.is_none() && !version.is_held && !self.capabilities.forgets_outcomes;
        needed_no_rollout || twins.any(|twin| twin.is_stable || twin.phase() == Some(&Phase::Succeeded))
    }

    pub(super) fn has_proven_version(&self) -> bool {
        self.versions.iter().any(|version| self.is_proven(version))
    }

    /// What the rollout on record, and a restart after it, leave to the next rollout.
    pub(super) fn leftovers(&self, stored: &Record) -> Leftovers {
        let mut left = Leftovers::default();
        for change in [Some(&stored.change), stored.without_version.as_deref()].into_iter().flatten() {
            if !self.has_succeeded_since(change) {
                left.add(change, self.version(change.version).is_some_and(|version| self.is_proven(version)));
            }
        }
        left
    }

    /// Its gatekeeper may have died before it could store the outcome.
    fn has_succeeded_since(&self, change: &Change) -> bool {
        let tells_of_record = change.failure.is_none() && change.maintenance.is_none();
        let is_a_success = |version: &Version| {
            version.is_stable
                && (version.number > change.version || version.number == change.version && tells_of_record)
        };
        change.outcome == Some(Outcome::Succeeded)
            || change.hands_back()
            || self.versions.iter().any(is_a_success)
    }
}

impl Leftovers {
    fn add(&mut self, change: &Change, is_proven: bool) {
        let memory = &change.memory;
        self.unproven.extend(memory.unproven.iter().cloned());
        // A restart or a scaling that was cut short says nothing against the job.
        if !is_proven {
            let failed = change.failure.iter().flat_map(|failure| &failure.instances);
            self.unproven.extend(memory.analysed.iter().chain(&memory.released).chain(failed).cloned());
        }
        for (group, earlier) in &memory.earlier_baselines {
            self.baselines.entry(group.clone()).or_default().extend(earlier.clone());
        }
        let text = change.settings.0.get(ANALYSIS_METRICS);
        let analysis =
            text.and_then(|text| Analysis::read(&mut serde_json::Deserializer::from_str(text)).ok());
        for metric in analysis.iter().flat_map(|analysis| &analysis.metrics) {
            let Rule::Rate(rate) = &metric.rule else { continue };
            for (group, known) in &memory.baselines {
                if let Some(requests) = known.get(&metric.name) {
                    self.baselines.entry(group.clone()).or_default().insert(rate.definition(), *requests);
                }
            }
        }
    }
}

//! How a run ended, and whether its commands told the truth about that.

use super::{
    adapter::rollout_id,
    nomad::{Allocation, Check, Form, Job, JobVersion, NEW, Status},
    oracle::serving,
    process::Role,
    scenario::{FaultKind, Trouble},
    world::World,
};
use crate::{
    lifecycle::{Goal, Submit},
    model::{Outcome, Summary},
};

/// What must be the same with faults as without.
#[derive(Debug, PartialEq)]
pub struct Ending {
    /// Every version of the job, with the status of its deployment. A killed process can add a version that only sets a
    /// shutdown delay, and one that takes it away again. The steps of a revert depend on what had been replaced by
    /// then. So those versions are left out, here and in the version numbers.
    pub versions: Vec<(Job, Status)>,
    /// The version, outcome and reverted version of each rollout.
    pub history: Vec<(u64, Option<Outcome>, Option<u64>)>,
    /// The exit codes of the same command once more, and of `wait --version` for the scenario's version.
    pub afterwards: Vec<u8>,
}

impl World {
    /// Has the oracle check that a command's exit was truthful, above all that exit 0 means that the work is done.
    pub fn judge_exit(&mut self, id: usize, summary: &Summary) {
        let process = &self.processes[id];
        let seen = self
            .nomad
            .versions
            .get(process.looked_at)
            .filter(|version| {
                version.status != Status::Running && self.nomad.versions.len() == process.looked_at + 1
            })
            .map(|version| version.job);
        if matches!(summary.outcome, Outcome::Failed | Outcome::Unplaced)
            && process.has_started
            && (self.oracle.meddled_at.is_empty() || process.rollout == rollout_id(process.looked_at))
            && process.role != Role::Watcher
            && !summary.message.contains("stopped gating")
            && seen.is_some_and(|job| job != job.plain() && !job.is_delay_step && !job.is_stopped)
        {
            let says = |hint: &String| hint.contains("still has") || hint.contains("sluicegate gate");
            self.oracle
                .check("a failure says what it leaves borrowed", summary.hint.as_ref().is_some_and(says));
        }
        let job = self.nomad.latest().map(|latest| latest.job).filter(|job| job.count > 0);
        let is_excused =
            self.scenario.flag("ignore_check").or(self.scenario.flag("ignore_service")).is_some();
        if summary.message.starts_with("no change to") && job.is_some() && !process.is_ungated && !is_excused
        {
            self.oracle
                .check("a job that is said to need no change serves", !serving(&self.nomad).is_empty());
        }
        if summary.outcome != Outcome::Succeeded
            || process.role == Role::Watcher
            || process.is_ungated
            || process.is_override && !process.has_started
        {
            return;
        }
        self.oracle
            .check("a success names its version", summary.released_version.is_some() || process.is_override);
        let Some(version) = summary.released_version.map(|version| version as usize) else { return };
        let is_done = self.nomad.versions[version].status == Status::Successful
            || version + 1 < self.nomad.versions.len();
        self.oracle.check("exit 0 comes after the last deployment has ended", is_done);
    }

    /// Runs the scenario until nothing more happens. An error says what is wrong.
    pub fn play(&mut self) -> Result<Ending, String> {
        self.settle()?;
        if self.scenario.maintenance.is_some() {
            let history = vec![(0, self.maintenance_end(), None)];
            return self.check_rules().map(|()| Ending {
                versions: Vec::new(),
                history,
                afterwards: Vec::new(),
            });
        }
        let (all, made) = (&self.nomad.versions, self.nomad.versions.len());
        let is_planned =
            self.scenario.surges() || self.scenario.delays() || self.scenario.changes_only_a_check;
        let is_step = |number: usize| {
            all[number - usize::from(self.oracle.hand_backs.contains(&number))].job.is_delay_step
        };
        let is_aside = |number: usize| {
            is_step(number) || is_planned && (1..made - 1).contains(&number) && all[number].job.content == 1
        };
        let renumbered =
            |number: u64| (0..number).filter(|earlier| !is_aside(*earlier as usize)).count() as u64;
        let versions: Vec<(Job, Status)> = (0..made)
            .filter(|number| !is_aside(*number))
            .map(|number| {
                let JobVersion { mut job, status, .. } = all[number];
                job.temporary.marker = job.temporary.marker.and(Some(0));
                (if job.content == 1 { job.plain() } else { job }, status)
            })
            .collect();
        let history = self.consul.history.values().filter(|past| !is_step(past.version as usize));
        let mut history: Vec<_> = history
            .map(|past| (renumbered(past.version), past.outcome, past.reverts.map(renumbered)))
            .collect();
        history.dedup_by(|later, earlier| is_planned && later == earlier);
        let new = all.iter().position(|version| version.job.content == NEW);
        let has_failed = self.consul.record.as_ref().is_some_and(|record| record.change.failure.is_some());
        let is_given_back = all.last().is_some_and(|last| {
            last.job == last.job.plain()
                || last.status != Status::Successful && !last.job.is_delay_step
                || has_failed
                || self.has_an_extra_to_keep()
        });
        self.oracle.check("only a failure leaves temporary values", is_given_back);

        let (mut afterwards, first_end) = (Vec::new(), self.people.ends.len());
        self.is_calm = true;
        let is_the_files = versions.last().is_some_and(|(job, _)| {
            job.count == self.scenario.count && (job.form != Form::Manual || self.scenario.is_native)
        });
        if is_the_files && !self.has_lost_records() && !self.people.has_met_a_stranger {
            self.start_run(Role::Watcher, Submit::default());
            self.settle()?;
            self.oracle.check("a second run changes nothing", self.nomad.versions.len() == made);
        }
        let reverted = new.filter(|_| {
            versions.last().is_some_and(|(job, status)| job.content == 1 && *status == Status::Successful)
        });
        if let Some(version) = reverted.filter(|_| !self.has_lost_records()) {
            let request = self.request("wait", Goal::Wait { version: Some(version as u64) }, false, false);
            self.spawn(Role::Watcher, request, None);
            self.settle()?;
        }
        let watchers =
            self.people.ends[first_end..].iter().filter(|(id, _)| self.processes[*id].role == Role::Watcher);
        afterwards.extend(watchers.map(|(_, summary)| summary.outcome.exit_code()));
        self.oracle.check(
            "the oracle has had something to judge",
            self.oracle.has_seen_a_release()
                || versions.iter().any(|(_, status)| *status != Status::Successful),
        );
        self.check_rules().map(|()| Ending { versions, history, afterwards })
    }

    /// Whether an extra instance must stay, because it stands in for one that was let through and does not serve.
    pub fn has_an_extra_to_keep(&self) -> bool {
        let version = self.nomad.versions.len() - 1;
        let job = self.nomad.versions[version].job;
        let is_bad = |(id, it): (usize, &Allocation)| {
            it.is_live()
                && it.slot < job.count
                && self.oracle.is_exempt(version, id)
                && (it.check != Check::Passing || it.has_had_a_fault)
        };
        job.temporary.extra > 0 && self.nomad.members(version).any(is_bad)
    }

    pub fn check_rules(&mut self) -> Result<(), String> {
        let is_closed = self.consul.progress.as_ref().is_none_or(|progress| progress.outcome.is_some());
        self.oracle.check("no progress is left open", is_closed);
        match self.oracle.violations.first() {
            Some(violation) => Err(format!("it is not true that {violation}")),
            None => Ok(()),
        }
    }

    pub fn settle(&mut self) -> Result<(), String> {
        let has_ended = self.run_until(|world| world.is_quiet() || !world.oracle.violations.is_empty());
        has_ended.then_some(()).ok_or_else(|| "it never ends".into())
    }

    /// The outcome of each gatekeeper that saw the last rollout to its end, other than a person's command.
    pub fn outcomes(&self) -> Vec<(Outcome, bool)> {
        let ends = self.people.ends.iter().map(|(id, summary)| (&self.processes[*id], summary.outcome));
        let gated = ends.filter(|(process, _)| {
            // A second run that only waits for the job to serve has no rollout.
            !process.rollout.is_empty() && !process.is_override && process.role != Role::Watcher
        });
        let is_final = |outcome: Outcome| {
            matches!(outcome, Outcome::Succeeded | Outcome::Failed | Outcome::Reverted | Outcome::Unplaced)
        };
        gated
            .filter(|(_, outcome)| is_final(*outcome))
            .map(|(process, outcome)| (outcome, process.was_disturbed))
            .collect()
    }

    /// Whether the faults may rightly have changed how the scenario ends. The oracle's rules hold all the same.
    pub fn may_end_otherwise(&self) -> bool {
        // A job that only passes because of a flag is not handed back to Nomad's own health tracking.
        let relies_on_a_flag =
            self.has_had(&[
                FaultKind::Relapse,
                FaultKind::Deregistration,
                FaultKind::TaskRestart,
                FaultKind::Flap,
            ]) && self.scenario.flag("ignore_check").or(self.scenario.flag("ignore_service")).is_some();
        // With these settings, Nomad ends the deployment at a moment that the gatekeeper does not control.
        let races_a_promotion = self.scenario.is_native
            && self.scenario.auto_promote
            && self.scenario.trouble == Trouble::CriticalOncePromoted;
        relies_on_a_flag
            || races_a_promotion
            || self.people.has_lost_an_override
            || self.people.has_lost_a_restart
            || self.people.has_met_a_stranger
            || self.has_had(&[FaultKind::LostKv])
                && self.processes.iter().filter(|process| process.role != Role::Watcher).count() > 1
    }
}

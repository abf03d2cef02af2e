//! People who use Nomad's own commands beside a change, and then run the commands that we print.
//!
//! They change how a scenario ends, so such a run is held to the rules alone, and must come to rest.

use fastrand::Rng;

use super::{
    nomad::{Form, Job},
    oracle::Rules,
    process::Role,
    scenario::{Fault, FaultKind, Person, Scenario},
    world::World,
};
use crate::{
    lifecycle::{Back, Goal, Onward, OverrideRequest, Submit},
    model::{Settings, Verb},
};

/// How many of sluicegate's hints a person follows in a row.
const MOST_HINTS: usize = 3;

impl Scenario {
    /// Adds one or two of Nomad's own commands as faults. `requests` are the labels of an undisturbed run's requests.
    pub fn draw_meddling(&mut self, rng: &mut Rng, requests: &[&'static str]) {
        use FaultKind::*;
        for _ in 0..rng.usize(1..=2) {
            let kind =
                [Scaling, Scaling, NomadRevert, NomadRevert, JobStop, GarbageCollection][rng.usize(..6)];
            let request = rng.usize(..requests.len());
            let at = requests[request];
            let nth = requests[..=request].iter().filter(|label| **label == at).count();
            self.faults.push(Fault { at, nth, kind, lasts: 1 });
        }
    }
}

impl World {
    pub fn meddle(&mut self, kind: FaultKind) {
        let (Some(latest), next) = (self.nomad.latest().cloned(), self.nomad.versions.len()) else { return };
        match kind {
            FaultKind::GarbageCollection => return self.nomad.collect_garbage(),
            // Nomad refuses to scale during a deployment, and an autoscaler tries again.
            FaultKind::Scaling if latest.is_active() || latest.job.is_stopped => {
                return self.people.wants_to_scale = true;
            }
            FaultKind::Scaling => {
                let total = latest.job.total();
                let count = if total > 1 && self.rng.bool() { total - 1 } else { total + 1 };
                let is_revert =
                    self.consul.record.as_ref().is_some_and(|record| record.change.revert.is_some());
                let is_settled = latest.is_stable || is_revert;
                self.scale(count);
                // If the change has ended by the time that anyone looks, the scaling has only the job's own settings.
                self.oracle.rules.entry(next).and_modify(|rules| {
                    *rules = Rules {
                        may_revert: rules.may_revert || is_settled && self.scenario.auto_revert,
                        ..rules.or(&Rules::plain(&self.scenario))
                    }
                });
            }
            FaultKind::NomadRevert if next > 1 => {
                let to = self.rng.usize(..next - 1);
                // Settings stay with a job only as far as its record can tell that it is the same.
                let rules = Rules::plain(&self.scenario)
                    .or(&Rules::with_flags(&self.scenario))
                    .or(&self.oracle.rules[&(next - 1)]);
                let job = self.nomad.versions[to].job;
                self.register(job, next, Rules { may_revert: true, ..rules }).unwrap();
                // Nomad's revert may make the very version that sluicegate would have made next.
                let gives_back = latest.job.form == Form::Borrowed
                    && job != latest.job
                    && job == Job { form: job.form, ..latest.job.plain() };
                if gives_back && (latest.is_stable || latest.job.is_delay_step && to == next - 2) {
                    self.oracle.hand_backs.insert(next);
                }
            }
            FaultKind::JobStop if !latest.job.is_stopped => {
                self.register(Job { is_stopped: true, ..latest.job }, next, Rules::default()).unwrap();
            }
            _ => return,
        }
        let made = self.nomad.versions[next].job;
        self.oracle.meddled_at.push(self.now);
        // The rollout that the scenario's person was to steer is gone.
        self.people.is_done = true;
        self.transcript
            .iter_mut()
            .for_each(|lines| lines.push((self.now, format!("!! version {next} is {made:?}"))));
        // The model's own health tracking has no deadline, so the trouble is mended to let the deployment end.
        if made.form == Form::Own {
            self.nomad.mend(&self.scenario, self.now);
        }
    }

    /// Lets a refused scaling be tried again. It is called before a request, when a change is between two steps.
    pub fn let_autoscaler_try(&mut self) {
        if self.people.wants_to_scale && self.rng.bool() {
            self.people.wants_to_scale = false;
            self.meddle(FaultKind::Scaling);
        }
    }

    pub fn play_meddled(&mut self) -> Result<(), String> {
        self.settle()?;
        self.people.wants_to_scale = false;
        for _ in 0..MOST_HINTS {
            if self.scenario.person != Person::Nothing || self.rng.bool() {
                self.nomad.mend(&self.scenario, self.now);
            }
            if !self.follow_a_hint() {
                break;
            }
            self.settle()?;
        }
        // Whatever has happened, `gate` puts the records in order.
        self.is_calm = true;
        self.start_gate(Role::Watcher, true, |_| {});
        self.settle()?;
        self.check_rules()
    }

    /// Runs one of the commands that the last hint names. Returns whether there was any.
    fn follow_a_hint(&mut self) -> bool {
        let hint = self.people.ends.last().and_then(|(_, summary)| summary.hint.clone()).unwrap_or_default();
        let named = ["sluicegate gate web", "abort web --revert", "--redeploy", "rollback web"]
            .into_iter()
            .filter(|it| hint.contains(it));
        match self.rng.choice(Vec::from_iter(named)) {
            Some("--redeploy") if self.scenario.maintenance.is_none() => {
                self.start_run(Role::Pipeline, Submit { redeploy: true, ..Submit::default() })
            }
            Some("abort web --revert") => {
                self.oracle
                    .rules
                    .entry(self.nomad.versions.len() - 1)
                    .and_modify(|rules| rules.may_revert = true);
                let asked = OverrideRequest {
                    verb: Verb::Abort,
                    instances: Vec::new(),
                    revert: true,
                    by: "ana".into(),
                    reason: None,
                    rollout: None,
                };
                let request = self.request("abort", Goal::Override(asked, Onward::IfAlone), false, true);
                self.spawn(Role::Person, request, None);
            }
            Some("rollback web") => {
                return self.start_rollback(&Back::ToPrevious, Settings::default()).is_ok();
            }
            Some(_) => self.start_gate(Role::Pipeline, true, |_| {}),
            None => return false,
        }
        true
    }
}

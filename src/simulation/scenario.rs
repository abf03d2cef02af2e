//! What one run is about: the job, its settings, what is wrong with it, what people do, and the faults.
//!
//! Without its faults, a scenario has one possible end. No fault may change that end.

use fastrand::Rng;

use crate::{
    lifecycle::Onward,
    model::{Error, Purpose, Snapshot, TargetState},
};

pub type Millis = u64;

#[derive(Clone, Debug)]
pub struct Scenario {
    /// A restart or a move, in place of a new version. `trouble` then strikes the instance that is restarted or
    /// replaced.
    pub maintenance: Option<Purpose>,
    pub groups: usize,
    pub count: usize,
    pub max_parallel: usize,
    pub canary: usize,
    pub auto_promote: bool,
    pub auto_revert: bool,
    /// The job itself says `health_check = "manual"`.
    pub is_native: bool,
    pub is_system: bool,
    /// The job runs to its end, and has no deployment.
    pub is_batch: bool,
    /// A stack or a drain starts its commands, in place of a pipeline.
    pub has_parent: bool,
    /// Someone submits the job without sluicegate, for Nomad to judge, and gatekeepers adopt its deployment.
    pub is_adopted: bool,
    /// A plan finds no other node for the job.
    pub is_pinned: bool,
    pub is_first_version: bool,
    /// The new version has the same tasks as the one before it.
    pub changes_only_a_check: bool,
    /// The trouble only shows in the second pass.
    pub spares_first_pass: bool,
    /// A plan finds no place for an extra instance.
    pub is_full: bool,
    pub soak: Millis,
    pub healthy_deadline: Millis,
    pub flags: Vec<(&'static str, String)>,
    /// The settings in `flags` are given in the job's meta, and not on the command line.
    pub uses_meta: bool,
    pub hook: Hook,
    pub detaches: bool,
    pub may_write_kv: bool,
    pub trouble: Trouble,
    /// The instance of the first group that has the trouble.
    pub slot: usize,
    pub person: Person,
    pub onward: Onward,
    pub successor: Successor,
    pub supervisors: usize,
    /// A supervisor's own healthy deadline is shorter than any soak.
    pub has_unfit_supervisor: bool,
    /// If `run` dies before it submits, someone else submits another job.
    pub has_stranger: bool,
    pub faults: Vec<Fault>,
    /// Nobody starts a command unasked, and every message takes equally long.
    pub is_scripted: bool,
    /// Use the default protection against downtime. A script that sets neither this nor `zero_downtime` gets no
    /// temporary values, which keeps its story short.
    pub has_defaults: bool,
    /// Changes what the model reports, for a script about another platform or about a state that the model lacks.
    pub edit_target: fn(&mut TargetState),
    pub edit_snapshot: fn(&mut Snapshot),
    /// Every request with this label is answered with this error.
    pub refusal: Option<(&'static str, Error)>,
    /// How many of 100 requests to the new version fail, for an analysis. `None` if Prometheus is down.
    pub failures_of_new: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    None,
    Passes,
    FailsAtFirst,
    FailsForTheNewVersion,
}

/// What is wrong with the new version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    None,
    Critical,
    Warns,
    Unregistered,
    CrashesOnce,
    Crashes,
    MendedByRestart,
    CriticalOncePromoted,
    Unplaceable,
    /// After a restart in place, its entry goes on saying what it said.
    Stale,
}

/// What someone does while the instance with the trouble holds the rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Person {
    Nothing,
    Approves,
    Rejects,
    Aborts,
    AbortsAndReverts,
    /// Pauses the rollout, mends the instance, and later resumes.
    Pauses,
    /// Like `Pauses`, but with an override that only a later release knows in place of the pause.
    UsesALaterRelease,
    RunsAFix,
    /// Scales the job without sluicegate, and mends the instance.
    Scales,
}

/// What follows a command that was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    SameCommand,
    Gate,
    GateWithoutHook,
    Supervisor,
}

#[derive(Clone, Debug)]
pub struct Fault {
    /// The fault strikes at the `nth` request, of any process, that has this label.
    pub at: &'static str,
    pub nth: usize,
    pub kind: FaultKind,
    pub lasts: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    KillBefore,
    KillAfter,
    /// The process is stopped as by SIGTERM, so it gives up the lock.
    StopBefore,
    StopAfter,
    FreezeBefore,
    FreezeAfter,
    LostRequest,
    LostReply,
    SlowReply,
    NomadDown,
    ConsulDown,
    NomadStale,
    CatalogStale,
    ControlStale,
    LostKv,
    LostSession,
    /// Someone runs `gate --take-over`, with the same hook.
    SecondGatekeeper,
    Relapse,
    Deregistration,
    TaskRestart,
    Flap,
    /// This and the next three are what people do with Nomad's own commands.
    Scaling,
    NomadRevert,
    JobStop,
    GarbageCollection,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            maintenance: None,
            groups: 1,
            count: 3,
            max_parallel: 1,
            canary: 0,
            auto_promote: false,
            auto_revert: false,
            is_native: false,
            is_system: false,
            is_batch: false,
            has_parent: false,
            is_adopted: false,
            is_pinned: false,
            is_first_version: false,
            changes_only_a_check: false,
            spares_first_pass: false,
            is_full: false,
            soak: 2000,
            healthy_deadline: 40_000,
            flags: Vec::new(),
            uses_meta: false,
            hook: Hook::None,
            detaches: false,
            may_write_kv: true,
            trouble: Trouble::None,
            slot: 1,
            person: Person::Nothing,
            onward: Onward::IfAlone,
            successor: Successor::SameCommand,
            supervisors: 0,
            has_unfit_supervisor: false,
            has_stranger: false,
            faults: Vec::new(),
            is_scripted: false,
            has_defaults: false,
            edit_target: |_| {},
            edit_snapshot: |_| {},
            refusal: None,
            failures_of_new: None,
        }
    }
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        use {Person::*, Trouble::*};
        let (count, is_system) = (rng.usize(1..=4), rng.u8(..10) == 0);
        let person = pick_or(
            rng,
            3,
            Nothing,
            &[Approves, Rejects, Aborts, AbortsAndReverts, Pauses, UsesALaterRelease, RunsAFix, Scales],
        );
        let troubles = [
            Critical,
            Warns,
            Unregistered,
            CrashesOnce,
            Crashes,
            MendedByRestart,
            CriticalOncePromoted,
            Unplaceable,
        ];
        let supervisors = pick_or(rng, 2, 0, &[1, 2]);
        let successors =
            [Successor::SameCommand, Successor::Gate, Successor::GateWithoutHook, Successor::Supervisor];
        let mut scenario = Self {
            groups: pick_or(rng, 5, 1, &[2]),
            count,
            max_parallel: rng.usize(1..=2),
            canary: if is_system { 0 } else { pick_or(rng, 3, 0, &[1, count]) },
            auto_promote: rng.bool(),
            auto_revert: rng.bool(),
            is_native: !is_system && rng.u8(..5) == 0,
            is_system,
            is_first_version: rng.u8(..12) == 0,
            soak: rng.u64(500..=2000),
            healthy_deadline: if person == Nothing { 40_000 } else { 400_000 },
            uses_meta: rng.u8(..6) == 0,
            hook: pick_or(
                rng,
                3,
                Hook::None,
                &[Hook::Passes, Hook::Passes, Hook::FailsAtFirst, Hook::FailsForTheNewVersion],
            ),
            detaches: rng.u8(..10) == 0,
            trouble: if person == Nothing { pick_or(rng, 2, None, &troubles) } else { Critical },
            slot: rng.usize(..count),
            person,
            onward: pick_or(rng, 2, Onward::IfAlone, &[Onward::Follow, Onward::TakeOver]),
            successor: successors[rng.usize(..if supervisors > 0 { 4 } else { 3 })],
            supervisors,
            has_unfit_supervisor: rng.u8(..6) == 0,
            has_stranger: rng.bool(),
            ..Self::default()
        };
        if person != Nothing && scenario.hook == Hook::FailsForTheNewVersion {
            scenario.hook = Hook::Passes;
        }
        scenario.draw_flags(rng);
        if scenario.surges() && !scenario.is_first_version {
            scenario.slot += usize::from(scenario.canary == 0 && rng.bool());
        }
        if scenario.rolls_out_checks() && !scenario.is_first_version {
            scenario.changes_only_a_check = rng.u8(..3) == 0;
            scenario.spares_first_pass = rng.bool();
        }
        scenario
    }

    pub fn draw_flags(&mut self, rng: &mut Rng) {
        let ms = |time: Millis| format!("{time}ms");
        let on_failure = ["fail", "revert", "pause", "continue"][rng.usize(..4)];
        // If a person is to deal with the instance, no flag may make it count as good.
        let may_excuse = self.person == Person::Nothing;
        let flags = [
            (2, "min_healthy_time", ms(rng.u64(2500..=4000))),
            (6, "healthy_deadline", ms(self.healthy_deadline + 5000)),
            (6, "progress_deadline", ms(5 * self.healthy_deadline)),
            (if may_excuse { 12 } else { 0 }, "ignore_check", "alive".into()),
            (if may_excuse { 20 } else { 0 }, "ignore_service", "web".into()),
            (4, "allow_warning", "true".into()),
            (
                6,
                "min_available",
                self.count
                    .saturating_sub(
                        self.max_parallel + self.canary + 1
                            - rng.usize(..2).min(usize::from(self.trouble == Trouble::None)),
                    )
                    .to_string(),
            ),
            (4, "advance", "instance".into()),
            (5, "bake", ms(rng.u64(1000..=4000))),
            (2, "promote", ["auto", "manual", "wait"][rng.usize(..3)].into()),
            (2, "on_failure", on_failure.into()),
            (if on_failure == "continue" { 1 } else { 0 }, "max_failures", "1".into()),
            (4, "retries", "1".into()),
            (6, "log_lines", "0".into()),
            (2, "zero_downtime", rng.bool().to_string()),
            (8, "surge", (rng.u8(..4) > 0).to_string()),
            (8, "shutdown_delay", ms(rng.u64(..3) * 1000)),
        ];
        self.flags = flags
            .into_iter()
            .filter(|(odds, ..)| *odds > 0 && rng.u8(..*odds) == 0)
            .map(|(_, name, value)| (name, value))
            .collect();
    }

    /// Whether the job's template asks for a restart whenever its value changes.
    pub fn has_marker(&self) -> bool {
        self.maintenance.as_ref().is_some_and(Purpose::is_wanted)
    }

    pub fn surges(&self) -> bool {
        self.flag("surge").or(self.flag("zero_downtime")) == Some("true") && !self.is_system
    }

    pub fn delays(&self) -> bool {
        self.flag("shutdown_delay").map_or(self.is_protected(), |delay| delay != "0ms")
    }

    fn rolls_out_checks(&self) -> bool {
        self.is_protected() && !self.is_system
    }

    /// Whether the change is protected against downtime. By default, only a rollout or a move that leaves some
    /// instances serving is.
    fn is_protected(&self) -> bool {
        let batch = match &self.maintenance {
            Some(purpose) if purpose.is_drain() => self.max_parallel.min(self.count.div_ceil(2)),
            Some(_) => self.count,
            None => self.max_parallel,
        };
        let keeps_serving = self.surges() || self.canary > 0 || batch < self.count;
        self.flag("zero_downtime").map_or(keeps_serving && !self.lacks_defaults(), |switch| switch == "true")
    }

    pub fn lacks_defaults(&self) -> bool {
        self.is_scripted && !self.has_defaults && self.flag("zero_downtime").is_none()
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().find(|(flag, _)| *flag == name).map(|(_, value)| value.as_str())
    }

    /// Adds faults at some of `requests`, the labels of an undisturbed run's requests. Each kind of request is as
    /// likely to be struck as any other.
    pub fn draw_faults(&mut self, rng: &mut Rng, requests: &[&'static str]) {
        use FaultKind::*;
        let deaths = [KillBefore, KillAfter, StopBefore, StopAfter];
        let others = [
            FreezeBefore,
            FreezeAfter,
            LostRequest,
            LostReply,
            SlowReply,
            NomadDown,
            ConsulDown,
            NomadStale,
            CatalogStale,
            ControlStale,
            LostKv,
            LostSession,
            SecondGatekeeper,
        ];
        let relapses = [Relapse, Deregistration, TaskRestart, Flap];
        let mut labels = requests.to_vec();
        labels.sort_unstable();
        labels.dedup();
        for (kinds, most) in [(&deaths[..], 2), (&others[..], 3), (&relapses[..], 2)] {
            for _ in 0..rng.usize(..=most) {
                let (kind, at) = (kinds[rng.usize(..kinds.len())], labels[rng.usize(..labels.len())]);
                let nth = rng.usize(1..=requests.iter().filter(|label| **label == at).count());
                let longest = if relapses.contains(&kind) { 5000 } else { pick_or(rng, 2, 3000, &[25_000]) };
                self.faults.push(Fault { at, nth, kind, lasts: rng.u64(1..=longest) });
            }
        }
    }
}

/// Returns one of `others` once in `odds` times, and otherwise `usual`.
pub fn pick_or<T: Copy>(rng: &mut Rng, odds: u8, usual: T, others: &[T]) -> T {
    if rng.u8(..odds) == 0 { others[rng.usize(..others.len())] } else { usual }
}

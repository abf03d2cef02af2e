//! Judges what gatekeepers do to Nomad, by the model's true state and by the manual. It uses no code of the product.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    nomad::{Allocation, Check, Form, NEW, Nomad, Status, Task},
    scenario::{Hook, Millis, Scenario},
};

const SOAKED: &str = "a released instance has been good for a whole soak";
/// How many different rules `check` is called with.
pub const RULES: usize = 39;

/// What a version must be gated by, whoever ends up gating it.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub soak: Millis,
    pub bake: Millis,
    pub needs_hook: bool,
    pub whole_batches: bool,
    pub min_available: usize,
    pub may_promote: bool,
    pub may_revert: bool,
    pub may_waive: usize,
    pub surges: bool,
    pub delays: bool,
    /// The states of a check that count as good.
    pub accepts: Vec<Check>,
}

/// When a process began to confirm a command, and when it sent it. It cannot know what happened after `confirmed_at`.
#[derive(Clone, Copy)]
pub struct Decision {
    pub confirmed_at: Millis,
    pub sent_at: Millis,
}

#[derive(Default)]
pub struct Oracle {
    pub rules: BTreeMap<usize, Rules>,
    /// The version and the allocation of each approval by a person.
    pub by_hand: BTreeSet<(usize, usize)>,
    /// The versions that only undo sluicegate's temporary changes to the version before.
    pub hand_backs: BTreeSet<usize>,
    pub has_seen_a_scaling: bool,
    /// When someone made a version with one of Nomad's own commands.
    pub meddled_at: Vec<Millis>,
    pub last_by_hand: Option<Millis>,
    pub last_resume: Option<Millis>,
    waived: BTreeSet<(usize, usize)>,
    /// When a hook that succeeded began, by allocation.
    pub hook_passes: Vec<(usize, Millis)>,
    /// From when, and until when, a person wants nothing released.
    pub held_by_person: Option<(Millis, Option<Millis>)>,
    /// The gatekeeper starts the batches, so an instance that was updated in place may await its turn.
    pub starts_batches: bool,
    /// The restart or drain that was last started on, and when.
    pub round: (String, Millis),
    /// Which process gave each allocation its turn, and whether KV has been lost since.
    pub turns: BTreeMap<usize, (usize, bool)>,
    pub violations: Vec<String>,
    /// How often each rule had something to judge.
    pub judged: BTreeMap<&'static str, usize>,
}

impl Rules {
    /// The rules for a job that is gated without any flags.
    pub fn plain(scenario: &Scenario) -> Self {
        Self {
            soak: scenario.soak,
            whole_batches: true,
            may_promote: scenario.auto_promote,
            may_revert: scenario.auto_revert,
            accepts: vec![Check::Passing],
            ..Self::default()
        }
    }

    pub fn with_flags(scenario: &Scenario) -> Self {
        let number =
            |name: &str| scenario.flag(name).map(|text| text.trim_end_matches("ms").parse::<u64>().unwrap());
        let has = |name: &str| scenario.flag(name).is_some();
        let tolerated = [
            (Check::Passing, true),
            (Check::Warning, has("allow_warning") || has("ignore_check") || has("ignore_service")),
            (Check::Critical, has("ignore_check") || has("ignore_service")),
            (Check::Unregistered, has("ignore_service")),
        ];
        Self {
            soak: number("min_healthy_time").unwrap_or(scenario.soak),
            bake: number("bake").unwrap_or(0),
            needs_hook: scenario.hook != Hook::None,
            whole_batches: !has("advance"),
            min_available: number("min_available").unwrap_or(0) as usize,
            // With steps, any canaries are only the first step.
            may_promote: scenario
                .flag("promote")
                .map_or(scenario.auto_promote || has("steps"), |how| how == "auto"),
            may_revert: match scenario.flag("on_failure") {
                _ if scenario.has_marker() => true,
                Some("fail") => false,
                Some("revert") => true,
                None if scenario.surges() && scenario.maintenance.is_none() => true,
                _ => scenario.auto_revert,
            },
            may_waive: usize::from(scenario.flag("on_failure") == Some("continue")),
            surges: scenario.surges(),
            delays: scenario.delays(),
            accepts: tolerated.into_iter().filter(|(_, is)| *is).map(|(check, _)| check).collect(),
        }
    }

    /// Rules that allow whatever either allows, for when it cannot be known which of the two a gatekeeper has.
    pub fn or(&self, other: &Self) -> Self {
        Self {
            soak: self.soak.min(other.soak),
            bake: self.bake.min(other.bake),
            needs_hook: self.needs_hook && other.needs_hook,
            whole_batches: self.whole_batches && other.whole_batches,
            min_available: self.min_available.min(other.min_available),
            may_promote: self.may_promote || other.may_promote,
            may_revert: self.may_revert || other.may_revert,
            may_waive: self.may_waive.max(other.may_waive),
            surges: self.surges && other.surges,
            delays: self.delays && other.delays,
            accepts: [&self.accepts[..], &other.accepts].concat(),
        }
    }

    /// Since when the allocation had been good without a break as the decision began, if that was at least `length`.
    pub fn good_since(&self, allocation: &Allocation, length: Millis, decision: Decision) -> Option<Millis> {
        let mut since = None;
        for &(at, task, check) in allocation.log.iter().take_while(|(at, ..)| *at < decision.confirmed_at) {
            since = (task == Task::Running && self.accepts.contains(&check)).then(|| since.unwrap_or(at));
        }
        since.filter(|since| since + length <= decision.confirmed_at)
    }
}

/// The group and number of each allocation that clients can use, or could but for a fault that has struck it.
pub fn serving(nomad: &Nomad) -> Vec<(usize, usize)> {
    let is_serving = |allocation: &Allocation| match allocation.check {
        _ if !allocation.is_live() => false,
        Check::Passing | Check::Warning => true,
        Check::Critical | Check::Unregistered | Check::Stale => allocation.has_had_a_fault,
    };
    let all = nomad.allocations.iter().enumerate();
    all.filter(|(_, allocation)| is_serving(allocation))
        .map(|(id, allocation)| (allocation.group, id))
        .collect()
}

impl Oracle {
    pub fn check(&mut self, rule: &'static str, holds: bool) {
        *self.judged.entry(rule).or_default() += 1;
        if !holds {
            self.violations.push(rule.into());
        }
    }

    pub fn approving(&mut self, nomad: &Nomad, version: usize, ids: &[usize], decision: Decision) {
        let (job, rules) = (nomad.versions[version].job, self.rules[&version].clone());
        let new: Vec<usize> =
            ids.iter().copied().filter(|id| nomad.allocations[*id].healthy.is_none()).collect();
        if job.form == Form::Own || self.hand_backs.contains(&version) {
            let is_hand_back = version > 0
                && (nomad.versions[version - 1].is_stable || nomad.versions[version - 1].job.is_delay_step)
                && nomad.versions[version - 1].job.content == job.content;
            return self.check(
                "only a hand-back is approved without a soak",
                is_hand_back && new.iter().all(|id| nomad.allocations[*id].is_in_place),
            );
        }
        let members = || nomad.members(version).filter(|(_, member)| member.is_live());
        let is_last = !new.is_empty()
            && self.last_by_hand < Some(decision.confirmed_at)
            && members().all(|(id, member)| member.healthy.is_some() || new.contains(&id));
        for &id in &new {
            let allocation = &nomad.allocations[id];
            let since = rules.good_since(allocation, rules.soak, decision);
            let has_hook = self
                .hook_passes
                .iter()
                .any(|(passed, at)| *passed == id && since.is_some_and(|since| since + rules.soak <= *at));
            let waived = self.waived.iter().filter(|(of, _)| *of == version).count();
            if (since.is_none() || rules.needs_hook && !has_hook) && waived < rules.may_waive {
                self.waived.insert((version, id));
                continue;
            }
            self.check(SOAKED, since.is_some());
            if rules.needs_hook {
                self.check("a released instance has passed its hook", has_hook);
            }
            let mut others = members().filter(|(other, member)| {
                member.group == allocation.group && member.healthy.is_none() && !new.contains(other)
            });
            if rules.whole_batches {
                self.check(
                    "a batch is released whole",
                    others.all(|(_, other)| {
                        other.log[0].0 >= decision.confirmed_at || self.starts_batches && other.is_in_place
                    }),
                );
            }
        }
        if !new.is_empty() {
            self.advancing(nomad, version, decision);
        }
        let completes = is_last
            && members().count()
                == job.total() * members().map(|(_, member)| member.group + 1).max().unwrap_or(0);
        let is_promoted = nomad.versions[version].canaries == 0 || nomad.versions[version].is_promoted;
        if completes
            && is_promoted
            && rules.bake > 0
            && nomad.allocations.iter().all(|old| old.version == version || !old.is_live())
        {
            let has_baked = |(id, member): (usize, &Allocation)| {
                self.is_exempt(version, id)
                    || rules.good_since(member, rules.soak + rules.bake, decision).is_some()
            };
            self.check("the last release waits for the bake", members().all(has_baked));
        }
    }

    /// Checks the rules that hold for every command that lets the rollout go on.
    pub fn advancing(&mut self, nomad: &Nomad, version: usize, decision: Decision) {
        let rules = self.rules[&version].clone();
        for (id, member) in
            nomad.members(version).filter(|(_, member)| member.is_live() && member.healthy == Some(true))
        {
            let is_good = rules.good_since(member, rules.soak, decision).is_some();
            let waived = self.waived.iter().filter(|(of, _)| *of == version).count();
            if !is_good && !self.is_exempt(version, id) && waived < rules.may_waive {
                self.waived.insert((version, id));
            } else if !self.is_exempt(version, id) {
                self.check("an instance approved earlier is still good", is_good);
            }
        }
        if let Some((from, until)) = self.held_by_person {
            let is_held = from < decision.confirmed_at && until.is_none_or(|until| decision.sent_at < until);
            self.check("nothing goes on while a person holds it", !is_held);
        }
    }

    pub fn promoting(&mut self, nomad: &Nomad, version: usize, decision: Decision) {
        self.check("canaries are promoted only when that is wanted", self.rules[&version].may_promote);
        let was_paused = nomad.versions[version].status == Status::Paused
            || self.last_resume > Some(decision.confirmed_at);
        self.check("a promotion is made while paused", was_paused);
    }

    /// Checks what is left serving after a release has stopped old instances of this group.
    pub fn stopped_old(&mut self, nomad: &Nomad, version: usize, group: usize, decision: Decision) {
        let rules = self.rules[&version].clone();
        let in_group = nomad.allocations.iter().filter(|member| member.group == group);
        let good = in_group.filter(|member| rules.good_since(member, 0, decision).is_some());
        let (serving, lost): (Vec<_>, Vec<_>) = good.partition(|member| member.is_live());
        if rules.min_available > 0 && !lost.is_empty() {
            self.check("a release keeps --min-available", serving.len() >= rules.min_available);
        }
    }

    /// Checks what a gatekeeper's request has stopped. `before` are the allocations that were serving until then.
    pub fn stopping(&mut self, nomad: &Nomad, before: &[(usize, usize)]) {
        let (after, latest) = (serving(nomad), nomad.versions.len() - 1);
        let (rules, job) = (self.rules[&latest].clone(), nomad.versions[latest].job);
        let lost: Vec<&(usize, usize)> = before.iter().filter(|was| !after.contains(was)).collect();
        // A first version gets no extra instances. Whoever lets an instance through that serves nobody, or changes the
        // job without sluicegate, answers for the count.
        let is_lenient = nomad.versions[0].job.content == NEW
            || !self.meddled_at.is_empty()
            || rules.accepts.contains(&Check::Critical)
            || rules.may_waive > 0
            || !self.by_hand.is_empty()
            || self.has_seen_a_scaling;
        for &&(group, id) in &lost {
            let in_group = |all: &[(usize, usize)]| all.iter().filter(|(of, _)| *of == group).count();
            if rules.surges && !is_lenient {
                self.check(
                    "a surged group keeps its count",
                    in_group(&after) >= job.count.min(in_group(before)),
                );
            }
            let allocation = &nomad.allocations[id];
            // An extra instance has stopped. This rule holds even after a failure, a waiver or an approval.
            let was = nomad.versions[allocation.version].job;
            if allocation.slot >= job.total().max(was.count) && !allocation.is_canary {
                // The flags can make a critical check, for example, as good as a passing one.
                let is_good = |(id, it): &(usize, &Allocation)| {
                    it.group == group
                        && (after.contains(&(group, *id))
                            || it.is_live() && rules.accepts.contains(&it.check))
                };
                let good = nomad.allocations.iter().enumerate().filter(is_good).count();
                self.check(
                    "no good instance is given up that its group cannot spare",
                    good >= job.count.min(in_group(before)),
                );
            }
            // Whether a delay can be given depends on what someone else has left running, and `run` warns if not.
            if rules.delays && !allocation.is_live() && self.meddled_at.is_empty() {
                let delay = nomad.versions[allocation.version].job.temporary.shutdown_delay;
                self.check("an instance stops with a shutdown delay", !delay.is_zero());
            }
        }
    }

    pub fn has_seen_a_release(&self) -> bool {
        self.judged.contains_key(SOAKED) || !self.by_hand.is_empty() || !self.waived.is_empty()
    }

    pub fn is_exempt(&self, version: usize, id: usize) -> bool {
        self.by_hand.contains(&(version, id)) || self.waived.contains(&(version, id))
    }
}

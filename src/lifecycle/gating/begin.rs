//! The policy that a rollout is gated by, or why it can only be held.

use std::time::Duration;

use crate::{
    lifecycle::{
        Command, Goal, State, choose_settings, context::Context, recall::Origin, settings::Chosen,
        zero_downtime::disruptions,
    },
    model::{
        Advance, BeforeRelease, Capabilities, Event, Failure, GroupNeeds, Instances, OnFailure, Outcome,
        Phase, Policy, Resolved, Result, Settings, Summary, Verb, Version, ZeroDowntime,
    },
};

impl Context {
    pub(in crate::lifecycle) fn begin_gate(&mut self, version: &Version) -> State {
        let is_first = self.started.as_ref() != Some(&self.name.id);
        let is_frozen = self.holds_for_freeze(version);
        let chosen = self.choose(version);
        let mut resolved = match self.resolve(&chosen, version, &self.target.capabilities) {
            Ok(resolved) => resolved,
            Err(error) => return self.finish(Err(error)),
        };
        resolved.policy.unfit = resolved.policy.unfit.or(self.unknown_hook(resolved.hook_name.as_deref()));
        // Settings that cannot be used stay off the record, where they would beat their correction.
        if resolved.policy.unfit.is_none() {
            self.records.record.settings = chosen.values();
        }
        let record = &mut self.records.record;
        if matches!(record.outcome, Some(Outcome::Failed | Outcome::Unplaced))
            && version.phase() != Some(&Phase::Running)
        {
            let is_told = matches!(version.phase(), Some(Phase::Failed(_)));
            let earlier =
                (!is_told).then(|| Failure { cause: "it has failed before".into(), ..Failure::default() });
            record.failure = record.failure.take().or(earlier);
        }
        self.open();
        if is_first {
            self.warn_of_limits(version, resolved.policy.zero_downtime);
        }
        if let Some(summary) = self.left_held(version) {
            return self.leave(Ok(summary));
        }
        if is_frozen
            && !self.request.conduct.stays
            && let Some(summary) = self.frozen_summary("its rollout is held")
        {
            return self.leave(Ok(summary));
        }
        if is_frozen {
            resolved.policy.unfit = self.freeze_hold();
        }
        let (before_release, named_hook) = self.hooks();
        let is_following = self.is_following();
        let mut policy = Policy {
            watch_only: !version.is_held || is_following,
            is_following,
            before_release,
            named_hook,
            cannot_revert: self.records.record.reverts.is_some()
                || self.target.revert_target(version).is_err(),
            ..resolved.policy.clone()
        };
        self.add_analysis(&resolved, version, &mut policy);
        let lacks_hook = before_release == BeforeRelease::Missing && !policy.watch_only;
        if is_first && lacks_hook && version.is_rolling_out() {
            self.warn_of_missing_hook();
        }
        if let Some(locker) = self.locker.as_mut().filter(|_| !is_following) {
            locker.set_yields(lacks_hook || policy.unfit.is_some() || policy.cannot_analyse.is_some());
        }
        let state = self.watch(policy, resolved.log_lines);
        if self.request.conduct.gates_outside_rollout
            && self.target.outside_rollout.is_some()
            && !is_following
        {
            self.commands.push(Command::GateOutsideRollout(self.records.record.settings.clone()));
        }
        state
    }

    /// These instances are no rollout: each is judged on its own, and nothing is recorded.
    pub(in crate::lifecycle) fn begin_outside_rollout(&mut self) -> State {
        let target = self.target.clone();
        let Some(version) = target.current() else { return self.nothing_to_gate() };
        let policy = match self.resolve(&self.choose(version), version, &Capabilities::default()) {
            Ok(resolved) => resolved.policy,
            Err(error) => return self.finish(Err(error)),
        };
        if self.started.replace(String::new()).is_none() {
            self.tell(Event::Started { title: self.name.clone(), is_revert: false });
        }
        self.watch(
            Policy { is_outside_rollout: true, advance: Advance::Instance, bake: Duration::ZERO, ..policy },
            0,
        )
    }

    pub(in crate::lifecycle) fn choose(&self, version: &Version) -> Chosen {
        let (request, record) = (&self.request, &self.records.record);
        let promotes = record.reverts.is_some()
            || self.target.is_second_pass(version)
            || matches!(&request.goal, Goal::Override(asked, _) if asked.verb == Verb::Promote);
        let flags = if promotes { Settings::one("promote", "auto") } else { Settings::default() };
        let flags = flags.over(request.flags.clone());
        self.with_named_analysis(choose_settings(
            request.conduct,
            &flags,
            &record.settings,
            &version.settings,
        ))
    }

    /// An error ends a command, and is a hold for a gatekeeper that stays.
    fn resolve(&self, chosen: &Chosen, version: &Version, can: &Capabilities) -> Result<Resolved> {
        let (conduct, record) = (self.request.conduct, &self.records.record);
        let (mut resolved, mut refusal) = match chosen.resolve() {
            Ok(resolved) => (resolved, None),
            Err(error) => (Resolved::default(), Some(error)),
        };
        let policy = &mut resolved.policy;
        (policy.stays, policy.ungated) = (conduct.stays, self.request.is_forced());
        let unknown = self.unknown_settings().filter(|_| !policy.ungated);
        // A job's `auto_revert` is about a change. A restart or a drain makes none, and a rollback undoes one.
        let goes_back = record.rolls_back_to.is_some();
        let cannot_revert =
            (self.lacks_version() || goes_back) && policy.on_failure == Some(OnFailure::Revert);
        let has_no_policy = (record.maintenance.is_some() || goes_back) && policy.on_failure.is_none();
        if refusal.is_some() || unknown.is_some() || cannot_revert || has_no_policy {
            policy.on_failure = Some(OnFailure::Fail);
        }
        // Its two versions can run together, and a count that stays raised invites an autoscaler to go on with it.
        if version.temporary.has_spares() {
            policy.on_failure.get_or_insert(OnFailure::Revert);
        }
        let own = |group: &GroupNeeds| GroupNeeds {
            timing: record
                .borrowed
                .as_ref()
                .map_or(group.timing, |borrowed| borrowed.timing(&group.name, group.timing)),
            ..group.clone()
        };
        let groups = Vec::from_iter(version.groups.iter().map(own));
        // A revert has the soak of the version that failed, which its own deadlines were not chosen for.
        for group in groups.iter().filter(|_| record.reverts.is_some()) {
            policy.make_time_for(group.timing, policy.soak(group.timing, &group.services));
        }
        refusal = refusal.or_else(|| chosen.refuse_unfit(policy, can, &groups).err());
        // Nothing can be released in a rollout that has ended, so bad settings need not keep it open.
        let is_moot = self.only_closes || self.is_following() || self.lacks_consul && !policy.ungated;
        match refusal {
            Some(error) if !conduct.stays && !is_moot => return Err(error),
            refusal => policy.unfit = unknown.or(refusal.map(|error| error.with_hint())),
        }
        Ok(resolved)
    }

    fn unknown_settings(&self) -> Option<String> {
        let gate = self.name.command("gate");
        let why = match &self.records.unreadable {
            _ if !self.records.record.settings_unknown || self.instances != Instances::OfRollout => return None,
            Some(error) => format!("its settings cannot be read, because {error}; gate it with the release that wrote that"),
            None => "it was submitted by `sluicegate run`, and that command's settings are not on record; check --kv-prefix, run the same command again".into(),
        };
        Some(format!("{why}, or gate it by the job's own settings with `{gate} --take-over`"))
    }

    fn warn_of_limits(&mut self, version: &Version, wanted: ZeroDowntime) {
        version.cautions.iter().for_each(|caution| self.warn(caution));
        version
            .disruption
            .iter()
            .flat_map(|found| disruptions(wanted, found))
            .for_each(|cause| self.warn(cause));
        let is_past_us =
            !version.is_borrowed && self.origin == Origin::New && self.request.submit().is_none();
        if is_past_us && wanted.is_asked_for() && self.target.capabilities.takes_temporary_values {
            self.warn(
                "only `sluicegate run` can add extra instances and a shutdown delay, and it did not submit this version",
            );
        }
        let record = &self.records.record;
        let is_guess = self.origin == Origin::New
            && !record.settings_unknown
            && self.request.submit().is_none()
            && !self.is_following();
        if is_guess
            && version.is_borrowed
            && self.target.capabilities.forgets_own_values
            && record.borrowed.is_none()
        {
            self.warn(
                "the job's own update settings are not on record, so it will not be reverted, promoted or handed back; \
                 check --kv-prefix, or use `sluicegate run` with its file",
            );
        } else if record.reverts.is_some() && !version.is_held {
            self.warn("the platform judges this revert by itself, so it can only be watched");
        }
    }

    /// How a command ends that starts a rollout and does not gate it.
    fn left_held(&self, version: &Version) -> Option<Summary> {
        let submitted = format!("submitted {}", self.name.name());
        match (&self.steered, &self.records.record.revert) {
            (Some(steered), Some(revert)) if self.lacks_consul => {
                let (aborted, to) = (&steered.message, revert.to);
                let message = format!(
                    "{aborted}; the revert to version {to} is submitted, and held because Consul cannot be reached"
                );
                Some(Summary::new(Outcome::Unavailable, message).hint(format!(
                    "once it is back, run: {}; until then, `{} --reason TEXT` lets each batch through",
                    self.name.command("gate"),
                    self.name.command("approve")
                )))
            }
            // The platform has begun a revert of its own.
            (Some(steered), Some(_)) if self.only_closes => {
                Some(steered.clone().hint(format!("to gate its revert, run: {}", self.name.command("gate"))))
            }
            _ if !self.request.submit()?.detach || !version.is_rolling_out() => None,
            _ if version.is_held => Some(self.left_behind.summary(Outcome::Detached, &submitted)),
            _ => Some(Summary::new(Outcome::Detached, submitted)),
        }
    }
}

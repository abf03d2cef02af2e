//! Submit: the checks of a new version, its announcement, and the submission itself.

use super::{
    Call, HookChoice, State, Submit,
    analysis::Start,
    choose_settings,
    context::{Context, PATIENTLY},
    lock::IfTaken,
    locker::Claim,
    rerun::{Rerun, rerun},
    settings::Chosen,
    unchanged::count_serving,
    zero_downtime::{revival, smaller_batch_or},
};
use crate::model::{
    Blind, Error, ErrorKind, FirstStep, Instances, LeftBehind, Maintenance, Observation, Outcome, Override,
    Phase, PlatformCommand, Policy, Proposal, Result, Settings, Submission, Summary, Verb, Version,
};

impl Context {
    /// Only called for `Goal::Submit`.
    pub(super) fn submission(&self) -> Submit {
        self.request.submit().cloned().unwrap_or_default()
    }

    pub(super) fn settings_of(&self, proposal: &Proposal) -> Chosen {
        choose_settings(self.request.conduct, &self.request.flags, &Settings::default(), &proposal.settings)
    }

    pub(super) fn policy_of(&self, submit: &Submit) -> Result<Policy> {
        let chosen = self.settings_of(&submit.proposal);
        let policy = Policy { ungated: submit.force, ..chosen.resolve()?.policy };
        chosen.refuse_unfit(&policy, &self.target.capabilities, &submit.proposal.groups).map(|()| policy)
    }

    pub(super) fn check_proposal(&mut self) -> State {
        let submit = self.submission();
        if let Some(ungated) = &submit.proposal.ungated {
            return self.check_ungated(&submit, ungated);
        }
        if let Err(error) = self.policy_of(&submit) {
            return self.finish(Err(error));
        }
        if submit.force {
            self.warn("--force: THE GATE IS OFF. Nothing checks that clients can find the new instances");
            self.is_proven = true;
            return self.check_rerun();
        }
        // The first batch starts on submission, so the catalog must be known to be readable before that.
        self.call(Call::Prove { queries: submit.proposal.queries, writes: false });
        State::Check
    }

    pub(super) fn check_rerun(&mut self) -> State {
        let (submit, target) = (self.submission(), self.target.clone());
        let rerun = rerun(&submit, &target, &self.records.record);
        let Some(latest) = target.latest(&self.records.record).filter(|_| rerun != Rerun::Submit) else {
            return self.check_new_version(&submit);
        };
        let (subject, is_unfinished) = (self.subject_of(latest), self.is_unfinished(latest));
        let is_due = is_unfinished || self.is_hand_back_due(latest, &submit.proposal);
        if rerun == Rerun::Succeeded && (!is_due || submit.dry_run) {
            return self.check_unchanged(self.policy_of(&submit).unwrap_or_default());
        }
        let said = match &rerun {
            Rerun::Failed { version, cause } => {
                let name = &self.name.target;
                let message = format!(
                    "this job was already rolled out as {name} version {version}, which failed: {cause}"
                );
                Summary::new(Outcome::Failed, message).hint(
                    match latest.number != *version && (latest.is_rolling_out() || is_unfinished) {
                        true => format!(
                            "its revert is under way; if nobody gates that, run: {}",
                            self.name.command("gate")
                        ),
                        false => {
                            let way_back = self.way_back().filter(|_| latest.number == *version);
                            let left: String = self
                                .target
                                .left_over()
                                .into_iter()
                                .chain(way_back)
                                .map(|it| format!("; {it}"))
                                .collect();
                            format!("fix the job, or pass --redeploy to roll it out again as it is{left}")
                        }
                    },
                )
            }
            _ => Summary::new(Outcome::Unchanged, format!("no change to {}", self.name.target)),
        };
        if submit.dry_run {
            let intention = match (rerun, &submit.proposal.outline) {
                (Rerun::Resume, _) => "this job is already submitted, and its rollout would be resumed",
                (_, Some(_)) => return self.finish(Ok(said)),
                _ => "this job has failed before, and would be refused without --redeploy",
            };
            return self.dry_run(intention);
        }
        let claim = if submit.follows { Claim::Follow } else { Claim::OutwaitDead };
        let (subject, claim, if_taken) = match rerun {
            Rerun::Resume => {
                if !latest.is_delay_step {
                    self.note("this job is already submitted and held; resuming");
                }
                (target.name_of(latest), claim, IfTaken::Refuse)
            }
            Rerun::Failed { version, .. }
                if is_unfinished && subject.version == version && !submit.detach =>
            {
                (subject, claim, IfTaken::Say(said))
            }
            Rerun::Succeeded => (target.name_of(latest), Claim::Follow, IfTaken::Refuse),
            _ => return self.finish(Ok(said)),
        };
        self.subject = Some(subject);
        self.leave_behind("the rollout is still held", "run the same command again");
        self.lock(claim, if_taken)
    }

    /// For when there is no record to say so.
    fn is_hand_back_due(&self, version: &Version, proposal: &Proposal) -> bool {
        let record = &self.records.record;
        match self.target.hand_back_of(version, record) {
            Some(own) => own.is_rolling_out() && !record.is_about(version),
            None if !version.temporary.is_empty() => true,
            None => {
                version.is_borrowed
                    && proposal.borrowed.is_some()
                    && !(record.is_about(version) && record.overridden)
            }
        }
    }

    fn check_new_version(&mut self, submit: &Submit) -> State {
        let Proposal { refusal, warnings, first_steps, .. } = &submit.proposal;
        if let Some(refusal) = refusal {
            return self.finish(Err(refusal.clone()));
        }
        let revives = submit.redeploy && !submit.force && first_steps.iter().any(|step| step.left_dead > 0);
        for step in first_steps.iter().filter(|_| !revives) {
            let Some(dead) = step.dead_in_words() else { continue };
            let dead = format!("{dead}, and an update in place replaces no instance");
            if !submit.force && step.left_dead >= step.wanted {
                return self.finish(Ok(Summary::new(Outcome::Failed, dead).hint(revival(first_steps))));
            }
            self.warn(dead);
        }
        warnings.iter().cloned().chain(self.displaced_pause()).for_each(|warning| self.warn(warning));
        let wanted = self.policy_of(submit).unwrap_or_default().zero_downtime;
        if submit.force && wanted.is_asked_for() {
            self.warn("with --force, nothing is done against lost requests");
        }
        let can_plan = self.target.capabilities.takes_temporary_values && !submit.force;
        let has_extra = self.target.current().is_some_and(|current| current.temporary.extra() > 0);
        match can_plan && (wanted.allows_values() || revives || has_extra) {
            true => self.begin_plan(wanted, None),
            false => self.check_first_batch(),
        }
    }

    /// What is said of a paused rollout that a new version is about to replace.
    fn displaced_pause(&self) -> Option<String> {
        let (target, current) = (&self.target, self.target.current()?);
        let nested = self.records.record.without_version.as_ref().filter(|it| it.outcome.is_none());
        let rollout = nested.map_or(current.rollout_id(), |nested| &nested.rollout);
        let all = self.overrides.1.as_ref().map_or(&[][..], |all| all.of(rollout));
        let last_word = Override::last_pause_or_resume(all);
        let pause = last_word.filter(|done| done.verb == Verb::Pause);
        // Only Nomad tells of a pause before its instances are looked at.
        let is_told = target.capabilities.takes_temporary_values && nested.is_none();
        let is_paused = match is_told {
            true => {
                current.phase() == Some(&Phase::Paused)
                    && (pause.is_some() || !target.capabilities.fails_by_pausing)
            }
            false => pause.is_some() && (nested.is_some() || current.is_rolling_out()),
        };
        is_paused.then(|| {
            format!(
                "this replaces a rollout that was paused {}; to keep new versions out, run: {} --reason TEXT",
                pause.map_or_else(|| "with no reason on record".into(), Override::signature),
                self.name.command("freeze")
            )
        })
    }

    pub(super) fn check_first_batch(&mut self) -> State {
        let submit = self.submission();
        if self.plan.temporary.is_empty() {
            submit.proposal.warnings_as_it_is.iter().for_each(|warning| self.warn(warning));
        }
        let policy = self.policy_of(&submit).unwrap_or_default();
        if policy.min_available.is_none() || policy.ungated || self.target.versions.is_empty() {
            return self.lock_for_submission(&submit);
        }
        self.call(Call::Read(Instances::Running, Some(policy)));
        State::Check
    }

    /// `--min-available` for the first batch, which waits for no verdict.
    pub(super) fn check_min_available(&mut self, seen: &Observation) -> State {
        let submit = self.submission();
        let policy = self.policy_of(&submit).unwrap_or_default();
        if let Some(Blind(why)) = seen.blindness() {
            let error = Error::unavailable(format!("cannot count what is serving: {why}"));
            return self.finish(Err(error.hint("try again; nothing was submitted")));
        }
        for FirstStep { group, wanted, stopped, interrupted, batch_size, .. } in
            submit.proposal.first_steps.iter().filter(|step| step.wanted > 0)
        {
            let serving = count_serving(group, seen, &policy);
            if let Some(least) = policy.min_available_broken(*wanted, serving, serving, *stopped) {
                return self.finish(Err(Error::usage(format!(
                    "group \"{group}\" has {serving} serving, and its first batch stops {stopped}, which could leave fewer than {least}"
                ))
                .hint(smaller_batch_or(*batch_size, "lower --min-available; nothing was submitted"))));
            }
            if let Some(least) = policy.min_available_broken(*wanted, serving, serving, stopped + interrupted)
            {
                return self.finish(Err(Error::usage(format!(
                    "group \"{group}\" has {serving} serving, and a service or check changes in place in {interrupted} at once, which could leave fewer than {least}"
                ))
                .hint("change a task's env too, to roll it out in batches; nothing was submitted")));
            }
        }
        self.lock_for_submission(&submit)
    }

    fn lock_for_submission(&mut self, Submit { proposal, dry_run, .. }: &Submit) -> State {
        let start = match dry_run {
            true => Start::DryRun(proposal.outline.as_deref().unwrap_or("nothing was submitted").into()),
            false => Start::Lock(Claim::Submit(proposal.over)),
        };
        self.survey_and_start(
            self.settings_of(proposal).resolve().unwrap_or_default(),
            &proposal.groups,
            start,
        )
    }

    pub(super) fn dry_run(&mut self, intention: &str) -> State {
        self.finish(Ok(self.dry_run_summary(Outcome::Planned, intention)))
    }

    pub(super) fn dry_run_summary(&self, outcome: Outcome, words: &str) -> Summary {
        Summary {
            steps: self.plan.steps.clone().map(Box::new),
            standing: self.standing().map(Box::new),
            ..Summary::new(outcome, format!("dry run: {words}"))
        }
    }

    /// Stores the settings before the version exists, so that whoever finds it finds them too.
    pub(super) fn announce(&mut self) -> State {
        let (proposal, target) = (self.submission().proposal, self.target.clone());
        // A fingerprint that is on record for this version says that it is this job, whoever sent it.
        let is_ours =
            |version: &&Version| version.fingerprint.is_some() && version.fingerprint == proposal.fingerprint;
        if let Some(version) = target.version(proposal.version).filter(is_ours) {
            self.subject = Some(target.name_of(version));
            return self.go_on();
        }
        if let Some(error) = self.submit_error.take() {
            return self.refused_submission(error);
        }
        // A freeze may have been set while this command waited for room or for the lock.
        if self.sent.is_empty()
            && let Some(refused) = self.refuse_frozen()
        {
            return refused;
        }
        let takes_delay_step = !self.plan.delay_step.is_empty();
        if let Some(current) =
            target.current().filter(|it| takes_delay_step && it.number + 2 == proposal.version)
        {
            return self.take_delay_step(current, &proposal);
        }
        let is_overtaken = target.capabilities.no_versions.is_none()
            && target.current().map_or(0, |current| current.number + 1) != proposal.version
            || takes_delay_step && !target.current().is_some_and(|current| current.is_delay_step);
        if is_overtaken {
            return self.finish(Err(Error::changed_meanwhile(&self.name.target)));
        }
        self.record_unseen(None);
        self.records.record.next = Some(self.announcement(&proposal));
        self.records.save_record();
        self.await_records(PATIENTLY);
        State::Submit
    }

    fn announcement(&self, proposal: &Proposal) -> Submission {
        Submission {
            version: proposal.version,
            settings: self.settings_of(proposal).values(),
            had_hook: self.request.before_release == HookChoice::Given,
            rolls_back_to: self.request.submit().and_then(|submit| submit.rolls_back_to),
            fingerprint: proposal.fingerprint.clone(),
            borrowed: proposal.borrowed.clone(),
            baselines: self.baselines.clone(),
            maintenance: proposal
                .name
                .purpose
                .as_deref()
                .map(|it| Maintenance::by_platform(it.clone()).into()),
            ..Submission::default()
        }
    }

    /// It is announced, so that a supervisor gives its values back if this command dies.
    fn take_delay_step(&mut self, current: &Version, proposal: &Proposal) -> State {
        let command = PlatformCommand::Delay(self.plan.delay_step.clone());
        if let Some(result) = self.result_of(&command) {
            let error = result.err().unwrap_or_else(|| Error::changed_meanwhile(&self.name.target));
            return self.refused_submission(error);
        }
        self.record_unseen(None);
        self.records.record.next = Some(Submission {
            version: current.number + 1,
            fingerprint: None,
            copy_of: Some(current.content.digest.clone()),
            borrowed: self.target.without_delay_steps(current).and_then(|base| base.own_values.clone()),
            ..self.announcement(proposal)
        });
        let (given, gate) = (self.plan.delay_step.in_words(), self.name.command("gate"));
        self.note(format!(
            "giving the running instances {given} first, in place, as version {}",
            current.number + 1
        ));
        self.set_left_behind(LeftBehind {
            what: format!("the job is not submitted, and the running instances may have been given {given}"),
            hint: Some(format!("to go on, run the same command again; to give that back, run: {gate}")),
        });
        self.write(current, command)
    }

    pub(super) fn send_submission(&mut self) -> State {
        self.leave_behind("the rollout is still held", "run the same command again");
        let (temporary, follows_delay_step) = (self.plan.temporary.clone(), !self.plan.delay_step.is_empty());
        self.call(Call::Submit { temporary, follows_delay_step });
        State::Submit
    }

    pub(super) fn submitted(&mut self, result: Result<bool>) -> State {
        let version = self.submission().proposal.version;
        match result {
            Ok(true) => {
                // It is known to be ours now, which spares the platform the proof.
                self.records.record.next.iter_mut().for_each(|next| next.fingerprint = None);
                self.name.version = version;
                self.subject = Some(self.name.clone());
            }
            Ok(false) => return self.finish(Ok(self.nothing_to_roll_out())),
            Err(error) if error.kind == ErrorKind::Usage => return self.refused_submission(error),
            // Only its reply may have been lost.
            Err(error) => self.submit_error = Some(error),
        }
        self.prepare()
    }

    pub(super) fn refused_submission(&mut self, error: Error) -> State {
        // An announcement without a fingerprint would give these settings to the next job with this version number.
        if error.kind != ErrorKind::Unavailable {
            self.records.record.next = None;
            self.records.save_record();
        }
        let Some(step) = self.target.current().filter(|current| current.is_delay_step) else {
            return self.leave(Err(error));
        };
        let (given, gate) = (step.temporary.in_words(), self.name.command("gate"));
        let hint = error.hint.as_ref().map(|hint| format!("{hint}; ")).unwrap_or_default();
        self.leave(Err(
            error.hint(format!("{hint}the running instances were given {given}, which `{gate}` gives back"))
        ))
    }

    pub(super) fn nothing_to_roll_out(&self) -> Summary {
        let target = &self.name.target;
        match self.request.is_forced() {
            true => Summary::new(
                Outcome::Detached,
                format!("submitted {target}, for the platform to roll out by itself"),
            ),
            false => {
                Summary::new(Outcome::Succeeded, format!("submitted {target}, which has nothing to roll out"))
            }
        }
    }
}

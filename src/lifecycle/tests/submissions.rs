//! What comes before a submission, and what is made of its result.

use super::*;
use crate::lifecycle::{
    HookChoice, Submit,
    rerun::{Rerun, rerun},
};

fn same_as(job: &str) -> Submit {
    let same_as = Some(Content { digest: job.into(), counts: Vec::new() });
    Submit { proposal: Proposal { same_as, ..Proposal::default() }, ..Submit::default() }
}

#[test]
fn a_paused_rollout_is_resumed_unless_the_record_says_that_it_has_failed() {
    for (failure, outcome, resumes) in
        [(None, None, true), (Some(Failure::default()), None, false), (None, Some(Outcome::Failed), false)]
    {
        let (target, record) =
            (target(&[version(1, "a", Paused)]), Record { failure, outcome, ..record_of(1) });
        let failed = Rerun::Failed { version: 1, cause: "it has failed before, and is left paused".into() };
        assert_eq!(rerun(&same_as("a"), &target, &record), if resumes { Rerun::Resume } else { failed });
    }
}

#[test]
fn a_revert_is_under_way_until_its_record_is_closed() {
    let versions = [version(0, "a", Succeeded), version(1, "b", failed()), version(2, "a", Succeeded)];
    for (outcome, hint) in [(None, "its revert is under way"), (Some(Outcome::Succeeded), "fix the job")] {
        let goal = Goal::Submit(Submit { detach: true, ..same_as("b") }.into());
        let mut context =
            context(goal, &versions).with_record(Record { reverts: Some(1), outcome, ..record_of(2) });
        context.check_rerun();
        assert!(context.end().unwrap().hint.unwrap().starts_with(hint));
    }
}

#[test]
fn force_needs_no_soak_that_fits_in_the_deadlines() {
    for (force, outcome) in [(false, Some(Outcome::Invalid)), (true, None)] {
        let mut context = context(
            submit(|submit| (submit.force, submit.proposal.groups) = (force, vec![GroupNeeds::default()])),
            &[],
        );
        context.request.flags = Settings::one("healthy_deadline", "1s");
        context.check_proposal();
        assert_eq!(context.outcome(), outcome);
    }
}

#[test]
fn what_serves_is_not_counted_for_a_first_version_or_under_force() {
    for (goal, versions, counts) in
        [(submit(|_| {}), &running()[..], true), (submit(|_| {}), &[], false), (forced(), &running(), false)]
    {
        let mut context = context(goal, versions);
        context.request.flags = Settings::one("min_available", "1");
        context.check_rerun();
        assert_eq!(matches!(context.last_call(), Some(Call::Read(..))), counts);
    }
}

#[test]
fn an_announcement_has_all_that_a_successor_needs() {
    let (fingerprint, borrowed, settings) =
        (Some("print".to_string()), own_values("g"), Settings::one("bake", "1s"));
    let proposal = Proposal {
        version: 2,
        fingerprint: fingerprint.clone(),
        borrowed: borrowed.clone(),
        ..Proposal::default()
    };
    let mut context = context(submit(|submit| submit.proposal = proposal), &running());
    (context.request.flags, context.request.before_release) = (settings.clone(), HookChoice::Given);
    context.announce();
    let expected =
        Submission { version: 2, fingerprint, settings, borrowed, had_hook: true, ..Submission::default() };
    assert_eq!(context.records.record.next, Some(expected));
}

#[test]
fn only_force_submits_what_could_not_be_announced() {
    for (goal, submits) in [(forced(), true), (submit(|_| {}), false)] {
        let mut context = context(goal, &[]);
        context.saved(State::Submit, Err(StoreError::silent()));
        assert_eq!(matches!(context.last_call(), Some(Call::Submit { .. })), submits);
    }
}

#[test]
fn an_ungated_submission_without_a_reply_has_arrived_only_if_its_fingerprint_has() {
    for (sent, found, outcome) in [
        (Some("ours"), Some("ours"), Outcome::Succeeded),
        (Some("ours"), Some("theirs"), Outcome::Unavailable),
        (None, None, Outcome::Unavailable),
    ] {
        let mut context = context(submit(|submit| submit.proposal.fingerprint = sent.map(String::from)), &[]);
        let found = target(&[Version { fingerprint: found.map(String::from), ..Version::default() }]);
        context.ungated_replied(Reply::Submitted(Err(Error::unavailable("no answer"))));
        context.ungated_replied(Reply::Looked(Ok(found.into())));
        assert_eq!(context.outcome(), Some(outcome));
    }
}

#[test]
fn an_ungated_job_that_is_gone_after_its_submission_is_no_bad_usage() {
    let mut context = context(submit(|_| {}), &[]);
    context.ungated_replied(Reply::Looked(Err(Error::usage("there is no such job"))));
    assert_eq!(context.outcome(), Some(Outcome::Unavailable));
}

#[test]
fn a_batch_job_whose_instances_have_all_finished_has_lacked_no_place() {
    let mut context = context(submit(|_| {}), &running());
    let mut finished = snapshot(Succeeded, Some(Verdict::Healthy));
    finished.instances[0].run = Run::Stopped("it has finished".into());
    let mut state = context.await_batch_job(&Proposal::default(), 1);
    for input in [Input::Platform(Ok(finished)), Input::Reply(Reply::Tails(Vec::new()))] {
        state = context.take(state, input);
        state = context.pass_time(state);
    }
    assert_eq!(context.outcome(), Some(Outcome::Succeeded));
}

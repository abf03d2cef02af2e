//! What comes before a submission, and what is made of its result.

use super::*;
use crate::lifecycle::{
    HookChoice, Submit,
    rerun::{Rerun, rerun},
};

#[test]
fn a_paused_rollout_is_resumed_unless_the_record_says_that_it_has_failed() {
    for (failure, outcome, resumes) in
        [(None, None, true), (Some(Failure::default()), None, false), (None, Some(Outcome::Failed), false)]
    {
        let (target, record) =
            (target(&[version(1, "a", Paused)]), Change { failure, outcome, ..change_of(1) }.into());
        let failed = Rerun::Failed { version: 1, cause: "it has failed before, and is left paused".into() };
        assert_eq!(
            rerun(&same_as("a"), &target, &record, &Progress::default()),
            if resumes { Rerun::Resume } else { failed }
        );
    }
}

#[test]
fn a_revert_is_under_way_until_its_record_is_closed() {
    let versions = [version(0, "a", Succeeded), version(1, "b", failed()), version(2, "a", Succeeded)];
    for (outcome, hint) in [(None, "its revert is under way"), (Some(Outcome::Succeeded), "fix the cause")] {
        let goal = Goal::Submit(Submit { detach: true, ..same_as("b") }.into());
        let bench = bench(goal, &versions).with_record(Change { outcome, ..reverting(1, 2) }).start();
        assert!(bench.end().unwrap().hint.unwrap().starts_with(hint));
    }
}

#[test]
fn force_needs_no_soak_that_fits_in_the_deadlines() {
    for (force, outcome) in [(false, Some(Outcome::Invalid)), (true, None)] {
        let mut bench = bench(
            submit(|submit| (submit.force, submit.proposal.groups) = (force, vec![GroupNeeds::default()])),
            &[],
        );
        bench.request.flags = Settings::one("healthy_deadline", "1s");
        let bench = bench.start();
        assert_eq!(bench.outcome(), outcome);
    }
}

#[test]
fn what_serves_is_not_counted_for_a_first_version_or_under_force() {
    for (force, versions, counts) in
        [(false, &running()[..], true), (false, &[], false), (true, &running(), false)]
    {
        let groups = vec![GroupForecast { wanted: 2, ..GroupForecast::default() }];
        let mut bench = bench(submit(|it| (it.force, it.proposal.first_batches) = (force, groups)), versions);
        bench.request.flags = Settings::one("min_available", "1");
        let bench = bench.start();
        assert_eq!(matches!(bench.last_call(), Some(Call::Read(..))), counts);
    }
}

#[test]
fn the_plan_is_stored_before_the_job_is_sent_with_all_that_a_successor_needs() {
    let (fingerprint, borrowed, settings) =
        (Some("print".to_string()), own_values("g"), Settings::one("bake", "1s"));
    let proposal = Proposal {
        version: 2,
        fingerprint: fingerprint.clone(),
        borrowed: borrowed.clone(),
        ..Proposal::default()
    };

    let bench = bench(submit(|submit| submit.proposal = proposal), &[unheld(1, "a", Succeeded)])
        .with(|it| (it.request.flags, it.request.before_release) = (settings.clone(), HookChoice::Given))
        .start();
    assert!(matches!(bench.commands.last(), Some(Command::Call(Call::Submit { .. }))));
    let job =
        Submission { role: Role::Job, version: Some(2), fingerprint, borrowed, ..Submission::default() };
    let hand_back = Submission { role: Role::HandBack, ..Submission::default() };
    let steps = vec![job.into(), Step::Gate, hand_back.into(), Step::ApproveInPlace];
    assert_eq!(
        bench.stored().next,
        Some(Change { steps, version: 2, settings, had_hook: true, ..Change::default() }.into())
    );
}

#[test]
fn only_force_submits_what_could_not_be_announced() {
    for (goal, submits) in [(forced(), true), (submit(|_| {}), false)] {
        let mut bench = bench(goal, &[]).with(|it| it.writing = Some(Err(StoreError::silent()))).start();
        assert_eq!(matches!(bench.give(Input::Time, 20_000).last_call(), Some(Call::Submit { .. })), submits);
    }
}

/// It has sent its job.
fn ungated(afterwards: Afterwards, fingerprint: Option<&str>) -> Bench {
    let ungated = Some(Ungated { refusal: Error::usage("it is a batch job"), afterwards, is_expected: true });
    let proposal = Proposal { ungated, fingerprint: fingerprint.map(String::from), ..Proposal::default() };
    bench(submit(|submit| submit.proposal = proposal), &[]).start()
}

#[test]
fn an_ungated_submission_without_a_reply_has_arrived_only_if_its_fingerprint_has() {
    for (sent, found, outcome) in [
        (Some("ours"), Some("ours"), Outcome::Succeeded),
        (Some("ours"), Some("theirs"), Outcome::Unavailable),
        (None, None, Outcome::Unavailable),
    ] {
        let mut bench = ungated(Afterwards::Nothing, sent);
        bench.target = target(&[Version { fingerprint: found.map(String::from), ..Version::default() }]);
        assert_eq!(
            bench.reply(Reply::Submitted(Err(Error::unavailable("no answer")))).outcome(),
            Some(outcome)
        );
    }
}

#[test]
fn an_ungated_job_that_is_gone_after_its_submission_is_no_bad_usage() {
    let mut bench = ungated(Afterwards::Nothing, None);
    bench.looks.push_back(Err(Error::usage("there is no such job")));
    assert_eq!(bench.reply(Reply::Submitted(Ok(true))).outcome(), Some(Outcome::Unavailable));
}

#[test]
fn a_batch_job_whose_instances_have_all_finished_has_lacked_no_place() {
    let mut bench = ungated(Afterwards::Finishes, None);
    let mut finished = snapshot(Succeeded, Some(Verdict::Healthy));
    finished.instances[0].run = Run::Stopped("it has finished".into());
    bench.reply(Reply::Submitted(Ok(true))).give(Input::Platform(Ok(finished)), 0);
    assert_eq!(bench.reply(Reply::Tails(Vec::new())).outcome(), Some(Outcome::Succeeded));
}

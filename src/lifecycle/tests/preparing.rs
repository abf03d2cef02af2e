//! What a gatekeeper makes of the record and the target, once it has the lock.

use super::*;

#[test]
fn only_force_and_a_command_with_a_failure_to_tell_are_brief_with_consul() {
    let failure = || Some(Failure::default());
    for (goal, failure, seconds) in
        [(Goal::Gate, None, 20), (Goal::Gate, failure(), 3), (adopt(), failure(), 20), (forced(), None, 3)]
    {
        let bench = bench(goal, &running()).with_record(Change { failure, ..change_of(1) }).start();
        let mut recalls = bench.commands.iter().filter_map(|it| {
            if let Command::Call(Call::Recall(limit)) = it { Some(limit.as_secs()) } else { None }
        });
        assert_eq!(recalls.nth(1), Some(seconds));
    }
}

#[test]
fn a_job_that_is_gone_by_the_second_look_is_not_gated() {
    let mut bench = bench(Goal::Gate, &running());
    bench.looks = [Ok(bench.target.clone()), Err(Error::usage("there is no such job"))].into();
    assert_eq!(bench.start().outcome(), Some(Outcome::Superseded));
}

#[test]
fn a_version_that_nobody_announced_is_closed_only_if_it_had_a_rollout() {
    let succeeded = version(1, "a", Succeeded);
    let gate = |then: Version| bench(Goal::Gate, &running()).then(&[then]).start();
    assert_eq!(gate(succeeded.clone()).ends_as(Succeeded).outcome(), Some(Outcome::Succeeded));
    assert_eq!(gate(Version { rollout: None, ..succeeded }).outcome(), Some(Outcome::Unchanged));
}

#[test]
fn a_failure_that_the_platform_has_reverted_is_recorded_by_the_holder_that_answers_for_it() {
    let mut reverted = version(1, "b", failed());
    reverted.rollout.as_mut().unwrap().reverted_to = Some(0);
    let versions = [reverted, version(2, "a", Running)];
    let answering =
        bench(Goal::Gate, &[version(1, "b", Running)]).then(&versions).with_record(record_of(0)).start();
    assert_eq!((answering.history()[0].version, answering.stored().change.reverts()), (1, Some(1)));
    assert!(bench(Goal::Gate, &versions).with_record(record_of(0)).start().history().is_empty());
}

#[test]
fn a_revert_that_nobody_saw_is_recorded_as_one_and_as_older_than_what_replaces_it() {
    let revert = Submission {
        role: Role::Revert(0),
        version: Some(2),
        copy_of: Some("a".into()),
        ..Submission::default()
    };
    let mut bench = bench(
        submit(|submit| submit.proposal.version = 3),
        &[version(1, "b", failed()), version(2, "a", Running)],
    )
    .with_record(Change { undo: vec![revert.into()], ..change_of(1) });
    let Progress { version, reverts, started_at, .. } =
        bench.give(Input::Time, 5000).progress.clone().unwrap().unwrap();
    assert_eq!((version, reverts, started_at), (2, Some(1), at(4999).time));
    assert_eq!(bench.stored().change.made_at, Some(at(5000).time));
}

#[test]
fn a_progress_names_its_gatekeeper_and_the_failure_that_it_undoes() {
    let bench = bench(Goal::Gate, &running()).with_record(reverting(0, 1)).start();
    let Progress { gatekeeper, reverts, .. } = bench.progress.unwrap().unwrap();
    assert_eq!((gatekeeper, reverts), (Some(holder("us").to_string()), Some(0)));
}

#[test]
fn gate_is_the_way_to_resume_unless_only_the_job_file_knows_what_to_hand_back() {
    let unreadable = || Err(StoreError::Format("the record".into()));
    for (record, own, expected) in [
        (Ok(None), own_values("g"), true),
        (unreadable(), None, true),
        (unreadable(), own_values("g"), false),
    ] {
        let mut same = same_as("a");
        same.proposal.borrowed = own;
        let bench = bench(Goal::Submit(same.into()), &[borrowed(1, "a", Running)])
            .with(|it| it.record = record)
            .start();
        let left = bench
            .commands
            .iter()
            .rev()
            .find_map(|it| if let Command::LeaveBehind(left) = it { left.hint.as_ref() } else { None });
        assert_eq!(left.unwrap().ends_with("sluicegate gate web"), expected);
    }
}

use super::*;
use crate::lifecycle::{Back, Past};

/// Each job as `run` leaves it: a held version and its hand-back.
fn released(jobs: &[&str]) -> Vec<Version> {
    let pair = |(job, number): (&&str, u64)| {
        let own = Version { own_values: own_values(job), ..unheld(2 * number + 1, job, Succeeded) };
        [borrowed(2 * number, job, Succeeded), own]
    };
    jobs.iter().zip(0..).flat_map(pair).collect()
}

fn past(versions: &[Version], record: Record) -> Past {
    Past { target: target(versions), record, history: Vec::new() }
}

/// Its number, and the version that is submitted again.
fn chosen(past: &Past, back: Back) -> (u64, u64) {
    past.choose(&back).map(|rollback| (rollback.number, rollback.version)).unwrap()
}

#[test]
fn our_own_versions_restarts_and_failures_are_no_releases() {
    let mut versions = released(&["a", "b", "b", "c", "c"]);
    versions.insert(6, Version { is_delay_step: true, ..borrowed(60, "x", Succeeded) });
    versions.insert(2, borrowed(20, "y", failed()));
    let past = past(&versions, Record::default());
    assert_eq!(past.reachable(), [2, 0]);
    assert_eq!(chosen(&past, Back::ToPrevious), (2, 3));
    assert_eq!([0, 1].map(|number| chosen(&past, Back::To(number)).1), [1, 1]);
    for number in [20, 60, 99] {
        assert!(past.choose(&Back::To(number)).err().unwrap().with_hint().ends_with("gone back to: 2, 0"));
    }
}

#[test]
fn a_rollback_that_is_unfinished_or_has_failed_is_chosen_again_instead_of_undone() {
    let going_back = Record { rolls_back_to: Some(0), ..record_of(4) };
    for (phase, outcome) in [(Running, None), (failed(), Some(Outcome::Failed))] {
        let versions = [released(&["a", "b"]), vec![borrowed(4, "a", phase)]].concat();
        assert_eq!(
            chosen(&past(&versions, Record { outcome, ..going_back.clone() }), Back::ToPrevious),
            (0, 1)
        );
        assert_eq!(chosen(&past(&versions, record_of(4)), Back::ToPrevious), (2, 3), "a run of the old file");
    }
}

#[test]
fn a_rollback_that_was_only_announced_is_chosen_again_too() {
    let next = Submission {
        version: 4,
        rolls_back_to: Some(0),
        fingerprint: Some("a".into()),
        ..Submission::default()
    };
    let chosen_over = |job| {
        let versions =
            [released(&["a", "b"]), vec![Version { fingerprint: None, ..borrowed(4, job, Running) }]]
                .concat();
        chosen(&past(&versions, Record { next: Some(next.clone()), ..record_of(2) }), Back::ToPrevious)
    };
    assert_eq!([chosen_over("a"), chosen_over("c")], [(0, 1), (2, 3)]);
}

#[test]
fn a_stack_undoes_only_its_own_change() {
    let undo = |versions: &[Version]| {
        let before = Before { content: version(0, "a", Succeeded).content, version: 1 };
        past(versions, Record::default())
            .choose(&Back::Undo(before))
            .map(|it| it.digest)
            .map_err(|it| it.kind)
    };
    assert_eq!(
        [undo(&released(&["a", "b"])), undo(&released(&["a", "b", "a"]))],
        [Ok("a".into()), Ok("a".into())]
    );
    assert_eq!(undo(&released(&["a", "b", "c"])), Err(ErrorKind::Conflict));
    let fixed = [released(&["a"]), vec![borrowed(2, "b", failed()), version(3, "c", Succeeded)]].concat();
    assert_eq!(undo(&fixed), Err(ErrorKind::Conflict), "a fix for its failure");
}

#[test]
fn a_platform_that_forgets_outcomes_skips_what_the_history_says_has_failed() {
    let old = |number, job| Version { is_stable: false, rollout: None, ..version(number, job, Running) };
    let mut past = past(&[old(1, "a"), old(2, "b"), version(3, "c", Succeeded)], Record::default());
    past.target.capabilities = Capabilities { forgets_outcomes: true, ..Capabilities::default() };
    assert_eq!(past.reachable(), [2, 1]);
    past.history = vec![Progress { outcome: Some(Outcome::Failed), ..progress_of(2) }];
    assert_eq!(past.reachable(), [1]);
}

#[test]
fn only_earlier_releases_are_tagged_and_only_our_own_tags_removed() {
    let mut versions = released(&["a", "b", "c", "d", "e"]);
    (versions[1].tag, versions[3].tag, versions[5].tag) =
        (Some(Tag::Ours(0)), Some(Tag::Other), Some(Tag::Other));
    let mut target = target(&versions);
    assert_eq!(target.retag(2), None);
    target.capabilities.takes_tags = true;
    assert_eq!(target.retag(2), Some(PlatformCommand::Tag { add: vec![(6, 7)], remove: vec![0] }));
    assert_eq!(target.retag(5), Some(PlatformCommand::Tag { add: vec![(6, 7)], remove: vec![] }));
}

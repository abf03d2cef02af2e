//! What a fresh read does to the record in hand, and what is written.

use super::*;
use crate::lifecycle::{Stored, case::Records};

/// `ours` has been changed by us.
fn merged(ours: Change, theirs: Option<Change>) -> Change {
    merged_records(ours.into(), theirs.map(Into::into)).change
}

fn merged_records(ours: Record, theirs: Option<Record>) -> Record {
    let mut records = Records::default();
    records.record = ours;
    records.save_record();
    records.peek(stored(theirs, None));
    records.record
}

fn made(millis: u64, bake: &str) -> Change {
    Change { made_at: Some(at(millis).time), settings: Settings::one("bake", bake), ..change_of(1) }
}

#[test]
fn a_record_that_kv_has_lost_is_kept_but_may_lack_releases() {
    let memory = Memory { released: [id("i0")].into(), ..Memory::default() };
    let ours = Change { memory: memory.clone(), overrides_seen: 2, ..change_of(1) };
    assert_eq!(merged(ours, None), Change { memory: Memory { is_partial: true, ..memory }, ..change_of(1) });
    assert_eq!(merged_records(announcing(1, None), None), announcing(1, None));
}

#[test]
fn the_record_of_a_later_rollout_replaces_ours_and_that_of_an_earlier_one_adds_nothing() {
    let failed = |version| Change { failure: Some(Failure::default()), ..change_of(version) };
    assert_eq!(merged(failed(1), Some(change_of(2))), change_of(2));
    let kept = merged(change_of(1), Some(failed(0)));
    assert_eq!((kept.version, kept.failure), (1, None));
}

#[test]
fn a_record_that_we_have_not_changed_gives_way_to_what_is_stored() {
    let mut records = Records::default();
    records.record = Change { overridden: true, ..change_of(1) }.into();
    records.peek(stored(Some(record_of(1)), None));
    assert_eq!(records.record, record_of(1));
}

#[test]
fn a_version_that_either_record_has_sent_stays_in_the_plan() {
    let undone = || Change { undo: vec![Step::Gate], ..change_of(1) };
    for (ours, theirs) in [(handing_back(1), undone()), (undone(), handing_back(1))] {
        let change = merged(ours, Some(theirs));
        assert!(change.hands_back() && change.undo == [Step::Gate]);
    }
}

#[test]
fn of_two_records_of_one_rollout_the_older_wins_unless_its_settings_are_unknown() {
    let unknown = |record| Change { settings_unknown: true, ..record };
    for (ours, theirs, expected) in [
        (made(1, "ours"), made(2, "theirs"), "ours"),
        (made(2, "ours"), made(1, "theirs"), "theirs"),
        (made(1, "ours"), made(1, "theirs"), "theirs"),
        (unknown(made(1, "ours")), made(2, "theirs"), "theirs"),
        (made(2, "ours"), unknown(made(1, "theirs")), "ours"),
    ] {
        let record = merged(ours, Some(theirs));
        assert_eq!((record.settings, record.settings_unknown), (Settings::one("bake", expected), false));
    }
}

#[test]
fn a_hook_is_kept_from_a_record_that_was_made_apart_but_not_once_it_was_skipped() {
    for (made_by_them, expected) in [(1, true), (2, false)] {
        let ours = Change { had_hook: true, ..made(2, "1s") };
        assert_eq!(merged(ours, Some(made(made_by_them, "1s"))).had_hook, expected);
    }
}

#[test]
fn the_stored_record_says_whether_a_pause_is_a_promotions_and_either_that_it_was_overridden() {
    let memory = Memory { promoting: true, ..Memory::default() };
    let record = merged(made(1, "1s"), Some(Change { memory, overridden: true, ..made(2, "1s") }));
    assert_eq!((record.memory.promoting, record.overridden), (true, true));
}

#[test]
fn a_read_replaces_only_overrides_that_are_older() {
    let of = |index, rollout: &str| Control {
        overrides: Some((index, Ok(Overrides { rollout: rollout.into(), ..Overrides::default() }))),
        ..control(None)
    };
    for (index, expected) in [(4, "known"), (5, "known"), (6, "read")] {
        let mut records = Records::default();
        records.read_overrides(of(5, "known"));
        records.peek(Stored { control: Ok(of(index, "read")), ..stored(None, None) });
        assert_eq!(records.overrides().unwrap().as_ref().unwrap().rollout, expected);
    }
}

#[test]
fn a_progress_in_an_unknown_format_is_never_written() {
    let bench = bench(Goal::Gate, &running())
        .with(|it| it.progress = Err(StoreError::Format("the progress".into())))
        .start();
    assert!(matches!(bench.writes()[..], [Write::Record(_)]));
}

#[test]
fn a_holder_does_not_do_without_records_that_it_may_not_read() {
    let bench = bench(Goal::Gate, &[version(1, "a", Succeeded)]).unreadable(denied()).start();
    assert!(bench.takes_lock() && bench.outcome() == Some(Outcome::Unavailable));
}

#[test]
fn a_confirmation_does_not_overtake_a_write_of_the_record() {
    let mut bench = bench(Goal::Gate, &running()).with(|it| it.writing = None).start();
    assert!(matches!(bench.give(Input::Written(Ok(())), 0).writes()[..], [Write::Record(_)]));
    assert!(
        bench
            .show(seen(snapshot(Phase::Superseded("it was replaced".into()), None)), 0)
            .last_call()
            .is_none()
    );
    assert!(matches!(bench.give(Input::Written(Ok(())), 0).last_call(), Some(Call::Confirm(..))));
}

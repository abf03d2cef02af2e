//! What a fresh read does to the record in hand, and what is written.

use super::*;
use crate::lifecycle::{Stored, Write};

/// `ours` has been changed by us.
fn merged(ours: Record, theirs: Option<Record>) -> Record {
    let mut context = context(Goal::Gate, &running()).with_record(ours);
    context.records.save_record();
    context.peek(stored(theirs, None));
    context.records.record
}

fn made(millis: u64, bake: &str) -> Record {
    Record { made_at: Some(at(millis).time), settings: Settings::one("bake", bake), ..record_of(1) }
}

#[test]
fn a_record_that_kv_has_lost_is_kept_but_may_lack_releases() {
    let memory = Memory { released: [id("i0")].into(), ..Memory::default() };
    let ours = Record { memory: memory.clone(), overrides_seen: 2, ..record_of(1) };
    assert_eq!(merged(ours, None), Record { memory: Memory { is_partial: true, ..memory }, ..record_of(1) });
    assert_eq!(merged(announcing(1, None), None), announcing(1, None));
}

#[test]
fn the_record_of_a_later_rollout_replaces_ours_and_that_of_an_earlier_one_adds_nothing() {
    let failed = |version| Record { failure: Some(Failure::default()), ..record_of(version) };
    assert_eq!(merged(failed(1), Some(record_of(2))), record_of(2));
    let kept = merged(record_of(1), Some(failed(0)));
    assert_eq!((kept.version, kept.failure), (1, None));
}

#[test]
fn a_record_that_we_have_not_changed_gives_way_to_what_is_stored() {
    let mut context =
        context(Goal::Gate, &running()).with_record(Record { overridden: true, ..record_of(1) });
    context.peek(stored(Some(record_of(1)), None));
    assert_eq!(context.records.record, record_of(1));
}

#[test]
fn of_two_records_of_one_rollout_the_older_wins_unless_its_settings_are_unknown() {
    let unknown = |record| Record { settings_unknown: true, ..record };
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
        let ours = Record { had_hook: true, ..made(2, "1s") };
        assert_eq!(merged(ours, Some(made(made_by_them, "1s"))).had_hook, expected);
    }
}

#[test]
fn the_stored_record_says_whether_a_pause_is_a_promotions_and_either_that_it_was_overridden() {
    let memory = Memory { promoting: true, ..Memory::default() };
    let record = merged(made(1, "1s"), Some(Record { memory, overridden: true, ..made(2, "1s") }));
    assert_eq!((record.memory.promoting, record.overridden), (true, true));
}

#[test]
fn a_read_replaces_only_overrides_that_are_older() {
    for (index, expected) in [(4, "watched"), (5, "watched"), (6, "read")] {
        let of = |rollout: &str| Ok(Overrides { rollout: rollout.into(), ..Overrides::default() });
        let mut context = Context { overrides: (5, of("watched")), ..context(Goal::Gate, &running()) };
        let control = Ok(Control { overrides: Some((index, of("read"))), ..control(None) });
        context.peek(Stored { control, ..stored(None, None) });
        assert_eq!(context.overrides.1.unwrap().rollout, expected);
    }
}

#[test]
fn a_progress_in_an_unknown_format_is_never_written() {
    let mut context = context(Goal::Gate, &running()).with_lock();
    let progress = Err(StoreError::Format("the progress".into()));
    context.recall_records(Stored { progress, ..stored(None, None) }).unwrap();
    context.open();
    assert!(matches!(context.flush()[..], [Write::Record(_)]));
}

#[test]
fn only_a_command_without_the_lock_does_without_records_that_it_may_not_read() {
    let gate = || context(Goal::Gate, &running());
    assert!(gate().recall_records(unreadable(denied())).is_ok());
    assert!(gate().recall_records(unreadable(StoreError::silent())).is_err());
    assert!(gate().with_lock().recall_records(unreadable(denied())).is_err());
}

#[test]
fn a_confirmation_does_not_overtake_a_write_of_the_record() {
    let mut context = context(Goal::Gate, &running()).with_lock();
    context.records.save_record();
    context.write_records(&State::Close);
    let mut state = context.watch(Policy::default(), 0);
    let replaced = snapshot(Phase::Superseded("it was replaced".into()), None);
    for (input, confirms) in [(Input::Platform(Ok(replaced)), false), (Input::Written(Ok(())), true)] {
        state = context.take(state, input);
        state = context.pass_time(state);
        assert_eq!(matches!(context.last_call(), Some(Call::Confirm(..))), confirms);
    }
}

//! The choice of temporary values, and the words for it.

use std::time::Duration;

use super::{choice::*, words::*};
use crate::model::*;

const ON: ZeroDowntime = ZeroDowntime { is_on: true, surge: None, shutdown_delay: None };

fn seconds(number: u64) -> Duration {
    Duration::from_secs(number)
}

/// Three instances without a delay, replaced one at a time.
fn replaced() -> FirstStep {
    FirstStep {
        group: "g".into(),
        wanted: 3,
        present: 3,
        batch_size: 1,
        replaces: true,
        stopped: 1,
        shutdown_delays: (Some(Duration::ZERO), Some(Duration::ZERO)),
        ..FirstStep::default()
    }
}

fn chosen(wanted: ZeroDowntime, step: &FirstStep) -> Choice {
    choose(wanted, &Capabilities::default(), std::slice::from_ref(step), wanted.is_on.then_some(7))
}

#[test]
fn the_extra_batch_comes_on_top_of_the_larger_count_and_covers_every_canary() {
    for (present, wanted, batch_size, canaries, expected) in [
        (3, 3, 1, 0, (1, None)),
        (3, 3, 2, 1, (2, None)),
        (3, 3, 1, 3, (3, None)),
        (3, 5, 1, 0, (1, None)),
        (5, 3, 1, 0, (3, None)),
        (3, 3, 10, 0, (3, Some(3))),
    ] {
        let new = chosen(ON, &FirstStep { present, wanted, batch_size, canaries, ..replaced() }).new.of("g");
        assert_eq!((new.extra, new.batch_size), expected, "{present} to {wanted}");
    }
}

#[test]
fn the_delay_is_the_longest_of_the_setting_and_the_jobs_own_and_goes_only_where_it_is_lacking() {
    for (set, has_traefik_tags, running, own, expected) in [
        (None, false, 0, 0, (5, 5)),
        (None, true, 0, 0, (20, 20)),
        (Some(2), true, 0, 0, (2, 2)),
        (Some(0), true, 0, 9, (0, 0)),
        (None, false, 0, 9, (9, 0)),
        (None, false, 5, 0, (0, 5)),
        (None, false, 5, 5, (0, 0)),
    ] {
        let step = FirstStep {
            has_traefik_tags,
            shutdown_delays: (Some(seconds(running)), Some(seconds(own))),
            ..replaced()
        };
        let Choice { old, new } = chosen(ZeroDowntime { shutdown_delay: set.map(seconds), ..ON }, &step);
        assert_eq!((old.shutdown_delay().as_secs(), new.shutdown_delay().as_secs()), expected);
    }
    let Choice { old, new } = chosen(ON, &FirstStep { shutdown_delays: (None, None), ..replaced() });
    assert!(old.is_empty() && new.shutdown_delay().is_zero() && new.extra() == 1, "a group without services");
}

#[test]
fn only_zero_downtime_turns_a_change_of_service_into_a_replacement() {
    let step = FirstStep { replaces: false, stopped: 0, interrupted: 3, ..replaced() };
    assert_eq!(
        chosen(ON, &step).new.in_words(),
        "1 extra instance, a shutdown delay of 5s and a marker in its meta"
    );
    let apart = ZeroDowntime { is_on: false, surge: Some(true), shutdown_delay: Some(seconds(5)) };
    for (wanted, step) in [(apart, step.clone()), (ON, FirstStep { interrupted: 0, ..step })] {
        let Choice { old, new } = chosen(wanted, &step);
        assert!(old.is_empty() && new.is_empty());
    }
}

#[test]
fn a_plain_surge_overrules_the_index_and_not_the_volume() {
    let plain = ZeroDowntime { surge: Some(true), ..ON };
    let numbered = FirstStep { reads_its_number: Some("INDEX".into()), ..replaced() };
    let writing = FirstStep { single_writer: Some("data".into()), ..replaced() };
    let refused = [(ON, &numbered), (plain, &numbered), (plain, &writing), (ON, &replaced())];
    assert_eq!(
        refused.map(|(wanted, step)| refuse_second_copy(wanted, step).is_some()),
        [true, false, true, false]
    );
}

#[test]
fn a_dry_run_knows_the_batches_and_the_most_and_fewest_instances() {
    let unsurged = ZeroDowntime { surge: Some(false), ..ON };
    for (wanted, step, expected) in [
        (ON, replaced(), (Some(vec![1; 4]), 4, 3)),
        (ON, FirstStep { wanted: 5, ..replaced() }, (Some(vec![3, 1, 1, 1]), 6, 3)),
        (ON, FirstStep { canaries: 1, batch_size: 2, ..replaced() }, (Some(vec![1, 2, 2]), 5, 3)),
        (unsurged, replaced(), (None, 3, 2)),
        (unsurged, FirstStep { canaries: 1, ..replaced() }, (None, 4, 2)),
        (unsurged, FirstStep { canaries: 3, ..replaced() }, (None, 6, 3)),
    ] {
        let found = outline(std::slice::from_ref(&step), &chosen(wanted, &step)).groups.remove("g").unwrap();
        assert_eq!((found.batches, found.most_instances, found.fewest_instances), expected);
    }
}

#[test]
fn a_group_without_services_or_with_a_delay_of_its_own_gets_no_hint() {
    let with =
        |delay| hint_at_losses(&[FirstStep { shutdown_delays: (delay, None), ..replaced() }]).is_some();
    assert_eq!([None, Some(seconds(1)), Some(Duration::ZERO)].map(with), [false, false, true]);
}

#[test]
fn only_what_the_settings_ask_for_is_found_lacking() {
    let found = |delay: Option<u64>| Disruption {
        stops_first: Some("it stops first".into()),
        shutdown_delay: delay.map(seconds),
        ..Disruption::default()
    };
    let unsurged = ZeroDowntime { surge: Some(false), ..ON };
    let cases =
        [(ON, Some(4)), (ON, Some(5)), (ON, None), (unsurged, Some(5)), (ZeroDowntime::default(), Some(0))];
    assert_eq!(cases.map(|(wanted, delay)| disruptions(wanted, &found(delay)).len()), [2, 1, 1, 0, 0]);
}

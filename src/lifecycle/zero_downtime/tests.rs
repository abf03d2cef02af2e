//! The choice of temporary values, and the words for it.

use std::time::Duration;

use super::{choice::*, cures::*, renames::lost_services, words::*};
use crate::model::*;

const ON: ZeroDowntime = ZeroDowntime { protection: Protection::Full, surge: None, shutdown_delay: None };
const DEFAULT: ZeroDowntime = ZeroDowntime { protection: Protection::Default, ..ON };

fn seconds(number: u64) -> Duration {
    Duration::from_secs(number)
}

/// Three instances without a delay, replaced one at a time.
fn replaced() -> GroupForecast {
    GroupForecast {
        group: "g".into(),
        wanted: 3,
        present: 3,
        batch_size: 1,
        replaces: true,
        stopped: 1,
        shutdown_delays: (Some(Duration::ZERO), Some(Duration::ZERO)),
        ..GroupForecast::default()
    }
}

fn chosen(wanted: ZeroDowntime, step: &GroupForecast) -> Choice {
    choose(
        wanted,
        &Capabilities::default(),
        std::slice::from_ref(step),
        Marking { marker: Some(7), replaces_dead: false },
    )
}

fn new_check() -> GroupForecast {
    GroupForecast { replaces: false, stopped: 0, interrupted: 3, ..replaced() }
}

fn single(step: GroupForecast) -> GroupForecast {
    GroupForecast { wanted: 1, present: 1, ..step }
}

fn with_state(step: GroupForecast) -> GroupForecast {
    GroupForecast { state: Some("volume \"data\"".into()), ..step }
}

fn outage(wanted: ZeroDowntime, step: &GroupForecast) -> Option<String> {
    outages(wanted, &Capabilities::default(), std::slice::from_ref(step), &chosen(wanted, step).new).pop()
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
        let new =
            chosen(ON, &GroupForecast { present, wanted, batch_size, canaries, ..replaced() }).new.of("g");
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
        let step = GroupForecast {
            has_traefik_tags,
            shutdown_delays: (Some(seconds(running)), Some(seconds(own))),
            ..replaced()
        };
        let Choice { old, new } = chosen(ZeroDowntime { shutdown_delay: set.map(seconds), ..ON }, &step);
        assert_eq!((old.shutdown_delay().as_secs(), new.shutdown_delay().as_secs()), expected);
    }
    let Choice { old, new } = chosen(ON, &GroupForecast { shutdown_delays: (None, None), ..replaced() });
    assert!(old.is_empty() && new.shutdown_delay().is_zero() && new.extra() == 1, "a group without services");
}

#[test]
fn by_default_a_group_gets_the_delay_if_its_clients_have_somewhere_else_to_go() {
    let with = |running, own| GroupForecast {
        shutdown_delays: (Some(seconds(running)), Some(seconds(own))),
        ..replaced()
    };
    for (step, expected) in [
        (replaced(), (5, 5)),
        (with_state(replaced()), (5, 5)),
        (GroupForecast { has_traefik_tags: true, ..replaced() }, (20, 20)),
        (GroupForecast { canaries: 1, ..single(replaced()) }, (5, 5)),
        (GroupForecast { replaces: false, wanted: 1, ..replaced() }, (5, 0)),
        (with(2, 2), (0, 0)),
        (with(0, 2), (2, 0)),
        (single(replaced()), (0, 0)),
        (GroupForecast { batch_size: 3, ..replaced() }, (0, 0)),
        (GroupForecast { shutdown_delays: (None, None), ..replaced() }, (0, 0)),
    ] {
        let Choice { old, new } = chosen(DEFAULT, &step);
        assert_eq!((old.shutdown_delay().as_secs(), new.shutdown_delay().as_secs()), expected, "{step:?}");
        assert_eq!(new.extra(), 0);
    }
}

#[test]
fn a_change_of_service_becomes_a_replacement_wherever_batches_protect_it() {
    let canary = GroupForecast { canaries: 1, ..new_check() };
    for (wanted, step, expected) in [
        (
            ON,
            new_check(),
            "1 extra instance, a shutdown delay of 5s and the temporary meta key sluicegate_replace",
        ),
        (DEFAULT, new_check(), "a shutdown delay of 5s and the temporary meta key sluicegate_replace"),
        (
            DEFAULT,
            with_state(new_check()),
            "a shutdown delay of 5s and the temporary meta key sluicegate_replace",
        ),
        (DEFAULT, single(new_check()), ""),
        (DEFAULT, with_state(canary), ""),
        (ZeroDowntime::OFF, new_check(), ""),
        (ON, GroupForecast { interrupted: 0, ..new_check() }, ""),
    ] {
        assert_eq!(chosen(wanted, &step).new.in_words(), expected, "{step:?}");
    }
}

#[test]
fn only_surge_itself_allows_a_second_copy_that_may_do_harm() {
    let told = ZeroDowntime { surge: Some(true), ..ON };
    for step in
        [with_state(replaced()), GroupForecast { reads_its_number: Some("INDEX".into()), ..replaced() }]
    {
        assert_eq!([ON, told].map(|wanted| refuse_second_copy(wanted, &step).is_some()), [true, false]);
    }
    assert!(refuse_second_copy(ON, &replaced()).is_none());
}

#[test]
fn a_group_that_goes_down_whole_is_told_a_cure_that_it_can_use() {
    let wide = GroupForecast { batch_size: 3, ..replaced() };
    for (step, surges, shrinks) in [
        (single(replaced()), true, false),
        (single(new_check()), true, false),
        (wide.clone(), true, true),
        (with_state(wide), false, true),
        (with_state(single(replaced())), false, false),
        (with_state(single(new_check())), false, false),
    ] {
        let line = outage(DEFAULT, &step).unwrap();
        let named = (line.contains("--zero-downtime") || line.contains("surge"), line.contains("parallel"));
        assert_eq!(named, (surges, shrinks), "{line}");
        assert_eq!(outage(ZeroDowntime::OFF, &step), None);
    }
    let first = GroupForecast { present: 0, replaces: false, ..replaced() };
    for (wanted, step) in
        [(DEFAULT, replaced()), (DEFAULT, new_check()), (DEFAULT, first), (ON, single(replaced()))]
    {
        assert_eq!(outage(wanted, &step), None);
    }
}

#[test]
fn a_redeploy_replaces_dead_instances_and_surges_rather_than_stop_the_last_that_runs() {
    let dead = |dead| GroupForecast { dead, left_dead: dead, replaces: false, stopped: 0, ..replaced() };
    for replaces_dead in [false, true] {
        let marking = Marking { marker: Some(7), replaces_dead };
        let choice = choose(ZeroDowntime::OFF, &Capabilities::default(), &[dead(3)], marking);
        assert_eq!(choice.new.has_marker(), replaces_dead);
    }
    let steps = [dead(1), dead(2), dead(3), with_state(dead(2))];
    assert_eq!(steps.map(|step| revival(&[step]).contains("--zero-downtime")), [false, true, false, false]);
}

#[test]
fn a_dry_run_knows_the_batches_and_the_most_and_fewest_instances() {
    let unsurged = ZeroDowntime { surge: Some(false), ..ON };
    for (wanted, step, expected) in [
        (ON, replaced(), (Some(vec![1; 4]), 4, 3)),
        (ON, GroupForecast { wanted: 5, ..replaced() }, (Some(vec![3, 1, 1, 1]), 6, 3)),
        (ON, GroupForecast { canaries: 1, batch_size: 2, ..replaced() }, (Some(vec![1, 2, 2]), 5, 3)),
        (unsurged, replaced(), (None, 3, 2)),
        (unsurged, GroupForecast { canaries: 1, ..replaced() }, (None, 4, 2)),
        (unsurged, GroupForecast { canaries: 3, ..replaced() }, (None, 6, 3)),
    ] {
        let found =
            outline(&[], std::slice::from_ref(&step), &chosen(wanted, &step).new).groups.remove("g").unwrap();
        assert_eq!((found.batches, found.most_instances, found.fewest_instances), expected);
    }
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

#[test]
fn a_service_is_said_to_be_lost_only_if_its_group_makes_way_for_a_new_one() {
    let (removed, new) =
        (GroupForecast { wanted: 0, ..replaced() }, GroupForecast { present: 0, ..replaced() });
    let warnings =
        |old: &GroupForecast, other: &GroupForecast| lost_services(&[old.clone(), other.clone()]).len();
    assert_eq!(warnings(&removed, &new), 1);
    assert_eq!(warnings(&removed, &replaced()), 0);
    assert_eq!(warnings(&GroupForecast { heir: Some("g".into()), ..removed.clone() }, &new), 0);
    assert_eq!(warnings(&GroupForecast { shutdown_delays: (None, None), ..removed }, &new), 0);
}

//! Which catalog entries make an instance good.

use std::sync::Arc;

use super::bench::*;
use crate::model::{CheckStatus::*, *};

fn reason(policy: Policy, edit: impl FnOnce(&mut ExpectedService, &mut Entry)) -> Option<Reason> {
    let mut bench = Bench::new(policy, 1, 1);
    edit(&mut Arc::make_mut(&mut bench.snapshot.instances[0].services)[0], &mut bench.entries[0]);
    bench.run(seconds(0));
    bench.shown(0).reason
}

fn strictly(edit: impl FnOnce(&mut ExpectedService, &mut Entry)) -> Option<Reason> {
    reason(Policy::default(), edit)
}

#[test]
fn an_entry_of_another_name_or_without_its_check_is_not_the_registration() {
    assert!(matches!(strictly(|_, entry| entry.name = "api".into()), Some(Reason::NotRegistered { .. })));
    let stand_ins: [fn(&mut Check); 3] =
        [|check| check.name = "other".into(), |check| check.on_node = true, |check| check.maintenance = true];
    for edit in stand_ins {
        assert!(matches!(strictly(|_, entry| edit(&mut entry.checks[0])), Some(Reason::CheckMissing { .. })));
    }
}

#[test]
fn an_entry_must_have_its_new_tags_and_meta_and_no_outdated_check() {
    let is_old = |tags: &[&str], meta: (&str, &str), outdated: &str| {
        let found = strictly(|service, entry| {
            service.form = Some(Form {
                tags: Some(vec![Pattern::unknown(), "a".into()]),
                meta: Some(vec![("k".into(), "v".into())]),
                outdated_checks: vec![outdated.into()],
            });
            entry.tags = tags.iter().map(|tag| tag.to_string()).collect();
            entry.meta.insert(meta.0.into(), meta.1.into());
        });
        found.inspect(|reason| assert!(matches!(reason, Reason::OldForm { .. }))).is_some()
    };
    assert!(!is_old(&["a", "b"], ("k", "v"), "gone"), "the unknown tag gives way to the known one");
    assert!(is_old(&["b", "c"], ("k", "v"), "gone"));
    assert!(is_old(&["a", "b", "c"], ("k", "v"), "gone"));
    assert!(is_old(&["a", "b"], ("k", "w"), "gone"));
    assert!(is_old(&["a", "b"], ("l", "v"), "gone"));
    assert!(is_old(&["a", "b"], ("k", "v"), "alive"));
}

#[test]
fn the_widest_cause_is_reported() {
    let with = |extra: &[(bool, bool)]| {
        strictly(|_, entry| {
            entry.checks[0].status = Critical;
            let check =
                |&(maintenance, on_node): &(bool, bool)| Check { maintenance, on_node, ..Check::default() };
            entry.checks.extend(extra.iter().map(check));
        })
    };
    assert!(matches!(with(&[]), Some(Reason::CheckFailing { .. })));
    assert!(matches!(with(&[(false, true)]), Some(Reason::NodeCheckFailing { .. })));
    assert!(matches!(with(&[(false, true), (true, false)]), Some(Reason::ServiceMaintenance { .. })));
    assert!(matches!(with(&[(true, false), (true, true)]), Some(Reason::NodeMaintenance { .. })));
}

#[test]
fn a_tolerance_is_for_its_own_check_and_the_strictest_decides_between_namesakes() {
    let passes = |lax_id: &str, edit: fn(&mut Entry)| {
        let found = strictly(|service, entry| {
            let lax = ExpectedCheck {
                tolerance: Tolerance::Warning,
                ids: vec![lax_id.into()],
                ..service.checks[0].clone()
            };
            service.checks.push(lax);
            entry.checks.push(Check { id: "second".into(), status: Warning, ..entry.checks[0].clone() });
            edit(entry);
        });
        found.is_none()
    };
    assert!(passes("second", |_| {}));
    assert!(!passes("unknown", |_| {}));
    assert!(!passes("second", |entry| entry.checks[2].status = Critical));

    let only = |edit: fn(&mut Entry)| {
        strictly(|service, entry| {
            service.checks[0].tolerance = Tolerance::Warning;
            edit(entry);
        })
    };
    assert_eq!(only(|entry| entry.checks[0].status = Warning), None);
    assert!(
        only(|entry| (entry.checks[1].name, entry.checks[1].status) = ("alive".into(), Warning)).is_some()
    );
    assert!(only(|entry| entry.checks.push(Check { status: Warning, ..Check::default() })).is_some());
}

#[test]
fn a_check_that_is_ignored_cannot_restart_the_soak() {
    let mut bench = Bench::new(Policy { ignored_checks: Names("alive".into()), ..Policy::default() }, 1, 1);
    bench.run(seconds(5));
    bench.entries[0].checks[0].modify_index = 9;
    assert_eq!((bench.run(seconds(60)), bench.now), (released(&[0]), SOAK));
}

#[test]
fn an_entry_that_is_registered_anew_starts_the_soak_again_and_shows_its_new_port() {
    let mut bench = Bench::new(Policy::default(), 1, 1);
    bench.entries[0].create_index = 3;
    bench.run(seconds(5));
    assert_eq!(bench.shown(0).error, None);
    (bench.entries[0].create_index, bench.entries[0].port) = (4, 8080);
    assert_eq!((bench.run(seconds(60)), bench.now), (released(&[0]), seconds(5) + SOAK));
    assert!(matches!(bench.shown(0).error, Some(Reason::Reregistered { .. })));
    assert_eq!(Vec::from_iter(bench.shown(0).endpoints.iter().map(|endpoint| endpoint.port)), [8080]);
}

#[test]
fn a_check_whose_index_moves_has_flapped_unless_new_output_explains_it() {
    let has_flapped = |edit: fn(&mut Check)| {
        let mut bench = Bench::new(Policy::default(), 1, 1);
        bench.run(seconds(5));
        edit(&mut bench.entries[0].checks[0]);
        bench.run(seconds(60));
        bench.now > SOAK
    };
    assert!(has_flapped(|check| check.modify_index = 1));
    assert!(!has_flapped(|check| (check.modify_index, check.output) = (1, "2 ms".into())));
    assert!(!has_flapped(|check| check.follows_gap = true));
    assert!(has_flapped(|c| (c.modify_index, c.output, c.create_index) = (1, "2 ms".into(), 1)));
    assert!(has_flapped(|c| (c.modify_index, c.output, c.follows_gap) = (1, "2 ms".into(), true)));
}

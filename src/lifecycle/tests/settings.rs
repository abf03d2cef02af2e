//! The settings that a rollout is gated by, and those that cannot be used.

use super::*;
use crate::lifecycle::{Lifecycle, Onward};

fn unfit() -> [Version; 1] {
    [Version { settings: Settings::one("bake", "long"), ..version(1, "a", Running) }]
}

#[test]
fn a_promotion_and_a_revert_put_on_record_that_nobody_need_promote() {
    let order = |verb| Goal::Override(asked(verb), Onward::IfAlone);
    for (goal, reverts, promotes) in
        [(order(Verb::Promote), None, true), (Goal::Gate, Some(0), true), (order(Verb::Resume), None, false)]
    {
        let gating =
            Lifecycle::gating(context(goal, &running()).with_record(Record { reverts, ..record_of(1) }));
        assert_eq!(gating.context.records.record.settings == Settings::one("promote", "auto"), promotes);
    }
}

#[test]
fn nothing_is_reverted_under_settings_that_are_unknown_or_unfit() {
    let mut failing = snapshot(failed(), None);
    failing.groups[0].auto_revert = true;
    for (versions, settings_unknown, reverts) in
        [(running(), false, true), (running(), true, false), (unfit(), false, false)]
    {
        let record = Record { settings_unknown, ..record_of(1) };
        let mut lifecycle = Lifecycle::gating(context(adopt(), &versions).with_record(record));
        lifecycle.show(seen(failing.clone()), 0);
        let record = &lifecycle.confirm(seen(failing.clone()), Ok(())).records.record;
        assert_eq!(record.failure.as_ref().unwrap().revert, reverts);
    }
}

#[test]
fn a_soak_must_fit_in_the_jobs_own_progress_deadline_and_not_in_the_borrowed_one() {
    let own = OwnValues { progress_deadline_ns: 1_000_000_000, ..OwnValues::default() };
    let record = Record { borrowed: Some(Borrowed([("g".into(), own)].into())), ..record_of(1) };
    let groups = vec![GroupNeeds { name: "g".into(), ..GroupNeeds::default() }];
    let context = context(Goal::Gate, &[Version { groups, ..borrowed(1, "a", Running) }]).with_record(record);
    assert!(
        Lifecycle::gating(context).context.end().unwrap().message.ends_with("its progress deadline of 1s")
    );
}

#[test]
fn unfit_settings_end_only_a_command_that_could_release_something() {
    let gate = || context(Goal::Gate, &unfit());
    for (context, outcome) in [
        (gate(), Some(Outcome::Invalid)),
        (gate().following(), None),
        (Context { only_closes: true, ..gate() }, None),
        (Context { lacks_consul: true, ..gate() }, None),
        (Context { lacks_consul: true, ..context(forced(), &unfit()) }, Some(Outcome::Invalid)),
    ] {
        assert_eq!(Lifecycle::gating(context).context.outcome(), outcome);
    }
}

#[test]
fn unfit_settings_are_read_again_only_once_they_have_changed() {
    for (bake, looks_again) in [("long", false), ("1s", true)] {
        let snapshot = Snapshot { settings: Some(Settings::one("bake", bake)), ..snapshot(Running, None) };
        let mut lifecycle = Lifecycle::gating(context(adopt(), &unfit()));
        assert_eq!(lifecycle.show(seen(snapshot), 0).last_call().is_some(), looks_again);
    }
}

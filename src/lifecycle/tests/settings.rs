//! The settings that a rollout is gated by, and those that cannot be used.

use super::*;
use crate::lifecycle::Onward;

fn unfit() -> [Version; 1] {
    [Version { settings: Settings::one("bake", "long"), ..version(1, "a", Running) }]
}

/// The override is on record, and the platform has been told.
fn ordered(verb: Verb, versions: &[Version], edit: impl FnOnce(&mut Bench)) -> Bench {
    let mut canaries = snapshot(Running, None);
    canaries.groups[0].canaries = 1;
    let mut bench = bench(Goal::Override(asked(verb), Onward::Follow), versions).with(edit).start();
    bench.reply(Reply::Read(seen(canaries))).reply(Reply::OverrideStored(Ok(())));
    bench
}

#[test]
fn a_promotion_and_a_revert_put_on_record_that_nobody_need_promote() {
    let manual = Change { settings: Settings::one("promote", "manual"), ..reverting(0, 1) };
    for (bench, promotes) in [
        (ordered(Verb::Promote, &running(), |_| {}), true),
        (bench(Goal::Gate, &running()).with_record(reverting(0, 1)).start(), true),
        (bench(adopt(), &running()).with_record(manual).start(), true),
        (ordered(Verb::Resume, &running(), |_| {}), false),
    ] {
        assert_eq!(bench.stored().change.settings == Settings::one("promote", "auto"), promotes);
    }
}

#[test]
fn nothing_is_reverted_under_settings_that_are_unknown_or_unfit() {
    let mut failing = snapshot(failed(), None);
    failing.groups[0].auto_revert = true;
    for (versions, settings_unknown, reverts) in
        [(running(), false, true), (running(), true, false), (unfit(), false, false)]
    {
        let mut bench =
            bench(adopt(), &versions).with_record(Change { settings_unknown, ..change_of(1) }).start();
        bench.target = target(&[version(0, "z", Succeeded), versions[0].clone()]);
        bench.show(seen(failing.clone()), 0).confirm(seen(failing.clone()), Ok(()));
        assert_eq!(matches!(bench.last_call(), Some(Call::Apply(PlatformCommand::Revert { .. }))), reverts);
    }
}

#[test]
fn a_soak_must_fit_in_the_jobs_own_progress_deadline_and_not_in_the_borrowed_one() {
    let own = OwnValues { progress_deadline_ns: 1_000_000_000, ..OwnValues::default() };
    let change = Change { borrowed: Some(Borrowed([("g".into(), own)].into())), ..change_of(1) };
    let groups = vec![GroupNeeds { name: "g".into(), ..GroupNeeds::default() }];

    let bench =
        bench(Goal::Gate, &[Version { groups, ..borrowed(1, "a", Running) }]).with_record(change).start();
    assert!(bench.end().unwrap().message.ends_with("its progress deadline of 1s"));
}

#[test]
fn unfit_settings_end_only_a_command_that_could_release_something() {
    assert_eq!(bench(Goal::Gate, &unfit()).start().outcome(), Some(Outcome::Invalid));
    assert_eq!(ordered(Verb::Resume, &unfit(), |_| {}).outcome(), Some(Outcome::Invalid));

    let is_gating = |bench: &Bench| bench.commands.iter().any(|it| matches!(it, Command::Watch(_)));
    assert!(is_gating(ordered(Verb::Abort, &unfit(), |_| {}).reply(Reply::Applied(Ok(())))));
    let mut follower = ordered(Verb::Resume, &unfit(), |it| {
        (it.taking, it.control) = (Err(StoreError::LockLost), Ok(control(lock_of(holder("them")))));
    });
    assert!(is_gating(follower.let_retries_pass()));
}

#[test]
fn unfit_settings_are_read_again_only_once_they_have_changed() {
    for (bake, looks_again) in [("long", false), ("1s", true)] {
        let snapshot = Snapshot { settings: Some(Settings::one("bake", bake)), ..snapshot(Running, None) };
        let mut bench = bench(adopt(), &unfit()).start();
        assert_eq!(bench.show(seen(snapshot), 0).last_call().is_some(), looks_again);
    }
}

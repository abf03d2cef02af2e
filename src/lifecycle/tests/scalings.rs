//! Which change a version belongs to that only scales the one before it.

use super::*;
use crate::lifecycle::adopt::{Origin, adopt};

/// Its origin, and whether it has failed from the start.
fn adopted(earlier: Version, change: Change, edit: fn(&mut TargetState)) -> (Origin, bool) {
    let mut scaled = borrowed(2, "b", Running);
    scaled.content.counts = vec![5];
    let mut target = target(&[version(0, "a", Succeeded), earlier, scaled]);
    target.capabilities.takes_temporary_values = true;
    edit(&mut target);
    let (record, origin) = adopt(&target, &change.into(), &target.versions[0]);
    (origin, record.change.failure.is_some())
}

#[test]
fn it_goes_on_with_a_change_that_is_under_way_and_needs_a_gate() {
    let running = || borrowed(1, "b", Running);
    assert_eq!(adopted(running(), change_of(1), |_| {}), (Origin::Scaled, false));
    let edits: [fn(&mut TargetState); 4] = [
        |target| target.versions[0].is_held = false,
        |target| target.versions[0].rollout = None,
        |target| target.versions[1].is_delay_step = true,
        |target| target.capabilities.takes_temporary_values = false,
    ];
    for edit in edits {
        assert_ne!(adopted(running(), change_of(1), edit).0, Origin::Scaled);
    }
    let ended = Change { outcome: Some(Outcome::Superseded), ..change_of(1) };
    assert_ne!(adopted(running(), ended, |_| {}).0, Origin::Scaled);
}

#[test]
fn a_failure_outlasts_it_unless_a_smaller_count_may_be_the_cure_or_the_change_goes_back() {
    let broken = || borrowed(1, "b", failed());
    let failing =
        |unplaced| Change { failure: Some(Failure { unplaced, ..Failure::default() }), ..change_of(1) };
    assert_eq!(adopted(broken(), change_of(1), |_| {}), (Origin::Scaled, true));
    assert_eq!(adopted(broken(), failing(true), |_| {}), (Origin::Inherited, false));
    let going_back = Change { rolls_back_to: Some(0), ..failing(false) };
    assert_eq!(adopted(broken(), going_back, |_| {}), (Origin::Inherited, false));
    let on_another_platform =
        adopted(broken(), failing(false), |it| it.capabilities.takes_temporary_values = false);
    assert_eq!(on_another_platform, (Origin::Inherited, false));
}

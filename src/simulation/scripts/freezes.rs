//! Freezes, and what goes on through them.

use jiff::Timestamp;

use super::*;

impl Script {
    /// For so many seconds, or until it is lifted.
    fn freeze(&mut self, until: Option<&str>) -> &mut Self {
        let (scope, now) =
            (FreezeScope::of("w*", None, None).unwrap(), Timestamp::from_millisecond(self.now as i64));
        self.consul.freezes = vec![Freeze::new(scope, "ana", "an incident", until, now.unwrap()).unwrap()];
        self.tell("frozen")
    }
}

fn native_job() -> Scenario {
    Scenario { is_native: true, ..job() }
}

#[test]
fn a_run_is_refused_even_with_force_until_the_freeze_expires() {
    let mut script = Script::new(job());
    script.freeze(Some("5s")).run().settle().run_with(|submit| submit.force = true).settle();
    script.run_with(|submit| submit.dry_run = true).settle();
    assert_eq!(script.nomad.versions.len(), 1);
    script.wait(5000).run().ends(&[Frozen, Frozen, Planned, Succeeded]);
}

#[test]
fn what_was_begun_before_it_goes_on_and_so_does_its_revert() {
    let mut script = Script::detached(Scenario { auto_revert: true, ..bad_job() });
    script.freeze(None).supervise().ends(&[Detached, Reverted]);
}

#[test]
fn a_rollback_goes_on_and_a_supervisor_finishes_it() {
    let mut script = Script::new(job());
    script.freeze(None).run_with(|submit| submit.rolls_back_to = Some(0)).until("released").stop(0);
    script.supervise().ends(&[Succeeded]);
}

#[test]
fn what_was_started_past_it_is_held_by_every_supervisor_until_it_is_lifted() {
    let mut script = Script::new(native_job());
    script.freeze(None).register(2, 2, Form::Manual).supervise().until("holds: it was started while frozen");
    script.wait(30_000).stop(0).gate().until("frozen:").wait(100).supervise().wait(30_000);
    assert!(!script.oracle.has_seen_a_release());
    assert!(script.consul.record.as_ref().unwrap().change.started_frozen);
    script.consul.freezes.clear();
    script.tell("lifted").ends(&[Frozen, Succeeded]);
}

#[test]
fn a_gate_that_ignores_it_displaces_the_supervisor_and_is_on_record() {
    let mut script = Script::new(native_job());
    script.freeze(None).register(2, 2, Form::Manual).supervise().until("holds").wait(1000);
    script.start("gate", Goal::Gate, |request| request.ignores_freeze = Some("the fix".into()));
    script.ends(&[Superseded, Succeeded]);
}

#[test]
fn scaling_is_no_change_that_it_holds() {
    let mut script = Script::new(native_job());
    script.freeze(None).register(1, 3, Form::Manual).supervise().ends(&[Succeeded]);
}

#[test]
fn a_run_that_replaces_a_paused_rollout_repeats_who_paused_it_and_why() {
    let mut script = Script::detached(job());
    script.order(Verb::Pause).settle().people.file = 3;
    script.run().until("paused by ana: why not").ends(&[Detached, Succeeded, Succeeded]);
}

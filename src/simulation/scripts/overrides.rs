//! What people order, with and without a gatekeeper beside them.

use super::*;

fn approve(script: &mut Script, instances: &[&str]) {
    script.order_with(asked_for(Verb::Approve, instances), Onward::IfAlone, |_| {}).settle();
}

#[test]
fn an_override_needs_a_rollout_that_is_under_way() {
    let mut script = Script::running(Scenario { is_native: true, ..bad_job() }, "failed");
    script.settle().order(Verb::Pause).settle().order(Verb::Abort).settle();
    script.nomad.versions[1].status = Status::Cancelled;
    script.order(Verb::Pause).settle();
    script.nomad.versions[1].status = Status::Successful;
    script.order(Verb::Pause).settle().register(4, 2, Form::Own).order(Verb::Pause);
    script.ends(&[Failed, Invalid, Invalid, Invalid, Invalid, Invalid]);
}

#[test]
fn a_hand_back_is_no_rollout_to_steer() {
    Script::running(Scenario { count: 1, ..job() }, "succeeded")
        .settle()
        .order(Verb::Abort)
        .ends(&[Succeeded, Invalid]);
}

#[test]
fn an_override_is_only_for_the_rollout_that_it_names() {
    let named = |id: &str| OverrideRequest { rollout: Some(id.into()), ..asked(Verb::Pause) };
    let mut script = Script::detached(job());
    script.order_with(named("d0"), Onward::Nothing, |_| {}).settle().order_with(
        named("d1"),
        Onward::Nothing,
        |_| {},
    );
    script.ends(&[Detached, Superseded, Succeeded]);
}

#[test]
fn an_instance_is_named_by_the_beginning_of_its_id() {
    let mut script = Script::detached(Scenario { max_parallel: 2, count: 3, ..job() });
    for instances in [&["b"][..], &["a"], &[""], &["A3", "a3"], &["a3"], &[]] {
        approve(&mut script, instances);
    }
    script.ends(&[Detached, Invalid, Invalid, Invalid, Succeeded, Succeeded, Succeeded]);
}

#[test]
fn a_whole_name_is_not_the_beginning_of_a_longer_one() {
    let mut script = Script::detached(Scenario { max_parallel: 2, ..job() });
    script.change(|scenario| {
        scenario.edit_snapshot = |snapshot| {
            for (instance, id) in snapshot.instances.iter_mut().zip(["web-1/f00", "web-10/ba4"]) {
                (instance.id, instance.verdict) = (InstanceId(id.into()), Some(Verdict::Healthy));
            }
        }
    });
    for instances in [&["web-1"][..], &["ba"], &["web"], &[]] {
        approve(&mut script, instances);
    }
    script.ends(&[Detached, Succeeded, Succeeded, Invalid, Invalid]);
}

#[test]
fn an_instance_that_has_crashed_cannot_be_approved() {
    let mut script = Script::detached(Scenario { trouble: Trouble::Crashes, slot: 0, ..job() });
    approve(script.wait(500), &["a2"]);
    script.order(Verb::Promote).ends(&[Detached, Invalid, Invalid]);
}

#[test]
fn an_approval_ends_the_hold_of_an_instance_that_has_relapsed() {
    let mut script = Script::running(job(), "released a2");
    script.set_check(2, Check::Critical).until("holds").outage(ConsulDown, 1000);
    script.order_with(asked_for(Verb::Approve, &["a2"]), Onward::IfAlone, |_| {}).wait(1500);
    script.oracle.by_hand.insert((1, 2));
    script.order_with(asked_for(Verb::Approve, &["a2"]), Onward::IfAlone, |_| {}).ends(&[
        Succeeded,
        Unavailable,
        Succeeded,
    ]);
}

#[test]
fn a_pause_outlasts_every_deadline_and_its_gatekeeper() {
    let mut script = Script::running(job(), "gating");
    script
        .order(Verb::Pause)
        .wait(60_000)
        .stop(0)
        .gate()
        .until("holds")
        .wait(60_000)
        .order(Verb::Approve)
        .wait(1000);
    script.order(Verb::Resume).ends(&[Succeeded; 4]);
}

#[test]
fn resume_gates_a_rollout_that_nobody_else_does() {
    Script::detached(job())
        .order(Verb::Pause)
        .settle()
        .order(Verb::Resume)
        .ends(&[Detached, Succeeded, Succeeded]);
}

#[test]
fn promote_beside_a_gatekeeper_returns_at_once_and_names_its_idle_flags() {
    let mut script = Script::running(canary_job(), "holds");
    script.order_with(asked(Verb::Promote), Onward::IfAlone, |request| {
        (request.flags, request.before_release) =
            (Settings::one("log_lines", "1"), HookChoice::Skipped("habit".into()));
    });
    script.ends(&[Succeeded, Succeeded]);
}

#[test]
fn promote_follows_the_rollout_and_ends_as_it_does() {
    let mut script = Script::running(Scenario { canary: 1, auto_revert: true, ..bad_job() }, "holds");
    script.order_with(asked(Verb::Promote), Onward::Follow, |_| {}).ends(&[Reverted, Reverted]);
}

#[test]
fn a_follower_gates_once_the_holder_has_died() {
    let mut script = Script::running(canary_job(), "holds");
    script
        .order_with(asked(Verb::Promote), Onward::Follow, |_| {})
        .until("released a3")
        .stop(0)
        .ends(&[Succeeded]);
}

#[test]
fn promote_with_a_hook_takes_over_before_it_promotes() {
    let mut script = Script::running(canary_job(), "holds");
    script.order_with(asked(Verb::Promote), Onward::TakeOver, |request| {
        request.before_release = HookChoice::Given
    });
    script.ends(&[Superseded, Succeeded]);
}

#[test]
fn a_manual_promotion_ends_the_run() {
    let mut script = Script::new(Scenario { flags: flags(&[("promote", "manual")]), ..canary_job() });
    script.run().settle().order(Verb::Promote).ends(&[AwaitingPromotion, Succeeded]);
}

#[test]
fn what_the_holder_cannot_be_told_fails_at_once() {
    let mut script = Script::running(canary_job(), "holds");
    script.change(|scenario| scenario.may_write_kv = false).order(Verb::Promote).wait(1000);
    script.order_with(asked(Verb::Promote), Onward::Follow, |_| {}).wait(1000);
    script
        .order_with(asked(Verb::Promote), Onward::Nothing, |_| {})
        .wait(1000)
        .order(Verb::Resume)
        .wait(1000);
    script.fault(FreezeBefore, "confirm", 2000).order_with(abort_and_revert(), Onward::IfAlone, |_| {});
    script.ends(&[Failed, Unavailable, Unavailable, Unavailable, Succeeded, Unavailable]);
}

#[test]
fn an_override_that_may_not_take_the_lock_reaches_the_platform_and_gates_nothing() {
    let mut script = Script::detached(canary_job());
    script.change(|scenario| scenario.may_write_kv = false);
    for verb in [Verb::Pause, Verb::Resume, Verb::Abort] {
        script.order(verb).settle();
    }
    script.order_with(abort_and_revert(), Onward::IfAlone, |_| {});
    script.ends(&[Detached, Succeeded, Unavailable, Succeeded, Unavailable]);
}

#[test]
fn an_abort_leaves_no_instance_without_a_verdict_and_reverts_nothing() {
    let mut script = Script::running(Scenario { max_parallel: 2, auto_revert: true, ..job() }, "gating");
    script.wait(1000).order(Verb::Abort).ends(&[Failed, Succeeded]);
    assert!(script.nomad.members(1).all(|(_, member)| member.healthy == Some(false)));
}

#[test]
fn an_abort_closes_a_rollout_that_nobody_gates() {
    let mut script = Script::detached(job());
    script.order(Verb::Abort).settle().order_with(abort_and_revert(), Onward::IfAlone, |_| {});
    script.ends(&[Detached, Succeeded, Succeeded]);
}

#[test]
fn a_rejection_leaves_the_revert_to_a_gatekeeper() {
    let mut script = Script::detached(Scenario { auto_revert: true, ..job() });
    script.order(Verb::Reject).settle().gate().ends(&[Detached, Succeeded, Reverted]);
}

#[test]
fn an_abort_points_to_the_revert_that_nomad_has_begun() {
    Script::detached(Scenario { auto_revert: true, is_native: true, ..job() })
        .order(Verb::Abort)
        .ends(&[Detached, Succeeded]);
}

#[test]
fn a_supervisor_reverts_a_closed_failure_when_it_is_asked_to() {
    let mut script = Script::running(bad_job(), "failed");
    script.settle().order_with(abort_and_revert(), Onward::Nothing, |_| {}).settle().supervise();
    script.ends(&[Failed, Succeeded, Reverted]);
}

#[test]
fn a_supervisor_reverts_what_it_could_not_record() {
    let mut script = Script::running(Scenario { is_native: true, ..bad_job() }, "failed");
    script.oracle.rules.entry(1).and_modify(|rules| rules.may_revert = true);
    for rollout in ["d0", "d1"] {
        script.settle().supervise_with(|request| {
            request.goal = Goal::Adopt { key: key(), revert: Some(rollout.into()), wanted_since: None }
        });
    }
    script.ends(&[Failed, Unchanged, Reverted]);
}

#[test]
fn an_override_that_the_platform_refuses_is_taken_off_the_record() {
    let mut script = Script::detached(job());
    for (verb, label) in [(Verb::Pause, "pause"), (Verb::Approve, "approve"), (Verb::Abort, "fail")] {
        script.fault(LostRequest, label, 0).order(verb).settle();
    }
    assert_eq!(script.consul.overrides.as_ref().unwrap().1.known, []);
    script.order(Verb::Pause).settle().fault(LostRequest, "resume", 0).order(Verb::Resume);
    script.ends(&[Detached, Unavailable, Unavailable, Unavailable, Succeeded, Unavailable]);
}

#[test]
fn an_override_whose_reply_is_lost_has_taken_effect() {
    let mut script = Script::detached(job());
    for (verb, label) in
        [(Verb::Pause, "pause"), (Verb::Resume, "resume"), (Verb::Approve, "approve"), (Verb::Abort, "fail")]
    {
        script.fault(LostReply, label, 0).order_with(asked(verb), Onward::Nothing, |_| {}).settle();
    }
    script.ends(&[Detached, Succeeded, Succeeded, Succeeded, Succeeded]);
}

#[test]
fn an_override_that_nothing_follows_displaces_nobody_whatever_its_hooks() {
    let mut script = Script::running(job(), "released");
    script.order_with(asked(Verb::Abort), Onward::TakeOver, |_| {}).ends(&[Failed, Succeeded]);
}

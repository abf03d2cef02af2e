//! Gatekeepers that meet.

use super::*;

fn slow_job() -> Scenario {
    Scenario { count: 1, soak: 60_000, healthy_deadline: 200_000, ..job() }
}

#[test]
fn a_holder_that_answers_keeps_its_lock() {
    let mut script = Script::running(slow_job(), "gating");
    script
        .gate()
        .until("superseded")
        .run()
        .until("superseded")
        .supervise()
        .ends(&[Succeeded, Superseded, Superseded, Superseded]);
}

#[test]
fn a_dead_holders_lock_is_waited_out() {
    Script::running(job(), "released").kill(0).gate().ends(&[Succeeded]);
}

#[test]
fn a_holder_that_neither_answers_nor_expires_is_alive() {
    let mut script = Script::running(slow_job(), "gating");
    script.wait(1000).outage(ControlStale, 50_000).gate().ends(&[Succeeded, Superseded]);
}

#[test]
fn take_over_displaces_a_live_holder_and_is_on_record() {
    let mut script = Script::running(job(), "released");
    script.start("gate", Goal::Gate, |request| request.take_over = true).ends(&[Superseded, Succeeded]);
}

#[test]
fn a_newer_job_displaces_the_holder() {
    let mut script = Script::running(job(), "released");
    script.people.file = 3;
    script.run().ends(&[Superseded, Succeeded]);
}

#[test]
fn of_two_runs_at_once_one_submits() {
    Script::new(Scenario { count: 1, ..job() }).run().run().ends(&[Succeeded, Superseded]);
}

#[test]
fn a_holder_goes_on_if_the_run_that_displaced_it_is_refused() {
    let mut script = Script::running(job(), "released");
    script.people.file = 3;
    script
        .change(|scenario| scenario.refusal = Some(("submit", Error::usage("no quota"))))
        .run()
        .ends(&[Succeeded, Invalid]);
}

#[test]
fn a_lock_in_an_unknown_format_is_never_taken() {
    let mut script = Script::detached(job());
    script.consul.lock = Some(Lock {
        holder: Holder::default(),
        session: "later".into(),
        index: 1,
        is_known: false,
        ttl: Lock::USUAL_TTL,
    });
    script.start("gate", Goal::Gate, |request| request.take_over = true).ends(&[Detached, Superseded]);
}

#[test]
fn a_run_that_may_not_take_the_lock_submits_only_with_force() {
    let mut script = Script::new(Scenario { may_write_kv: false, ..job() });
    script.run().settle().run_with(|submit| (submit.force, submit.detach) = (true, true));
    script.ends(&[Unavailable, Detached]);
}

#[test]
fn a_command_that_may_not_write_keeps_away_from_a_holder() {
    let mut script = Script::running(job(), "gating");
    script.wait(100).change(|scenario| scenario.may_write_kv = false).gate().until("superseded");
    script
        .start("gate", Goal::Gate, |request| request.take_over = true)
        .ends(&[Succeeded, Superseded, Superseded]);
}

#[test]
fn a_holder_whose_session_ends_starts_its_soaks_again() {
    let mut script = Script::new(Scenario { count: 1, ..job() });
    script.fault(LostSession, "confirm", 0).run().ends(&[Succeeded]);
}

#[test]
fn a_holder_that_thaws_after_its_successor_has_begun_sends_nothing() {
    let mut script = Script::new(Scenario { count: 1, soak: 9000, healthy_deadline: 60_000, ..job() });
    script
        .fault(FreezeBefore, "confirm", 22_000)
        .run()
        .until("FreezeBefore")
        .gate()
        .ends(&[Superseded, Succeeded]);
}

#[test]
fn a_lock_that_is_lost_before_the_hand_back_is_taken_again() {
    let mut script = Script::running(Scenario { count: 1, ..job() }, "released");
    script.outage(ControlStale, 5000).fault(LostSession, "store record", 0).ends(&[Succeeded]);
}

#[test]
fn a_command_waits_a_moment_for_a_supervisor_that_has_just_begun() {
    let mut script = Script::detached(slow_job());
    script.supervise().until("take lock").gate().ends(&[Detached, Succeeded, Superseded]);
}

#[test]
fn the_same_command_follows_a_supervisors_hand_back() {
    let mut script = Script::detached(Scenario { count: 1, ..job() });
    script
        .fault(FreezeBefore, "hand back", 2000)
        .supervise()
        .until("FreezeBefore")
        .run()
        .ends(&[Detached, Succeeded, Succeeded]);
}

#[test]
fn a_holder_that_thaws_leaves_the_history_as_its_successor_wrote_it() {
    let mut script = Script::new(Scenario { count: 1, ..job() });
    script.fault(FreezeAfter, "submit", 25_000).run().until("FreezeAfter").wait(1000).people.file = 3;
    script.run().ends(&[Superseded, Succeeded]);
    assert!(script.consul.history.values().map(|past| past.version).eq([1, 2]));
}

#[test]
fn a_supervisor_that_is_displaced_from_a_revert_reports_no_failure() {
    let mut script = Script::detached(Scenario { auto_revert: true, ..bad_job() });
    script
        .supervise()
        .until("a revert")
        .wait(500)
        .start("gate", Goal::Gate, |request| request.take_over = true);
    script.ends(&[Detached, Superseded, Reverted]);
}

#[test]
fn a_holder_that_thaws_claims_no_success_while_its_successor_is_judging() {
    let scenario = Scenario {
        trouble: Trouble::CriticalOncePromoted,
        slot: 0,
        count: 1,
        auto_promote: true,
        ..canary_job()
    };
    let mut script = Script::new(Scenario { healthy_deadline: 30_000, ..scenario });
    script.fault(FreezeBefore, "confirm", 25_000).run().until("FreezeBefore").wait(20_000).supervise();
    script.ends(&[Superseded, Failed]);
}

#[test]
fn a_revert_that_lands_after_a_take_over_is_gated_by_the_new_holder() {
    let mut script = Script::new(Scenario { is_system: true, auto_revert: true, ..bad_job() });
    script.fault(FreezeBefore, "revert", 1000).run().until("FreezeBefore").fault(SlowReply, "confirm", 1200);
    script.start("gate", Goal::Gate, |request| request.take_over = true).ends(&[Superseded, Reverted]);
}

#[test]
fn a_command_that_waits_out_a_dead_holder_gives_up_without_consul() {
    let mut script = Script::running(slow_job(), "gating");
    script.kill(0).gate().until("does not answer").outage(ConsulDown, 100_000).ends(&[Unavailable]);
}

#[test]
fn a_follower_outlasts_an_outage_of_consul() {
    let mut script = Script::running(slow_job(), "gating");
    script.order_with(asked(Verb::Resume), Onward::Follow, |_| {}).wait(40_000).outage(ConsulDown, 5000);
    script.ends(&[Succeeded, Succeeded]);
}

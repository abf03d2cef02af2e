//! Servers that are slow or out of reach.

use super::*;

#[test]
fn nothing_is_submitted_while_consul_is_down() {
    let mut script = Script::new(job());
    for label in ["prove", "recall", "take lock", "store record"] {
        script.fault(ConsulDown, label, 30_000).run().settle().wait(30_000);
    }
    script.ends(&[Unavailable; 4]);
}

#[test]
fn a_command_gives_up_when_it_has_seen_nothing_for_the_progress_deadline() {
    Script::running(job(), "released").outage(NomadDown, 60_000).ends(&[Unavailable]);
}

#[test]
fn a_supervisor_that_cannot_see_the_platform_gives_up_its_lock() {
    let mut script = Script::detached(job());
    script.supervise().until("released").outage(NomadDown, 10_000).until("released a3");
    script
        .register(4, 2, Form::Manual)
        .settle()
        .supervise()
        .until("gating")
        .wait(500)
        .outage(NomadDown, 60_000);
    script.ends(&[Detached, Succeeded, Unavailable]);
}

#[test]
fn a_supervisor_that_has_slept_through_a_long_soak_keeps_its_lock_through_a_short_outage() {
    let mut script = Script::detached(Scenario { soak: 40_000, healthy_deadline: 60_000, ..job() });
    script.supervise().until("gating").wait(30_000).outage(NomadDown, 5_000).ends(&[Detached, Succeeded]);
}

#[test]
fn a_supervisor_waits_out_any_outage_of_consul() {
    let mut script = Script::detached(job());
    script.supervise().until("released").outage(ConsulDown, 100_000).ends(&[Detached, Succeeded]);
}

#[test]
fn no_successor_starts_without_the_records() {
    let mut script = Script::detached(job());
    script.fault(LostReply, "recall", 0).gate().settle().fault(LostReply, "recall", 0).supervise().settle();
    script.gate().until("take lock").fault(LostReply, "recall", 0).ends(&[
        Detached,
        Unavailable,
        Unavailable,
        Unavailable,
    ]);
}

#[test]
fn a_supervisor_does_not_gate_without_the_lock() {
    let mut script = Script::detached(job());
    script.change(|scenario| scenario.may_write_kv = false).supervise().ends(&[Detached, Unavailable]);
}

#[test]
fn a_slow_verdict_restarts_no_soak() {
    let mut script = Script::new(job());
    script.fault(SlowReply, "approve", 4000).run().until("released a3");
    assert!(script.now < 7500);
    assert_eq!(script.processes[0].lags[0].as_secs(), 4);
    script.ends(&[Succeeded]);
}

#[test]
fn a_slow_confirming_read_restarts_the_soak() {
    Script::new(Scenario { count: 1, ..job() }).fault(SlowReply, "confirm", 4000).run().ends(&[Succeeded]);
}

#[test]
fn a_verdict_that_is_always_refused_ends_the_command() {
    Script::new(Scenario { refusal: Some(("approve", Error::unavailable("busy"))), ..job() })
        .run()
        .ends(&[Unavailable]);
}

#[test]
fn a_restart_that_is_refused_uses_up_its_retry() {
    let refusal = Some(("restart", Error::unavailable("permission denied").hint("add alloc-lifecycle")));
    Script::new(Scenario { refusal, flags: flags(&[("retries", "1")]), ..bad_job() }).run().ends(&[Failed]);
}

#[test]
fn a_failure_waits_for_its_record() {
    let mut script = Script::running(bad_job(), "released");
    script.wait(1000).fault(ConsulDown, "store record", 5000).ends(&[Failed]);
}

#[test]
fn a_failure_is_told_even_if_consul_goes_down_after_it() {
    Script::new(bad_job()).fault(ConsulDown, "fail", 60_000).run().ends(&[Failed]);
}

#[test]
fn a_revert_waits_for_consul() {
    let mut script = Script::new(Scenario { auto_revert: true, ..bad_job() });
    script.fault(ConsulDown, "fail", 10_000).run().settle().wait(10_000).gate().ends(&[Failed, Reverted]);
}

#[test]
fn a_success_is_told_even_if_its_end_cannot_be_stored() {
    let mut script = Script::new(Scenario { count: 1, ..job() });
    script
        .fault(ConsulDown, "store history", 10_000)
        .run()
        .settle()
        .wait(10_000)
        .gate()
        .ends(&[Succeeded, Succeeded]);
}

#[test]
fn overrides_work_without_consul() {
    let mut script = Script::detached(canary_job());
    script.outage(ConsulDown, 5000);
    for verb in [Verb::Pause, Verb::Resume, Verb::Approve, Verb::Promote] {
        script.order(verb).settle();
    }
    script.order_with(abort_and_revert(), Onward::IfAlone, |_| {}).settle().wait(5000).run().settle().gate();
    script.ends(&[Detached, Succeeded, Succeeded, Succeeded, Unavailable, Unavailable, Failed, Succeeded]);
}

#[test]
fn an_override_changes_nothing_without_the_platform() {
    Script::detached(job()).fault(LostReply, "read", 0).order(Verb::Abort).ends(&[Detached, Unavailable]);
}

#[test]
fn resume_does_not_gate_with_a_token_that_cannot_read_the_catalog() {
    let mut script = Script::detached(job());
    script.change(|scenario| scenario.refusal = Some(("prove", Error::unavailable("permission denied"))));
    script.order(Verb::Resume).ends(&[Detached, Unavailable]);
}

#[test]
fn a_job_that_cannot_be_looked_at_is_not_taken_for_a_new_one() {
    let mut script = Script::new(job());
    script.fault(LostReply, "look", 0).run().settle().fault(LostReply, "look", 0).supervise();
    script.ends(&[Unavailable; 2]);
}

#[test]
fn a_supervisor_looks_again_at_a_revert_that_got_no_answer() {
    let mut script = Script::detached(Scenario { auto_revert: true, ..bad_job() });
    script.fault(LostRequest, "revert", 0).supervise().settle().supervise();
    script.ends(&[Detached, Unavailable, Reverted]);
}

#[test]
fn the_first_sight_of_a_job_that_nobody_announced_costs_no_write() {
    let mut script = Script::new(Scenario { count: 1, ..job() });
    script.register(2, 1, Form::Manual).fault(NomadDown, "store progress", 1000).supervise();
    script.ends(&[Succeeded]);
}

#[test]
fn a_job_that_cannot_be_looked_at_is_not_taken_for_gone() {
    let mut script = Script::detached(job());
    script.gate().until("take lock").fault(LostReply, "look", 0).ends(&[Detached, Unavailable]);
}

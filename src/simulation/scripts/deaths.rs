//! Death between two writes changes only the time taken.

use super::*;

fn reverting_job() -> Scenario {
    Scenario { auto_revert: true, ..bad_job() }
}

fn killed(scenario: Scenario, kind: FaultKind, at: &'static str) -> Script {
    let mut script = Script::new(scenario);
    script.fault(kind, at, 0).run().settle();
    script
}

#[test]
fn the_same_command_makes_the_revert_that_was_due() {
    killed(reverting_job(), KillAfter, "fail").run().settle().run().ends(&[Reverted, Failed]);
}

#[test]
fn the_same_command_gates_the_revert_that_was_submitted() {
    killed(reverting_job(), StopAfter, "revert").run().ends(&[Reverted]);
}

#[test]
fn a_detached_run_only_tells_of_a_revert_that_is_under_way() {
    let mut script = killed(reverting_job(), StopAfter, "revert");
    script.run_with(|submit| submit.detach = true).settle().gate().ends(&[Failed, Reverted]);
}

#[test]
fn the_job_that_was_gone_back_to_takes_the_revert_for_its_own_rollout() {
    let mut script = killed(reverting_job(), StopAfter, "revert");
    script.people.file = 1;
    script.run().ends(&[Succeeded]);
}

#[test]
fn a_failure_that_is_on_record_is_sent_by_the_successor() {
    killed(bad_job(), StopBefore, "fail").mend().supervise().settle().gate().ends(&[Failed, Failed]);
}

#[test]
fn a_successor_ends_the_pause_of_a_promotion() {
    killed(Scenario { auto_promote: true, ..canary_job() }, StopAfter, "pause")
        .supervise()
        .ends(&[Succeeded]);
}

#[test]
fn a_success_that_was_handed_back_is_recorded_as_one() {
    killed(job(), StopAfter, "hand back").supervise().settle().supervise().ends(&[Succeeded, Unchanged]);
}

#[test]
fn a_hand_back_that_nomad_has_finished_is_still_closed() {
    killed(job(), StopAfter, "hand back").wait(15_000).gate().ends(&[Succeeded]);
}

#[test]
fn a_success_is_recorded_as_one_even_after_a_later_job() {
    killed(job(), StopAfter, "hand back").register(4, 2, Form::Own).supervise().ends(&[Succeeded]);
}

#[test]
fn a_rollout_that_was_replaced_while_nobody_gated_it_is_closed() {
    let mut script = Script::detached(job());
    script.register(4, 2, Form::Own).settle().supervise().ends(&[Detached, Superseded]);
}

#[test]
fn a_replaced_rollout_is_closed_by_a_command_that_has_nothing_to_gate() {
    let mut script = Script::detached(job());
    script.register(4, 2, Form::Own).gate().settle().supervise().ends(&[Detached, Invalid, Unchanged]);
}

#[test]
fn a_version_that_nobody_saw_is_in_the_history() {
    let mut script = killed(Scenario { count: 1, ..job() }, StopAfter, "submit");
    script.people.file = 3;
    script.run().ends(&[Succeeded]);
}

#[test]
fn nomads_own_revert_is_gated_as_the_failed_version_was() {
    let scenario =
        Scenario { is_native: true, flags: flags(&[("min_healthy_time", "4000ms")]), ..reverting_job() };
    killed(scenario, StopAfter, "fail").gate().ends(&[Reverted]);
}

#[test]
fn a_rollout_that_was_left_open_by_a_job_that_is_gone_is_closed() {
    let mut script = Script::detached(job());
    script.change(|scenario| scenario.refusal = Some(("look", Error::usage("there is no such job"))));
    script.supervise().settle().gate().ends(&[Detached, Superseded, Invalid]);
}

#[test]
fn a_job_that_is_gone_is_named_by_its_key() {
    let refusal = Some(("look", Error::usage("there is no such job")));
    Script::new(Scenario { refusal, ..job() }).supervise().ends(&[Unchanged]);
}

#[test]
fn a_success_that_needs_no_hand_back_is_recorded_as_one_even_after_a_later_job() {
    let mut script = killed(Scenario { is_native: true, count: 1, ..job() }, StopAfter, "approve");
    script.register(4, 1, Form::Own).supervise().ends(&[Succeeded]);
}

#[test]
fn a_revert_that_is_replaced_while_its_successor_takes_the_lock_is_closed() {
    let mut script = Script::running(reverting_job(), "a revert");
    script.wait(500).stop(0).gate().until("take lock").register(4, 2, Form::Own).ends(&[Failed]);
}

#[test]
fn a_failure_that_nomad_has_reverted_before_any_record_keeps_its_cause() {
    let mut script = killed(Scenario { is_native: true, auto_revert: true, ..job() }, StopAfter, "submit");
    let rules = Rules::plain(&script.scenario);
    script.oracle.rules.insert(2, rules);
    script.world.nomad.fail(&script.world.scenario, script.world.now);
    script.tell("Nomad fails the deployment").gate().ends(&[Reverted]);
}

#[test]
fn a_restart_that_lost_its_lock_as_it_began_is_resumed_after_a_kill() {
    let mut script = Script::new(Scenario { maintenance: Some(maintenance::restart()), ..job() });
    script.start_maintenance(Role::Pipeline, false);
    script.until("take lock").fault(LostSession, "look", 0).until("took the lock again");
    script.fault(KillAfter, "store progress", 0).settle().start_maintenance(Role::Pipeline, false);
    script.until("resuming").ends(&[Succeeded]);
}

//! Restarts that are taken over, or run again.

use super::*;
use crate::lifecycle::Maintain;

impl Script {
    fn restarting(scenario: Scenario, text: &str) -> Self {
        let mut script =
            Self::new(Scenario { maintenance: Some(maintenance::restart()), slot: 0, ..scenario });
        script.wait(100).restart().until(text);
        script
    }

    fn restart(&mut self) -> &mut Self {
        self.start_maintenance(Role::Pipeline, false);
        self
    }
}

#[test]
fn one_that_is_run_again_just_as_a_supervisor_fails_it_restarts_nothing_more() {
    let mut script = Script::restarting(bad_job(), "-> start batch");
    script.stop(0).supervise().settle().restart().settle();
    assert_eq!(script.nomad.allocations.iter().map(|it| it.restarts).sum::<u64>(), 1);
    script.mend().wait(5000).restart().ends(&[Failed, Failed, Succeeded]);
}

#[test]
fn a_successor_leaves_time_for_a_batch_that_a_stalled_gatekeeper_may_still_send() {
    let mut script = Script::restarting(job(), "-> confirm");
    script.fault(FreezeAfter, "recall", 2500).until("FreezeAfter");
    script.start("gate", Goal::Gate, |request| request.take_over = true).settle();
    assert!(script.nomad.allocations.iter().all(|it| it.restarts == 1), "{}", script.story());
    script.ends(&[Superseded, Succeeded]);
}

#[test]
fn instances_that_do_not_run_are_named() {
    let mut script = Script::new(Scenario { maintenance: Some(maintenance::restart()), ..job() });
    script.nomad.set(1, Task::Crashed, Check::Unregistered, 0);
    script.wait(100).restart().until("runs 1 of 2 instances");
}

#[test]
fn a_scaling_that_takes_the_number_of_a_surge_that_was_never_sent_is_no_rollout_of_ours() {
    let mut script = Script::new(Scenario {
        maintenance: Some(maintenance::restart()),
        flags: flags(&[("zero_downtime", "true")]),
        ..job()
    });
    script.fault(StopBefore, "surge", 0).wait(100).restart().settle().scale(3).wait(30_000);
    script.restart().ends(&[Succeeded]);
}

#[test]
fn an_abort_ends_one_whose_instances_are_good() {
    Script::restarting(job(), "-> start batch").order(Verb::Abort).ends(&[Failed, Succeeded]);
}

#[test]
fn it_notes_the_entries_that_there_are_before_it_restarts_anything() {
    let script = Script::restarting(job(), "-> start batch");
    let change = script.consul.record.as_ref().unwrap().without_version.clone().unwrap();
    assert_ne!(change.maintenance.unwrap().verdicts.unwrap().outset.unwrap().registered_at, 0);
}

#[test]
fn a_stopped_job_is_refused() {
    let mut script = Script::new(Scenario { maintenance: Some(maintenance::restart()), ..job() });
    script.meddle(JobStop);
    script.restart().ends(&[Invalid]);
}

#[test]
fn an_analysis_that_cannot_be_run_refuses_a_restart_but_no_drain() {
    for (purpose, expected) in [(maintenance::restart(), Invalid), (maintenance::drain(), Planned)] {
        let goal = Goal::Maintain(Maintain::new(purpose, true).into());
        let mut script = Script::new(job());
        script.start("restart", goal, |request| request.flags = Settings::one(ANALYSIS, "web")).settle();
        assert_eq!(script.people.ends[0].1.outcome, expected, "{}", script.story());
    }
}

#[test]
fn one_with_an_instance_that_nomad_approves_before_its_turn_is_no_success() {
    let mut script =
        Script::restarting(Scenario { flags: flags(&[("zero_downtime", "true")]), ..job() }, "gating");
    script.nomad.allocations[1].healthy = Some(true);
    script.tell("Nomad's late verdict approves a1").settle();
    assert!(script.nomad.allocations[1].is_live());
    script.restart().ends(&[Failed, Succeeded]);
}

fn failed_surge() -> Script {
    let mut script =
        Script::restarting(Scenario { flags: flags(&[("zero_downtime", "true")]), ..bad_job() }, "gating");
    script.settle();
    script
}

#[test]
fn one_in_place_that_fails_names_what_an_earlier_one_has_left() {
    failed_surge().change(|scenario| scenario.flags.clear()).restart().ends(&[Failed, Failed]);
}

#[test]
fn the_revert_of_a_failed_surge_keeps_its_extra_instances_until_the_others_serve() {
    let mut script = failed_surge();
    script.order_with(abort_and_revert(), Onward::IfAlone, |_| {}).until("a revert");
    assert_eq!(script.nomad.versions[2].job.temporary, script.nomad.versions[1].job.temporary);
    script.mend().ends(&[Failed, Succeeded]);
}

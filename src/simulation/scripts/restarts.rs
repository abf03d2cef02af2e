//! Restarts that are taken over, or run again.

use super::*;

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

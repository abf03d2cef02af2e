//! An autoscaler writes between two steps of a change. Its count is kept, and the change goes on or stays failed.

use super::*;

fn surging(scenario: Scenario) -> Scenario {
    Scenario { flags: flags(&[("zero_downtime", "true")]), ..scenario }
}

impl Script {
    /// Until the latest deployment has ended so, which is when Nomad allows a scaling.
    fn until_deployment(&mut self, status: Status) -> &mut Self {
        assert!(self.run_until(|world| world.nomad.latest().unwrap().status == status));
        self
    }

    #[track_caller]
    fn leaves(&mut self, job: Job) -> &mut Self {
        self.settle();
        assert_eq!(self.nomad.latest().unwrap().job, job, "\n{}", self.story());
        self
    }
}

#[test]
fn before_the_hand_back_the_new_instance_is_gated_and_the_job_handed_back_with_its_count() {
    let mut script = Script::running(surging(job()), "gating");
    script.until_deployment(Status::Successful).scale(5).leaves(Job::new(2, 5, Form::Own)).ends(&[Succeeded]);
}

#[test]
fn to_the_jobs_own_count_is_no_hand_back() {
    let mut script = Script::running(surging(job()), "-> hand back");
    script.scale(2).leaves(Job::new(2, 2, Form::Own)).ends(&[Succeeded]);
    let mut script = Script::running(surging(job()), "gating");
    script.until_deployment(Status::Successful).scale(2).leaves(Job::new(2, 2, Form::Own));
    assert_eq!(script.oracle.violations, [""; 0]);
}

#[test]
fn before_the_second_pass_that_is_still_made() {
    let mut script = Script::running(Scenario { changes_only_a_check: true, ..surging(job()) }, "gating");
    script.until_deployment(Status::Successful).scale(4).leaves(Job::new(2, 4, Form::Own)).ends(&[Succeeded]);
}

#[test]
fn before_the_revert_the_version_stays_failed_and_the_revert_keeps_the_count() {
    let mut script = Script::running(surging(bad_job()), "gating");
    script.until_deployment(Status::Failed).scale(4).leaves(Job::new(1, 4, Form::Own)).ends(&[Reverted]);
}

#[test]
fn before_the_hand_back_of_a_revert_the_failure_is_still_what_counts() {
    let mut script = Script::running(Scenario { auto_revert: true, ..bad_job() }, "a revert");
    script.until_deployment(Status::Successful).scale(3).leaves(Job::new(1, 3, Form::Own)).ends(&[Reverted]);
}

#[test]
fn one_that_takes_the_number_of_our_next_version_is_not_taken_for_that() {
    for (count, status) in [(2, Status::Successful), (4, Status::Successful), (4, Status::Failed)] {
        let trouble = if status == Status::Failed { Trouble::Critical } else { Trouble::None };
        let mut script =
            Script::running(Scenario { changes_only_a_check: true, trouble, ..surging(job()) }, "gating");
        script.until(if status == Status::Failed { "-> revert" } else { "-> remove marker" }).scale(count);
        script.leaves(Job::new(if status == Status::Failed { 1 } else { 2 }, count, Form::Own));
        assert_eq!(script.oracle.violations, [""; 0]);
    }
}

#[test]
fn an_abort_without_a_revert_still_counts_for_the_scaled_version() {
    let mut script = Script::running(Scenario { auto_revert: true, ..bad_job() }, "gating");
    script
        .order(Verb::Abort)
        .until("stderr of")
        .scale(3)
        .leaves(Job::new(2, 3, Form::Borrowed))
        .ends(&[Failed, Succeeded]);
}

#[test]
fn after_a_failure_a_later_revert_keeps_the_count() {
    let mut script = Script::running(bad_job(), "gating");
    script.settle().scale(3).gate().settle().order_with(abort_and_revert(), Onward::IfAlone, |_| {});
    script.leaves(Job::new(1, 3, Form::Own)).ends(&[Failed, Failed, Succeeded]);
}

#[test]
fn a_successor_goes_on_through_a_scaling_that_its_predecessor_never_saw() {
    let mut script = Script::running(surging(job()), "gating");
    script.until_deployment(Status::Successful).stop(0).scale(5).supervise();
    script.leaves(Job::new(2, 5, Form::Own)).ends(&[Succeeded]);
}

fn restarting() -> Script {
    let mut script = Script::new(Scenario { maintenance: Some(maintenance::restart()), count: 3, ..job() });
    script.start_maintenance(Role::Pipeline, false);
    script.until("start batch").wait(100);
    script
}

fn restarts(script: &Script) -> Vec<u64> {
    script.nomad.allocations.iter().map(|allocation| allocation.restarts).collect()
}

#[test]
fn a_restart_in_place_goes_on_and_spares_the_new_instance() {
    let mut script = restarting();
    script.scale(4).ends(&[Succeeded]);
    assert_eq!(restarts(&script), [1, 1, 1, 0]);
}

#[test]
fn a_restart_in_place_does_not_wait_for_an_instance_that_was_scaled_away() {
    let mut script = restarting();
    script.scale(2).ends(&[Succeeded]);
    assert_eq!(restarts(&script), [1, 1, 0]);
}

#[test]
fn a_restart_in_place_does_not_miss_an_instance_that_came_and_went_with_two_scalings() {
    let mut script = restarting();
    script.scale(4).until("released").scale(3).ends(&[Succeeded]);
    assert_eq!(restarts(&script), [1, 1, 1, 0]);
}

#[test]
fn a_restart_in_place_is_resumed_after_a_scaling() {
    let mut script = restarting();
    script.stop(0).scale(4).start_maintenance(Role::Pipeline, false);
    script.ends(&[Succeeded]);
    assert_eq!(restarts(&script), [1, 1, 1, 0]);
}

#[test]
fn a_restart_in_place_ends_when_the_job_is_changed() {
    restarting().register(3, 4, Form::Own).ends(&[Superseded]);
}

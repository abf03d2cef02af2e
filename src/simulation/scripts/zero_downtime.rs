//! Temporary values: how they are chosen, and how they are given back.

use super::*;

fn surging(scenario: Scenario) -> Scenario {
    Scenario { flags: [scenario.flags.clone(), flags(&[("zero_downtime", "true")])].concat(), ..scenario }
}

fn new_check() -> Scenario {
    surging(Scenario { changes_only_a_check: true, ..job() })
}

#[test]
fn a_rollout_takes_a_delay_step_surges_and_is_handed_back() {
    Script::new(surging(job())).run().ends(&[Succeeded]);
}

#[test]
fn by_default_a_rollout_takes_a_delay_step_and_no_extra_instance() {
    Script::new(Scenario { has_defaults: true, ..job() }).run().ends(&[Succeeded]);
}

#[test]
fn by_default_a_mistyped_check_reaches_one_batch_only() {
    let scenario = Scenario { has_defaults: true, changes_only_a_check: true, slot: 0, ..bad_job() };
    let mut script = Script::running(scenario, "failed");
    assert_eq!(crate::simulation::oracle::serving(&script.nomad).len(), 1);
    script.ends(&[Failed]);
}

#[test]
fn a_surge_that_fails_is_reverted_unless_a_setting_says_otherwise() {
    let mut script = Script::new(surging(bad_job()));
    script.run().settle().change(|scenario| scenario.flags.push(("on_failure", "fail".into())));
    script.run_with(|submit| submit.redeploy = true).ends(&[Reverted, Failed]);
}

#[test]
fn a_changed_check_takes_a_second_pass() {
    Script::new(new_check()).run().ends(&[Succeeded]);
}

#[test]
fn a_second_pass_that_fails_is_reverted_past_the_first_in_two_passes() {
    let scenario =
        Scenario { trouble: Trouble::Critical, spares_first_pass: true, auto_revert: true, ..new_check() };
    Script::new(scenario).run().settle().run().ends(&[Reverted, Failed]);
}

#[test]
fn a_revert_that_only_stops_the_extra_instance_needs_no_room() {
    let mut script = Script::running(surging(Scenario { slot: 2, auto_revert: true, ..bad_job() }), "gating");
    script.change(|scenario| scenario.is_full = true).ends(&[Reverted]);
}

#[test]
fn a_revert_without_room_goes_on_and_keeps_the_extra_instance_that_there_is() {
    let mut script = Script::running(surging(Scenario { auto_revert: true, ..bad_job() }), "gating");
    script.oracle.rules.values_mut().for_each(|rules| rules.surges = false);
    script.change(|scenario| scenario.is_full = true).ends(&[Reverted]);
}

#[test]
fn the_extra_instance_stays_for_one_that_was_let_through_until_that_serves() {
    let scenario = Scenario { count: 1, slot: 0, flags: flags(&[("zero_downtime", "true")]), ..bad_job() };
    let mut script = Script::running(scenario, "released");
    script.wait(1000).order(Verb::Approve).settle().gate().settle();
    assert_eq!(script.nomad.latest().unwrap().job.total(), 2);
    script.mend().wait(1000).gate().ends(&[Succeeded; 4]);
    assert_eq!(script.nomad.latest().unwrap().job.total(), 1);
}

#[test]
fn without_room_nothing_is_changed() {
    Script::new(surging(Scenario { is_full: true, ..job() })).run().ends(&[Unplaced]);
}

#[test]
fn the_extra_instance_stays_while_one_that_is_to_stay_is_bad() {
    let mut script = Script::new(surging(job()));
    script.fault(StopBefore, "hand back", 0).run().until("terminated").set_check(3, Check::Critical);
    script.gate().wait(6000).set_check(3, Check::Passing).ends(&[Succeeded]);
}

#[test]
fn a_supervisor_gives_back_a_delay_step_that_nothing_followed() {
    let mut script = Script::new(surging(job()));
    script.fault(StopAfter, "delay step", 0).run().until("terminated").wait(100).supervise().settle();
    script.people.file = 1;
    script.run().ends(&[Unchanged, Unchanged]);
}

#[test]
fn a_submission_that_is_refused_after_its_delay_step_says_how_to_give_that_back() {
    let refusal = Some(("submit", Error::usage("Nomad refuses the job")));
    Script::new(Scenario { refusal, ..surging(job()) }).run().settle().gate().ends(&[Invalid, Unchanged]);
}

#[test]
fn a_hand_back_that_is_refused_says_what_is_left() {
    let refusal = Some(("hand back", Error::usage("Nomad refuses the job")));
    let mut script = Script::new(Scenario { refusal, ..surging(job()) });
    script.run().settle().change(|scenario| scenario.refusal = None).gate().ends(&[Succeeded, Succeeded]);
}

#[test]
fn the_instances_of_a_failed_rollout_get_no_delay_step() {
    let mut script = Script::new(bad_job());
    script.run().settle().change(|scenario| *scenario = surging(job()));
    script.run_with(|submit| (submit.redeploy, submit.dry_run) = (true, true)).settle();
    script.change(|scenario| scenario.uses_meta = true).register(3, 2, Form::Manual);
    script.run_with(|submit| submit.dry_run = true).ends(&[Failed, Planned, Planned]);
}

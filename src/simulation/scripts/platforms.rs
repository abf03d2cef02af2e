//! What follows from a platform's capabilities.

use super::*;

fn can_do_little(target: &mut TargetState) {
    let no = |what: &str| Some(Error::usage(format!("it cannot {what}")));
    target.capabilities = Capabilities {
        no_restart: no("restart"),
        no_min_available: no("keep a minimum"),
        no_pause: no("pause"),
        no_advance_by_instance: no("advance by instance"),
        no_revert: Some("it keeps no revisions".into()),
        left_by_failure: Some("the new instances keep running".into()),
        ..Capabilities::default()
    };
}

fn outside_key() -> Key {
    ["outside", "global", "default", "web"].map(String::from)
}

/// The model's held deployment stands for instances that no rollout started.
fn has_instances_outside(target: &mut TargetState) {
    target.outside_rollout =
        Some(OutsideRollout { key: outside_key(), is_waiting: target.versions[0].is_rolling_out() });
    target.versions[0].rollout = None;
}

#[test]
fn a_setting_that_the_platform_cannot_carry_out_is_refused() {
    let mut script = Script::new(Scenario { edit_target: can_do_little, is_native: true, ..bad_job() });
    for flag in [("retries", "1"), ("min_available", "1"), ("on_failure", "pause"), ("advance", "instance")] {
        script.change(|scenario| scenario.flags = flags(&[flag])).run().settle();
    }
    script
        .change(|scenario| scenario.flags = flags(&[("on_failure", "revert")]))
        .run()
        .until("gating")
        .order(Verb::Pause);
    script.ends(&[Invalid, Invalid, Invalid, Invalid, Failed, Invalid]);
}

#[test]
fn a_job_that_has_opted_out_is_gated_only_by_a_command() {
    let mut script = Script::new(Scenario { count: 1, ..job() });
    script.change(|scenario| {
        scenario.edit_target = |target| {
            target.versions[0].settings = Settings::one("supervise", "false");
            target.versions[0].cautions = vec!["it has no check".into()];
        }
    });
    script.register(2, 1, Form::Manual).supervise().settle().gate().ends(&[Unchanged, Succeeded]);
}

#[test]
fn a_target_that_is_not_ours_is_left_alone() {
    let mut script = Script::new(job());
    script.register(2, 2, Form::Own).supervise().settle().gate().settle();
    script.change(|scenario| scenario.refusal = Some(("look", Error::conflict("it is being deleted"))));
    script.supervise().settle().gate().ends(&[Unchanged, Invalid, Unchanged, Superseded]);
}

#[test]
fn settings_that_are_corrected_in_place_end_the_hold() {
    let mut script = Script::new(Scenario { count: 1, ..job() });
    script.change(|scenario| {
        scenario.edit_target = |target| target.versions[0].settings = Settings::one("bake", "long");
        scenario.edit_snapshot = |snapshot| snapshot.settings = Some(Settings::one("bake", "long"));
    });
    script.register(2, 1, Form::Manual).supervise().until("holds").wait(30_000).change(|scenario| {
        scenario.edit_target = |_| {};
        scenario.edit_snapshot = |snapshot| snapshot.settings = Some(Settings::default());
    });
    script.nomad.index += 1;
    script.tell("the setting is removed").ends(&[Succeeded]);
}

#[test]
fn a_system_job_fails_by_pausing_and_can_be_resumed() {
    let mut script = Script::running(Scenario { is_system: true, ..bad_job() }, "failed");
    script
        .settle()
        .run()
        .settle()
        .gate()
        .settle()
        .mend()
        .order(Verb::Resume)
        .ends(&[Failed, Failed, Failed, Succeeded]);
}

#[test]
fn an_abort_of_a_system_job_is_only_a_pause_without_its_record() {
    let mut script = Script::running(Scenario { is_system: true, ..job() }, "gating");
    script
        .outage(ConsulDown, 1000)
        .order(Verb::Abort)
        .wait(5000)
        .order(Verb::Abort)
        .ends(&[Failed, Succeeded, Succeeded]);
}

#[test]
fn a_revert_first_removes_the_instances_that_it_would_wait_for() {
    let mut script = Script::new(Scenario { auto_revert: true, ..bad_job() });
    script.change(|scenario| {
        scenario.edit_target = |target| target.capabilities.waits_for_earlier_instances = true
    });
    script.fault(LostRequest, "remove failed", 0).run().settle().gate().ends(&[Failed, Reverted]);
}

#[test]
fn a_platform_that_keeps_late_failures_is_told_of_them() {
    let scenario = Scenario {
        trouble: Trouble::CriticalOncePromoted,
        slot: 0,
        count: 1,
        auto_promote: true,
        ..canary_job()
    };
    let mut script = Script::running(scenario, "promoted");
    script.change(|scenario| {
        scenario.edit_target = |target| {
            target.capabilities.keeps_late_failures = true;
            target.versions[0].rollout.as_mut().unwrap().phase = Phase::Running;
        }
    });
    script.ends(&[Failed]);
    assert_eq!(script.requests.iter().filter(|sent| **sent == "fail").count(), 1);
}

#[test]
fn a_platform_that_keeps_the_own_values_always_gets_them_back() {
    let mut script = Script::new(Scenario {
        trouble: Trouble::Warns,
        flags: flags(&[("allow_warning", "true")]),
        ..job()
    });
    script.change(|scenario| scenario.edit_target = |target| target.capabilities.forgets_own_values = false);
    script.run().ends(&[Succeeded]);
}

#[test]
fn a_command_also_gates_outside_its_rollout_and_a_supervisor_does_not() {
    let mut script = Script::detached(job());
    script.change(|scenario| {
        scenario.edit_target =
            |target| target.outside_rollout = Some(OutsideRollout { key: outside_key(), is_waiting: true })
    });
    script.gate().until("released").stop(1).supervise().ends(&[Detached, Succeeded]);
}

#[test]
fn instances_outside_a_rollout_are_judged_one_by_one_and_not_recorded() {
    let mut script =
        Script::new(Scenario { max_parallel: 2, edit_target: has_instances_outside, ..bad_job() });
    script.register(2, 2, Form::Manual).oracle.rules.entry(1).and_modify(|rules| rules.whole_batches = false);
    script
        .gate()
        .until("released a2")
        .wait(60_000)
        .order(Verb::Pause)
        .wait(500)
        .order(Verb::Approve)
        .settle()
        .gate();
    script.ends(&[Unchanged, Invalid, Succeeded, Unchanged]);
}

#[test]
fn a_supervisor_gates_outside_a_rollout_under_a_key_of_its_own() {
    let mut script = Script::new(Scenario { edit_target: has_instances_outside, ..job() });
    let adopt = |request: &mut Request| {
        request.goal = Goal::Adopt { key: outside_key(), revert: None, wanted_since: None }
    };
    script.register(2, 2, Form::Manual).supervise().settle().supervise_with(adopt).until("released");
    script.start("outside", Goal::OutsideRollout, |_| {}).until("superseded").stop(1);
    script.start("outside", Goal::OutsideRollout, |_| {}).settle().supervise_with(adopt);
    script.ends(&[Unchanged, Superseded, Unchanged, Unchanged]);
}

#[test]
fn an_abort_of_a_system_job_closes_it_even_if_kv_is_lost_meanwhile() {
    let mut script = Script::detached(Scenario { is_system: true, ..job() });
    script.fault(LostKv, "take lock", 0).order(Verb::Abort).ends(&[Detached, Succeeded]);
}

#[test]
fn an_instance_outside_a_rollout_does_not_bake() {
    let mut script = Script::new(Scenario { count: 1, edit_target: has_instances_outside, ..job() });
    script.register(2, 1, Form::Manual);
    script
        .start("gate", Goal::Gate, |request| request.flags = Settings::one("bake", "30s"))
        .ends(&[Unchanged]);
}

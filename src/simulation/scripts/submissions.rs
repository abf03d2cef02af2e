//! What `run` checks before it submits, and what it makes of a job that it has seen before.

use super::*;

fn dry_run(submit: &mut Submit) {
    submit.dry_run = true;
}

#[test]
fn settings_that_cannot_work_are_refused_with_their_source() {
    let mut script = Script::new(Scenario { flags: flags(&[("min_healthy_time", "1h")]), ..job() });
    script.run().settle().change(|scenario| scenario.uses_meta = true).run().settle();
    script.change(|scenario| scenario.flags = flags(&[("bake", "long")])).run().settle();
    script
        .change(|scenario| (scenario.flags, scenario.soak) = (Vec::new(), 20_000))
        .run()
        .ends(&[Invalid; 4]);
}

#[test]
fn a_dry_run_changes_nothing_and_says_what_a_run_would_do() {
    let outlined =
        |submit: &mut Submit| (submit.dry_run, submit.proposal.outline) = (true, Some("an update".into()));
    let mut script = Script::new(bad_job());
    script.run_with(dry_run).settle().run_with(outlined).settle();
    script.run().until("gating").run_with(dry_run).settle().run_with(dry_run).settle().run_with(outlined);
    script.ends(&[Planned, Planned, Failed, Planned, Planned, Failed]);
}

#[test]
fn a_job_that_has_failed_stays_failed_until_it_is_redeployed() {
    let mut script = Script::running(bad_job(), "failed");
    script.settle().run().settle().lose_kv().run().settle().mend().run_with(|submit| submit.redeploy = true);
    script.ends(&[Failed, Failed, Failed, Succeeded]);
}

#[test]
fn a_job_that_was_reverted_stays_failed_without_a_record() {
    let mut script = Script::running(Scenario { auto_revert: true, ..bad_job() }, "reverted");
    script.settle().lose_kv().run().ends(&[Reverted, Failed]);
}

#[test]
fn a_failure_outlasts_its_deployment() {
    let mut script = Script::running(bad_job(), "failed");
    script.settle().change(|scenario| scenario.edit_target = |target| target.versions[0].rollout = None);
    script.run().settle().lose_kv().run().settle().supervise().ends(&[Failed, Failed, Failed, Unchanged]);
}

#[test]
fn a_held_version_whose_deployment_is_forgotten_has_failed() {
    let mut script = Script::detached(job());
    script.change(|scenario| scenario.edit_target = |target| target.versions[0].rollout = None);
    script.supervise().ends(&[Detached, Failed]);
}

#[test]
fn a_version_that_needs_no_rollout_is_only_handed_back() {
    let mut script = Script::new(Scenario { count: 0, ..job() });
    script.change(|scenario| {
        scenario.edit_target = |target| target.versions.iter_mut().for_each(|version| version.rollout = None)
    });
    script.run().settle().run().ends(&[Succeeded, Unchanged]);
}

#[test]
fn the_same_job_is_submitted_again_if_nomad_is_judging_it_alone() {
    Script::new(job()).register(2, 2, Form::Own).run().ends(&[Succeeded]);
}

#[test]
fn dead_instances_that_a_change_would_not_replace_are_no_success() {
    let mut script = Script::running(job(), "succeeded");
    script.settle().run_with(|submit| submit.proposal.first_batches[0].left_dead = 1).settle();
    script.people.file = 3;
    script.run_with(|submit| submit.proposal.first_batches[0].left_dead = 2).settle();
    script.run_with(|submit| (submit.dry_run, submit.proposal.first_batches[0].left_dead) = (true, 1));
    script.ends(&[Succeeded, Failed, Failed, Planned]);
}

#[test]
fn an_unchanged_job_that_serves_nobody_is_awaited_and_one_that_serves_some_is_not() {
    let mut script = Script::running(job(), "succeeded");
    script.settle().set_check(2, Check::Critical).run().settle();
    script.set_check(3, Check::Critical).run().settle();
    script.run().wait(3000).set_check(2, Check::Passing).set_check(3, Check::Passing);
    script.ends(&[Succeeded, Unchanged, Failed, Unchanged]);
}

#[test]
fn the_platforms_refusals_and_warnings_come_before_the_lock() {
    let mut script = Script::new(job());
    script.run_with(|submit| submit.proposal.refusal = Some(Error::usage("it has no service"))).settle();
    script.run_with(|submit| {
        (submit.dry_run, submit.proposal.warnings) = (true, vec!["it has no check".into()])
    });
    script.ends(&[Invalid, Planned]);
}

#[test]
fn the_first_batch_keeps_min_available() {
    let mut script = Script::new(Scenario { flags: flags(&[("min_available", "1")]), ..job() });
    script.run_with(dry_run).settle().fault(LostReply, "read", 0).run().settle();
    script.set_check(1, Check::Critical).run().ends(&[Planned, Unavailable, Invalid]);
}

#[test]
fn min_available_waits_for_an_instance_that_is_down_for_a_moment() {
    let mut script = Script::new(Scenario { flags: flags(&[("min_available", "1")]), ..job() });
    script.set_check(1, Check::Critical).run().wait(4000).set_check(1, Check::Passing).ends(&[Succeeded]);
}

#[test]
fn a_submission_that_is_refused_takes_back_its_announcement() {
    let mut script = Script::new(Scenario { refusal: Some(("submit", Error::usage("no quota"))), ..job() });
    script.run().ends(&[Invalid]);
}

#[test]
fn a_submission_that_gets_no_answer_may_still_arrive() {
    Script::new(job()).fault(LostRequest, "submit", 0).run().ends(&[Unavailable]);
}

#[test]
fn a_submission_whose_reply_is_lost_is_recognised() {
    Script::new(Scenario { count: 1, ..job() }).fault(LostReply, "submit", 0).run().ends(&[Succeeded]);
}

#[test]
fn a_job_that_someone_changes_before_the_lock_is_not_submitted_over() {
    Script::running(job(), "take lock").register(4, 2, Form::Own).ends(&[Superseded]);
}

#[test]
fn a_job_that_someone_changes_just_before_the_submission_is_not_submitted_over() {
    Script::running(job(), "-> submit").register(4, 2, Form::Manual).ends(&[Superseded]);
}

#[test]
fn force_goes_past_the_gate_and_the_oracle_notices() {
    let mut script = Script::new(Scenario { hook: Hook::Passes, ..bad_job() });
    script.run_with(|submit| submit.force = true).settle();
    assert!(script.oracle.violations.drain(..).any(|rule| rule.contains("whole soak")));
    script.ends(&[Succeeded]);
}

#[test]
fn force_needs_no_consul() {
    let mut script = Script::new(Scenario { count: 1, ..job() });
    script.outage(ConsulDown, 60_000).run_with(|submit| submit.force = true).settle();
    assert!(script.oracle.violations.drain(..).any(|rule| rule.contains("whole soak")));
    script.ends(&[Succeeded]);
}

#[test]
fn a_change_in_place_keeps_min_available() {
    let mut script = Script::new(Scenario { flags: flags(&[("min_available", "1")]), ..job() });
    for interrupted in [1, 2] {
        script.run_with(|submit| {
            let step = &mut submit.proposal.first_batches[0];
            (submit.dry_run, step.stopped, step.interrupted) = (true, 0, interrupted);
        });
        script.settle();
    }
    script.ends(&[Planned, Invalid]);
}

#[test]
fn a_first_batch_may_not_stop_the_only_instance_that_serves() {
    let mut script = Script::new(Scenario { has_defaults: true, ..job() });
    let dry_run = |script: &mut Script, edit: fn(&mut Submit)| {
        script.run_with(|submit| {
            submit.dry_run = true;
            edit(submit);
        });
        script.settle();
    };
    script.set_check(1, Check::Critical);
    dry_run(&mut script, |_| {});
    dry_run(&mut script, |submit| submit.rolls_back_to = Some(0));
    script.set_check(1, Check::Passing).set_check(0, Check::Critical);
    dry_run(&mut script, |_| {});
    script.set_check(1, Check::Critical);
    dry_run(&mut script, |_| {});
    script.ends(&[Invalid, Planned, Planned, Planned]);
}

#[test]
fn who_has_started_a_rollout_is_on_record_without_secrets_but_is_not_given_its_revert() {
    let mut script = Script::new(Scenario { auto_revert: true, ..bad_job() });
    let proposal = script.adapter().proposal(Job::new(2, 2, Form::Borrowed));
    let mut request =
        script.request("run", Goal::Submit(Submit { proposal, ..Submit::default() }.into()), true, false);
    request.occasion = Occasion::new("ana", Some("rotating hunter2000")).into();
    request.secrets.add("hunter2000");
    script.spawn(Role::Pipeline, request, Some(Job::new(2, 2, Form::Borrowed)));
    script.settle();
    let occasions = Vec::from_iter(script.consul.history.values().map(|past| past.occasion.clone()));
    assert_eq!(occasions, [Occasion::new("ana", Some("rotating [hidden]")), Occasion::default()]);
}

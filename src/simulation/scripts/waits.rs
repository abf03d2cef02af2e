//! `wait`.

use super::*;

fn wait_for(script: &mut Script, version: Option<u64>) -> &mut Script {
    script.start("wait", Goal::Wait { version }, |_| {})
}

#[test]
fn the_version_that_was_handed_back_is_still_the_one_that_runs() {
    let mut script = Script::running(job(), "succeeded");
    for version in [None, Some(1), Some(0), Some(9)] {
        wait_for(script.settle(), version);
    }
    script.ends(&[Succeeded, Succeeded, Succeeded, Superseded, Invalid]);
}

#[test]
fn after_a_revert_it_fails_unless_it_is_asked_for_the_version_that_runs() {
    let mut script = Script::running(Scenario { auto_revert: true, ..bad_job() }, "reverted");
    for version in [None, Some(1), Some(0)] {
        wait_for(script.settle(), version);
    }
    wait_for(script.settle().lose_kv(), Some(1));
    wait_for(script.settle(), None).ends(&[Reverted, Reverted, Failed, Succeeded, Failed, Reverted]);
}

#[test]
fn a_revert_is_known_without_its_record_and_without_the_rollout_that_failed() {
    let mut script = Script::running(Scenario { auto_revert: true, ..bad_job() }, "reverted");
    script.settle().lose_kv().change(|scenario| {
        scenario.edit_target = |target| target.versions.iter_mut().for_each(|version| version.rollout = None)
    });
    wait_for(&mut script, None).ends(&[Reverted, Reverted]);
}

#[test]
fn a_version_that_is_replaced_meanwhile_is_not_the_one_that_was_meant() {
    let mut script = Script::new(job());
    wait_for(&mut script, Some(0)).wait(500).register(4, 2, Form::Own).ends(&[Superseded]);
}

#[test]
fn it_gives_the_gatekeepers_reason_for_a_failure_that_the_catalog_does_not_show() {
    let mut script = Script::running(Scenario { count: 4, ..job() }, "released");
    script.order(Verb::Abort).settle();
    wait_for(&mut script, None).until("is not healthy: aborted by ana").ends(&[Failed, Succeeded, Failed]);
}

#[test]
fn it_fails_when_an_instance_stays_bad() {
    wait_for(Script::new(job()).set_check(1, Check::Critical), None).ends(&[Failed]);
}

#[test]
fn it_keeps_its_deadline_when_nothing_is_placed() {
    let mut script = Script::new(Scenario { trouble: Trouble::Unplaceable, is_first_version: true, ..job() });
    wait_for(script.register(2, 2, Form::Own), None).ends(&[Unplaced]);
}

#[test]
fn it_gives_up_when_it_cannot_see() {
    wait_for(&mut Script::new(job()), None).wait(500).outage(ConsulDown, 100_000).ends(&[Unavailable]);
}

#[test]
fn it_needs_no_records() {
    let refusal = Some(("recall", Error::unavailable("busy")));
    wait_for(&mut Script::new(Scenario { refusal, ..job() }), None).ends(&[Succeeded]);
}

#[test]
fn it_refuses_what_it_could_never_see_pass() {
    let mut script = Script::new(job());
    script.start("wait", Goal::Wait { version: None }, |request| {
        request.flags = Settings::one("min_healthy_time", "1h")
    });
    script.settle().change(|scenario| {
        scenario.edit_target = |target| target.not_running = Some(Error::usage("it is stopped"))
    });
    wait_for(&mut script, None).settle();
    script.change(|scenario| {
        scenario.edit_target =
            |target| target.capabilities.no_versions = Some(Error::usage("it has no versions"))
    });
    wait_for(wait_for(&mut script, Some(0)).settle(), None).ends(&[Invalid, Invalid, Invalid, Succeeded]);
}

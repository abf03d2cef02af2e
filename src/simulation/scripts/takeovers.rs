//! A takeover never weakens the gate.

use super::*;

fn with_hook(request: &mut Request) {
    request.before_release = HookChoice::Given;
}

#[test]
fn a_successor_without_the_hook_holds_until_it_is_skipped() {
    let mut script =
        Script::running(Scenario { hook: Hook::FailsForTheNewVersion, ..job() }, "exit status 1");
    script.wait(3000).stop(0).supervise().until("holds").wait(60_000);
    script.oracle.rules.entry(1).and_modify(|rules| rules.needs_hook = false);
    script.start("gate", Goal::Gate, |request| {
        request.before_release = HookChoice::Skipped("it is broken".into())
    });
    script.ends(&[Superseded, Succeeded]);
}

#[test]
fn a_successor_without_the_hook_gives_way_to_one_with_it() {
    let mut script = Script::detached(Scenario { hook: Hook::Passes, ..job() });
    script
        .gate()
        .until("holds")
        .start("gate", Goal::Gate, with_hook)
        .ends(&[Detached, Superseded, Succeeded]);
}

#[test]
fn a_person_can_approve_in_place_of_the_hook() {
    let mut script = Script::detached(Scenario { hook: Hook::Passes, count: 1, ..job() });
    script.supervise().until("holds").order(Verb::Approve).ends(&[Detached, Succeeded, Succeeded]);
}

#[test]
fn there_is_no_hook_to_skip_where_none_was_given() {
    let mut script = Script::detached(Scenario { count: 1, ..job() });
    script.start("gate", Goal::Gate, |request| request.before_release = HookChoice::Skipped("habit".into()));
    script.ends(&[Detached, Succeeded]);
}

#[test]
fn the_flags_of_a_run_that_never_submitted_are_not_given_to_another_job() {
    let mut script = Script::new(Scenario { flags: flags(&[("min_healthy_time", "1ms")]), ..job() });
    script.fault(StopBefore, "submit", 0).run().settle();
    script.register(4, 2, Form::Manual).supervise().ends(&[Succeeded]);
}

#[test]
fn a_supervisor_leaves_settings_on_record_that_it_finds_unfit() {
    let mut script = Script::detached(Scenario { flags: flags(&[("min_healthy_time", "6000ms")]), ..job() });
    script.supervise_with(|request| request.flags = Settings::one("healthy_deadline", "5s")).until("holds");
    script.wait(30_000).stop(1).gate().ends(&[Detached, Succeeded]);
}

#[test]
fn a_setting_of_a_later_release_is_refused_by_a_command_and_held_by_a_supervisor() {
    let mut script = Script::detached(job());
    script.consul.record.as_mut().unwrap().change.settings = Settings::one("warp", "1");
    script.gate().settle().supervise().until("holds").wait(30_000).stop(2).ends(&[Detached, Invalid]);
}

#[test]
fn a_run_remembers_its_approvals_when_kv_is_lost() {
    let mut script = Script::running(job(), "released a2");
    script.set_check(2, Check::Critical).lose_kv().wait(6000).set_check(2, Check::Passing).ends(&[Succeeded]);
}

#[test]
fn a_borrowed_job_without_a_record_holds_until_the_same_command_comes() {
    let mut script = Script::detached(Scenario { flags: flags(&[("min_healthy_time", "4000ms")]), ..job() });
    script.lose_kv().supervise().until("holds").wait(30_000).run().ends(&[Detached, Superseded, Succeeded]);
}

#[test]
fn a_borrowed_job_without_a_record_can_be_taken_over() {
    let mut script = Script::detached(job());
    script.lose_kv().gate().until("holds").start("gate", Goal::Gate, |request| request.take_over = true);
    script.ends(&[Detached, Superseded, Succeeded]);
}

#[test]
fn a_record_of_a_later_release_holds_and_is_never_written() {
    let mut script = Script::detached(Scenario { is_native: true, ..job() });
    script.consul.has_later_record = true;
    script
        .supervise()
        .until("holds")
        .wait(30_000)
        .start("gate", Goal::Gate, |request| request.take_over = true);
    script.ends(&[Detached, Superseded, Succeeded]);
    assert!(script.consul.has_later_record);
}

#[test]
fn an_unknown_verb_holds_and_spares_the_other_overrides() {
    let mut script = Script::running(Scenario { count: 3, slot: 0, ..bad_job() }, "gating");
    script.wait(1000).order(Verb::Approve).until("approve#1 succeeded");
    script.consul.edit_overrides("d1", |all, number| all.unknown.push((number, "snooze".into())));
    script.until("snooze").wait(30_000).order(Verb::Resume).ends(&[Succeeded, Succeeded, Succeeded]);
}

#[test]
fn overrides_that_cannot_be_read_hold_until_they_are_deleted() {
    let mut script = Script::running(job(), "gating");
    (script.consul.has_later_overrides, script.consul.index) = (true, 100);
    script.until("holds").wait(30_000);
    (script.consul.has_later_overrides, script.consul.index) = (false, 200);
    script.tell("the key is deleted").ends(&[Succeeded]);
}

#[test]
fn a_failure_is_not_reverted_if_an_abort_may_have_forbidden_that() {
    let mut script = Script::running(Scenario { auto_revert: true, ..job() }, "gating");
    (script.consul.has_later_overrides, script.consul.index) = (true, 100);
    script.until("holds").order(Verb::Abort).ends(&[Failed, Succeeded]);
}

#[test]
fn scaling_a_held_job_keeps_its_settings_and_its_hook() {
    let scenario = Scenario { flags: flags(&[("min_healthy_time", "4000ms")]), hook: Hook::Passes, ..job() };
    let mut script = Script::running(scenario, "released");
    script.stop(0).scale(3).gate().until("holds").start("gate", Goal::Gate, with_hook);
    script.ends(&[Superseded, Succeeded]);
}

#[test]
fn the_same_command_follows_a_supervisor_that_has_taken_its_rollout_on() {
    let scenario = Scenario { flags: flags(&[("bake", "1000ms")]), ..job() };
    Script::detached(scenario).supervise().until("gating").run().ends(&[Detached, Succeeded, Succeeded]);
}

#[test]
fn a_command_with_other_flags_does_not_follow_a_supervisor_that_lacks_them() {
    let mut script = Script::detached(job());
    script.supervise().until("gating").change(|it| it.flags = flags(&[("bake", "1000ms")])).run();
    script.ends(&[Detached, Succeeded, Superseded]);
}

#[test]
fn scaling_a_job_that_was_not_handed_back_needs_no_record_of_its_own() {
    let mut script = Script::running(Scenario { count: 1, ..job() }, "gating");
    script.wait(1000).order(Verb::Approve).settle().register(2, 2, Form::Borrowed).supervise();
    script.ends(&[Succeeded, Succeeded, Succeeded]);
}

#[test]
fn a_job_whose_own_values_look_borrowed_is_held_only_once() {
    let mut script = Script::new(Scenario { count: 1, ..job() });
    script
        .register(2, 1, Form::Borrowed)
        .start("gate", Goal::Gate, |request| request.take_over = true)
        .settle();
    script.register(3, 1, Form::Borrowed).supervise().ends(&[Succeeded, Succeeded]);
}

#[test]
fn another_job_in_our_form_is_not_explained_by_the_last_ones_record() {
    let mut script = Script::running(Scenario { count: 1, ..job() }, "succeeded");
    script.settle().register(3, 1, Form::Borrowed).supervise().until("holds").stop(1).ends(&[Succeeded]);
}

#[test]
fn a_follower_that_saw_no_record_does_not_make_one_up() {
    let mut script =
        Script::running(Scenario { flags: flags(&[("min_healthy_time", "4000ms")]), ..job() }, "gating");
    script.wait(100).kill(0).consul.record = None;
    script
        .order_with(asked(Verb::Resume), Onward::Follow, |_| {})
        .until("has taken it")
        .wait(30_000)
        .stop(1)
        .ends(&[]);
    assert!(script.consul.record.as_ref().unwrap().change.settings_unknown);
}

#[test]
fn unfit_settings_are_named_even_when_nomad_calls_the_rollout_done() {
    let scenario = Scenario {
        trouble: Trouble::CriticalOncePromoted,
        slot: 0,
        count: 1,
        auto_promote: true,
        ..canary_job()
    };
    let mut script = Script::running(scenario, "promoted");
    script.stop(0).supervise_with(|request| request.flags = Settings::one("healthy_deadline", "1s"));
    script.until("does not fit").stop(1).gate().ends(&[Failed]);
}

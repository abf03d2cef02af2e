//! Exit 0 means done, and what follows a rollout's end can fail too.

use super::*;

fn one() -> Scenario {
    Scenario { count: 1, ..job() }
}

#[test]
fn a_success_ends_after_the_deployment_of_its_hand_back() {
    let mut script = Script::running(job(), "succeeded");
    assert_eq!(script.nomad.versions[2].status, Status::Successful);
    script.settle().run().settle().gate().ends(&[Succeeded, Unchanged, Unchanged]);
}

#[test]
fn a_hand_back_that_is_refused_is_a_warning() {
    let refusal = Some(("hand back", Error::usage("a policy forbids it")));
    let mut script = Script::running(Scenario { refusal, ..one() }, "succeeded");
    script.settle().change(|scenario| scenario.refusal = None).run().ends(&[Succeeded, Succeeded]);
}

#[test]
fn a_hand_back_that_gets_no_answer_is_left_for_the_next_gatekeeper() {
    Script::new(one())
        .fault(LostRequest, "hand back", 0)
        .run()
        .settle()
        .gate()
        .ends(&[Unavailable, Succeeded]);
}

#[test]
fn a_hand_back_whose_verdicts_are_refused_ends_when_nomad_has_judged_it() {
    let mut script = Script::running(one(), "hand back");
    script
        .change(|scenario| scenario.refusal = Some(("approve", Error::unavailable("busy"))))
        .ends(&[Succeeded]);
}

#[test]
fn a_hand_back_that_cannot_be_seen_is_given_up() {
    let mut script = Script::running(one(), "hand back");
    script.fault(NomadDown, "approve", 30_000).until("unavailable").wait(15_000).run();
    script.ends(&[Unavailable, Succeeded]);
}

#[test]
fn a_hand_back_that_fails_is_no_success() {
    let mut script = Script::new(one());
    script.fault(StopAfter, "hand back", 0).run().settle();
    script.nomad.versions[2].status = Status::Failed;
    script.gate().ends(&[Failed]);
}

#[test]
fn a_job_that_passes_only_by_a_flag_is_not_handed_back() {
    let scenario = Scenario { trouble: Trouble::Warns, flags: flags(&[("allow_warning", "true")]), ..job() };
    Script::new(scenario).run().settle().run().ends(&[Succeeded, Unchanged]);
}

#[test]
fn the_same_command_hands_back_without_a_record() {
    let mut script = Script::new(one());
    script.fault(StopBefore, "hand back", 0).run().settle().lose_kv();
    script.fault(StopAfter, "hand back", 0).run().settle().lose_kv();
    script.run().settle().run().ends(&[Succeeded, Unchanged]);
}

#[test]
fn a_first_version_has_nothing_to_go_back_to() {
    Script::new(Scenario { is_first_version: true, auto_revert: true, ..bad_job() }).run().ends(&[Failed]);
}

#[test]
fn a_revert_that_is_refused_is_tried_again_only_by_a_person() {
    let mut script = Script::new(Scenario { refusal: Some(("revert", Error::usage("no quota"))), ..job() });
    script.run().until("gating").order_with(abort_and_revert(), Onward::IfAlone, |_| {}).settle();
    script.change(|scenario| scenario.refusal = None).supervise().settle();
    script
        .order_with(abort_and_revert(), Onward::IfAlone, |_| {})
        .ends(&[Failed, Failed, Unchanged, Succeeded]);
}

#[test]
fn a_revert_that_gets_no_answer_is_left_for_the_next_gatekeeper() {
    let mut script = Script::new(Scenario { auto_revert: true, ..bad_job() });
    script.fault(LostRequest, "revert", 0).run().settle().gate().ends(&[Failed, Reverted]);
}

#[test]
fn a_revert_that_fails_is_not_reverted() {
    let mut script = Script::running(Scenario { auto_revert: true, ..bad_job() }, "a revert");
    script.wait(1000).set_check(4, Check::Critical).ends(&[Failed]);
}

#[test]
fn a_revert_that_is_replaced_is_no_revert() {
    let mut script = Script::running(Scenario { auto_revert: true, ..bad_job() }, "a revert");
    script.wait(1000).register(4, 2, Form::Own).ends(&[Failed]);
}

#[test]
fn a_job_that_cannot_be_placed_keeps_its_exit_code_through_a_revert() {
    Script::new(Scenario { trouble: Trouble::Unplaceable, auto_revert: true, ..job() })
        .run()
        .ends(&[Unplaced]);
}

#[test]
fn a_job_that_passes_only_by_a_flag_is_not_handed_back_on_a_read_without_the_catalog() {
    let scenario =
        Scenario { trouble: Trouble::Warns, slot: 0, flags: flags(&[("allow_warning", "true")]), ..one() };
    let mut script = Script::new(scenario);
    script.fault(ConsulDown, "approve", 1000).run().until("tried again").fault(SlowReply, "confirm", 1400);
    script.ends(&[Succeeded]);
    assert_eq!(script.nomad.versions.len(), 2);
}

#[test]
fn a_hand_back_that_lands_after_another_has_closed_the_rollout_is_still_awaited() {
    let mut script = Script::new(one());
    script.fault(FreezeBefore, "hand back", 3000).run().until("FreezeBefore").lose_kv().gate();
    script.ends(&[Succeeded, Succeeded]);
    assert_eq!(script.nomad.versions[2].status, Status::Successful);
}

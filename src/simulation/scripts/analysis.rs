//! An analysis through deaths, outages and each failure policy.

use super::*;
use crate::simulation::nomad::NEW;

const ERRORS: &str = r#"{"metric": [{"name": "errors", "failures": "failures", "total": "total"}]}"#;

/// The new version fails this many of 100 requests, and the old one 1.
fn analysed(failures: i64, more: &[(&'static str, &str)]) -> Scenario {
    let flags = flags(&[&[(ANALYSIS_METRICS, ERRORS)], more].concat());
    Scenario { failures_of_new: Some(failures), healthy_deadline: 60_000, flags, ..job() }
}

#[test]
fn whenever_its_gatekeeper_dies_a_worse_version_gets_no_release_and_an_equal_one_all() {
    for (failures, count) in [(1, 1), (1, 2), (30, 1), (30, 2)] {
        let scenario = Scenario { count, ..analysed(failures, &[("on_failure", "revert")]) };
        for time in (0..40_000).step_by(1700) {
            let mut script = Script::running(scenario.clone(), "gating");
            script.wait(time).stop(0).supervise().settle();
            let outcomes = Vec::from_iter(script.consul.history.values().map(|past| past.outcome.unwrap()));
            let expected = if failures == 1 { &[Succeeded][..] } else { &[Failed, Succeeded] };
            assert_eq!(
                (&outcomes[..], &script.oracle.violations[..]),
                (expected, &[][..]),
                "{}",
                script.story()
            );
            let first = script.consul.history.values().next().unwrap();
            assert!(failures == 1 || first.instances.len() == 1, "{}", script.story());
        }
    }
}

#[test]
fn an_outage_of_prometheus_reverts_nothing_and_ends_the_command_with_the_rollout_held() {
    let mut script = Script::running(analysed(30, &[("on_failure", "revert")]), "gating");
    script.change(|scenario| scenario.failures_of_new = None).ends(&[Unavailable]);
}

#[test]
fn a_resume_gives_a_version_that_was_paused_as_worse_another_chance() {
    let mut script = Script::running(analysed(30, &[("on_failure", "pause")]), "paused (--on-failure pause)");
    script.wait(5000).order(Verb::Resume).until("paused (--on-failure pause)");
    script.wait(5000).order(Verb::Abort).ends(&[Failed, Succeeded, Succeeded]);
}

#[test]
fn each_waived_batch_counts_against_the_failures_that_are_allowed() {
    Script::new(analysed(30, &[("on_failure", "continue"), ("max_failures", "1")])).run().ends(&[Failed]);
}

#[test]
fn a_gatekeeper_without_prometheus_holds_and_yields_to_one_that_has_it() {
    let mut script = Script::detached(analysed(1, &[]));
    script.supervise_with(|request| request.has_prometheus = false).wait(100_000);
    assert!(script.consul.history.is_empty());
    script.gate().ends(&[Detached, Superseded, Succeeded]);
}

#[test]
fn retries_never_restart_the_approved_instances_of_a_version_that_turns_bad() {
    let scenario = Scenario { canary: 1, ..analysed(1, &[("retries", "1")]) };
    let mut script = Script::running(scenario, "await promotion");
    script.change(|scenario| scenario.failures_of_new = Some(60)).ends(&[Failed]);
    assert!(script.nomad.allocations.iter().all(|allocation| allocation.retries == 0));
}

#[test]
fn a_worse_version_fails_however_often_and_by_whomever_it_is_submitted_again() {
    for (count, is_supervised) in [(1, false), (2, false), (1, true), (2, true)] {
        let mut script = Script::new(Scenario { count, is_native: true, ..analysed(30, &[]) });
        script.run().settle();
        for _ in 0..2 {
            script.wait(400_000);
            match is_supervised {
                true => script
                    .register(NEW, count, Form::Manual)
                    .supervise_with(|request| request.flags = Settings::one(ANALYSIS_METRICS, ERRORS)),
                false => script.run_with(|submit| submit.redeploy = true),
            };
            script.settle();
        }
        let ends = script.consul.history.values().map(|past| (past.outcome, past.metrics[0].state));
        assert_eq!(Vec::from_iter(ends), [(Some(Failed), MetricState::Failed); 3], "{}", script.story());
    }
}

#[test]
fn a_fix_passes_against_the_last_good_record_and_is_the_baseline_from_then_on() {
    let mut script = Script::new(Scenario { count: 1, ..analysed(30, &[]) });
    script.run().settle().change(|scenario| scenario.failures_of_new = Some(1));
    script.run_with(|submit| submit.redeploy = true).until("the record of the last good one").settle();
    script.run_with(|submit| submit.redeploy = true).until("at today's 100 requests a second").settle();
    let outcomes = script.consul.history.values().map(|past| past.outcome.unwrap());
    assert_eq!(Vec::from_iter(outcomes), [Failed, Succeeded, Succeeded], "{}", script.story());
    let memory = &script.consul.record.as_ref().unwrap().change.memory;
    assert!(memory.unproven.is_empty() && memory.earlier_baselines.is_empty(), "{memory:?}");
}

#[test]
fn an_aborted_version_is_no_baseline_and_without_a_record_nothing_is_submitted_over_it() {
    let mut script =
        Script::running(Scenario { count: 1, ..analysed(30, &[]) }, "the new version looks worse");
    script.order(Verb::Abort).settle();
    script.run_with(|submit| submit.redeploy = true).until("failed its analysis").settle();
    let versions = script.nomad.versions.len();
    script
        .lose_kv()
        .run_with(|submit| submit.redeploy = true)
        .until("has no record for these queries")
        .settle();
    assert_eq!(
        (script.people.ends.last().unwrap().1.outcome, script.nomad.versions.len()),
        (Invalid, versions)
    );
}

#[test]
fn an_instance_that_fails_its_analysis_has_that_as_its_last_error() {
    for policy in ["fail", "pause", "continue"] {
        let mut script =
            Script::running(analysed(30, &[("on_failure", policy), ("max_failures", "1")]), "looks worse");
        script.set_check(2, Check::Critical).wait(1000).set_check(2, Check::Passing);
        script.until("failed its analysis").wait(1000);
        let error = script.consul.progress.as_ref().unwrap().instances[0].error.clone();
        assert!(
            error.as_ref().is_some_and(|it| it.starts_with("it failed its analysis")),
            "{policy}: {error:?}"
        );
    }
}

#[test]
fn a_second_pass_is_not_analysed_again() {
    let scenario = Scenario { changes_only_a_check: true, has_defaults: true, ..analysed(1, &[]) };
    let mut script = Script::running(scenario, "second pass");
    script.change(|scenario| scenario.failures_of_new = None).ends(&[Succeeded]);
}

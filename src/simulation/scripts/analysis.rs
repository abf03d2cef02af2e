//! An analysis through deaths, outages and each failure policy.

use super::*;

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

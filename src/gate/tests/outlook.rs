//! The next deadline, and when a person is asked for.

use super::bench::*;
use crate::model::*;

fn unregistered(policy: Policy) -> Bench {
    let mut bench = Bench::new(policy, 2, 1);
    bench.entries.clear();
    bench
}

#[test]
fn what_is_foretold_for_the_deadline_happens_at_it() {
    let on_failure = |what| Policy { on_failure: Some(what), ..Policy::default() };
    type Fits = fn(&Action) -> bool;
    let cases: [(Policy, &str, Fits); 5] = [
        (Policy::default(), "the rollout fails", |it| matches!(it, Action::Fail(failure) if !failure.revert)),
        (
            on_failure(OnFailure::Revert),
            "the rollout fails, and is reverted",
            |it| matches!(it, Action::Fail(failure) if failure.revert),
        ),
        (on_failure(OnFailure::Pause), "the rollout pauses", |it| matches!(it, Action::Pause(_))),
        (continuing("1"), "the instance is waived", |it| matches!(it, Action::Waive(_))),
        (Policy { retries: 1, ..Policy::default() }, "the instance is restarted", |it| {
            matches!(it, Action::Restart(_))
        }),
    ];
    for (policy, then, fits) in cases {
        let mut bench = unregistered(policy);
        assert_eq!(bench.run(seconds(20)), None);
        let countdown = bench.gate.view().countdown.unwrap();
        assert_eq!((countdown.name, countdown.then, countdown.left), ("healthy", then, seconds(40)));
        assert!(bench.run(seconds(100)).as_ref().is_some_and(fits), "{then}");
        assert_eq!(bench.now, countdown.ends);
    }
}

#[test]
fn a_pause_has_only_the_platforms_deadline_and_nothing_to_approve() {
    let mut bench = unregistered(Policy::default());
    bench.snapshot.groups[0].expires = Some("1970-01-01T00:10:00Z".into());
    let next = |bench: &Bench| bench.gate.view().deadline(jiff::Timestamp::UNIX_EPOCH).unwrap().name;
    bench.run(seconds(10));
    assert_eq!((next(&bench).as_str(), bench.gate.view().stuck), ("healthy", Some(Vec::new())));
    bench.snapshot.phase = Phase::Paused;
    bench.run(seconds(1));
    assert_eq!((next(&bench).as_str(), bench.gate.view().stuck), ("platform", None));
}

#[test]
fn an_instance_is_not_stuck_before_its_checks_have_had_their_turn() {
    let mut bench = unregistered(Policy::default());
    let mut service = instance(0).services[0].clone();
    service.checks[0].interval = seconds(10);
    bench.snapshot.instances[0].services = [service].into();
    bench.run(seconds(14));
    assert_eq!(bench.gate.view().stuck, None);
    bench.run(seconds(1));
    assert_eq!(bench.gate.view().stuck, Some(Vec::new()));
}

#[test]
fn canaries_that_are_promoted_for_them_wait_for_nobody() {
    for (is_ours, is_the_platforms, remedy) in
        [(false, false, Some("promote")), (true, false, None), (false, true, None)]
    {
        let mut bench = Bench::new(Policy::default(), 2, 1);
        let group = &mut bench.snapshot.groups[0];
        (group.canaries, group.auto_promote, group.promotes_itself) = (1, is_ours, is_the_platforms);
        bench.snapshot.instances[0].verdict = Some(Verdict::Healthy);
        bench.run(SOAK);
        assert_eq!(bench.gate.view().groups[0].hold.as_ref().unwrap().remedy(), remedy);
    }
}

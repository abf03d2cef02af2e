//! From the wish to act, through the confirming read, to the platform's reply.

use super::*;

fn showing(seen: Observation) -> Bench {
    let mut bench = bench(Goal::Gate, &running()).with_record(record_of(1)).start();
    bench.show(seen, 0);
    bench
}

fn ready() -> Observation {
    seen(snapshot(Running, None))
}

fn paused() -> Observation {
    seen(snapshot(Paused, None))
}

fn done() -> Observation {
    seen(snapshot(Succeeded, Some(Verdict::Healthy)))
}

fn replaced() -> Observation {
    seen(snapshot(Phase::Superseded("it was replaced".into()), None))
}

fn without_consul(seen: Observation) -> Observation {
    Observation { catalog: [(query(), Err(Blind("no answer".into())))].into(), ..seen }
}

#[test]
fn a_release_needs_the_catalog_in_its_confirming_read() {
    for (fresh, releases) in [(ready(), true), (Observation { catalog: [].into(), ..ready() }, false)] {
        let mut bench = showing(ready());
        assert_eq!(matches!(bench.confirm(fresh, Ok(())).last_call(), Some(Call::Apply(_))), releases);
    }
}

#[test]
fn an_end_is_confirmed_by_the_platform_even_while_consul_is_down() {
    for (fresh, outcome) in [(replaced(), Some(Outcome::Superseded)), (ready(), None)] {
        assert_eq!(showing(without_consul(replaced())).confirm(fresh, Ok(())).outcome(), outcome);
    }
}

#[test]
fn an_end_waits_for_consul_only_while_that_is_up_and_only_a_success_proves_the_lock() {
    for (seen, expected) in [(done(), (1, true)), (replaced(), (1, false))] {
        for (seen, expected) in [(seen.clone(), expected), (without_consul(seen), (0, false))] {
            let mut bench = showing(Observation { catalog: seen.catalog.clone(), ..paused() });
            let Some(Call::Confirm(queries, fence)) = bench.show(seen, 0).last_call() else {
                panic!("it is not confirmed");
            };
            assert_eq!((queries.len(), fence.is_some()), expected);
        }
    }
}

#[test]
fn a_success_is_not_claimed_once_its_confirmation_shows_the_lock_to_be_lost() {
    for (fence, outcome) in [(Ok(()), Some(Outcome::Succeeded)), (Err(StoreError::LockLost), None)] {
        assert_eq!(showing(done()).confirm(done(), fence).outcome(), outcome);
    }
}

#[test]
fn a_verdict_is_tried_again_until_the_progress_deadline_and_no_longer() {
    let refusal = || Input::Reply(Reply::Applied(Err(Error::unavailable("busy"))));
    for (millis, outcome) in [(599_999, None), (600_000, Some(Outcome::Unavailable))] {
        let mut bench = showing(ready());
        bench.confirm(ready(), Ok(()));
        bench.give(refusal(), 0);
        bench.give(Input::Time, 100);
        bench.confirm(ready(), Ok(()));
        assert_eq!(bench.give(refusal(), millis).outcome(), outcome);
    }
}

#[test]
fn the_lag_of_a_release_counts_from_the_end_of_its_hold() {
    let mut bench = showing(paused());
    bench.show(ready(), 1000);
    bench.confirm(ready(), Ok(()));
    let commands = &bench.give(Input::Reply(Reply::Applied(Ok(()))), 1030).commands;
    let lag = commands.iter().find_map(|command| match command {
        Command::Tell(Event::Released(_, lag)) => Some(*lag),
        _ => None,
    });
    assert_eq!(lag, Some(Duration::from_millis(30)));
}

#[test]
fn an_approval_by_the_holder_that_has_displaced_us_is_no_warning() {
    let supervisor = Holder { command: "supervise".into(), ..holder("them") };
    for (holder, warns) in [(holder("us"), true), (supervisor, false)] {
        let mut bench = showing(paused());
        bench.give(Input::Control(Ok(control(lock_of(holder)))), 0);
        bench.show(seen(snapshot(Paused, Some(Verdict::Healthy))), 0);
        assert_eq!(bench.has_said("i0 was approved by someone else"), warns);
    }
}

#[test]
fn a_hand_back_approves_only_what_was_updated_in_place_and_has_no_verdict() {
    let instance =
        |name, is_in_place, verdict| Instance { id: id(name), is_in_place, verdict, ..Instance::default() };
    let instances = vec![
        instance("kept", true, None),
        instance("new", false, None),
        instance("judged", true, Some(Verdict::Unhealthy)),
    ];
    let versions = [borrowed(1, "a", Succeeded), unheld(2, "a", Running)];
    let mut bench = bench(Goal::Gate, &versions).with_record(handing_back(1)).start();
    let call = bench.give(Input::Platform(Ok(Snapshot { instances, ..Snapshot::default() })), 0).last_call();
    assert!(matches!(call, Some(Call::Apply(PlatformCommand::Approve(ids))) if *ids == [id("kept")]));
}

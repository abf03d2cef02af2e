//! What a gate takes from the record, and what it puts there.

use super::*;
use crate::lifecycle::Submit;

#[test]
fn a_failure_that_only_the_outcome_tells_of_stands_until_the_rollout_is_resumed() {
    for (phase, expected) in [(Paused, Some("it has failed before")), (failed(), None), (Running, None)] {
        let change = Change { outcome: Some(Outcome::Failed), ..change_of(1) };
        let bench = bench(Goal::Gate, &[version(1, "a", phase)]).with_record(change).start();
        assert_eq!(bench.stored().change.failure.map(|failure| failure.cause).as_deref(), expected);
    }
}

fn follower() -> Bench {
    let same = Submit { follows: true, ..same_as("a") };
    bench(Goal::Submit(same.into()), &running()).locked_by(holder("them"))
}

#[test]
fn an_approval_is_a_persons_only_to_a_gatekeeper_that_knows_every_release() {
    let remembering = |released: &[&str]| Change {
        memory: Memory { released: released.iter().copied().map(id).collect(), ..Memory::default() },
        ..change_of(1)
    };
    let unreadable =
        bench(Goal::Gate, &running()).with(|it| it.record = Err(StoreError::Format("it".into())));
    for (bench, is_proven) in [
        (bench(Goal::Gate, &running()).with_record(remembering(&[])), false),
        (unreadable.with(|it| it.request.take_over = true), true),
        (follower().with_record(remembering(&["other"])), true),
    ] {
        let mut bench = bench.start();
        let commands = &bench.show(seen(snapshot(Running, Some(Verdict::Healthy))), 500).commands;
        let shown = commands.iter().rev().find_map(|command| match command {
            Command::Tell(Event::Progress(view)) => view.instances.first(),
            _ => None,
        });
        assert_eq!(shown.unwrap().is_proven, is_proven);
    }
}

#[test]
fn a_follower_stores_nothing() {
    let mut bench = follower().with_record(record_of(1)).start();
    assert!(bench.has_said("following until it is free") && bench.writes().is_empty());
    assert!(bench.show(seen(snapshot(Running, None)), 500).writes().is_empty());
}

#[test]
fn only_a_pause_that_is_new_and_still_stands_takes_a_promotions_pause_over() {
    for (verbs, overrides_seen, is_promoting) in
        [(&[Verb::Pause][..], 0, false), (&[Verb::Pause], 1, true), (&[Verb::Pause, Verb::Resume], 0, true)]
    {
        let memory = Memory { promoting: true, ..Memory::default() };
        let known = verbs
            .iter()
            .zip(1..)
            .map(|(verb, number)| Override { number, ..Override::new(*verb, None, at(0).time) });

        let overrides = Overrides { rollout: "d1".into(), known: known.collect(), unknown: Vec::new() };
        let bench = bench(Goal::Gate, &running())
            .with_record(Change { memory, overrides_seen, ..change_of(1) })
            .with(|it| it.control = Ok(Control { overrides: Some((1, Ok(overrides))), ..control(None) }));
        assert_eq!(bench.start().stored().change.memory.promoting, is_promoting);
    }
}

#[test]
fn a_cause_is_shortened_before_it_is_stored() {
    let mut bench = bench(Goal::Gate, &running()).start();
    let stored = bench.ends_as(Phase::Failed("word ".repeat(1000))).stored();
    assert!((700..900).contains(&stored.change.failure.unwrap().cause.len()));
}

#[test]
fn a_detached_run_says_that_the_rollout_is_held_only_if_it_is() {
    for (version, expected) in [
        (version(1, "a", Running), "submitted web version 1; the rollout is still held"),
        (unheld(1, "a", Running), "submitted web version 1"),
    ] {
        let goal = submit(|submit| (submit.detach, submit.proposal.version) = (true, 1));
        let mut bench = bench(goal, &[unheld(0, "z", Succeeded)]).start();
        bench.target = target(&[version]);
        assert_eq!(bench.reply(Reply::Submitted(Ok(true))).end().unwrap().message, expected);
    }
}

#[test]
fn watches_that_a_fresh_read_contradicts_start_again() {
    let mut bench = bench(Goal::Gate, &running()).start();
    let without_entry =
        Observation { catalog: [(query(), Ok(Entries::default()))].into(), ..seen(snapshot(Running, None)) };
    bench.show(seen(snapshot(Running, None)), 500).confirm(without_entry, Ok(()));
    assert!(
        bench.commands.iter().any(|command| matches!(command, Command::WatchAgain)),
        "{:?}",
        bench.commands
    );
}

//! What a gate takes from the record, and what it puts there.

use super::*;
use crate::lifecycle::Lifecycle;

fn remembering(released: &[&str]) -> Context {
    let memory = Memory { released: released.iter().copied().map(id).collect(), ..Memory::default() };
    context(Goal::Gate, &running()).with_record(Record { memory, ..record_of(1) })
}

#[test]
fn a_failure_that_only_the_outcome_tells_of_stands_until_the_rollout_is_resumed() {
    for (phase, expected) in [(Paused, Some("it has failed before")), (failed(), None), (Running, None)] {
        let record = Record { outcome: Some(Outcome::Failed), ..record_of(1) };
        let gating = Lifecycle::gating(context(Goal::Gate, &[version(1, "a", phase)]).with_record(record));
        assert_eq!(gating.context.records.record.failure.map(|failure| failure.cause).as_deref(), expected);
    }
}

#[test]
fn an_approval_is_a_persons_only_to_a_gatekeeper_that_knows_every_release() {
    for (context, is_proven) in [
        (remembering(&[]).with_lock(), false),
        (remembering(&["other"]), false),
        (remembering(&[]), true),
        (remembering(&["other"]).following(), true),
    ] {
        let mut lifecycle = Lifecycle::gating(context);
        let commands = &lifecycle.show(seen(snapshot(Running, Some(Verdict::Healthy))), 0).commands;
        let shown = commands.iter().rev().find_map(|command| match command {
            Command::Tell(Event::Progress(view)) => view.instances.first(),
            _ => None,
        });
        assert_eq!(shown.unwrap().is_proven, is_proven);
    }
}

#[test]
fn a_follower_leaves_the_memory_on_record_as_it_is() {
    let mut lifecycle = Lifecycle::gating(remembering(&["other"]).following());
    let context = lifecycle.show(seen(snapshot(Running, None)), 0);
    assert_eq!(context.records.record.memory.released, [id("other")].into());
}

#[test]
fn only_a_pause_that_is_new_and_still_stands_takes_a_promotions_pause_over() {
    for (verbs, overrides_seen, is_promoting) in
        [(&[Verb::Pause][..], 0, false), (&[Verb::Pause], 1, true), (&[Verb::Pause, Verb::Resume], 0, true)]
    {
        let memory = Memory { promoting: true, ..Memory::default() };
        let record = Record { memory, overrides_seen, ..record_of(1) };
        let mut context = context(Goal::Gate, &running()).with_record(record).with_lock();
        let known = verbs
            .iter()
            .zip(1..)
            .map(|(verb, number)| Override { number, ..Override::new(*verb, None, at(0).time) });
        context.overrides.1 =
            Ok(Overrides { rollout: "d1".into(), known: known.collect(), unknown: Vec::new() });
        assert_eq!(
            Lifecycle::gating(context).give(Input::Time, 0).records.record.memory.promoting,
            is_promoting
        );
    }
}

#[test]
fn a_cause_is_shortened_before_it_is_stored() {
    let mut context = context(Goal::Gate, &running());
    context.gate_failed(&Failure { cause: "word ".repeat(1000), ..Failure::default() }, 0);
    assert!((700..900).contains(&context.records.record.failure.unwrap().cause.len()));
}

#[test]
fn a_detached_run_says_that_the_rollout_is_held_only_if_it_is() {
    for (version, expected) in [
        (version(1, "a", Running), "submitted web version 1; the rollout is still held"),
        (unheld(1, "a", Running), "submitted web version 1"),
    ] {
        let gating = Lifecycle::gating(context(submit(|submit| submit.detach = true), &[version]));
        assert_eq!(gating.context.end().unwrap().message, expected);
    }
}

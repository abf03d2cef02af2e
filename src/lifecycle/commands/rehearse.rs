//! `supervise --dry-run`: follows a deployment that would be adopted, and says where it would have been held.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    gate::Gate,
    lifecycle::{
        case::{BRIEFLY, Case, Flow, Writes},
        endings,
        gating::Sight,
        messages::{Command, Input},
        unfinished::latest_change,
    },
    model::{
        Action, Ending, Instance, InstanceId, InstanceState, InstanceView, Instances, Outcome, Phase, Policy,
        Snapshot, Summary, Verdict, View, span,
    },
};

/// The catalog and the platform see the same soak begin at slightly different times.
const SLACK: Duration = Duration::from_secs(1);

/// What the platform has done so far.
#[derive(Default)]
struct Course {
    known: BTreeSet<InstanceId>,
    /// It has called these healthy.
    passed: BTreeSet<InstanceId>,
    is_promoted: bool,
    has_ended: bool,
}

pub async fn rehearse(case: &mut Case) -> Flow<Summary> {
    let target = case.target.clone();
    // The records tell sluicegate's own versions, such as a hand-back, from those that would be adopted.
    case.peek(BRIEFLY).await?.ok();
    let is_adopted = latest_change(case).is_some_and(|(version, change)| case.adopts(version, &change));
    let Some(version) = target.current().filter(|_| is_adopted) else {
        return Ok(endings::nothing_to_gate(case));
    };
    let (name, port) = (target.name_of(version).name(), case.port.clone());
    let policy =
        Policy { watch_only: true, stays: true, ..case.settings_over(&version.settings).resolve()?.policy };
    case.prove_readable(target.queries.clone()).await??;
    case.note(format!("following {name}, which would be adopted"));
    let mut gate = Gate::new(policy.clone(), None, port.now().moment);
    let (mut sight, mut course, mut holds) = (Sight::default(), Course::default(), 0);
    port.send(Command::Watch(Instances::OfRollout));
    let ending = loop {
        let step = gate.step(&sight.seen, port.now().moment);
        port.has_come(step.wake);
        match step.intent {
            // The platform may go on, and each further batch is worth telling.
            Some(Action::End(Ending::Failed(_))) if !course.has_ended => {}
            Some(Action::End(ending)) => break ending,
            _ => {}
        }
        let input = case.next_input(Writes::Held).await?;
        gate.skip_frozen(port.now().frozen, port.now().moment);
        // A view shows how long an instance has soaked by now.
        gate.pass_time(&sight.seen, port.now().moment);
        match input {
            Some(Input::Platform(mut seen)) => {
                // The gate has not seen this yet, so it shows how things stood when the platform went on.
                if let Some(advance) = seen.as_mut().ok().and_then(|snapshot| course.take(snapshot))
                    && let Some(why) = course.objection(&gate.view())
                {
                    holds += 1;
                    case.warn(format!("would have held {name}, but {advance}: {why}"));
                }
                sight.saw_platform(case, &policy, seen);
            }
            Some(Input::Catalog(query, seen)) => sight.saw_catalog(query, seen),
            _ => {}
        }
    };
    let held = match holds {
        0 => "would never have been held".into(),
        1 => "would have been held once".into(),
        times => format!("would have been held {times} times"),
    };
    let end = match ending {
        Ending::Failed(failure) => format!("would have failed: {}", failure.cause),
        Ending::Superseded(why) | Ending::Blind(why) => format!("was not followed to its end: {why}"),
        Ending::Succeeded | Ending::AwaitingPromotion => "would have succeeded".into(),
    };
    Ok(Summary::new(Outcome::Planned, format!("dry run: {name} {held}, and {end}")))
}

impl Course {
    /// Takes the platform's approvals off the snapshot, so that the gate judges each instance by itself. Returns
    /// how the platform has gone on, if it has.
    fn take(&mut self, snapshot: &mut Snapshot) -> Option<String> {
        let is_new = |it: &&Instance| it.displaces_old && !self.known.contains(&it.id);
        let started: Vec<&str> = snapshot.instances.iter().filter(is_new).map(|it| it.id.short()).collect();
        let is_promoted = snapshot.groups.iter().any(|group| group.canaries > 0 && group.promoted);
        let advance = match snapshot.phase {
            Phase::Succeeded if !self.has_ended => Some("Nomad has called it successful".into()),
            _ if is_promoted && !self.is_promoted => Some("its canaries were promoted".into()),
            _ => (!started.is_empty()).then(|| format!("Nomad has started {}", started.join(", "))),
        };
        (self.is_promoted, self.has_ended) =
            (is_promoted, !matches!(snapshot.phase, Phase::Running | Phase::Paused));
        for instance in &mut snapshot.instances {
            self.known.insert(instance.id.clone());
            if instance.verdict.take_if(|verdict| *verdict == Verdict::Healthy).is_some() {
                self.passed.insert(instance.id.clone());
            }
        }
        advance
    }

    /// What is wrong with an instance that the platform has passed.
    fn objection(&self, view: &View) -> Option<String> {
        let objection = |InstanceView { id, reason, soaked, soak, .. }: &InstanceView| match reason {
            Some(reason) => Some(format!("{id}: {reason}")),
            None => (*soaked + SLACK < *soak)
                .then(|| format!("{id} had been good for {} of {}", span(*soaked), span(*soak))),
        };
        let is_judged = |it: &&InstanceView| self.passed.contains(&it.id) && it.state != InstanceState::Gone;
        view.instances.iter().filter(is_judged).find_map(objection)
    }
}

//! What people are told of the temporary values that a rollout gets.

use super::choice::{Choice, delay_for};
use crate::model::{
    Capabilities, Event, GroupForecast, GroupSteps, Outline, Role, Step, Temporary, TemporaryValues,
    ZeroDowntime, span,
};

/// A line for each group in which something stops, and any warning.
pub fn explain(
    wanted: ZeroDowntime,
    can: &Capabilities,
    steps: &[GroupForecast],
    choice: &Choice,
) -> Vec<Event> {
    let mut events = Vec::new();
    for step in steps {
        let (group, new) = (&step.group, choice.new.of(&step.group));
        if let Some(heir) = &step.heir {
            events.push(Event::Note(format!("group \"{group}\" is kept until group \"{heir}\" has passed")));
        }
        let replaces = step.replaces || new.marker.is_some();
        if !replaces && step.stopped == 0 {
            continue;
        }
        let (least, own) =
            (delay_for(wanted, can, &GroupForecast { replaces, ..step.clone() }), step.shutdown_delays.1);
        let source = match wanted.shutdown_delay {
            _ if own >= Some(least) => "from the job",
            Some(_) => "--shutdown-delay",
            None if step.has_traefik_tags => "the default with Traefik's tags",
            None => "the default",
        };
        let is_delayed = !least.is_zero() && own.or(step.shutdown_delays.0).is_some();
        let parts = [
            (new.extra > 0).then(|| match step.wanted + new.extra {
                total if total > step.present => format!("surges to {total} instances"),
                total => format!("stays at {total} instances until it has passed"),
            }),
            is_delayed.then(|| format!("has a shutdown delay of {} ({source})", span(least))),
            new.marker.map(|_| match step.interrupted {
                0 => "is replaced twice, since an update in place would leave its dead instances dead".into(),
                _ => "is replaced twice, so that its services change one batch at a time".into(),
            }),
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        if !parts.is_empty() {
            events.push(Event::Note(format!("group \"{group}\" {}", parts.join("; it "))));
        }
        if let Some(service) = step.leaves_late.as_ref().filter(|_| is_delayed) {
            events.push(Event::Warning(format!(
                "service \"{service}\" leaves the catalog only after other tasks of group \"{group}\" have stopped, so it can lose requests; make it a service of the group"
            )));
        }
        if new.extra > 0 && step.canaries >= step.wanted {
            events.push(Event::Warning(format!(
                "the old instances of group \"{group}\" go on serving after promotion, and are then replaced in batches; for a blue-green switch, pass --surge=false"
            )));
        }
    }
    events
}

/// What a dry run shows of a deploy with this plan. `new` are the values of its job.
pub fn outline(plan: &[Step], groups: &[GroupForecast], new: &Temporary) -> Outline {
    let line = |step: &Step| {
        let given = step.submission()?.temporary.in_words();
        Some(match step.role()? {
            Role::DelayStep => format!("give the running instances {given}, in place"),
            Role::SecondPass => "submit the job without that meta key, and gate it again".into(),
            Role::HandBack if new.has_spares() => {
                format!("hand the job back as its file has it, which stops {}", only_spares(new).in_words())
            }
            Role::HandBack => "hand the job back as its file has it".into(),
            _ if given.is_empty() => "submit the job, and gate it".into(),
            _ => format!("submit the job with {given}, and gate it"),
        })
    };
    let groups = groups.iter().map(|group| (group.group.clone(), group_steps(group, new.of(&group.group))));
    Outline { steps: plan.iter().filter_map(line).collect(), groups: groups.collect() }
}

fn only_spares(temporary: &Temporary) -> Temporary {
    let spares = |&TemporaryValues { extra, kept, .. }: &TemporaryValues| TemporaryValues {
        extra,
        kept,
        ..Default::default()
    };
    temporary.0.iter().map(|(group, values)| (group.clone(), spares(values))).collect()
}

/// As far as every instance is good.
fn group_steps(step: &GroupForecast, values: TemporaryValues) -> GroupSteps {
    let (kept, total) = (step.present.min(step.wanted), step.wanted + values.extra);
    let replaces = step.replaces || values.marker.is_some();
    let (size, canaries) =
        (values.batch_size.unwrap_or(step.batch_size).max(1), if replaces { step.canaries } else { 0 });
    let down = match canaries {
        _ if !replaces || values.extra > 0 => 0,
        0 => size,
        canaries => size.min(kept.saturating_sub(canaries)),
    };
    let batches = (values.extra > 0 || values.marker.is_some()).then(|| {
        // What is placed beside the old instances comes in one batch, however large.
        let placed = total.saturating_sub(step.present).saturating_sub(canaries);
        let (mut batches, mut left) = (vec![canaries], total.saturating_sub(canaries));
        let mut next = placed.max(size);
        while left > 0 {
            batches.push(next.min(left));
            (left, next) = (left.saturating_sub(next), size);
        }
        batches.retain(|size| *size > 0);
        batches
    });
    let most_instances = total.max(step.present).max(kept + canaries);
    GroupSteps { batches, most_instances, fewest_instances: kept.saturating_sub(down), course: Vec::new() }
}

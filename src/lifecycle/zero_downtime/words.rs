//! What people are told of the ways to lose a request, and of what is done against them.

use std::time::Duration;

use super::choice::{Choice, least_delay};
use crate::model::{
    Disruption, Event, FirstStep, GroupSteps, Steps, Temporary, TemporaryValues, ZeroDowntime, span,
};

/// For a submission without the settings: the worst way in which it is going to lose requests.
pub fn hint_at_losses(steps: &[FirstStep]) -> Option<String> {
    type Applies = fn(&FirstStep) -> bool;
    let causes: [(Applies, &str); 3] = [
        (|step| step.interrupted > 0, "a service or check changes in all of its instances at once"),
        (
            |step| step.replaces && step.stopped >= step.present,
            "all of its instances stop before a new one has started",
        ),
        (
            |step| (step.replaces || step.stopped > 0) && step.shutdown_delays.0 == Some(Duration::ZERO),
            "it has no shutdown_delay, so its instances stop while proxies still send to them",
        ),
    ];
    causes.into_iter().find_map(|(applies, why)| {
        let step = steps.iter().filter(|step| step.shutdown_delays.0.is_some()).find(|step| applies(step))?;
        Some(format!("clients of group \"{}\" can lose requests: {why}; see --zero-downtime", step.group))
    })
}

/// For a version that we cannot change: what keeps it from doing as the settings ask.
pub fn disruptions(wanted: ZeroDowntime, found: &Disruption) -> Vec<String> {
    let least = least_delay(wanted, found.has_traefik_tags);
    let is_short = found.shutdown_delay.is_some_and(|delay| delay < least);
    let delay = is_short.then(|| {
        format!("an instance should go on for {} once it is told to stop; {}", span(least), found.to_delay)
    });
    let causes = found.stops_first.clone().filter(|_| wanted.surges()).into_iter().chain(delay);
    causes.map(|cause| format!("clients can lose requests: {cause}")).collect()
}

/// A line for each group in which something stops, and any warning.
pub fn explain(wanted: ZeroDowntime, steps: &[FirstStep], choice: &Choice) -> Vec<Event> {
    let mut events = Vec::new();
    for step in steps {
        let (group, new) = (&step.group, choice.new.of(&step.group));
        if !step.replaces && step.stopped == 0 && new.marker.is_none() {
            continue;
        }
        let (least, own) = (least_delay(wanted, step.has_traefik_tags), step.shutdown_delays.1);
        let source = match wanted.shutdown_delay {
            _ if own >= Some(least) => "its own",
            Some(_) => "--shutdown-delay",
            None if step.has_traefik_tags => "the default with Traefik's tags",
            None => "the default",
        };
        let is_delayed = !least.is_zero() && own.or(step.shutdown_delays.0).is_some();
        let parts = [
            (new.extra > 0).then(|| format!("surges to {} instances", step.wanted + new.extra)),
            is_delayed.then(|| {
                format!("has a shutdown delay of {} ({source})", span(least.max(own.unwrap_or_default())))
            }),
            new.marker.map(|_| "is replaced twice, so that its services change one batch at a time".into()),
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

pub fn outline(steps: &[FirstStep], Choice { new, old }: &Choice) -> Steps {
    let lines = [
        (!old.is_empty()).then(|| format!("give the running instances {}, in place", old.in_words())),
        Some(match new.is_empty() {
            true => "submit the job, and gate it".into(),
            false => format!("submit the job with {}, and gate it", new.in_words()),
        }),
        new.has_marker().then(|| "submit it without the marker, and gate it again".into()),
        (!new.is_empty()).then(|| match new.extra() {
            0 => "hand it back as its file has it".into(),
            _ => format!("hand it back as its file has it, which stops {}", only_extra(new).in_words()),
        }),
    ];
    let groups = steps.iter().map(|step| (step.group.clone(), group_steps(step, new.of(&step.group))));
    Steps { steps: lines.into_iter().flatten().collect(), groups: groups.collect() }
}

fn only_extra(temporary: &Temporary) -> Temporary {
    let extra =
        |values: &TemporaryValues| TemporaryValues { extra: values.extra, ..TemporaryValues::default() };
    temporary.0.iter().map(|(group, values)| (group.clone(), extra(values))).collect()
}

/// As far as every instance is good.
fn group_steps(step: &FirstStep, values: TemporaryValues) -> GroupSteps {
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
    GroupSteps { batches, most_instances, fewest_instances: kept.saturating_sub(down) }
}

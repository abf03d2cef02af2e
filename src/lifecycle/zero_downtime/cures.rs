//! How clients can still lose requests, and what a person can do about it. No cure is a surge that could do harm.

use super::choice::{harm_of_second_copy, least_delay, surges};
use crate::model::{Capabilities, Disruption, GroupForecast, Protection, Temporary, ZeroDowntime, span};

/// A line for each group that one batch takes down whole, although it gets these values.
pub fn outages(
    wanted: ZeroDowntime,
    can: &Capabilities,
    steps: &[GroupForecast],
    new: &Temporary,
) -> Vec<String> {
    let outage = |step: &GroupForecast| {
        let replaces = step.replaces || new.of(&step.group).marker.is_some();
        let is_running = step.present > step.dead && step.wanted > 0;
        let what = match replaces {
            _ if !is_running || wanted.protection == Protection::Off => return None,
            true if step.outlasts_a_batch(surges(wanted, can)) => return None,
            true => {
                "goes down completely: one batch stops all its instances before a new instance has passed"
            }
            false if step.interrupted == 0 => return None,
            false => "can go down completely: a service or check changes in all of its instances at once",
        };
        Some(format!("group \"{}\" {what}; {}", step.group, cure(wanted, can, step)))
    };
    steps.iter().filter_map(outage).collect()
}

fn cure(wanted: ZeroDowntime, can: &Capabilities, step: &GroupForecast) -> String {
    let could_be_smaller = step.batch_size > 1 && step.present.min(step.wanted) > step.dead + 1;
    let obstacle = can.no_surge.clone().or_else(|| harm_of_second_copy(step));
    let surge = if wanted.surge == Some(false) { "leave out --surge=false" } else { "pass --zero-downtime" };
    match obstacle {
        Some(_) if !step.replaces && step.outlasts_a_batch(false) => {
            "change a task's env too, to roll it out in batches".into()
        }
        Some(_) if could_be_smaller => "pass --max-parallel 1 to keep the others serving".into(),
        Some(why) => format!("{why}, so it gets no second copy: choose a time at which it may be down"),
        None if could_be_smaller => format!("{surge} to start new instances first, or --max-parallel 1"),
        None => format!("{surge} to start a new instance first"),
    }
}

/// The hint for a job that has dead instances.
pub fn revival(steps: &[GroupForecast]) -> String {
    let dead = || steps.iter().filter(|step| step.left_dead > 0);
    let would_stop_the_rest =
        |step: &GroupForecast| step.present > step.dead && !step.outlasts_a_batch(false);
    let surges = dead().any(would_stop_the_rest) && dead().all(|step| harm_of_second_copy(step).is_none());
    let flags = if surges { "--redeploy --zero-downtime" } else { "--redeploy" };
    format!("to replace its instances, run the same command with {flags}; nothing was submitted")
}

/// The hint for a batch that `--min-available` forbids, or that has no room. `others` are the other ways out.
pub fn smaller_batch_or(batch_size: usize, others: &str) -> String {
    if batch_size > 1 { format!("lower --max-parallel, or {others}") } else { others.into() }
}

/// For a version that we cannot change: what keeps it from doing as the settings ask.
pub fn disruptions(wanted: ZeroDowntime, found: &Disruption) -> Vec<String> {
    let least = least_delay(wanted, found.has_traefik_tags);
    let is_short = found.shutdown_delay.is_some_and(|delay| delay < least);
    let delay = is_short.then(|| {
        format!(
            "an instance should keep running for {} once it is told to stop; {}",
            span(least),
            found.to_delay
        )
    });
    let causes = found.stops_first.clone().filter(|_| wanted.surges()).into_iter().chain(delay);
    causes.map(|cause| format!("clients can lose requests: {cause}")).collect()
}

//! Which temporary values each group needs, and when it cannot bear them.

use std::time::Duration;

use crate::model::{Capabilities, Error, FirstStep, Temporary, TemporaryValues, ZeroDowntime};

pub const USUAL_DELAY: Duration = Duration::from_secs(5);
/// Traefik reads the catalog every 15 s by default.
pub const TRAEFIK_DELAY: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Choice {
    /// For the version that is to be submitted.
    pub new: Temporary,
    /// For the one that runs, since an instance stops with the delay of its own version.
    pub old: Temporary,
}

/// The least that the settings ask for.
pub fn least_delay(wanted: ZeroDowntime, has_traefik_tags: bool) -> Duration {
    wanted.shutdown_delay.unwrap_or(match (wanted.is_on, has_traefik_tags) {
        (false, _) => Duration::ZERO,
        (true, false) => USUAL_DELAY,
        (true, true) => TRAEFIK_DELAY,
    })
}

/// `steps` are those of the version as it is. `marker` is for groups whose services would change in place.
pub fn choose(wanted: ZeroDowntime, can: &Capabilities, steps: &[FirstStep], marker: Option<u64>) -> Choice {
    let values = |step: &FirstStep| {
        let marker = marker.filter(|_| step.interrupted > 0 && can.no_surge.is_none());
        let replaces = step.replaces || marker.is_some();
        let (running, own) = step.shutdown_delays;
        let least = least_delay(wanted, step.has_traefik_tags);
        let delay = if least.is_zero() { least } else { least.max(own.unwrap_or_default()) };
        let delayed = |has: Option<Duration>, stops: bool| TemporaryValues {
            shutdown_delay: if stops && has.is_some_and(|has| has < delay) { delay } else { Duration::ZERO },
            ..TemporaryValues::default()
        };
        let mut new = TemporaryValues { marker, ..delayed(own, replaces) };
        if replaces && wanted.surges() && can.no_surge.is_none() {
            let batch = step.batch_size.min(step.present).max(1);
            // On top of all that there are, any of which may be bad. Promotion takes every canary out of the
            // catalog for a moment, so none of them may stand in for an old instance.
            new.extra = step.present.saturating_sub(step.wanted) + batch.max(step.canaries);
            new.batch_size = (batch < step.batch_size).then_some(batch);
        }
        ((step.group.clone(), new), (step.group.clone(), delayed(running, replaces || step.stopped > 0)))
    };
    let (new, old): (Vec<_>, Vec<_>) = steps.iter().map(values).unzip();
    Choice { new: new.into_iter().collect(), old: old.into_iter().collect() }
}

pub fn refuse_second_copy(wanted: ZeroDowntime, step: &FirstStep) -> Option<Error> {
    let refusal = |why: &str, way_out: &str| {
        Error::usage(format!("group \"{}\" cannot surge: {why}", step.group))
            .hint(format!("{way_out}, or pass --surge=false to stop each batch first; nothing was changed"))
    };
    match (&step.single_writer, &step.reads_its_number) {
        (Some(volume), _) => Some(refusal(
            &format!("an extra instance would be a second writer of volume \"{volume}\""),
            "make the volume read-only or give it a multi-writer access mode",
        )),
        (None, Some(variable)) if wanted.surge.is_none() => Some(refusal(
            &format!("it reads {variable}, and an extra instance's is beyond its count"),
            "pass --surge too if the job bears that",
        )),
        _ => None,
    }
}

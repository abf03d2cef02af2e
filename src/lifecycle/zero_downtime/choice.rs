//! Which temporary values each group needs, and when it cannot bear them.

use std::time::Duration;

use crate::model::{
    Capabilities, Error, GroupForecast, Protection, Temporary, TemporaryValues, ZeroDowntime, usual_delay,
};

#[derive(Default)]
pub struct Choice {
    /// For the version that is to be submitted.
    pub new: Temporary,
    /// For the one that runs, since an instance stops with the delay of its own version.
    pub old: Temporary,
}

/// When a group gets a marker, which has its instances replaced where they would be updated in place.
#[derive(Clone, Copy, Default)]
pub struct Marking {
    /// A number that no earlier marker of the job had. Without it no group gets one.
    pub marker: Option<u64>,
    /// Dead instances are a reason too, and not only a changed service.
    pub replaces_dead: bool,
}

impl GroupForecast {
    /// Whether some of its instances go on serving while a batch is replaced.
    pub(super) fn outlasts_a_batch(&self, surges: bool) -> bool {
        surges
            || self.canaries > 0
            || self.batch_size < self.present.min(self.wanted).saturating_sub(self.dead)
    }
}

/// The least that the settings ask for.
pub fn least_delay(wanted: ZeroDowntime, has_traefik_tags: bool) -> Duration {
    wanted.shutdown_delay.unwrap_or(if wanted.is_on() {
        usual_delay(has_traefik_tags)
    } else {
        Duration::ZERO
    })
}

/// The delay that a group's instances are to stop with. Zero leaves them as they are.
pub fn delay_for(wanted: ZeroDowntime, can: &Capabilities, step: &GroupForecast) -> Duration {
    let own = step.shutdown_delays.1.unwrap_or_default();
    if wanted.protection != Protection::Default || wanted.shutdown_delay.is_some() {
        let least = least_delay(wanted, step.has_traefik_tags);
        return if least.is_zero() { least } else { least.max(own) };
    }
    let only_shrinks = !step.replaces && step.interrupted == 0 && step.wanted > 0;
    // If clients have nowhere else to go, a delay only makes their outage longer.
    match only_shrinks || step.heir.is_some() || step.outlasts_a_batch(surges(wanted, can)) {
        false => Duration::ZERO,
        true if own.is_zero() => usual_delay(step.has_traefik_tags),
        true => own,
    }
}

pub(super) fn surges(wanted: ZeroDowntime, can: &Capabilities) -> bool {
    wanted.surges() && can.no_surge.is_none()
}

fn changes_services_in_batches(wanted: ZeroDowntime, can: &Capabilities, step: &GroupForecast) -> bool {
    // A canary would be a second copy that the change itself does not call for.
    let is_harmless = step.canaries == 0 || step.state.is_none();
    match wanted.protection {
        Protection::Off => false,
        Protection::Default => is_harmless && step.outlasts_a_batch(surges(wanted, can)),
        Protection::Full => true,
    }
}

/// `steps` are those of the version as it is. A group that has an heir is kept.
pub fn choose(wanted: ZeroDowntime, can: &Capabilities, steps: &[GroupForecast], marking: Marking) -> Choice {
    let values = |step: &GroupForecast| {
        let needs_marker = step.interrupted > 0 && changes_services_in_batches(wanted, can, step)
            || step.left_dead > 0 && marking.replaces_dead;
        let marker = marking.marker.filter(|_| needs_marker && can.no_surge.is_none());
        let replaces = step.replaces || marker.is_some();
        let (running, own) = step.shutdown_delays;
        // An heir may be serving by the time that a revert stops it.
        let predecessors = steps.iter().filter(|old| old.heir.as_ref() == Some(&step.group));
        let inherited =
            predecessors.map(|old| delay_for(wanted, can, old)).max().filter(|_| own == Some(Duration::ZERO));
        let delay = delay_for(wanted, can, &GroupForecast { replaces, ..step.clone() })
            .max(inherited.unwrap_or_default());
        let delayed = |has: Option<Duration>, stops: bool| TemporaryValues {
            shutdown_delay: if stops && has.is_some_and(|has| has < delay) { delay } else { Duration::ZERO },
            ..TemporaryValues::default()
        };
        if step.heir.is_some() {
            // Any delay that it has may be a temporary one, which the new version would not carry over.
            let kept = TemporaryValues { kept: step.present, shutdown_delay: delay, ..Default::default() };
            return ((step.group.clone(), kept), (step.group.clone(), TemporaryValues::default()));
        }
        let mut new = TemporaryValues { marker, ..delayed(own, replaces || inherited.is_some()) };
        if replaces && surges(wanted, can) {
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

/// The extra instances of an unfinished rollout may be the only ones that serve, so they stay until this one passes.
pub fn keep_extra_instances(new: &mut Temporary, running: &Temporary, steps: &[GroupForecast]) {
    for step in steps.iter().filter(|step| step.wanted > 0) {
        let left = running.of(&step.group).extra.min(step.present.saturating_sub(step.wanted));
        if left > new.of(&step.group).extra {
            // They stop with the delay of the version that they have by then.
            let (values, delay) =
                (new.0.entry(step.group.clone()).or_default(), running.of(&step.group).shutdown_delay);
            (values.extra, values.shutdown_delay) = (left, values.shutdown_delay.max(delay));
        }
    }
}

/// Why a second copy of one of its instances may do harm.
pub fn harm_of_second_copy(step: &GroupForecast) -> Option<String> {
    let state = step.state.as_ref().map(|state| format!("it keeps state in {state}"));
    state.or_else(|| Some(format!("it tells its instances apart by {}", step.reads_its_number.as_ref()?)))
}

/// For the first group that these values would give a second copy which may do harm.
pub fn refuse_second_copies(
    wanted: ZeroDowntime,
    steps: &[GroupForecast],
    new: &Temporary,
) -> Result<(), Error> {
    let mut surged = steps.iter().filter(|step| new.of(&step.group).extra > 0);
    surged.find_map(|step| refuse_second_copy(wanted, step)).map_or(Ok(()), Err)
}

/// Only `--surge` itself says that the group bears a second copy.
pub(super) fn refuse_second_copy(wanted: ZeroDowntime, step: &GroupForecast) -> Option<Error> {
    let harm = harm_of_second_copy(step).filter(|_| wanted.surge.is_none())?;
    let refusal = format!("group \"{}\" cannot be given an extra instance safely: {harm}", step.group);
    Some(Error::usage(refusal).hint("pass --surge=false to stop each batch first; nothing was changed"))
}

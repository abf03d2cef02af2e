//! Keeps a paced rollout paused for as long as it has old instances.

use super::state::{Gating, Stop};
use crate::{
    gate::WATCH_LAG,
    lifecycle::{
        case::{BRIEFLY, Case},
        messages::{Call, Reply},
        pacing::{next_pause, unrecorded_steering},
        routine::reply_of,
    },
    model::{Ending, OurPause, Override, Verb},
};

pub async fn keep_pace(gating: &mut Gating<'_>) -> Result<(), Stop> {
    note_steering(gating);
    let case = &mut *gating.case;
    let Some(pacing) = case.change().pacing.as_deref().filter(|_| !gating.policy.is_following) else {
        return Ok(());
    };
    let next =
        gating.sight.uncast.as_deref().and_then(|snapshot| {
            next_pause(pacing, case.change().memory.promoting, snapshot, case.overrides())
        });
    let Some((pause, command)) = next.or((pacing.pause == OurPause::Lifted).then_some((pacing.pause, None)))
    else {
        return Ok(());
    };
    if pause == pacing.pause && !case.port.has_come(gating.paces_again_at) {
        return Ok(());
    }
    case.change_mut().pacing.iter_mut().for_each(|pacing| pacing.pause = pause);
    case.records.save_record();
    if command.is_none() && pause != OurPause::Lifted {
        return Ok(());
    }
    // The write also proves that the lock is ours, and so that no other gatekeeper has resumed it.
    let stored = gating.store(BRIEFLY).await?;
    gating.paces_again_at = gating.now() + WATCH_LAG;
    let result = match (stored, command) {
        (Err(error), _) => Err(error.into()),
        (Ok(()), None) => return let_go(gating),
        (Ok(()), Some(command)) => gating.ask(Call::Apply(command), reply_of!(Reply::Applied)).await?,
    };
    // Asks to be woken, so that a command that was refused or has had no effect is sent again.
    gating.case.port.has_come(gating.paces_again_at);
    result.or_else(|error| {
        gating.try_again("the deployment could not be paused or resumed", &error.with_hint())
    })
}

fn let_go(Gating { case, .. }: &mut Gating<'_>) -> Result<(), Stop> {
    let resumed = past_the_gate(Verb::Resume, case);
    case.records.progress.overrides.push(resumed.clone());
    case.records.save_override(&case.name.id, resumed);
    let Some(pacing) = case.change_mut().pacing.as_mut().filter(|pacing| pacing.is_held) else {
        let why = "someone has resumed its deployment in Nomad, so the deployment goes on without the gate";
        return Err(Ending::Superseded(why.into()).into());
    };
    pacing.pause = OurPause::Resumed;
    case.records.save_record();
    case.warn("someone has resumed its deployment in Nomad, so Nomad chooses the other batches; each is still gated");
    Ok(())
}

/// Only the progress gets it, since on record a pause would outlast its end in the platform.
fn note_steering(Gating { case, sight, policy, .. }: &mut Gating<'_>) {
    let seen = case.change().pacing.as_deref().zip(sight.uncast.as_deref()).filter(|_| !policy.is_following);
    let known = &case.records.progress.overrides;
    if let Some(verb) = seen.and_then(|(pacing, snapshot)| unrecorded_steering(pacing, snapshot, known)) {
        let done = past_the_gate(verb, case);
        case.records.edit_progress(|progress| progress.overrides.push(done));
    }
}

fn past_the_gate(verb: Verb, case: &Case) -> Override {
    Override { reason: Some("in Nomad, past the gate".into()), ..Override::new(verb, None, case.now().time) }
}

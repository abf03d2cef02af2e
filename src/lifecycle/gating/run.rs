//! Gates one rollout to its end.

use super::{
    act::confirm_and_act,
    pace::keep_pace,
    state::{Gating, Stop},
};
use crate::{
    lifecycle::{
        case::{Case, Flow, Writes},
        messages::Command,
    },
    model::{Action, Ending, Observation, OurPause, Policy},
};

pub struct Gated {
    pub ending: Ending,
    /// The read that confirmed it, if there was one.
    pub last: Observation,
    pub was_overridden: bool,
}

/// `None` if the policy must be chosen again.
pub async fn gate(case: &mut Case, policy: Policy) -> Flow<Option<Gated>> {
    let mut gating = Box::new(Gating::start(case, policy));
    let stop = loop {
        if let Err(stop) = act_or_wait(&mut gating).await {
            break stop;
        }
    };
    let gated = match stop {
        Stop::Halted(halt) => return Err(halt),
        Stop::Outdated => None,
        Stop::Ended(ended) => {
            gating.show();
            gating.remember();
            Some(Gated { ending: ended.0, last: ended.1, was_overridden: gating.gate.was_overridden() })
        }
    };
    gating.case.port.send(Command::StopWatching);
    Ok(gated)
}

async fn act_or_wait(gating: &mut Gating<'_>) -> Result<(), Stop> {
    if gating.case.change().pacing.is_some() {
        Box::pin(keep_pace(gating)).await?;
    }
    gating.look_at_freezes();
    let (intent, case) = (gating.decide()?, &*gating.case);
    // If the lock is another's, then so are the approvals that look like a person's, and so is the last word.
    let is_ours = |intent: &Action| *intent != Action::End(Ending::Succeeded) || !case.has_lost_lock();
    let is_due = |intent: &Action| match (intent, case.change().pacing.as_deref()) {
        (Action::Start(_), _) => case.port.has_come(gating.starts_no_batch_before),
        // Until the pause has taken effect, a verdict would start a batch of the platform's choice.
        (Action::Release(_), Some(pacing)) => !pacing.is_held || pacing.pause != OurPause::Pausing,
        _ => true,
    };
    match intent.filter(is_ours).filter(is_due) {
        Some(intent) if !case.records.is_writing_record() && case.port.has_come(gating.retry.not_before) => {
            Box::pin(confirm_and_act(gating, intent)).await
        }
        _ => gating.await_input(Writes::Flow).await.map(drop),
    }
}

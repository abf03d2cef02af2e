//! Looks at the target, and starts the command that was asked for.

use std::sync::Arc;

use super::{
    gate, maintain::maintain, rebalance::rebalance, rehearse::rehearse, restart_wanted::restart_wanted,
    run::run, steer::steer, wait::wait,
};
use crate::{
    lifecycle::{
        case::{Case, Flow, Halt, LockEvent},
        endings,
        messages::{Command, Input},
        request::{Goal, Request},
        routine::Routine,
        watching,
    },
    model::{ErrorKind, Instances, PlatformCommand, RolloutName, StoreError, Summary, TargetState},
};

/// One command for one target.
pub type Lifecycle = Routine<Input, Command>;

impl Lifecycle {
    pub fn new(request: Request) -> Self {
        Self::of(|port| {
            let mut case = Box::new(Case::new(port, request));
            async move {
                let result = match dispatch(&mut case).await {
                    Ok(summary) => Ok(summary),
                    Err(Halt::End(result)) => *result,
                    Err(Halt::Lock(event)) => match *event {
                        LockEvent::Lost(holder) => Ok(case.displaced_by(&holder)),
                        _ => Err(StoreError::LockLost.into()),
                    },
                };
                // After any other error, a server is out of reach or someone else is at work.
                let may_tidy = result.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Usage);
                if case.target.capabilities.needs_tidying && may_tidy {
                    Box::pin(tidy(&mut case)).await;
                }
                case.port.send(Command::Finish(result.map(|summary| with_sequel(&case, summary))));
            }
        })
    }
}

/// However a command that may write has ended, it removes what it or one before it has left behind.
async fn tidy(case: &mut Case) {
    let may_write = matches!(case.request.goal, Goal::Submit(_) | Goal::Gate | Goal::Override(..));
    if may_write
        && !case.request.is_dry_run()
        && let Ok(Err(error)) = case.apply(PlatformCommand::Tidy).await
    {
        let gate = case.name.command("gate");
        case.warn(format!(
            "what sluicegate stored to hold the rollout could not be removed; `{gate}` tries again: {error}"
        ));
    }
}

fn with_sequel(case: &Case, summary: Summary) -> Summary {
    let sequel = watching::sequel_of_command(case, &summary).map(Box::new);
    Summary { sequel: summary.sequel.or(sequel), ..summary }
}

async fn dispatch(case: &mut Case) -> Flow<Summary> {
    let began_at = case.now().time;
    Box::pin(first_look(case)).await?;
    // Each is boxed, so that a supervisor's many gates do not take the room of the largest command.
    match case.request.goal.clone() {
        Goal::Submit(submit) => Box::pin(run(case, *submit)).await,
        Goal::Maintain(ask) => Box::pin(maintain(case, *ask, began_at)).await,
        Goal::Rebalance(ask) => Box::pin(rebalance(case, *ask, began_at)).await,
        Goal::RestartWanted(ask) => Box::pin(restart_wanted(case, ask)).await,
        Goal::Gate | Goal::Adopt { .. } => Box::pin(gate::gate(case)).await,
        Goal::Rehearse => Box::pin(rehearse(case)).await,
        Goal::OutsideRollout => Box::pin(gate::outside_rollout(case)).await,
        Goal::Wait { version } => Box::pin(wait(case, version)).await,
        Goal::WaitIfRunning if case.target.versions.is_empty() || case.target.not_running.is_some() => {
            Ok(endings::nothing_to_gate(case))
        }
        Goal::WaitIfRunning => Box::pin(wait(case, None)).await,
        Goal::Override(asked, onward) => Box::pin(steer(case, asked, onward)).await,
        Goal::Watch { obstacle, .. } => Box::pin(watching::watch(case, obstacle)).await,
    }
}

async fn first_look(case: &mut Case) -> Flow<()> {
    let target = match (case.look().await?, &case.request.goal) {
        (Ok(target), _) => target,
        (Err(error), Goal::Submit(submit)) if error.kind == ErrorKind::Usage => {
            TargetState { name: submit.proposal.name.clone(), ..TargetState::default() }.into()
        }
        (Err(error), Goal::Maintain(ask)) if error.kind == ErrorKind::Usage && ask.purpose.is_drain() => {
            Arc::default()
        }
        (Err(error), Goal::WaitIfRunning) if error.kind == ErrorKind::Usage => Arc::default(),
        (Err(error), Goal::Adopt { key, .. } | Goal::Watch { key, .. }) if error.kind == ErrorKind::Usage => {
            TargetState { name: RolloutName::of_key(key), ..TargetState::default() }.into()
        }
        (Err(error), Goal::Adopt { key, .. }) if error.kind == ErrorKind::Conflict => {
            case.name = RolloutName::of_key(key);
            return Err(endings::nothing_to_gate(case).into());
        }
        (Err(error), _) => return Err(error.into()),
    };

    (case.name, case.target) = (target.name.clone(), target);
    choose_instances(case);
    case.port.send(Command::UseKey(case.name.key.clone()));
    Ok(())
}

/// Instances outside a rollout have a key of their own. A command takes them on if there is no rollout.
fn choose_instances(case: &mut Case) {
    let Some(outside) = &case.target.outside_rollout else { return };
    let is_idle = case.target.current().is_none_or(|version| version.rollout.is_none());
    let lasts = match &case.request.goal {
        Goal::OutsideRollout => true,
        Goal::Adopt { key, .. } if *key == outside.key => false,
        Goal::Gate | Goal::Override(..) if is_idle && outside.is_waiting => false,
        _ => return,
    };
    (case.name.key, case.instances) = (outside.key.clone(), Instances::OutsideRollout { lasts });
}

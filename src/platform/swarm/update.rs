//! One held update as a rollout: its releases, its end and its revert.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures::stream::BoxStream;
use serde_json::json;

use super::{
    Swarm,
    hold::{FAILED, Hold, PAUSED, Saved},
    observer::{Now, Observer},
    service::{APPROVED, Service, is_same_template},
};
use crate::{
    http::Request,
    model::{
        Action, Advance, Error, InstanceId, Observed, Output, Phase, Policy, Result, RolloutName, Snapshot,
        Timing,
    },
    platform::{Revert, Rollout, conflict::despite_conflicts, refuse_long_soak},
};

const FRAME_HEADER: usize = 8;

pub struct Update(Arc<Observer>);

impl Update {
    pub fn boxed(swarm: &Swarm, service: Service, hold: Option<Hold>) -> Box<dyn Rollout> {
        Box::new(Self(Observer::new(swarm, service, hold)))
    }

    /// Reads afresh for each attempt, and goes on only while this is still the rollout under way.
    async fn change<F: Future<Output = Result<()>>>(&self, attempt: impl Fn(Now, Hold) -> F) -> Result<()> {
        despite_conflicts(|| async {
            let now = self.0.now().await?;
            let hold = now.hold.clone().filter(|_| !matches!(now.snapshot.phase, Phase::Superseded(_)));
            let hold = hold.ok_or_else(|| {
                Error::conflict("someone else has changed the service, so it was left alone")
            })?;
            attempt(now, hold).await
        })
        .await
    }

    async fn note(&self, key: &str, text: Option<&str>) -> Result<()> {
        let value = &text.map(|text| format!("{} {text}", self.0.id()));
        self.change(|_, hold| async move { self.0.swarm.note(&hold, key, value.clone()).await }).await
    }

    /// Recording the verdict is the very write that starts the next batch.
    async fn release(&self, batch: &[InstanceId], Now { service, snapshot, .. }: Now) -> Result<()> {
        let live = || snapshot.instances.iter().filter(|instance| instance.is_live());
        if !live().any(|instance| instance.verdict.is_none() && batch.contains(&instance.id)) {
            return Ok(());
        }
        if snapshot.phase != Phase::Running {
            return Err(Error::usage(
                "on Swarm an approval starts the next batch, and this rollout is paused or has failed",
            )
            .hint("nothing was changed; resume it first"));
        }
        if let Some(other) =
            live().find(|instance| instance.verdict.is_none() && !batch.contains(&instance.id))
        {
            return Err(Error::usage(format!(
                "Swarm can only release a whole batch, and {} is part of this one",
                other.id
            ))
            .hint("nothing was changed; name no task, to approve them all"));
        }
        let (mut spec, earlier) = (service.spec.clone(), service.spec.label(APPROVED).into_iter());
        spec.0["Labels"][APPROVED] =
            json!(earlier.chain(batch.iter().map(|id| &*id.0)).collect::<Vec<&str>>().join(","));
        self.0.swarm.write(&service, &spec).await
    }
}

pub fn refuse_unfit(service: &str, policy: &Policy) -> Result<()> {
    if policy.retries > 0 {
        return Err(Error::usage("Swarm cannot restart a task in place, so --retries does not apply")
            .hint("leave it out"));
    }
    if policy.advance == Advance::Instance {
        return Err(Error::usage(
            "Swarm can only release whole batches, so --advance instance does not apply",
        )
        .hint("leave it out, or pass --max-parallel 1"));
    }
    refuse_long_soak(service, policy, Timing::default(), &[])
}

#[async_trait]
impl Rollout for Update {
    fn title(&self) -> RolloutName {
        let title = self.0.service.title();
        RolloutName {
            id: self.0.id(),
            version: self.0.hold.as_ref().map_or(title.version, |hold| hold.saved.version),
            ..title
        }
    }

    fn job_settings(&self) -> BTreeMap<String, String> {
        self.0.service.spec.settings()
    }

    fn refuse_unfit(&self, policy: &Policy) -> Result<()> {
        refuse_unfit(self.0.service.spec.name(), policy)
    }

    fn left_behind(&self) -> Option<String> {
        Some(format!(
            "the service is still held, and any write to it starts one more batch; run a fix, or: {} --revert",
            self.title().command("abort")
        ))
    }

    fn is_held(&self) -> bool {
        self.0.hold.is_some()
    }

    fn watch(&self) -> BoxStream<'static, Observed<Snapshot>> {
        self.0.watch()
    }

    async fn read(&self) -> Observed<Snapshot> {
        self.0.read().await
    }

    async fn apply(&self, action: &Action) -> Result<()> {
        match action {
            Action::Release(batch) => self.change(|now, _| self.release(batch, now)).await,
            Action::Pause(_) => self.note(PAUSED, Some("")).await,
            Action::Resume => self.note(PAUSED, None).await,
            Action::Fail(failure) => self.note(FAILED, Some(&failure.cause)).await,
            Action::Promote | Action::Restart(_) => {
                Err(Error::usage("Swarm has neither canaries nor restarts in place"))
            }
            Action::Waive(_) | Action::End(_) => Ok(()),
        }
    }

    async fn stderr_tail(&self, instance: &InstanceId, lines: usize) -> Option<Output> {
        let spec = &self.0.service.spec;
        // A terminal makes one stream of both, without frames.
        let has_terminal = spec.template()["ContainerSpec"]["TTY"] == true;
        let request = Request::get(&["tasks", &instance.0, "logs"])
            .with("stderr", Some(true))
            .with("stdout", has_terminal.then_some(true))
            .with("tail", Some(lines));
        let body = self.0.swarm.send(request).await.ok()?;
        let text = if has_terminal { body } else { unframed(&body)? };
        Output::tail(spec.name(), &String::from_utf8_lossy(&text), lines)
    }

    async fn hand_back(&self) -> Result<()> {
        let swarm = &self.0.swarm;
        let hand_back = |Now { service, .. }: Now, hold: Hold| async move {
            swarm.write(&service, &service.spec.released(&hold.saved.update)).await?;
            // Writing it again replaces the previous spec, or `docker service rollback` would bring our hold back.
            let again = || async {
                let now = swarm.named(&service.id).await?;
                swarm.write(&now, &now.spec).await
            };
            let _ = despite_conflicts(again).await;
            swarm.discard(Some(hold.name())).await;
            Ok(())
        };
        self.change(hand_back).await
    }

    async fn revert(&self, wanted: bool) -> Result<Revert> {
        let Observer { swarm, service, hold, .. } = &*self.0;
        let Some(Saved { stable, stable_version, .. }) =
            hold.as_ref().map(|hold| &hold.saved).filter(|_| wanted)
        else {
            return Ok(Revert::NotWanted);
        };
        if is_same_template(stable.template(), service.spec.template()) {
            return Ok(Revert::Impossible("the saved spec is this one".into()));
        }
        let restore = |Now { service, .. }: Now, hold: Hold| async move {
            swarm
                .begin_hold(
                    &service,
                    stable,
                    &Saved::new(&service, Some(&hold), stable, String::new()),
                    stable.batch_size(),
                )
                .await
        };
        self.change(restore).await?;
        Ok(Revert::Begun { to_version: *stable_version, rollout: swarm.held_update(&service.id).await? })
    }
}

impl Swarm {
    pub(super) async fn held_update(&self, service: &str) -> Result<Option<Box<dyn Rollout>>> {
        let service = self.named(service).await?;
        Ok(self.hold_of(&service).await?.map(|hold| Update::boxed(self, service, Some(hold))))
    }
}

/// Each frame has a header that ends with its length.
fn unframed(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while let Some((&[.., a, b, c, d], after)) = rest.split_first_chunk::<FRAME_HEADER>() {
        let (frame, after) = after.split_at_checked(u32::from_be_bytes([a, b, c, d]) as usize)?;
        text.extend(frame);
        rest = after;
    }
    Some(text)
}

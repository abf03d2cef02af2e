//! The writes to one held update: its releases, its end and its revert.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::json;

use super::{
    hold::{FAILED, Hold, PAUSED, TRIED},
    observer::{Now, Observer},
    saved::Saved,
    service::APPROVED,
};
use crate::{
    http::Request,
    model::{Error, InstanceId, Instances, Output, Phase, PlatformCommand, Result, Version},
    platform::{Rollout, Target, conflict::despite_conflicts, no_temporary_values},
};

const FRAME_HEADER: usize = 8;

pub struct Update(pub Arc<Observer>);

impl Update {
    /// Makes a write, and retries it after a conflict. It reads afresh for each attempt, and goes on only while this is
    /// still the rollout under way.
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

    /// Approves a batch by adding its tasks to the label `APPROVED`. That same write makes Swarm start the next batch.
    async fn release(
        &self,
        batch: &[InstanceId],
        Now { standing, snapshot, .. }: Now,
        hold: Hold,
    ) -> Result<()> {
        let service = &standing.service;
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
        self.0.swarm.write(service, &spec).await?;
        if standing.is_on_trial {
            // A failure is ignored. The note only matters if someone puts the old spec back, which would make the trial
            // count again.
            let _ = self.0.swarm.note(&hold, TRIED, Some(self.0.id())).await;
        }
        Ok(())
    }

    async fn hand_back(&self) -> Result<()> {
        let hand_back = |Now { standing, .. }: Now, hold: Hold| async move {
            self.0.swarm.write(&standing.stored, &hold.saved.released(&standing.service.spec)).await
        };
        self.change(hand_back).await?;
        // A failure is ignored, because the command tidies again as it ends, and reports it if that fails too.
        let _ = self.0.swarm.tidy(&self.0.service.id).await;
        Ok(())
    }

    async fn revert(&self) -> Result<()> {
        let restore = |Now { standing, .. }: Now, hold: Hold| async move {
            let stable = hold.saved.reverted(&standing.service.spec);
            let saved = Saved::new(&standing, &stable, String::new(), hold.saved.surges);
            self.0.swarm.begin_hold(&standing, &stable, &saved, stable.batch_size()).await
        };
        self.change(restore).await
    }
}

#[async_trait]
impl Target for Update {
    async fn observe(&self, instances: Instances) -> Result<Arc<dyn Rollout>> {
        let Observer { swarm, service, .. } = &*self.0;
        Ok(if instances == Instances::OfRollout {
            self.0.clone()
        } else {
            Observer::new(swarm, service.clone(), None)
        })
    }

    async fn apply(&self, command: &PlatformCommand) -> Result<()> {
        match command {
            PlatformCommand::Approve(batch) => self.change(|now, hold| self.release(batch, now, hold)).await,
            PlatformCommand::Pause => self.note(PAUSED, Some("")).await,
            PlatformCommand::Resume => self.note(PAUSED, None).await,
            PlatformCommand::Fail { failure, .. } => self.note(FAILED, Some(&failure.cause)).await,
            PlatformCommand::Promote
            | PlatformCommand::PauseToPace(_)
            | PlatformCommand::Restart(_)
            | PlatformCommand::RestartTasks(..)
            | PlatformCommand::ReplaceCrashed
            | PlatformCommand::ProveMayStop(_)
            | PlatformCommand::Stop(_) => {
                Err(Error::usage("Swarm has neither canaries nor restarts in place"))
            }
            PlatformCommand::HandBack(_) => self.hand_back().await,
            PlatformCommand::Tidy => self.0.swarm.tidy(&self.0.service.id).await,
            PlatformCommand::Revert { .. } => self.revert().await,
            PlatformCommand::Delay(_) | PlatformCommand::Surge(_) | PlatformCommand::RemoveMarker => {
                Err(no_temporary_values())
            }
            PlatformCommand::RemoveFailed { .. }
            | PlatformCommand::Explain(_)
            | PlatformCommand::Tag { .. } => Ok(()),
        }
    }

    async fn earlier_versions(&self) -> Result<Vec<Version>> {
        let Observer { swarm, service, .. } = &*self.0;
        Ok(swarm.earlier(service, None).await?.into_iter().map(|(version, _)| version).collect())
    }

    /// Checks nothing: whoever may read from an engine may write to it, and a test write would release a batch.
    async fn prove_writable(&self) -> Result<()> {
        Ok(())
    }

    async fn stderr_tail(&self, instance: &InstanceId, lines: usize) -> Option<Output> {
        let spec = &self.0.service.spec;
        // With a terminal, Docker merges stdout and stderr into one stream that has no frames.
        let has_terminal = spec.template()["ContainerSpec"]["TTY"] == true;
        let request = Request::get(&["tasks", &instance.0, "logs"])
            .with("stderr", Some(true))
            .with("stdout", has_terminal.then_some(true))
            .with("tail", Some(lines));
        let body = self.0.swarm.send(request).await.ok()?;
        let text = if has_terminal { body } else { unframed(&body)? };
        Output::tail(spec.name(), &String::from_utf8_lossy(&text), lines)
    }
}

/// Joins the frames of a Docker log stream. Each frame has a header that ends with the frame's length.
fn unframed(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while let Some((&[.., a, b, c, d], after)) = rest.split_first_chunk::<FRAME_HEADER>() {
        let (frame, after) = after.split_at_checked(u32::from_be_bytes([a, b, c, d]) as usize)?;
        text.extend(frame);
        rest = after;
    }
    Some(text)
}

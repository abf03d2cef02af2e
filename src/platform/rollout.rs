//! What the loop needs of one rollout, on any platform.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::stream::BoxStream;
use serde_json::Value;

use crate::model::{
    Action, Error, ExpectedService, Failure, InstanceId, Observed, Output, Policy, Result, RolloutName,
    Snapshot, Timing, span,
};

#[async_trait]
pub trait Rollout: Send + Sync {
    fn title(&self) -> RolloutName;

    /// The settings that the job itself carries, by their names in `Settings`.
    fn job_settings(&self) -> BTreeMap<String, String>;

    /// What we changed in order to hold the rollout, for whoever has to change it back.
    fn borrowed(&self) -> Option<Value> {
        None
    }

    /// Takes over what an earlier gatekeeper borrowed. False if something was, and this does not say what.
    fn inherit(&mut self, _borrowed: Option<&Value>) -> bool {
        true
    }

    /// Refuses a policy that cannot be carried out, or under which no instance could ever pass.
    fn refuse_unfit(&self, policy: &Policy) -> Result<()>;

    /// What the gate cannot protect here, where nothing could say so before submitting.
    fn cautions(&self) -> Vec<String> {
        Vec::new()
    }

    /// What a failure that is not reverted leaves behind, beyond what was borrowed.
    fn left_behind(&self) -> Option<String> {
        None
    }

    /// Whether this is no rollout, but instances that need a verdict outside of one, as after scaling.
    fn is_upkeep(&self) -> bool {
        false
    }

    /// Such instances as may appear during this rollout. It never ends by itself.
    fn upkeep(&self) -> Option<Box<dyn Rollout>> {
        None
    }

    /// Whether the platform waits for our verdicts.
    fn is_held(&self) -> bool;

    /// Whether `Action::Fail` only pauses it, so that the records alone tell of a failure.
    fn fails_by_pausing(&self) -> bool {
        false
    }

    /// Yields the current state at once, and again after every change or error, without end.
    fn watch(&self) -> BoxStream<'static, Observed<Snapshot>>;

    /// The state as of now, from the platform's leader.
    async fn read(&self) -> Observed<Snapshot>;

    /// Doing an action twice must be harmless, since a reply can be lost.
    async fn apply(&self, action: &Action) -> Result<()>;

    /// Follows every failure, also one that came after the last release and so took no `Action::Fail`.
    async fn keep_failure(&self, _failure: &Failure) -> Result<()> {
        Ok(())
    }

    /// The end of a failed instance's error output, if it can be had.
    async fn stderr_tail(&self, instance: &InstanceId, lines: usize) -> Option<Output>;

    /// Follows a success, and undoes `borrowed`.
    async fn hand_back(&self) -> Result<()>;

    /// After a failure: follows a revert that the platform began, or begins one if it is `wanted`.
    async fn revert(&self, wanted: bool) -> Result<Revert>;
}

pub enum Revert {
    NotWanted,
    Impossible(String),
    /// `rollout` is `None` when going back took no rollout.
    Begun {
        to_version: u64,
        rollout: Option<Box<dyn Rollout>>,
    },
}

pub fn refuse_long_soak(
    group: &str,
    policy: &Policy,
    timing: Timing,
    services: &[ExpectedService],
) -> Result<()> {
    let soak = policy.soak(timing, services);
    let Some((which, deadline)) = policy.outrun_deadline(timing, soak) else { return Ok(()) };
    Err(Error::usage(format!(
        "group \"{group}\" needs a soak of {}, which does not fit in its {which} deadline of {}",
        span(soak),
        span(deadline)
    ))
    .hint(format!(
        "raise {which}_deadline or shorten the soak; a check that starts as passing adds its time to fail"
    )))
}

//! A service, for the commands that take its name.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Swarm,
    hold::Hold,
    observer::Observer,
    releases::version_of,
    service::{Service, Spec},
    standing::Standing,
    update::Update,
};
use crate::{
    model::{Capabilities, Error, GroupNeeds, Instance, Phase, Result, RolloutState, TargetState, Version},
    platform::{Locator, Looked, Rollout, tags},
};

struct Named {
    swarm: Swarm,
    name: String,
}

impl Swarm {
    pub fn service_named(&self, name: &str) -> Arc<dyn Locator> {
        Arc::new(Named { swarm: self.clone(), name: name.into() })
    }
}

#[async_trait]
impl Locator for Named {
    async fn look(&self, _: Option<u64>, awaits_rollout: bool) -> Result<Looked> {
        let standing = self.swarm.standing_of(&self.name).await?;
        let Standing { service, hold, .. } = &standing;
        let (name, observer) =
            (standing.rollout_name(), Observer::new(&self.swarm, service.clone(), hold.clone()));
        let is_ungated = hold.is_none()
            && awaits_rollout
            && observer.read().await.is_ok_and(|snapshot| snapshot.old.iter().any(Instance::is_live));
        let current = Version {
            number: name.version,
            not_gateable: is_ungated.then(|| {
                Error::usage(format!("Swarm is updating {} by itself, so it cannot be held", name.target))
                    .hint("start updates with `sluicegate run`; `sluicegate wait` can follow this one")
            }),
            is_stable: hold.is_none(),
            settings: service.spec.settings(),
            groups: service.spec.needs(),
            ..version_of(service.spec.template())
        };
        let state = TargetState {
            capabilities: Capabilities {
                no_hold: service.spec.refuse_unreplicated().err(),
                ..capabilities(&standing)
            },
            versions: match hold {
                Some(hold) => held_versions(current, service, hold),
                None => vec![current],
            },
            queries: service.spec.services().iter().map(|service| tags::query(service)).collect(),
            name,
            ..TargetState::default()
        };
        Ok((state, Arc::new(Update(observer))))
    }
}

impl Spec {
    pub fn needs(&self) -> Vec<GroupNeeds> {
        vec![GroupNeeds { name: self.name().into(), ..GroupNeeds::default() }]
    }
}

/// The update under way, and the spec that it would be reverted to.
fn held_versions(current: Version, service: &Service, hold: &Hold) -> Vec<Version> {
    let (id, saved) = (hold.rollout(&service.spec), &hold.saved);
    let phase = hold.failure(service).map_or(Phase::Running, Phase::failed);
    let held = Version {
        number: saved.version,
        fingerprint: Some(saved.source.clone()),
        is_held: true,
        is_borrowed: true,
        rollout: Some(RolloutState { id, phase, reverted_to: None }),
        ..current
    };
    vec![held, hold.stable_version()]
}

fn capabilities(standing: &Standing) -> Capabilities {
    let abort = standing.rollout_name().command("abort");
    let trial = if standing.trial_service().is_some() { ", its trial still runs" } else { "" };
    let left_by_failure = match standing.is_held() {
        true => format!("the service is still held{trial}, and any write to it starts one more batch; run a fix, or: {abort} --revert"),
        false => "it was only tried in a service of its own, and the real one is unchanged; to try it again pass --redeploy, \
                  with --surge=false if a second copy cannot run, or with --with-registry-auth if its image needs a login"
            .into(),
    };
    Capabilities {
        no_chosen_batches: Some("Swarm chooses each batch, all of the size of --max-parallel".into()),
        no_restart: Some(
            Error::usage("Swarm cannot restart a task in place, so --retries does not apply")
                .hint("leave it out"),
        ),
        no_advance_by_instance: Some(
            Error::usage("Swarm can only release whole batches, so --advance instance does not apply")
                .hint("leave it out, or pass --max-parallel 1"),
        ),
        no_versions: Some(
            Error::usage("Swarm keeps no earlier versions, so --version does not apply").hint("leave it out"),
        ),
        forgets_outcomes: true,
        keeps_few_releases: Some("Swarm keeps earlier versions only in its task history".into()),
        left_by_failure: Some(left_by_failure),
        needs_tidying: true,
        ..Capabilities::default()
    }
}

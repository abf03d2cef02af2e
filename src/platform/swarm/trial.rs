//! A service of one task in which a new version runs before the real service is touched.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Swarm,
    saved::{Saved, Trial},
    service::{HOLD, Spec, digest},
    standing::Standing,
    task::Task,
};
use crate::{
    http::Request,
    model::{Error, ErrorKind, Result, SecondCopy},
    platform::{mounts::is_stateless, tags},
};

/// The label that marks a trial's service. It holds the real service's ID.
pub const TRIAL_OF: &str = "status.sluicegate/trial-of";
/// How much of the real service's name goes into the trial's. Swarm allows 63 characters, and the suffix takes 13.
const LONGEST_STEM: usize = 50;

impl Spec {
    /// The first writable mount that can hold data.
    pub fn volume(&self) -> Option<&str> {
        let mounts = self.template()["ContainerSpec"]["Mounts"].as_array()?.iter();
        let mut writable = mounts.filter(|it| it["Type"] != "tmpfs" && it["ReadOnly"] != true);
        writable.find_map(|it| it["Source"].as_str().filter(|source| !is_stateless(source)))
    }

    fn for_trial(&self, real: &str) -> Self {
        let (mut spec, suffix) = (self.0.clone(), digest(&json!([real, Timestamp::now()])));
        let stem: String = self.name().chars().take(LONGEST_STEM).collect();
        spec["Name"] = json!(format!("{stem}-trial-{}", &suffix[..6]));
        spec["Mode"] = json!({"Replicated": {"Replicas": 1}});
        spec["Labels"][TRIAL_OF] = json!(real);
        spec["Labels"][tags::SERVICES] = json!(self.services().join(","));
        // Two services cannot share a port, so Swarm chooses others.
        let ports = spec.pointer_mut("/EndpointSpec/Ports").and_then(Value::as_array_mut);
        ports
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
            .for_each(|port| drop(port.remove("PublishedPort")));
        Self(spec)
    }
}

impl Swarm {
    /// What would become of a second copy of this spec beside the service's own tasks.
    pub(super) async fn second_copy(&self, standing: &Standing, new: &Spec) -> Result<SecondCopy> {
        if let Some(volume) = new.volume().or(standing.own.volume()) {
            return Ok(SecondCopy::SharesState(format!("it keeps state in {}", json!(volume))));
        }
        if new.services().is_empty() {
            return Ok(SecondCopy::MayFail(
                "it registers nothing, and may be a worker that must run only once".into(),
            ));
        }
        let container = new.template()["ContainerSpec"].to_string();
        if let Some(field) = [".Task.Slot", ".Service.Name"].iter().find(|field| container.contains(*field)) {
            return Ok(SecondCopy::MayFail(format!(
                "it reads {{{{{field}}}}}, which a second service cannot share"
            )));
        }
        let host = json!(self.network_id("host").await?);
        let mut networks = new.template()["Networks"].as_array().into_iter().flatten();
        if !networks.any(|network| network["Target"] == "host" || network["Target"] == host) {
            return Ok(SecondCopy::Harmless);
        }
        // If two tasks already share a node, a second copy cannot be stopped by a port that is taken.
        let tasks = self.list::<Task>("tasks", "service", &standing.stored.id).await?;
        let (mut nodes, mut running) = (BTreeSet::new(), tasks.iter().filter(|task| task.is_running()));
        Ok(match running.any(|task| !nodes.insert(&task.node_id)) {
            true => SecondCopy::Harmless,
            false => SecondCopy::MayFail(
                "it is on the host's network, where a second copy may find its port taken".into(),
            ),
        })
    }

    pub(super) async fn begin_trial(
        &self,
        over: &Standing,
        new: &Spec,
        saved: Saved,
        batch_size: usize,
    ) -> Result<()> {
        let id = &self.create(&new.for_trial(&over.stored.id)).await?;
        let save = async {
            let made =
                self.service(id).await?.ok_or_else(|| Error::conflict("the trial's service was removed"))?;
            // Swarm adds defaults to a template, and the rollout's ID is made from the template as Swarm has stored it.
            let mut submitted = new.clone();
            submitted.0["TaskTemplate"] = made.spec.template().clone();
            let over_hold = over.stored.spec.label(HOLD).map(String::from);
            let trial = Trial { service: id.into(), over: over.own.clone(), over_hold, batch_size };
            let mut saved = saved;
            (saved.submitted, saved.trial) = (Some(submitted), Some(trial));
            self.save(&over.stored, &saved).await.map(drop)
        };
        let result = save.await;
        match &result {
            Ok(()) => self.end_trial(over).await,
            // The hold may have been saved with only the reply lost, so the trial's service stays.
            Err(error) if error.kind == ErrorKind::Unavailable => {}
            Err(_) => drop(self.remove_service(id).await),
        }
        result
    }

    /// Removes the service and hold of a trial that a later change has replaced. Whatever stays behind is tidied up
    /// later.
    pub(super) async fn end_trial(&self, earlier: &Standing) {
        if let Some((service, hold)) =
            earlier.trial_service().zip(earlier.hold.as_ref()).filter(|_| earlier.is_on_trial)
        {
            let _ = tokio::join!(self.remove_service(service), self.discard(hold.name()));
        }
    }

    /// The tasks of a service, or none if the service is gone, in which case Swarm refuses to list them.
    pub(super) async fn tasks_if_any(&self, service: &str) -> Result<Vec<Task>> {
        match self.list("tasks", "service", service).await {
            Err(_) if self.service(service).await?.is_none() => Ok(Vec::new()),
            tasks => tasks,
        }
    }

    pub(super) async fn remove_service(&self, id: &str) -> Result<()> {
        self.send(Request::delete(&["services", id]).or_null()).await.map(drop)
    }
}

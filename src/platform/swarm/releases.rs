//! What a service ran before. Swarm keeps one previous spec, which every release of a batch overwrites, but each task
//! that it still remembers has its template.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::{
    Swarm,
    compare::essence,
    hold::Hold,
    service::{Service, content, digest},
    task::Task,
};
use crate::{
    model::{InstanceId, Result, Version},
    platform::difference::images,
};

/// A digest that is the same for two templates if only a restart or the placement tells them apart.
pub fn release_digest(template: &Value) -> String {
    let mut template = essence(template);
    template.as_object_mut().map(|fields| fields.remove("Placement"));
    digest(&template)
}

/// What a template alone says of its version.
pub fn version_of(template: &Value) -> Version {
    Version {
        content: content(template),
        release: Some(release_digest(template)),
        images: images([&template["ContainerSpec"]["Image"]]),
        ..Version::default()
    }
}

impl Swarm {
    /// The earlier versions that the service's tasks or its hold still show, each with its template, the latest first.
    /// A version that has tasks is numbered by the second in which the first of them was created.
    pub(super) async fn earlier(
        &self,
        service: &Service,
        hold: Option<&Hold>,
    ) -> Result<Vec<(Version, Value)>> {
        let mut tasks = self.list::<Task>("tasks", "service", &service.id).await?;
        tasks.sort_by_key(|task| Reverse(task.created_at));
        let mut all: Vec<(Version, Value)> = Vec::new();
        for task in tasks.into_iter().filter(|task| content(&task.spec) != content(service.spec.template())) {
            let position = all.iter().position(|(version, _)| version.content == content(&task.spec));
            let position = position.unwrap_or_else(|| {
                all.push((version_of(&task.spec), task.spec.clone()));
                all.len() - 1
            });
            let version = &mut all[position].0;
            version.number = task.created_at.as_second().unsigned_abs();
            version.instances.push(InstanceId(task.id.into()));
        }
        all.extend(hold.map(|hold| (hold.stable_version(), hold.saved.stable.template().clone())));
        Ok(all)
    }
}

impl Hold {
    /// The version that a revert goes back to.
    pub(super) fn stable_version(&self) -> Version {
        Version {
            number: self.saved.stable_version,
            is_stable: true,
            ..version_of(self.saved.stable.template())
        }
    }
}

/// Turns an earlier task's spec into a template for the service. The runtime and placement come from `current`, since a
/// task lacks the runtime and may have a placement that the service has since changed.
pub fn restored(earlier: &Value, current: &Value) -> Value {
    let mut template = earlier.clone();
    for key in ["Runtime", "Placement"] {
        template[key] = json!(current[key]);
    }
    template
}

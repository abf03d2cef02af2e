//! Who owns a workload's fields. A server-side apply, as Helm 4 and Flux make it, fails on a field that someone else
//! has written, and removes a field only if it owns that field. So the fields that a revert writes must be given back
//! to the tool that applies the workload.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{stored::Stored, workload::Workload};
use crate::{model::Result, platform::conflict::despite_conflicts};

/// The field manager for sluicegate's status annotations and the time of a restart, which an apply must leave alone.
pub const MANAGER: &str = "sluicegate";
/// The field manager for what a revert writes, until `give_fields_back` has run.
pub const REVERTER: &str = "sluicegate-revert";

pub fn written_by(manager: &str) -> PatchParams {
    PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() }
}

impl Stored {
    /// Gives the fields that a revert has written back to the tool that applies the workload. This needs a separate
    /// write, since the server gives the writer every field that a write changes.
    pub async fn give_fields_back(&self) -> Result<()> {
        let Stored { cluster, name, .. } = self;
        let api = cluster.api(&name.namespace, &name.kind.resource());
        despite_conflicts(|| async {
            let Some(Workload(now)) = cluster.workload(name).await? else { return Ok(()) };
            let Some(owners) = given_back(now.managed_fields()) else { return Ok(()) };
            let metadata = json!({"resourceVersion": now.metadata.resource_version, "managedFields": owners});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            cluster.call(api.patch(&name.name, &written_by(MANAGER), &patch)).await.map(drop)
        })
        .await
    }
}

impl Workload {
    pub fn has_reverted_fields(&self) -> bool {
        given_back(self.0.managed_fields()).is_some()
    }
}

/// The owners, with the revert's fields moved to the manager that last applied the containers. `None` if no field is
/// owned by a revert, or if no manager applies the containers.
fn given_back(owners: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    let mut owners = owners.to_vec();
    let ours = owners.remove(owners.iter().position(|owner| owner.manager.as_deref() == Some(REVERTER))?);
    let applies_containers = |owner: &&mut ManagedFieldsEntry| {
        let containers =
            |FieldsV1(fields): &FieldsV1| fields.pointer("/f:spec/f:template/f:spec/f:containers").is_some();
        owner.operation.as_deref() == Some("Apply") && owner.fields_v1.as_ref().is_some_and(containers)
    };
    let applier = owners.iter_mut().filter(applies_containers).max_by_key(|owner| owner.time.clone())?;
    unite(&mut applier.fields_v1.as_mut()?.0, ours.fields_v1?.0);
    Some(owners)
}

/// Adds the fields of `more` to `set`. Kubernetes writes a set of fields as a tree of objects. An empty object marks a
/// field in the set, and the key "." marks a field that is in the set and also has children.
fn unite(set: &mut Value, more: Value) {
    let (Value::Object(set), Value::Object(more)) = (set, more) else { return };
    if set.is_empty() != more.is_empty() {
        set.insert(".".into(), json!({}));
    }
    for (key, children) in more {
        match set.get_mut(&key) {
            Some(known) => unite(known, children),
            None => drop(set.insert(key, children)),
        }
    }
}

//! Services with `provider = "nomad"`, presented as catalog entries.

use std::collections::BTreeMap;

use super::{
    Nomad,
    spec::Group,
    wire::{Allocation, CheckResult, Registration},
};
use crate::{
    http::HttpError,
    model::{Check, CheckStatus, Entry},
};

impl Nomad {
    pub(super) async fn registered(
        &self,
        allocation: &Allocation,
        group: &Group,
    ) -> Result<Vec<Entry>, HttpError> {
        let services = self.http.read::<Option<Vec<Registration>>>(self.get(&[
            "allocation",
            &allocation.id,
            "services",
        ]));
        let results = self.http.read::<Option<BTreeMap<String, CheckResult>>>(self.get(&[
            "client",
            "allocation",
            &allocation.id,
            "checks",
        ]));
        let (services, results) = tokio::try_join!(services, results)?;
        let results = results.unwrap_or_default();
        let entry = |service: Registration| {
            let belongs = |result: &CheckResult| {
                // A group's check may name a task too, so either owner will do.
                let prefix =
                    |owner: &str| format!("_nomad-task-{}-{owner}-{}-", allocation.id, result.service);
                let owners = [result.task.clone(), format!("group-{}", group.name)];
                result.service == service.service_name
                    && owners.iter().any(|o| service.id.starts_with(&prefix(o)))
            };
            Entry {
                checks: results.iter().filter(|(_, result)| belongs(result)).map(check).collect(),
                id: service.id,
                name: service.service_name,
                node: allocation.node_name.clone(),
                address: service.address,
                port: service.port,
                tags: service.tags,
                ..Entry::default()
            }
        };
        Ok(services.unwrap_or_default().into_iter().map(entry).collect())
    }
}

fn check((id, result): (&String, &CheckResult)) -> Check {
    Check {
        id: id.clone(),
        name: result.check.clone(),
        status: if result.status == "success" { CheckStatus::Passing } else { CheckStatus::Critical },
        output: result.output.clone(),
        ..Check::default()
    }
}

//! Services with `provider = "nomad"`, presented as catalog entries.

use std::collections::BTreeMap;

use super::{
    Nomad,
    expect::{ENTRY_PREFIX, Expectation},
    spec::{Group, Spec},
    wire::{Allocation, CheckResult, Registration},
};
use crate::{
    http::HttpError,
    model::{Check, CheckStatus, Entry, Pattern},
};

impl Nomad {
    pub(super) async fn registered(
        &self,
        allocation: &Allocation,
        job: &Spec,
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
        let expected = Expectation::in_advance(job, group).services();
        let entry = |service: Registration| {
            let name = &service.service_name;
            let has_its_owner = |result: &CheckResult| {
                // A group's check may name a task too, so either owner will do.
                let owners = [result.task.clone(), format!("group-{}", group.name)];
                owners.iter().any(|owner| {
                    service.id.starts_with(&format!("{ENTRY_PREFIX}{}-{owner}-{name}-", allocation.id))
                })
            };
            let is_own = |result: &CheckResult| result.service == *name && has_its_owner(result);
            // Nomad's ID for a check does not include the service. So a result keeps the old name of a renamed service,
            // and services with the same check share one result. Such results are matched by the check's name.
            let defined =
                expected.iter().filter(|it| it.marks.iter().any(|mark| mark.id.matches(&service.id)));
            let mut missing: Vec<&Pattern> =
                defined.flat_map(|it| &it.checks).map(|check| &check.name).collect();
            missing.retain(|check| {
                !results.values().any(|result| is_own(result) && check.matches(&result.check))
            });
            let belongs = |result: &CheckResult| {
                is_own(result)
                    || has_its_owner(result) && missing.iter().any(|check| check.matches(&result.check))
            };
            Entry {
                checks: results.iter().filter(|(_, result)| belongs(result)).map(check).collect(),
                id: service.id,
                name: service.service_name,
                node: allocation.node_name.clone(),
                address: service.address,
                port: service.port.try_into().unwrap_or(0),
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

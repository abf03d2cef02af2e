//! Which instance a series belongs to.

use std::collections::BTreeMap;

use crate::model::{Endpoint, InstanceId, Series};

/// An instance, as an analysis sees it.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub id: InstanceId,
    pub group: String,
    pub endpoints: Vec<Endpoint>,
    pub is_new: bool,
    /// The instance is old, but is not used as a baseline. See `Memory::unproven`.
    pub is_unproven: bool,
    pub is_live: bool,
    pub is_serving: bool,
}

pub struct Owners<'a> {
    by_name: BTreeMap<&'a str, &'a InstanceId>,
    by_address: BTreeMap<String, &'a InstanceId>,
}

pub type Owned<'a> = BTreeMap<&'a InstanceId, Vec<&'a Series>>;

impl Member {
    /// The instance's addresses, in the form that Prometheus' `instance` label has.
    pub(super) fn addresses(&self) -> impl Iterator<Item = String> {
        self.endpoints.iter().map(|Endpoint { address, port, .. }| match address.contains(':') {
            true => format!("[{address}]:{port}"),
            false => format!("{address}:{port}"),
        })
    }
}

impl<'a> Owners<'a> {
    /// Indexes the members by name and by address. Ports and pod names are reused, so each is assigned to the instance
    /// that has it now.
    pub fn new(members: &'a [Member]) -> Self {
        let mut members: Vec<&Member> = members.iter().collect();
        members.sort_by_key(|member| (member.is_live, member.is_new));
        let (mut by_name, mut by_address) = (BTreeMap::new(), BTreeMap::new());
        for member in members {
            by_name.extend(member.id.0.split('/').map(|name| (name, &member.id)));
            by_address.extend(member.addresses().filter(|_| member.is_live).map(|at| (at, &member.id)));
        }
        Self { by_name, by_address }
    }

    pub fn of(&self, series: &Series) -> Option<&'a InstanceId> {
        let named = series.labels.values().find_map(|value| self.by_name.get(value.as_str()));
        named.or_else(|| self.by_address.get(series.labels.get("instance")?)).copied()
    }

    /// Groups series by the instance that they belong to, and leaves out those that belong to none.
    pub fn sort(&self, all: &'a [Series]) -> Owned<'a> {
        let mut owned = Owned::new();
        for series in all {
            if let Some(owner) = self.of(series) {
                owned.entry(owner).or_default().push(series);
            }
        }
        owned
    }
}

//! The pods that wait for a verdict outside a rollout, as `status` and `doctor` tell of them.

use std::fmt;

use crate::model::{Control, Snapshot, StoreError};

pub struct Waiting {
    pub count: usize,
    /// Who has their lock, if that can be read.
    pub gatekeeper: Result<Option<String>, StoreError>,
}

impl Waiting {
    /// `outside` shows such instances, and `control` has their lock.
    pub fn among(outside: &Snapshot, control: Result<Control, StoreError>) -> Option<Self> {
        let count = outside.instances.iter().filter(|instance| instance.awaits_verdict()).count();
        let gatekeeper = control.map(|control| control.lock.map(|lock| lock.holder.to_string()));
        (count > 0).then_some(Self { count, gatekeeper })
    }

    pub fn is_unattended(&self) -> bool {
        matches!(self.gatekeeper, Ok(None))
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pods, them) = match self.count {
            1 => ("1 pod is".into(), "it"),
            count => (format!("{count} pods are"), "them"),
        };
        write!(f, "{pods} waiting for a verdict to become ready, and ")?;
        match &self.gatekeeper {
            Ok(Some(holder)) => write!(f, "{holder} is gating {them}"),
            Ok(None) => write!(f, "nobody is gating {them}"),
            Err(_) => write!(f, "it is not known who gates {them}"),
        }
    }
}

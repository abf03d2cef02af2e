//! Who started a rollout, and why.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{plain, shorten};

/// The origin of one rollout. It is stored, so fields are only ever added. Its texts contain no secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Occasion {
    /// `None` if the rollout was started without sluicegate.
    pub started_by: Option<String>,
    pub started_for: Option<String>,
    pub labels: BTreeMap<String, String>,
}

impl Occasion {
    /// The most characters that are kept of an actor, a reason or a label's value.
    pub const LONGEST_TEXT: usize = 500;

    pub fn new(actor: &str, reason: Option<&str>) -> Self {
        Self {
            started_by: Some(Self::fit(actor)),
            started_for: reason.map(Self::fit),
            labels: BTreeMap::new(),
        }
    }

    pub fn fit(text: &str) -> String {
        shorten(&plain(text), Self::LONGEST_TEXT)
    }

    pub fn is_known(&self) -> bool {
        self.started_by.is_some()
    }
}

/// As in "started by ana: the fix (ticket=412)".
impl fmt::Display for Occasion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "started by {}", self.started_by.as_deref().unwrap_or("someone else"))?;
        self.started_for.iter().try_for_each(|reason| write!(f, ": {reason}"))?;
        let labels: Vec<String> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        if labels.is_empty() { Ok(()) } else { write!(f, " ({})", labels.join(", ")) }
    }
}

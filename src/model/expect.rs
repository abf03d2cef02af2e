//! What an instance should register.

use std::time::Duration;

use super::{CheckStatus, Entry, Observed, Pattern, Query};

#[derive(Clone, Debug)]
pub struct ExpectedService {
    pub source: Source,
    /// An entry belongs to this instance if it fits one of these marks. No entry of another instance may fit any of
    /// them.
    pub marks: Vec<Mark>,
    pub name: Pattern,
    /// The task that the service starts and stops with. `None` if the service belongs to the whole instance.
    pub task: Option<String>,
    /// Set when the same ID may still be registered in an earlier form.
    pub form: Option<Form>,
    pub checks: Vec<ExpectedCheck>,
}

/// A way to recognise an instance's entry in the catalog. An entry fits the mark only if it meets every condition.
#[derive(Clone, Debug)]
pub struct Mark {
    pub id: Pattern,
    /// Keys and values that the entry's meta must have. An empty key matches any key.
    pub meta: Vec<(&'static str, String)>,
    pub address: Option<String>,
    /// An entry with any of these meta keys does not fit, because that key is better evidence of its owner.
    pub unless: &'static [&'static str],
    /// The entry must have a check of its own that is a probe. Without one it could outlast its instance unnoticed.
    pub needs_probe: bool,
    /// Entries with this mark come from a registrar that writes only now and then.
    pub is_synced: bool,
}

#[derive(Clone, Debug)]
pub enum Source {
    Catalog(Query),
    /// The platform keeps these entries itself, or knows that they cannot be found.
    Platform(Observed<Vec<Entry>>),
}

/// What tells a registration from the one it replaces. `None` accepts anything.
#[derive(Clone, Debug, Default)]
pub struct Form {
    pub tags: Option<Vec<Pattern>>,
    pub meta: Option<Vec<(Pattern, Pattern)>>,
    /// IDs of checks that only earlier versions define.
    pub outdated_checks: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ExpectedCheck {
    pub name: Pattern,
    /// The IDs it may have, where known. They tell checks of one name apart.
    pub ids: Vec<String>,
    pub tolerance: Tolerance,
    /// The status that the check has before its first run.
    pub initial: CheckStatus,
    /// The time between two runs of the check, or zero if that is unknown.
    pub interval: Duration,
    pub timeout: Duration,
    pub failures_needed: u32,
}

/// The worst status of a check that does not hold a rollout. The variants are ordered from strict to lax.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tolerance {
    #[default]
    Passing,
    Warning,
    Anything,
}

impl Tolerance {
    pub fn accepts(self, status: CheckStatus) -> bool {
        match status {
            CheckStatus::Passing => true,
            CheckStatus::Warning => self >= Self::Warning,
            CheckStatus::Critical => self == Self::Anything,
        }
    }
}

impl Mark {
    pub fn id(id: impl Into<Pattern>) -> Self {
        Self {
            id: id.into(),
            meta: Vec::new(),
            address: None,
            unless: &[],
            needs_probe: false,
            is_synced: false,
        }
    }

    pub fn fits(&self, entry: &Entry) -> bool {
        self.id.matches(&entry.id)
            && self.meta.iter().all(|(key, value)| {
                entry.meta.iter().any(|(has, is)| (key.is_empty() || has == key) && is == value)
            })
            && self.address.as_ref().is_none_or(|address| *address == entry.address)
            && self.unless.iter().all(|key| !entry.meta.contains_key(*key))
            && (!self.needs_probe || entry.checks.iter().any(|check| check.is_probe && !check.on_node))
    }
}

impl ExpectedService {
    pub fn owns(&self, entry: &Entry) -> bool {
        self.marks.iter().any(|mark| mark.fits(entry))
    }

    pub fn query(&self) -> Option<&Query> {
        match &self.source {
            Source::Catalog(query) => Some(query),
            Source::Platform(_) => None,
        }
    }
}

impl ExpectedCheck {
    /// How long a check that starts out acceptable may take to report a dead service.
    pub fn time_to_fail(&self, floor: Tolerance) -> Duration {
        let tolerance = self.tolerance.max(floor);
        if tolerance != Tolerance::Anything && tolerance.accepts(self.initial) {
            self.time_to_report()
        } else {
            Duration::ZERO
        }
    }

    /// How long a check that is passing may take to report a dead service.
    pub fn time_to_report(&self) -> Duration {
        if self.tolerance == Tolerance::Anything || self.interval.is_zero() {
            return Duration::ZERO;
        }
        self.interval.saturating_mul(self.failures_needed.max(1)).saturating_add(self.timeout)
    }
}

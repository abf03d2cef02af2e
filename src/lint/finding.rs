//! The kinds of finding, and what each one says.

use std::fmt;

use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    WholeGroupDown,
    TemplateRestartsAll,
    NoCheck,
    CheckStartsPassing,
    ChecksIgnored,
    NotSupervised,
    BadSetting,
    NoShutdownDelay,
    ShortShutdownDelay,
    ServiceLeavesLate,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The service goes down although nothing is wrong.
    High,
    /// A bad version is not stopped.
    Medium,
    /// Some requests are lost in each deploy.
    Low,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub name: Rule,
    pub severity: Severity,
    /// `None` if it is about the job as a whole.
    pub group: Option<String>,
    /// What can go wrong, in one sentence.
    pub harm: String,
    /// What to do, which ends in a colon if `lines` follow.
    pub advice: String,
    /// The lines of HCL to add to the job file.
    pub lines: Vec<String>,
}

impl Rule {
    pub const ALL: [Self; 10] = [
        Self::WholeGroupDown,
        Self::TemplateRestartsAll,
        Self::NoCheck,
        Self::CheckStartsPassing,
        Self::ChecksIgnored,
        Self::NotSupervised,
        Self::BadSetting,
        Self::NoShutdownDelay,
        Self::ShortShutdownDelay,
        Self::ServiceLeavesLate,
    ];

    fn severity(self) -> Severity {
        match self {
            Self::WholeGroupDown | Self::TemplateRestartsAll => Severity::High,
            Self::NoCheck
            | Self::CheckStartsPassing
            | Self::ChecksIgnored
            | Self::NotSupervised
            | Self::BadSetting => Severity::Medium,
            Self::NoShutdownDelay | Self::ShortShutdownDelay | Self::ServiceLeavesLate => Severity::Low,
        }
    }
}

impl Finding {
    pub(super) fn new(name: Rule, harm: String, advice: String, lines: &[&str]) -> Self {
        let lines = lines.iter().map(|line| (*line).to_owned()).collect();
        Self { name, severity: name.severity(), group: None, harm, advice, lines }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(json!(self).as_str().unwrap_or_default())
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(json!(self).as_str().unwrap_or_default())
    }
}

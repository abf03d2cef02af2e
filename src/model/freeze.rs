//! A freeze: a person's order that some targets are not to be changed for now.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{
    Error, KUBERNETES, Key, Result, SWARM, Settings, command, job_in_argument, shorten, workload_kind,
};

const LONGEST_TARGET: usize = 250;
const LONGEST_TEXT: usize = 500;

/// The targets that a freeze is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FreezeScope {
    /// A glob for each part of a target's key.
    pub pattern: Key,
    /// The arguments that select this scope in a command.
    pub arguments: Vec<String>,
}

/// A freeze, with who set it and why. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Freeze {
    #[serde(flatten)]
    pub scope: FreezeScope,
    pub by: String,
    pub reason: String,
    pub at: Timestamp,
    pub until: Option<Timestamp>,
}

impl FreezeScope {
    pub fn all() -> Self {
        Self { pattern: ["*"; 4].map(String::from), arguments: vec!["--all".into()] }
    }

    /// The scope for a target or a glob as the user wrote it. `namespace` and `region` apply to Nomad only. Without a
    /// region, the scope covers every region that shares this Consul.
    pub fn of(target: &str, namespace: Option<&str>, region: Option<&str>) -> Result<Self> {
        let mut arguments = vec![target.to_owned()];
        let pattern = match (target.strip_prefix(KUBERNETES), target.strip_prefix(SWARM)) {
            (Some(workload), _) => workloads(workload)?,
            (_, Some(service)) => ["swarm", "service", "default", service],
            _ => {
                let flags =
                    [("--namespace", namespace.filter(|name| *name != "default")), ("--region", region)];
                let given = flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?.into()]));
                arguments.extend(given.flatten());
                ["nomad", region.unwrap_or("*"), namespace.unwrap_or("default"), job_in_argument(target)]
            }
        };
        if pattern.iter().any(|part| part.trim().is_empty() || part.len() > LONGEST_TARGET) {
            return Err(Error::usage(format!(
                "each part of a target's name must be 1 to {LONGEST_TARGET} bytes long"
            ))
            .hint("name one target, or several with a glob such as 'web-*'"));
        }
        Ok(Self { pattern: pattern.map(String::from), arguments })
    }

    pub fn covers(&self, key: &Key) -> bool {
        self.pattern.iter().zip(key).all(|(glob, part)| WildMatch::new(glob).matches(part))
    }

    pub fn is_all(&self) -> bool {
        self.pattern == Self::all().pattern
    }

    pub fn unfreeze(&self) -> String {
        command("unfreeze", &self.arguments)
    }
}

/// Parses what follows `k8s:` into a pattern for keys. The kind is spelled as in a workload's key.
fn workloads(text: &str) -> Result<[&str; 4]> {
    let kind = |word: &str| if word == "*" { Some("*") } else { workload_kind(word) };
    let pattern = match text.split('/').collect::<Vec<&str>>()[..] {
        ["*"] => Some(["k8s", "*", "*", "*"]),
        [namespace, "*"] => Some(["k8s", "*", namespace, "*"]),
        [namespace, word, name] => kind(word).map(|kind| ["k8s", kind, namespace, name]),
        _ => None,
    };
    pattern.ok_or_else(|| {
        Error::usage(format!("\"{KUBERNETES}{text}\" names no workloads"))
            .hint("write k8s:NAMESPACE/KIND/NAME, where KIND is deployment, statefulset, daemonset or *")
    })
}

impl Freeze {
    /// `until` is a duration from now, or a time with its offset.
    pub fn new(
        scope: FreezeScope,
        by: &str,
        reason: &str,
        until: Option<&str>,
        now: Timestamp,
    ) -> Result<Self> {
        let end = |text: &str| {
            let later = Settings::parse_duration(text).ok().and_then(|time| now.checked_add(time).ok());
            let hint =
                "give a duration such as 2h, or a time with its offset such as 2027-01-04T09:00:00+01:00";
            match later.or_else(|| text.parse().ok()) {
                Some(end) if end > now => Ok(end),
                Some(end) => {
                    Err(Error::usage(format!("a freeze cannot end at {end:.0}, which has passed")).hint(hint))
                }
                None => {
                    Err(Error::usage(format!("\"{}\" is not a valid value for --until", shorten(text, 40)))
                        .hint(hint))
                }
            }
        };
        let (by, reason) = (shorten(by, LONGEST_TEXT), shorten(reason, LONGEST_TEXT));
        Ok(Self { scope, by, reason, at: now, until: until.map(str::trim).map(end).transpose()? })
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// As in "frozen by ana until 2027-01-04T08:00:00Z: an incident".
    pub fn state(&self) -> String {
        let until = self.until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
        format!("frozen by {}{until}: {}", self.by, self.reason)
    }
}

impl fmt::Display for FreezeScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_all() { f.write_str("everything") } else { f.write_str(&self.arguments.join(" ")) }
    }
}

impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}", self.scope, self.state())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_stays_within_its_platform_and_namespace() {
        let covers = |target: &str, namespace: Option<&str>, key: [&str; 4]| {
            FreezeScope::of(target, namespace, None).unwrap().covers(&key.map(String::from))
        };
        assert!(covers("web-*", None, ["nomad", "eu", "default", "web-a/b"]));
        assert!(!covers("web-*", None, ["nomad", "eu", "shop", "web-a"]));
        assert!(covers("web", Some("*"), ["nomad", "eu", "shop", "web"]));
        assert!(!covers("*", Some("*"), ["k8s", "deployment", "shop", "web"]));
        assert!(covers("k8s:shop/sts/db-?", None, ["k8s", "statefulset", "shop", "db-1"]));
        assert!(covers("k8s:shop/*", None, ["k8s", "daemonset", "shop", "logs"]));
        assert!(
            FreezeScope::of("k8s:shop/pod/x", None, None).is_err()
                && FreezeScope::of("swarm:", None, None).is_err()
        );
    }

    #[test]
    fn its_end_is_a_duration_or_a_time_with_an_offset_and_is_yet_to_come() {
        let now: Timestamp = "2027-01-01T00:00:00Z".parse().unwrap();
        let end = |text| {
            Freeze::new(FreezeScope::all(), "", "", Some(text), now).map(|it| it.until.unwrap().to_string())
        };
        assert_eq!(end("1h 30m").unwrap(), "2027-01-01T01:30:00Z");
        assert_eq!(end("2027-01-04 09:00+01:00").unwrap(), "2027-01-04T08:00:00Z");
        assert!(
            ["0s", "2026-01-01T00:00:00Z", "2027-01-04", "09:00", "monday"]
                .into_iter()
                .all(|text| end(text).is_err())
        );
    }
}

//! The settings of a rollout. Flags, variables, job meta and records all spell them the same way.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Advance, Analysis, Batching, Error, Names, OnFailure, Policy, Promote, Protection, Quantity, Result,
    Shape,
};

/// The commands that a setting applies to. A command of one scope also takes the settings of the scopes before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SettingScope {
    Watching,
    Gating,
    Starting,
    Submitting,
    /// Only a job can set it.
    Job,
    /// Only a gatekeeper sets it.
    Record,
}

pub struct Setting {
    pub name: &'static str,
    /// `None` for a switch.
    pub value_name: Option<&'static str>,
    pub help: &'static str,
    pub scope: SettingScope,
    apply: fn(&mut Resolved, &str) -> Result<(), String>,
}

const LIST: &str = "NAME,...";
pub const BEFORE_RELEASE: &str = "before_release";
/// Stored in place of a hook's name once the hook has been skipped.
pub const NO_HOOK: &str = "-";
/// The prefix of a setting in a label or an annotation. In a job's meta, the prefix is `sluicegate_`.
const TAG_PREFIX: &str = "sluicegate/";
pub const LINT_IGNORE: &str = "lint_ignore";
pub const WATCH: &str = "watch";
pub const ANALYSIS: &str = "analysis";
pub const ANALYSIS_METRICS: &str = "analysis_metrics";

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "min_healthy_time",
        scope: SettingScope::Watching,
        value_name: Some("DURATION"),
        help: "How long an instance must be good, in place of the target's own value",
        apply: |to, text| duration(text).map(|time| to.policy.min_healthy = Some(time)),
    },
    Setting {
        name: "healthy_deadline",
        scope: SettingScope::Watching,
        value_name: Some("DURATION"),
        help: "How long an instance may take to be ready, in place of the target's own value",
        apply: |to, text| duration(text).map(|time| to.policy.healthy_deadline = Some(time)),
    },
    Setting {
        name: "progress_deadline",
        scope: SettingScope::Watching,
        value_name: Some("DURATION"),
        help: "How long a group may go without releasing a batch, in place of the target's own value; 0s for no limit",
        apply: |to, text| duration(text).map(|time| to.policy.progress_deadline = Some(time)),
    },
    Setting {
        name: "ignore_check",
        scope: SettingScope::Watching,
        value_name: Some(LIST),
        help: "Neither await nor judge the checks with these names or IDs",
        apply: |to, text| names(text).map(|names| to.policy.ignored_checks = names),
    },
    Setting {
        name: "ignore_service",
        scope: SettingScope::Watching,
        value_name: Some(LIST),
        help: "Neither await nor judge these services",
        apply: |to, text| names(text).map(|names| to.policy.ignored_services = names),
    },
    Setting {
        name: "ignore_task",
        scope: SettingScope::Watching,
        value_name: Some(LIST),
        help: "Do not wait for these poststart tasks to finish",
        apply: |to, text| names(text).map(|names| to.policy.ignored_tasks = names),
    },
    Setting {
        name: "allow_warning",
        scope: SettingScope::Watching,
        value_name: None,
        help: "Count a check that warns as passing",
        apply: |to, text| switch(text).map(|on| to.policy.allow_warning = on),
    },
    Setting {
        name: "require_checks",
        scope: SettingScope::Submitting,
        value_name: None,
        help: "Refuse to submit a job that has a service without checks or a group without services",
        apply: |to, text| switch(text).map(|on| to.require_checks = on),
    },
    Setting {
        name: "min_available",
        scope: SettingScope::Gating,
        value_name: Some("N|N%"),
        help: "Hold a batch if releasing it could leave fewer than this many instances of a group serving, old and new together",
        apply: |to, text| text.parse().map(|floor| to.policy.min_available = Some(floor)),
    },
    Setting {
        name: "advance",
        scope: SettingScope::Gating,
        value_name: Some("batch|instance"),
        help: "Release whole batches, or each instance as soon as it is ready [default: batch]",
        apply: |to, text| {
            choose(text, &[("batch", Advance::Batch), ("instance", Advance::Instance)])
                .map(|how| to.policy.advance = how)
        },
    },
    Setting {
        name: "steps",
        scope: SettingScope::Gating,
        value_name: Some("STEPS"),
        help: "The sizes of successive batches, as in 1,10%,50%, in place of max_parallel and canary. The last size repeats. 1:10m soaks a step longer, 10%:promote waits for a person, and none turns steps off. --min-available, which is then 75% by default, can split a step into smaller batches",
        apply: |to, text| unless_none(text, str::parse).map(|steps| to.policy.batching.steps = steps),
    },
    Setting {
        name: "order_by",
        scope: SettingScope::Gating,
        value_name: Some("ATTRIBUTE"),
        help: "Roll out zone by zone, where this node attribute names the zone, as in node.datacenter or meta.zone",
        apply: |to, text| {
            unless_none(text, Batching::parse_attribute).map(|by| to.policy.batching.order_by = by)
        },
    },
    Setting {
        name: "last",
        scope: SettingScope::Gating,
        value_name: Some("TAG"),
        help: "Replace the instances that have this tag in the catalog last, and one at a time",
        apply: |to, text| unless_none(text, names).map(|tag| to.policy.batching.last = tag.map(|tag| tag.0)),
    },
    Setting {
        name: "bake",
        scope: SettingScope::Gating,
        value_name: Some("DURATION"),
        help: "Hold the last batch until the whole new version has stayed good for this long",
        apply: |to, text| duration(text).map(|time| to.policy.bake = time),
    },
    Setting {
        name: WATCH,
        scope: SettingScope::Gating,
        value_name: Some("DURATION"),
        help: "Keep watching for this long after a success, and roll back a version that goes bad if a failure \
               would be reverted [default: 10m in a supervisor, 0s in a command]",
        apply: |to, text| duration(text).map(|time| to.watch = Some(time)),
    },
    Setting {
        name: "promote",
        scope: SettingScope::Gating,
        value_name: Some("auto|manual|wait"),
        help: "Once the canaries are approved: promote them, exit 0, or wait for someone to promote \
               [default: auto if the job says auto_promote, else wait]",
        apply: |to, text| {
            let choices = [("auto", Promote::Auto), ("manual", Promote::Manual), ("wait", Promote::Wait)];
            choose(text, &choices).map(|how| to.policy.promote = Some(how))
        },
    },
    Setting {
        name: "on_failure",
        scope: SettingScope::Gating,
        value_name: Some("fail|revert|pause|continue"),
        help: "What to do when an instance fails \
               [default: revert if the job says auto_revert or surges, else fail]",
        apply: |to, text| {
            let choices = [
                ("fail", OnFailure::Fail),
                ("revert", OnFailure::Revert),
                ("pause", OnFailure::Pause),
                ("continue", OnFailure::Continue),
            ];
            choose(text, &choices).map(|how| to.policy.on_failure = Some(how))
        },
    },
    Setting {
        name: "max_failures",
        scope: SettingScope::Gating,
        value_name: Some("N|N%"),
        help: "How many failed instances --on-failure continue lets through",
        apply: |to, text| text.parse().map(|most| to.policy.max_failures = Some(most)),
    },
    Setting {
        name: "retries",
        scope: SettingScope::Gating,
        value_name: Some("N"),
        help: "How many times to restart an instance in place when it misses its deadline [default: 0]",
        apply: |to, text| count(text).map(|times| to.policy.retries = times),
    },
    Setting {
        name: "zero_downtime",
        scope: SettingScope::Gating,
        value_name: None,
        help: "Lose no request even in a group of one, by adding --surge to the default protection; false \
               turns off the default shutdown delay, and lets a changed service or check reach all instances at once",
        apply: |to, text| {
            switch(text).map(|on| {
                to.policy.zero_downtime.protection = if on { Protection::Full } else { Protection::Off }
            })
        },
    },
    Setting {
        name: "surge",
        scope: SettingScope::Gating,
        value_name: None,
        help: "Start one batch of extra instances first, so that nothing stops before a verdict, even in a group that keeps state",
        apply: |to, text| switch(text).map(|on| to.policy.zero_downtime.surge = Some(on)),
    },
    Setting {
        name: "shutdown_delay",
        scope: SettingScope::Gating,
        value_name: Some("DURATION"),
        help: "Keep each old instance running for this long after it has left the catalog \
               [default: the job's, or else 5s, or 20s with Traefik's tags]",
        apply: |to, text| duration(text).map(|time| to.policy.zero_downtime.shutdown_delay = Some(time)),
    },
    Setting {
        name: "max_parallel",
        scope: SettingScope::Starting,
        value_name: Some("N|N%"),
        help: "The size of a batch, in place of the target's own value",
        apply: |to, text| batch_size(text).map(|size| to.shape.max_parallel = Some(size)),
    },
    Setting {
        name: "canary",
        scope: SettingScope::Submitting,
        value_name: Some("N"),
        help: "How many canaries each group gets, in place of the target's own value",
        apply: |to, text| count(text).map(|canaries| to.shape.canary = Some(canaries)),
    },
    Setting {
        name: "keep_gate",
        scope: SettingScope::Submitting,
        value_name: None,
        help: "Leave the job with health_check = \"manual\" permanently, so that a supervisor gates its later deployments",
        apply: |to, text| switch(text).map(|on| to.shape.keep_gate = on),
    },
    Setting {
        name: "log_lines",
        scope: SettingScope::Gating,
        value_name: Some("N"),
        help: "How many lines of a failed task's stderr to show, 0 for none [default: 10]",
        apply: |to, text| count(text).map(|lines| to.log_lines = lines),
    },
    Setting {
        name: "keep_releases",
        scope: SettingScope::Gating,
        value_name: Some("N"),
        help: "How many earlier good versions of a Nomad job to keep for `rollback`, with version tags [default: 5]",
        apply: |to, text| count(text).map(|releases| to.keep_releases = releases),
    },
    Setting {
        name: ANALYSIS_METRICS,
        scope: SettingScope::Record,
        value_name: Some("JSON"),
        help: "The target's analysis, written out in full",
        apply: |to, text| {
            Analysis::read(&mut serde_json::Deserializer::from_str(text))
                .map(|it| to.analysis = Some(it.into()))
        },
    },
    Setting {
        name: ANALYSIS,
        scope: SettingScope::Job,
        value_name: Some("NAME"),
        help: "The name of the supervisor's analysis that judges the target",
        apply: |to, text| names(text).map(|name| to.analysis_name = Some(name.0)),
    },
    Setting {
        name: BEFORE_RELEASE,
        scope: SettingScope::Job,
        value_name: Some("NAME"),
        help: "The name of the supervisor's hook that must succeed before each batch is released",
        apply: |to, text| {
            let name = Settings::hook_name(text)?;
            to.hook_name = (name != NO_HOOK).then(|| name.into());
            Ok(())
        },
    },
    Setting {
        name: "supervise",
        scope: SettingScope::Job,
        value_name: None,
        help: "Whether supervisors gate the target",
        apply: |_, text| switch(text).map(drop),
    },
    Setting {
        name: LINT_IGNORE,
        scope: SettingScope::Job,
        value_name: Some(LIST),
        help: "The findings that `lint` is to leave out",
        // A misspelt name is for `lint` to report, and is no reason to hold a rollout.
        apply: |_, _| Ok(()),
    },
];

/// Settings by name, with their values as they were written. A setting from a label or an annotation keeps its whole
/// key, including the prefix.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings(pub BTreeMap<String, String>);

#[derive(Clone, Debug)]
pub struct Resolved {
    pub policy: Policy,
    pub shape: Shape,
    pub require_checks: bool,
    pub log_lines: usize,
    pub keep_releases: usize,
    pub watch: Option<Duration>,
    /// The analysis is copied into the policy only for a rollout that it applies to.
    pub analysis: Option<Arc<Analysis>>,
    pub analysis_name: Option<String>,
    pub hook_name: Option<String>,
}

impl Default for Resolved {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            shape: Shape::default(),
            require_checks: false,
            log_lines: 10,
            keep_releases: 5,
            watch: None,
            analysis: None,
            analysis_name: None,
            hook_name: None,
        }
    }
}

impl Setting {
    pub fn is_list(&self) -> bool {
        self.value_name == Some(LIST)
    }

    pub fn check(&self, text: &str) -> Result<(), String> {
        (self.apply)(&mut Resolved::default(), text)
    }
}

impl Settings {
    pub fn one(name: &str, value: &str) -> Self {
        Self([(name.into(), value.into())].into())
    }

    /// Merges two sets of settings. Where both have a value, `self` wins over `weaker`.
    pub fn over(&self, weaker: Self) -> Self {
        let is_open = |key: &String| self.0.keys().all(|ours| Self::name_of(ours) != Self::name_of(key));
        Self(weaker.0.into_iter().filter(|(key, _)| is_open(key)).chain(self.0.clone()).collect())
    }

    /// Adds a label or an annotation, if it is a setting. It replaces any earlier value of that setting.
    pub fn with_tag(self, key: &str, value: &str) -> Self {
        if key.starts_with(TAG_PREFIX) { Self::one(key, value).over(self) } else { self }
    }

    /// The name of the setting that a key stands for. In a label or an annotation, dashes and underscores are the same.
    pub fn name_of(key: &str) -> String {
        key.strip_prefix(TAG_PREFIX).map_or_else(|| key.into(), |name| name.replace('-', "_"))
    }

    /// The key as the user wrote it on the target, with its prefix.
    pub fn as_written(key: &str) -> String {
        if key.starts_with(TAG_PREFIX) { key.into() } else { format!("sluicegate_{key}") }
    }

    /// As in "the job sets sluicegate_bake".
    pub fn set_by_target(key: &str) -> String {
        let target = if key.starts_with(TAG_PREFIX) { "target" } else { "job" };
        format!("the {target} sets {}", Self::as_written(key))
    }

    pub fn named_hook(&self) -> Option<&str> {
        Self::hook_name(self.0.get(BEFORE_RELEASE)?).ok().filter(|name| *name != NO_HOOK)
    }

    pub fn hook_name(text: &str) -> Result<&str, String> {
        let name = text.trim().strip_prefix('@').unwrap_or(text.trim());
        let is_name =
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        is_name.then_some(name).ok_or_else(|| {
            "expected the name of a hook, made of letters, digits, dots, hyphens and underscores".into()
        })
    }

    /// Parses every setting. Flags have been checked already, so an error here comes from the job's own settings.
    pub fn resolve(&self) -> Result<Resolved> {
        let mut resolved = Resolved::default();
        for (key, text) in &self.0 {
            let name = Self::name_of(key);
            let setting = SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| {
                if key.strip_prefix(TAG_PREFIX) == Some("services") {
                    return Error::usage(format!(
                        "{} on itself, where it has no effect",
                        Self::set_by_target(key)
                    ))
                    .hint("move it to the annotations of the pod template");
                }
                let dash = if key.starts_with(TAG_PREFIX) { "-" } else { "_" };
                let known = SETTINGS.iter().filter(|it| it.scope <= SettingScope::Job);
                let names: Vec<String> = known.map(|it| it.name.replace('_', dash)).collect();
                Error::usage(format!("{}, which is not a setting", Self::set_by_target(key)))
                    .hint(format!("the settings are {}", names.join(", ")))
            })?;
            (setting.apply)(&mut resolved, text.trim()).map_err(|expected| {
                Error::usage(format!("{} to \"{text}\": {expected}", Self::set_by_target(key))).hint(
                    match setting.scope {
                        SettingScope::Job | SettingScope::Record => "correct it".into(),
                        _ => format!("correct it, or override it with --{}", name.replace('_', "-")),
                    },
                )
            })?;
        }
        if resolved.policy.on_failure == Some(OnFailure::Continue) && resolved.policy.max_failures.is_none() {
            let key = match self.0.keys().any(|key| key.starts_with(TAG_PREFIX)) {
                true => "sluicegate/max-failures to the target",
                false => "sluicegate_max_failures to the job's meta",
            };
            return Err(Error::usage("--on-failure continue needs a limit")
                .hint(format!("add --max-failures N or N%, or {key}")));
        }
        resolved.shape.stepped =
            resolved.policy.batching.steps.as_ref().map(|_| resolved.policy.clone().into());
        Ok(resolved)
    }

    /// Whether the target asks not to be supervised. A value that cannot be read does not count: the job is then held,
    /// and the reason is shown.
    pub fn opts_out(&self) -> bool {
        self.0.iter().any(|(key, text)| Self::name_of(key) == "supervise" && switch(text.trim()) == Ok(false))
    }

    /// Whether the target asks to be supervised, which matters for a job whose rollouts are not held.
    pub fn opts_in(&self) -> bool {
        self.0.iter().any(|(key, text)| Self::name_of(key) == "supervise" && switch(text.trim()) == Ok(true))
    }

    pub fn parse_duration(text: &str) -> Result<Duration, String> {
        duration(text)
    }
}

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
    let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    choice.map(|(_, value)| *value).ok_or_else(|| format!("expected one of {}", names.join(", ")))
}

/// Parses a value, or takes `none` for no value, so that a flag can turn off what a job sets.
fn unless_none<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    (text != "none").then(|| parse(text)).transpose()
}

fn switch(text: &str) -> Result<bool, String> {
    choose(text, &[("true", true), ("false", false), ("1", true), ("0", false)])
}

fn names(text: &str) -> Result<Names, String> {
    Some(Names(text.into()))
        .filter(|names| names.pieces().next().is_some())
        .ok_or_else(|| "expected a name".into())
}

fn batch_size(text: &str) -> Result<Quantity, String> {
    let size = text.parse().ok().filter(|size: &Quantity| size.at_least(1) > 0);
    size.ok_or_else(|| "expected a count from 1, or a percentage from 1% to 100%".into())
}

fn count(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| "expected a whole number".into())
}

fn duration(text: &str) -> Result<Duration, String> {
    // Beyond this, adding it to a clock or handing it to Nomad could overflow.
    let is_sane = |time: &Duration| time.as_secs() <= 365 * 24 * 3600;
    let time = humantime::parse_duration(text).ok().filter(is_sane);
    time.ok_or_else(|| "expected a duration with its unit, such as 30s or 1m30s, of at most a year".into())
}

#[test]
fn fuzz_a_value_is_refused_or_is_safe_to_calculate_with() {
    let pieces = &[
        "0",
        "1",
        "9",
        "100",
        "101",
        "18446744073709551615",
        "999999999",
        "%",
        "-",
        "+",
        ".",
        " ",
        ",",
        "ns",
        "us",
        "ms",
        "s",
        "m",
        "h",
        "d",
        "y",
        "true",
    ];
    crate::fuzz::check(crate::fuzz::text(pieces), |text| {
        for setting in SETTINGS {
            let result = Settings([(setting.name.into(), text.clone())].into()).resolve();
            assert_eq!(result.is_ok(), setting.check(text.trim()).is_ok());
        }
        if let Ok(time) = duration(&text) {
            let shown = duration(&super::span(time)).unwrap();
            assert!(shown <= time && time - shown < Duration::from_secs(1), "{shown:?}");
            assert!(i64::try_from(2 * time.as_nanos()).is_ok());
        }
        if let Ok(quantity) = text.parse::<Quantity>() {
            assert_eq!(quantity.to_string().parse(), Ok(quantity));
            assert!(quantity.at_least(7) - quantity.at_most(7) <= 1);
            assert!(!text.ends_with('%') || quantity.at_least(7) <= 7);
        }
    });
}

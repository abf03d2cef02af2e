//! The flags that several commands share.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use clap::Args;

use super::{
    analysis::AnalysisFlags,
    connection::Connections,
    labels::Labels,
    platforms::{DockerFlags, KubernetesFlags},
    settings::SettingFlags,
};
use crate::{
    model::{BEFORE_RELEASE, Error, NO_HOOK, Result, Settings},
    report::{
        Format,
        hooks::{Hook, Hooks},
    },
};

/// What every command that talks to a cluster takes.
#[derive(Args)]
pub struct Common {
    /// How to print results
    #[arg(
        long,
        env = "SLUICEGATE_OUTPUT",
        value_enum,
        default_value = "text",
        hide_possible_values = true,
        value_name = "text|plain|json",
        help_heading = "Output"
    )]
    pub output: Format,
    /// Print no colours, as NO_COLOR does
    #[arg(long, help_heading = "Output")]
    pub no_color: bool,
    /// Log each request to stderr
    #[arg(long, help_heading = "Output")]
    pub verbose: bool,
    /// Who is on record for locks and overrides [default: the CI's user, or USER@HOST]
    #[arg(long, env = "SLUICEGATE_ACTOR", value_name = "NAME", help_heading = "Records")]
    actor: Option<String>,
    /// The folder in Consul KV; Nomad clusters that share a Consul each need their own folder
    #[arg(long, env = "SLUICEGATE_KV_PREFIX", value_name = "FOLDER", default_value = DEFAULT_PREFIX,
          value_parser = folder, help_heading = "Records")]
    pub kv_prefix: String,
    #[command(flatten)]
    pub connections: Connections,
    #[command(flatten)]
    pub kubernetes: KubernetesFlags,
    #[command(flatten)]
    pub docker: DockerFlags,
}

pub const DEFAULT_PREFIX: &str = "sluicegate";
const HOOK_TIMEOUT: Duration = Duration::from_secs(60);

/// What every command that follows a rollout takes.
#[derive(Args, Clone, Default)]
pub struct Following {
    /// Exit 4 after this long, leaving the rollout held
    #[arg(long, env = "SLUICEGATE_TIMEOUT", value_name = "DURATION", value_parser = limit)]
    pub timeout: Option<Duration>,
    /// Add a Markdown summary to this file
    #[arg(long, env = "SLUICEGATE_REPORT", value_name = "FILE", help_heading = "Output")]
    report: Option<String>,
    #[command(flatten)]
    pub hooks: FollowUps,
}

#[derive(Args, Clone, Default)]
pub struct FollowUps {
    /// Run for each instance, once the gate has approved it
    #[arg(long, env = "SLUICEGATE_ON_HEALTHY", value_name = "COMMAND|URL", help_heading = "Hooks")]
    pub on_healthy: Option<String>,
    /// Run when the rollout has ended
    #[arg(long, env = "SLUICEGATE_ON_FINISH", value_name = "COMMAND|URL", help_heading = "Hooks")]
    pub on_finish: Option<String>,
    /// How long one run of a hook may take [default: 1m]
    #[arg(long, env = "SLUICEGATE_HOOK_TIMEOUT", help_heading = "Hooks", value_name = "DURATION", value_parser = limit)]
    pub hook_timeout: Option<Duration>,
}

#[derive(Args, Clone, Default)]
pub struct SmokeTest {
    /// A smoke test for each ready batch; it is tried again until it succeeds or the deadline passes
    #[arg(long, env = "SLUICEGATE_BEFORE_RELEASE", value_name = "COMMAND|URL|@NAME", value_parser = hook_or_name,
          help_heading = "Hooks")]
    before_release: Option<String>,
    /// Define a smoke test for --before-release @NAME, or a job's sluicegate_before_release; can be repeated
    #[arg(long, value_name = "NAME=COMMAND|URL", help_heading = "Hooks")]
    hook: Vec<String>,
}

impl SmokeTest {
    pub fn name(&self) -> Option<&str> {
        self.before_release.as_ref()?.trim().strip_prefix('@')
    }
}

/// What every command that may give verdicts takes. `SCOPE` is that of its settings.
#[derive(Args)]
pub struct Gating<const SCOPE: u8> {
    /// Take the rollout over from whoever is gating it
    #[arg(long)]
    take_over: bool,
    #[command(flatten)]
    smoke_test: SmokeTest,
    /// Take the named hooks from a supervisor's config file
    #[arg(long, value_name = "FILE", help_heading = "Hooks")]
    config: Option<String>,
    /// Go on without the --before-release hook that the rollout was begun with; needs --reason
    #[arg(long, requires = "reason", conflicts_with = "before_release", help_heading = "Hooks")]
    skip_hook: bool,
    #[command(flatten)]
    settings: SettingFlags<SCOPE>,
    #[command(flatten)]
    analysis: AnalysisFlags,
    #[command(flatten)]
    following: Following,
}

/// For a command that starts something.
#[derive(Args, Clone)]
pub struct Why {
    /// Why it is done, for the record
    #[arg(long, value_name = "TEXT", value_parser = not_blank, help_heading = "Records")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub labels: Labels,
}

/// For a command that a freeze stops.
#[derive(Args)]
pub struct IgnoreFreeze {
    /// Go on although the target is frozen; needs --reason
    #[arg(long, requires = "reason")]
    ignore_freeze: bool,
}

/// A command's choices about the rollout that it follows, if it follows one.
#[derive(Default)]
pub struct Choices {
    pub following: Following,
    pub settings: Settings,
    pub analysis: AnalysisFlags,
    pub smoke_test: SmokeTest,
    /// The reason that was given, if `--skip-hook` is set.
    pub skips_hook: Option<String>,
    /// The reason that was given, if `--ignore-freeze` is set.
    pub ignores_freeze: Option<String>,
    pub take_over: bool,
    /// The reason and the labels for the record. Only a command that starts a change has them.
    pub why: Option<Why>,
}

impl Common {
    pub fn actor(&self) -> String {
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        let local = || {
            let user = variable("USER").or_else(|| variable("LOGNAME"));
            let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
            format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy())
        };
        let given = self.actor.clone().filter(|name| !name.is_empty());
        given
            .or_else(|| variable("GITHUB_ACTOR"))
            .or_else(|| variable("GITLAB_USER_LOGIN"))
            .unwrap_or_else(local)
    }
}

impl Following {
    pub fn only(hooks: &FollowUps) -> Self {
        Self { hooks: hooks.clone(), ..Self::default() }
    }

    pub fn report(&self) -> Option<PathBuf> {
        self.report.as_ref().filter(|path| !path.is_empty()).map(PathBuf::from)
    }
}

impl<const SCOPE: u8> Gating<SCOPE> {
    pub fn choices(&self, reason: Option<&String>) -> Choices {
        let named = self.smoke_test.name().map(|name| Settings::one(BEFORE_RELEASE, name));
        Choices {
            following: self.following.clone(),
            settings: self.settings.0.over(named.unwrap_or_default()),
            analysis: self.analysis.clone(),
            smoke_test: self.smoke_test.clone(),
            skips_hook: reason.cloned().filter(|_| self.skip_hook),
            ignores_freeze: None,
            take_over: self.take_over,
            why: None,
        }
    }

    pub fn choices_to_start(&self, why: &Why) -> Choices {
        Choices { why: Some(why.clone()), ..self.choices(why.reason.as_ref()) }
    }
}

impl IgnoreFreeze {
    pub fn add_to(&self, choices: Choices, reason: Option<&String>) -> Choices {
        Choices { ignores_freeze: reason.cloned().filter(|_| self.ignore_freeze), ..choices }
    }
}

impl Choices {
    pub fn hooks(&self, kv_prefix: &str) -> Result<Hooks> {
        let FollowUps { on_healthy, on_finish, hook_timeout } = &self.following.hooks;
        let parse = |text: &Option<String>, flag: &str| {
            text.as_ref()
                .filter(|text| !text.trim().is_empty())
                .map(|text| Hook::parse(text, flag, kv_prefix))
                .transpose()
        };
        let define = |definition: &String| {
            let (name, text) = definition.split_once('=').unwrap_or_default();
            let name = Settings::hook_name(name).ok().filter(|name| *name != NO_HOOK);
            let (name, hook) = name.zip(parse(&Some(text.into()), "--hook")?).ok_or_else(|| {
                Error::usage("--hook takes NAME=COMMAND or NAME=URL")
                    .hint("NAME may have only letters, digits, dots, hyphens and underscores")
            })?;
            Ok((name.to_owned(), hook))
        };
        let own = self.smoke_test.before_release.clone().filter(|_| self.smoke_test.name().is_none());
        Ok(Hooks {
            before_release: parse(&own, "--before-release")?,
            named: Arc::new(self.smoke_test.hook.iter().map(define).collect::<Result<_>>()?),
            on_healthy: parse(on_healthy, "--on-healthy")?,
            on_finish: parse(on_finish, "--on-finish")?,
            timeout: hook_timeout.filter(|limit| !limit.is_zero()).unwrap_or(HOOK_TIMEOUT),
        })
    }
}

/// Parses a time limit. An empty value gives zero, which callers treat as not given.
fn limit(text: &str) -> Result<Duration, String> {
    if text.is_empty() { Ok(Duration::ZERO) } else { Settings::parse_duration(text) }
}

fn hook_or_name(text: &str) -> Result<String, String> {
    let name = text.trim().starts_with('@').then(|| Settings::hook_name(text));
    match name.transpose()? {
        Some(NO_HOOK) => Err("to go on without the hook, pass --skip-hook --reason TEXT".into()),
        _ => Ok(text.into()),
    }
}

fn folder(text: &str) -> Result<String, &'static str> {
    let folder = Some(text.trim_matches('/')).filter(|folder| !folder.is_empty()).unwrap_or(DEFAULT_PREFIX);
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    folder
        .split('/')
        .all(is_plain)
        .then(|| folder.into())
        .ok_or("expected a path of letters, digits, dots, hyphens and underscores, such as sluicegate/eu")
}

pub fn not_blank(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty()).then(|| text.into()).ok_or("expected a few words")
}

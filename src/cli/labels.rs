//! The labels that a command records with the change that it starts.

use std::{collections::BTreeMap, env};

use clap::Args;

use crate::model::{Error, Occasion, Result};

const MOST_LABELS: usize = 20;
const LONGEST_KEY: usize = 64;
const LONGEST_TEXT: usize = Occasion::LONGEST_TEXT;

#[derive(Args, Clone, Default)]
pub struct Labels {
    /// A label for the rollout, shown in the history, the JSON output, messages and the status page; can be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, help_heading = "Records")]
    label: Vec<(String, String)>,
    #[arg(skip)]
    stack: Option<String>,
}

impl Labels {
    pub fn of_stack(&self, name: &str) -> Self {
        Self { stack: Some(name.into()), ..self.clone() }
    }

    pub fn occasion(&self, actor: &str, reason: Option<&String>) -> Result<Occasion> {
        if self.label.len() > MOST_LABELS {
            return Err(
                Error::usage(format!("a rollout takes at most {MOST_LABELS} labels")).hint("leave some out")
            );
        }
        let stack = self.stack.clone().map(|name| ("stack".into(), name));
        let all = of_pipeline().chain(stack).chain(self.label.iter().cloned());
        let mut labels: BTreeMap<String, String> =
            all.map(|(key, value)| (key, Occasion::fit(&value))).collect();
        labels.retain(|_, value| !value.is_empty());
        Ok(Occasion { labels, ..Occasion::new(actor, reason.map(String::as_str)) })
    }
}

/// The labels `commit` and `pipeline`, taken from the variables of GitHub Actions or GitLab CI.
fn of_pipeline() -> impl Iterator<Item = (String, String)> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let run = || {
        let [server, repository, id] =
            ["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"].map(variable);
        Some(format!("{}/{}/actions/runs/{}", server?, repository?, id?))
    };
    let known = [
        ("commit", variable("GITHUB_SHA").or_else(|| variable("CI_COMMIT_SHA"))),
        ("pipeline", run().or_else(|| variable("CI_PIPELINE_URL"))),
    ];
    known.into_iter().filter_map(|(key, value)| Some((key.into(), value?)))
}

fn label(text: &str) -> Result<(String, String), String> {
    let is_key = |key: &str| {
        (1..=LONGEST_KEY).contains(&key.len())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
    };
    let pair = text.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
    pair.filter(|(key, value)| is_key(key) && value.chars().count() <= LONGEST_TEXT)
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or_else(|| {
            format!(
                "expected KEY=VALUE, where KEY has only letters, digits, dots, slashes, hyphens and underscores, and VALUE has at most {LONGEST_TEXT} characters"
            )
        })
}

//! What a target and its rollout are called.

use std::sync::{Arc, OnceLock};

use super::{Occasion, Purpose, plain};

pub const KUBERNETES: &str = "k8s:";
pub const SWARM: &str = "swarm:";
/// The prefix for a job whose ID would otherwise be taken for a flag, or for another platform's target.
const NOMAD: &str = "nomad:";

static COMMON_ARGUMENTS: OnceLock<Vec<String>> = OnceLock::new();

/// Tells a target from every other that shares a Consul: its platform, region or kind, namespace and name.
pub type Key = [String; 4];

#[derive(Clone, Debug, Default)]
pub struct RolloutName {
    /// The target, as the user names it on the command line.
    pub target: String,
    pub key: Key,
    /// The ID of the rollout. It is empty if the name stands for the running target, and not for a rollout.
    pub id: String,
    pub version: u64,
    /// The arguments that select this target in a later command.
    pub arguments: Vec<String>,
    /// Set for a restart, a drain or a rebalance, and `None` for the rollout of a new version.
    pub purpose: Option<Arc<Purpose>>,
    /// Who started the rollout, and why. This is known once gating has begun.
    pub occasion: Arc<Occasion>,
}

impl RolloutName {
    /// The name of a target that has not been read from its platform yet.
    pub fn of_key(key: &Key) -> Self {
        Self {
            target: key[3].clone(),
            key: key.clone(),
            arguments: vec![argument_for_job(&key[3])],
            ..Self::default()
        }
    }

    pub fn name(&self) -> String {
        match self.purpose.as_deref() {
            None => format!("{} version {}", self.target, self.version),
            Some(Purpose::Restart { .. }) => format!("the restart of {}", self.target),
            Some(Purpose::Drain { node, .. }) => format!("the move of {} from {node}", self.target),
            Some(Purpose::Rebalance) => format!("the move of {} to another zone", self.target),
        }
    }

    /// The sentence that reports the rollout's success.
    pub fn done(&self) -> String {
        match self.purpose.as_deref() {
            None => format!("{} is rolled out", self.name()),
            Some(Purpose::Restart { .. }) => format!("{} is restarted", self.target),
            Some(Purpose::Drain { node, .. }) => format!("{} has left {node}", self.target),
            Some(Purpose::Rebalance) => format!("a batch of {} is moved", self.target),
        }
    }

    /// The target as a command takes it.
    pub fn argument(&self) -> &str {
        self.arguments.first().unwrap_or(&self.target)
    }

    /// A command for a person to copy.
    pub fn command(&self, verb: &str) -> String {
        command(verb, &self.arguments)
    }
}

pub fn command(verb: &str, arguments: &[String]) -> String {
    let common = COMMON_ARGUMENTS.get().into_iter().flatten();
    let words: Vec<String> = arguments.iter().chain(common).map(|word| quote(word)).collect();
    format!("sluicegate {verb} {}", words.join(" "))
}

/// Quotes a word for the shell. Characters that cannot be shown are escaped, since dropping them would make the command
/// name another target.
fn quote(word: &str) -> String {
    if plain(word) == word {
        return shell_words::quote(word).into();
    }
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"'\\".contains(&byte) => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("$'{}'", word.bytes().map(escape).collect::<String>())
}

/// A Kubernetes workload's kind as its key has it, from any word that kubectl takes for it.
pub fn workload_kind(word: &str) -> Option<&'static str> {
    match word.to_lowercase().trim_end_matches(".apps") {
        "deployment" | "deployments" | "deploy" => Some("deployment"),
        "statefulset" | "statefulsets" | "sts" => Some("statefulset"),
        "daemonset" | "daemonsets" | "ds" => Some("daemonset"),
        _ => None,
    }
}

pub fn argument_for_job(id: &str) -> String {
    if is_ambiguous(id) { format!("{NOMAD}{id}") } else { id.into() }
}

pub fn job_in_argument(argument: &str) -> &str {
    argument.strip_prefix(NOMAD).filter(|id| is_ambiguous(id)).unwrap_or(argument)
}

fn is_ambiguous(id: &str) -> bool {
    ["-", KUBERNETES, SWARM].iter().any(|start| id.trim_start_matches(NOMAD).starts_with(start))
}

/// Sets the arguments that every command suggested by this process ends with, so that the command uses the same locks
/// and records.
pub fn suggest_commands_with(arguments: Vec<String>) {
    COMMON_ARGUMENTS.get_or_init(|| arguments);
}

#[test]
fn fuzz_every_job_has_an_argument_that_means_it() {
    crate::fuzz::check(crate::fuzz::text(&["-", "k8s:", "swarm:", "nomad:", "x"]), |id| {
        let argument = argument_for_job(&id);
        assert_eq!(job_in_argument(&argument), id);
        assert!(!["-", KUBERNETES, SWARM].iter().any(|start| argument.starts_with(start)));
    });
}

//! What a target and its rollout are called.

use std::sync::OnceLock;

static COMMON_ARGUMENTS: OnceLock<Vec<String>> = OnceLock::new();

/// Tells a target from every other that shares a Consul: its platform, region or kind, namespace and name.
pub type Key = [String; 4];

#[derive(Clone, Debug, Default)]
pub struct RolloutName {
    /// As the user names it on the command line.
    pub target: String,
    pub key: Key,
    /// The rollout's. Empty for a target as it runs.
    pub id: String,
    pub version: u64,
    /// The arguments that select this target in a later command.
    pub arguments: Vec<String>,
}

impl RolloutName {
    /// For a target that has not been read.
    pub fn of_key(key: &Key) -> Self {
        Self { target: key[3].clone(), key: key.clone(), arguments: vec![key[3].clone()], ..Self::default() }
    }

    pub fn name(&self) -> String {
        format!("{} version {}", self.target, self.version)
    }

    /// A command for a person to copy.
    pub fn command(&self, verb: &str) -> String {
        command(verb, &self.arguments)
    }
}

pub fn command(verb: &str, arguments: &[String]) -> String {
    let common = COMMON_ARGUMENTS.get().into_iter().flatten();
    format!("sluicegate {verb} {}", shell_words::join(arguments.iter().chain(common)))
}

/// What every command that this process suggests must end with, to mean the same locks and records.
pub fn suggest_commands_with(arguments: Vec<String>) {
    COMMON_ARGUMENTS.get_or_init(|| arguments);
}

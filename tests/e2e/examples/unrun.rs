//! The examples that no scene runs. Each is named by its page and the text that it begins with.

use super::page::Example;

pub const CANNOT_RUN: &[(&str, &str, &str)] = &[
    ("README.md", "cargo install", "builds and installs the program"),
    ("README.md", "sha256sum", "needs a release"),
    ("README.md", "sudo apt install", "installs a package"),
    ("docs/tutorial.md", "cargo demo", "runs Cargo"),
    ("docs/comparison.md", "SLUICEGATE_UNDER_TEST=", "runs Cargo"),
    ("docs/testing.md", "cargo test --workspace", "runs Cargo"),
    ("docs/testing.md", "SIMULATION_SEEDS=", "runs Cargo"),
    ("docs/zero-downtime.md", "cargo test", "runs Cargo"),
    ("docs/analysis.md", "sluicegate run web.nomad.hcl --analysis", "needs a Mimir"),
    ("docs/pipelines.md", "- uses:", "needs GitHub"),
    ("docs/pipelines.md", "deploy:", "needs GitLab"),
    ("docs/concepts.md", "        ┌─", "is a diagram"),
    ("docs/concepts.md", "version 7", "is a diagram"),
];

/// With the file in `tests/` that reads the example from its page.
pub const RUN_ELSEWHERE: &[(&str, &str, &str)] = &[
    ("docs/architecture.md", "model ←", "modules.rs"),
    ("docs/maintenance.md", "apiVersion: policy/v1", "e2e/kubernetes/maintenance.rs"),
    ("docs/platforms.md", "sluicegate status k8s:", "e2e/examples/kubernetes.rs"),
    ("docs/platforms.md", "sluicegate status swarm:", "swarm/examples.rs"),
    ("docs/security.md", "namespace \"*\" { capabilities = [\"read-job\", ", "e2e/secured.rs"),
    ("docs/security.md", "namespace \"*\" { capabilities = [\"read-job\"]", "e2e/secured.rs"),
    (
        "docs/security.md",
        "node_prefix \"\" { policy = \"read\" }\nservice_prefix \"\" { policy = \"write",
        "e2e/secured.rs",
    ),
];

pub fn is_listed(path: &str, example: &Example) -> bool {
    CANNOT_RUN
        .iter()
        .chain(RUN_ELSEWHERE)
        .any(|(page, start, _)| *page == path && example.text.starts_with(start))
}

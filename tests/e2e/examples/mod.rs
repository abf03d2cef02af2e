//! Runs the manual's examples as its pages have them. Each test sets the scene that a page describes.

mod deploying;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod operating;
mod page;
mod unrun;

use std::fs;

use anyhow::Context;
use page::{Page, ROOT, examples, examples_in};
use sluicegate_lab::install::did_not_run;

use crate::support::*;

const COUNT: &str = "count          = 3";
const DELAY: &str = "shutdown_delay = \"1s\"";
const BRIEFLY: (&str, &str) = ("min_healthy_time = \"2s\"", "min_healthy_time = \"1s\"");
/// The line before which a block goes into the job.
const GROUP: &str = "  group \"";

fn installed(tool: &str) -> Option<()> {
    let found = fs::metadata(format!("/usr/bin/{tool}")).with_context(|| format!("install {tool}"));
    found.inspect_err(did_not_run).map(drop).ok()
}

impl Page {
    /// Writes `NAME.nomad.hcl`, which is the demo's job with this name and these changes.
    fn job_file(&self, name: &str, changes: &[(&str, &str)]) {
        let mut text =
            include_str!("../../../fixtures/web.nomad.hcl").replace("\"web\"", &format!("{name:?}"));
        // On a busy machine a check can take more than a second.
        for (old, new) in [("timeout        = \"1s\"", "timeout = \"5s\"")].iter().chain(changes) {
            assert!(text.contains(old), "the job lacks {old}");
            text = text.replace(old, new);
        }
        self.write(&format!("{name}.nomad.hcl"), text);
    }

    /// Writes that file, and rolls it out.
    fn running(&self, name: &str, changes: &[(&str, &str)]) {
        self.job_file(name, changes);
        self.shell(&format!("sluicegate run {name}.nomad.hcl")).exits(0);
    }

    /// Ends a cut, and returns once the command has said this.
    fn heal(&self, running: &mut Running, text: &str) {
        self.lab.valve.heal();
        eventually(text, || self.lab.workers[0].sync().is_ok() && running.printed().contains(text));
    }
}

/// A scene itself fails if it leaves an example of its page out.
#[test]
fn every_page_with_an_example_that_can_run_has_a_scene() {
    let read = |path: &str| fs::read_to_string(format!("{ROOT}/tests/{path}")).unwrap();
    let scenes = [
        "e2e/examples/deploying.rs",
        "e2e/examples/operating.rs",
        "e2e/examples/kubernetes.rs",
        "swarm/examples.rs",
    ]
    .map(read)
    .concat();
    let docs = fs::read_dir(format!("{ROOT}/docs")).unwrap();
    let docs = docs.map(|file| format!("docs/{}", file.unwrap().file_name().display()));
    for path in docs.filter(|path| path.ends_with(".md")).chain(["README.md".into()]) {
        let has_scene = scenes.contains(&format!("Page::open({path:?}"));
        for example in examples_in(&path) {
            assert!(
                has_scene || unrun::is_listed(&path, &example),
                "nothing runs this of {path}: {}",
                example.text
            );
        }
    }
    for (path, start, _) in unrun::CANNOT_RUN.iter().chain(unrun::RUN_ELSEWHERE) {
        let named = examples_in(path).iter().filter(|example| example.text.starts_with(start)).count();
        assert_eq!(named, 1, "examples of {path} that begin with {start:?}");
    }
    for (path, _, test) in unrun::RUN_ELSEWHERE {
        assert!(read(test).contains(&format!("{path}\")")), "{test} does not read {path}");
    }
}

#[test]
fn no_kind_of_block_is_overlooked() {
    let page = "```console\n$ a\nout\n$ b\n```\nprose\n```sh\nc \\\nd\nE=$(f)\ng\n```\n  ```\n  h\n  ```\n~~~json\ni\n~~~";
    let found = Vec::from_iter(examples(page).into_iter().map(|example| example.text));
    assert_eq!(found, ["a", "b", "c d", "E=$(f); g", "  h\n", "i\n"]);
}

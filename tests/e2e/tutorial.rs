//! Runs the commands of docs/tutorial.md on a cluster like the demo's, and compares what they print.

use std::{os::unix::fs::symlink, process::Command};

use regex::Regex;

use crate::support::*;

/// Each command, with the lines that the page shows after it.
fn steps(page: &str) -> Vec<(&str, Vec<&str>)> {
    let blocks = page.split("```console\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let mut steps: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in blocks.flat_map(str::lines).filter(|line| *line != "[...]") {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, Vec::new())),
            None => steps.last_mut().unwrap().1.push(line),
        }
    }
    steps
}

/// Without what differs from one run to the next: times, IDs, ports, and which instance comes first. A check's output
/// can take minutes to reach the catalog.
fn steady(line: &str) -> String {
    let varying = Regex::new(r"^ *[0-9.]+s |… \d|\b[0-9a-f]{8}\b|\d{4}-\S+Z| is critical.*").unwrap();
    varying.replace_all(line, "#").into()
}

#[test]
fn every_command_prints_what_the_tutorial_shows() {
    let case = Case::alone();
    let _supervisor = case.sluicegate(&["supervise"]).with_defaults().serving();
    symlink(Sluicegate::new(&[]).0.get_program(), case.lab.programs().join("sluicegate")).unwrap();
    let steps = steps(include_str!("../../docs/tutorial.md"));
    assert!(steps.len() > 5);
    for (command, shown) in steps {
        let run = || {
            let mut shell = Command::new("/bin/sh");
            shell.env_clear().envs(case.lab.variables()).env("PATH", case.lab.programs());
            let output = shell
                .current_dir(env!("CARGO_MANIFEST_DIR"))
                .args(["-c", &format!("{command} 2>&1")])
                .output()
                .unwrap();
            let printed = String::from_utf8(output.stdout).unwrap();
            anyhow::ensure!(output.status.success(), "{command} failed:\n{printed}");
            let mut lines = printed.lines().map(steady);
            let missing = shown.iter().find(|line| !lines.any(|it| it == steady(line)));
            missing
                .map_or(Ok(Some(())), |line| anyhow::bail!("{command} did not print\n{line}\nbut\n{printed}"))
        };
        // A reader looks again until there is something to see.
        match command.starts_with("sluicegate status") {
            true => sluicegate_lab::until(command, run).unwrap(),
            false => run().map(drop).unwrap(),
        }
    }
}

//! Help and error texts, which need no cluster. `INSTA_UPDATE=always` rewrites the snapshots.

use std::fs;

use crate::support::*;

/// Nothing listens there, so no default address is ever tried.
fn offline(arguments: &[&str]) -> Sluicegate {
    Sluicegate::new(arguments)
        .with_defaults()
        .env("NOMAD_ADDR", "127.0.0.1:1")
        .env("CONSUL_HTTP_ADDR", "127.0.0.1:1")
}

fn transcript(commands: &[(&str, i32)]) -> String {
    let entry = |&(line, code): &(&str, i32)| {
        let mut command = offline(&line.split_whitespace().collect::<Vec<_>>());
        command.0.current_dir(env!("CARGO_MANIFEST_DIR"));
        let Ended { stdout, stderr, .. } = command.exits(code);
        let stderr: String =
            stderr.lines().map(|line| format!("2> {line}").trim_end().to_owned() + "\n").collect();
        format!("$ sluicegate {line}\n{stdout}{stderr}[exit {code}]\n\n")
    };
    commands.iter().map(entry).collect()
}

fn commands() -> Vec<String> {
    let help = offline(&["--help"]).exits(0).stdout;
    let listed = help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    listed
        .filter_map(|line| Some(line.strip_prefix("  ")?.split_once(' ')?.0.to_owned()))
        .filter(|c| !c.is_empty() && c != "help")
        .collect()
}

#[test]
fn help_texts() {
    let lines: Vec<String> = commands().iter().map(|command| format!("{command} -h")).collect();
    let all: Vec<(&str, i32)> =
        ["-help"].into_iter().chain(lines.iter().map(String::as_str)).map(|line| (line, 0)).collect();
    insta::assert_snapshot!(transcript(&all));
}

#[test]
fn error_texts() {
    insta::assert_snapshot!(transcript(&[
        ("run", 64),
        ("rnu job.hcl", 64),
        ("run --bake 10 job.hcl", 64),
        ("run --min-available 150% job.hcl", 64),
        ("run --advance fast job.hcl", 64),
        ("run --dry-run --detach job.hcl", 64),
        ("run -vault-key=secret job.hcl", 64),
        ("run -hcl1 job.hcl", 64),
        ("run absent.hcl", 64),
        ("run fixtures", 64),
        ("run -", 64),
        ("run fixtures/web.nomad.hcl --nomad-addr ftp://user:password@host", 64),
        ("run fixtures/web.nomad.hcl", 69),
        ("doctor", 69),
        ("gate k8s:web", 64),
    ]));
}

#[test]
fn the_reference_names_every_command() {
    for command in commands() {
        assert!(
            include_str!("../../docs/reference.md").contains(&format!("`{command}")),
            "it lacks {command}"
        );
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = offline(&["completions", "bash"]).exits(0).stdout;
    let probe = "COMP_WORDS=(sluicegate run --dry); COMP_CWORD=2; _sluicegate sluicegate --dry run; echo \"${COMPREPLY[*]}\"";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("probe"), format!("{script}\n{probe}")).unwrap();
    let output = std::process::Command::new("bash").arg(folder.path().join("probe")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--dry-run\n");
    offline(&["completions", "zsh"]).exits(0).said("#compdef sluicegate");
}

#[test]
fn each_command_has_a_man_page_without_values_from_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    offline(&["man", folder.path().to_str().unwrap()]).env("NOMAD_TOKEN", "n-secret").exits(0);
    for command in commands() {
        let page = fs::read_to_string(folder.path().join(format!("sluicegate-{command}.1"))).unwrap();
        assert!(page.contains(".SH SYNOPSIS") && !page.contains("secret"), "{page}");
    }
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let command = Sluicegate::new(&["audit"]).without_consul().env("NOMAD_ADDR", "127.0.0.1:1");
    command.env("SLUICEGATE_OUTPUT", "").env("SLUICEGATE_PLATFORM", "").exits(69).said("cannot reach");
}

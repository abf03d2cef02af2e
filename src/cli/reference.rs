//! Makes docs/flags.md from the arguments themselves. `INSTA_UPDATE=always cargo test --lib reference` rewrites it.

use std::{env, fs};

use clap::{Arg, CommandFactory};

use super::Cli;

const HEAD: &str = "# Flags

Generated from the program. A flag in **bold** is also a variable: `--allow-warning` is `SLUICEGATE_ALLOW_WARNING`.
";

fn line(flag: &Arg) -> Option<String> {
    let (long, help) = (flag.get_long()?, flag.get_help()?.to_string());
    let value = flag.get_value_names().filter(|names| flag.get_action().takes_values() && names[0] != "BOOL");
    let name = format!("`--{long}{}`", value.map(|names| format!("={}", names[0])).unwrap_or_default());
    let name = match flag.get_env().map(|variable| variable.to_string_lossy()) {
        Some(variable) if variable == format!("SLUICEGATE_{}", long.to_uppercase().replace('-', "_")) => {
            format!("**{name}**")
        }
        Some(variable) => format!("{name}, `{variable}`"),
        None => name,
    };
    let default = flag.get_default_values().first().filter(|_| value.is_some());
    let default = default.map(|value| format!(" [default: {}]", value.to_string_lossy())).unwrap_or_default();
    Some(format!("- {name}: {}{default}\n", help.replace('*', "\\*")))
}

/// The text of docs/flags.md. Flags are grouped by the commands that take them, and the groups with the fewest commands
/// come first.
fn reference() -> String {
    let root = Cli::command();
    let mut flags: Vec<(String, Vec<&str>)> = Vec::new();
    for command in root.get_subcommands() {
        for line in command.get_arguments().filter(|flag| !flag.is_hide_set()).filter_map(line) {
            match flags.iter_mut().find(|(known, _)| *known == line) {
                Some((_, commands)) => commands.push(command.get_name()),
                None => flags.push((line, vec![command.get_name()])),
            }
        }
    }
    flags.sort_by_key(|(_, commands)| (commands.len(), commands.clone()));
    let all = flags.last().map(|(_, commands)| commands.clone()).unwrap_or_default();
    let section = |flags: &[(String, Vec<&str>)]| {
        let commands = &flags[0].1;
        let others = Vec::from_iter(all.iter().copied().filter(|name| !commands.contains(name)));
        let heading = match others.len() {
            0 => "Every command".into(),
            count if count < commands.len() - 1 => format!("All but {}", others.join(", ")),
            _ => commands.join(", "),
        };
        format!("\n## {heading}\n\n{}", String::from_iter(flags.iter().map(|(line, _)| line.as_str())))
    };
    HEAD.to_owned() + &String::from_iter(flags.chunk_by(|a, b| a.1 == b.1).map(section))
}

#[test]
fn the_flag_reference_is_up_to_date() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/flags.md");
    if env::var_os("INSTA_UPDATE").is_some_and(|when| when == "always") {
        fs::write(path, reference()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == reference(), "rewrite docs/flags.md, as this module says");
}

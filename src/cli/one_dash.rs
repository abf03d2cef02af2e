//! Accepts long flags as `nomad` spells them: `-var x=1`, `-detach=true`.

use std::ffi::OsString;

use clap::{Arg, Command};

pub fn respell(command: &Command, arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let flags: Vec<&Arg> = command.get_subcommands().flat_map(Command::get_arguments).collect();
    let find = |name: &str| {
        let is_called = |flag: &&&Arg| {
            flag.get_long() == Some(name) || flag.get_all_aliases().is_some_and(|all| all.contains(&name))
        };
        flags.iter().find(is_called)
    };
    let mut has_ended = false;
    let respelled = arguments.filter_map(|argument| {
        has_ended |= argument == "--";
        let Some(text) = argument.to_str().and_then(|text| text.strip_prefix('-')).filter(|_| !has_ended)
        else {
            return Some(argument);
        };
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        match (find(name).map(|flag| flag.get_action().takes_values()), value) {
            (Some(false), Some("true")) => Some(format!("--{name}").into()),
            (Some(false), Some("false")) => None,
            // An unknown word gets its second dash too, or the error would name only its first letter.
            (None, _) if !is_word(name) => Some(argument),
            _ => Some(format!("--{text}").into()),
        }
    });
    respelled.collect()
}

fn is_word(name: &str) -> bool {
    name.len() > 1
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.chars().all(|next| next.is_ascii_lowercase() || next == '-')
}

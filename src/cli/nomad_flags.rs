//! Accepts flags as `nomad` spells them, such as `-var x=1` and `-detach=true`, and explains those that sluicegate
//! lacks.

use std::ffi::OsString;

use clap::{Arg, Command};

use super::connection::switch;
use crate::model::{Error, Result};

/// The flags of `nomad job run` that `run` does not have, each with what to do instead.
const LACKING: [(&str, &str); 4] = [
    ("hcl1", "convert the job with a Nomad before 1.9: nomad job run -hcl1 -output FILE | sluicegate run -"),
    (
        "policy-override",
        "sluicegate submits the job again to hand it back or revert it, and another gatekeeper could not repeat the override; use `nomad job run`",
    ),
    ("ui", "leave it out; a supervisor has a status page"),
    ("force-color", "set CLICOLOR_FORCE=1"),
];

pub fn respell(command: &Command, arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    let flags: Vec<&Arg> = command.get_subcommands().flat_map(Command::get_arguments).collect();
    let find = |name: &str| {
        let is_called = |flag: &&&Arg| {
            flag.get_long() == Some(name) || flag.get_all_aliases().is_some_and(|all| all.contains(&name))
        };
        flags.iter().find(is_called)
    };
    let is_run = arguments.get(1).is_some_and(|verb| verb == "run");
    let (mut respelled, mut has_ended) = (Vec::new(), false);
    for argument in arguments {
        has_ended |= argument == "--";
        let Some(text) = argument.to_str().and_then(long_flag).filter(|_| !has_ended) else {
            respelled.push(argument);
            continue;
        };
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let is_on = value.filter(|value| !value.is_empty()).and_then(|value| switch::<false>(value).ok());
        let lacking = LACKING.iter().find(|(lacking, _)| is_run && *lacking == name);
        let is_switch = lacking.is_some() || find(name).is_some_and(|flag| !flag.get_action().takes_values());
        match (lacking, is_on.filter(|_| is_switch)) {
            (_, Some(false)) => {}
            (Some((_, instead)), _) => {
                return Err(
                    Error::usage(format!("sluicegate has no -{name}; nothing was submitted")).hint(*instead)
                );
            }
            (None, Some(true)) => respelled.push(format!("--{name}").into()),
            // An unknown flag gets a second dash too. Otherwise clap would read its letters as short flags, such as -h.
            (None, None) => respelled.push(format!("--{text}").into()),
        }
    }
    Ok(respelled)
}

/// The argument without its dashes, if it looks like a long flag with one dash or two.
fn long_flag(argument: &str) -> Option<&str> {
    let text = argument.strip_prefix("--").or_else(|| argument.strip_prefix('-'))?;
    (text.len() > 1 && text.starts_with(|first: char| first.is_ascii_alphabetic())).then_some(text)
}

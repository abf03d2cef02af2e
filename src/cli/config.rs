//! A TOML file of flags. What it sets is checked by the same parser as the command line.

use std::{ffi::OsString, fs};

use clap::{ArgMatches, Command, parser::ValueSource};
use toml::{Table, Value};

use crate::model::{Error, Result};

/// The arguments that `--config` adds: those that no flag or variable has set.
pub fn arguments(root: &Command, matches: &ArgMatches) -> Result<Vec<OsString>> {
    let Some((command, matches)) =
        matches.subcommand().and_then(|(name, matches)| Some((root.find_subcommand(name)?, matches)))
    else {
        return Ok(Vec::new());
    };
    let Some(path) = matches.try_get_one::<String>("config").ok().flatten().filter(|path| !path.is_empty())
    else {
        return Ok(Vec::new());
    };
    let mut arguments = Vec::new();
    for (key, value) in read(path)? {
        let long = key.replace('_', "-");
        let flag = command
            .get_arguments()
            .find(|flag| flag.get_long() == Some(&long) && long != "config")
            .ok_or_else(|| {
                Error::usage(format!("{path} sets \"{key}\", which is not a flag"))
                    .hint(format!("see `sluicegate {} --help`", command.get_name()))
            })?;
        let id = flag.get_id().as_str();
        // An empty variable counts as unset.
        let has_value = matches.get_raw(id).is_some_and(|mut values| values.any(|value| !value.is_empty()));
        if has_value && matches.value_source(id) != Some(ValueSource::DefaultValue) {
            continue;
        }
        for value in value.as_array().cloned().unwrap_or_else(|| vec![value]) {
            arguments.extend(match value {
                Value::Boolean(is_on) if !flag.get_action().takes_values() => {
                    is_on.then(|| format!("--{long}"))
                }
                Value::String(text) => Some(format!("--{long}={text}")),
                Value::Integer(number) => Some(format!("--{long}={number}")),
                Value::Boolean(is_on) => Some(format!("--{long}={is_on}")),
                _ => {
                    return Err(Error::usage(format!("{path} gives \"{key}\" a value that no flag takes"))
                        .hint("use a string, or a list of them"));
                }
            });
        }
    }
    Ok(arguments.into_iter().map(OsString::from).collect())
}

fn read(path: &str) -> Result<Table> {
    let text = fs::read_to_string(path).map_err(|error| {
        Error::usage(format!("cannot read {path}: {error}"))
            .hint("check the path given to --config, and that the file is UTF-8")
    })?;
    // The parser's whole message quotes the line, which may hold a secret.
    text.parse().map_err(|error: toml::de::Error| {
        let line =
            text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default().matches('\n').count()
                + 1;
        Error::usage(format!("line {line} of {path} is not TOML: {}", error.message()))
            .hint("correct that line")
    })
}

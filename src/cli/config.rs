//! Reads `--config`, a TOML file of flags. Its values are checked by the same parser as the command line.

use std::{error::Error as _, ffi::OsString, path::Path};

use clap::{Arg, ArgMatches, Command, parser::ValueSource};
use toml::{Table, Value};

use crate::{
    input,
    model::{Error, ErrorKind, Result},
};

/// The flags that the config file adds: those that neither the command line nor a variable has set.
#[derive(Default)]
pub struct Config {
    path: String,
    entries: Vec<Entry>,
}

struct Entry {
    key: String,
    flag: Arg,
    /// The flag's value, or `None` for a switch.
    value: Option<String>,
}

impl Config {
    pub fn read(root: &Command, matches: &ArgMatches) -> Result<Self> {
        let Some((command, matches)) =
            matches.subcommand().and_then(|(name, matches)| Some((root.find_subcommand(name)?, matches)))
        else {
            return Ok(Self::default());
        };
        let Some(path) =
            matches.try_get_one::<String>("config").ok().flatten().filter(|path| !path.is_empty())
        else {
            return Ok(Self::default());
        };
        let (mut entries, help) = (Vec::new(), format!("see `sluicegate {} --help`", command.get_name()));
        let mut table = read_toml(Path::new(path), "config file")?;
        // The file is written for a supervisor. Any other command takes only the named hooks from it.
        table.retain(|key, _| command.get_name() == "supervise" || key == "hook");
        for (key, value) in table {
            let long = key.replace('_', "-");
            let flag = command
                .get_arguments()
                .find(|flag| flag.get_long() == Some(&long) && long != "config" && long != "help")
                .ok_or_else(|| {
                    Error::usage(format!("{path} sets \"{key}\", which is not a flag")).hint(&help)
                })?;
            let id = flag.get_id().as_str();
            // An empty variable counts as unset.
            let has_value =
                matches.get_raw(id).is_some_and(|mut values| values.any(|value| !value.is_empty()));
            if has_value && matches.value_source(id) != Some(ValueSource::DefaultValue) {
                continue;
            }
            let refusal =
                |why: &str| Error::usage(format!("{path} gives \"{key}\" a bad value: {why}")).hint(&help);
            let mut own = Vec::new();
            let values = match value {
                Value::Array(values) => values,
                Value::Table(named)
                    if flag
                        .get_value_names()
                        .is_some_and(|names| names.iter().any(|it| it.contains('='))) =>
                {
                    let pair = |(name, value): (String, Value)| {
                        value.as_str().map_or(value.clone(), |text| format!("{name}={text}").into())
                    };
                    named.into_iter().map(pair).collect()
                }
                value => vec![value],
            };
            for value in values {
                let value = match (value, flag.get_action().takes_values()) {
                    (Value::Boolean(false), false) => continue,
                    (Value::Boolean(true), false) => None,
                    (_, false) => return Err(refusal("expected true or false")),
                    (Value::String(text), _) => Some(text),
                    (Value::Integer(number), _) => Some(number.to_string()),
                    (Value::Boolean(is_on), _) => Some(is_on.to_string()),
                    _ => return Err(refusal("expected a string, or a list of them")),
                };
                own.push(Entry { key: key.clone(), flag: flag.clone(), value });
            }
            check(command, &own).map_err(|why| refusal(&why))?;
            entries.extend(own);
        }
        Ok(Self { path: path.clone(), entries })
    }

    pub fn arguments(&self) -> impl Iterator<Item = OsString> {
        self.entries.iter().map(Entry::argument)
    }

    /// If a usage error mentions a flag or a value that came from the file, adds the key and the file's path to its
    /// message. Some values are checked only when they are used, long after the file was read.
    pub fn blame(&self, error: Error) -> Error {
        let told = error.with_hint();
        let is_named = |Entry { flag, value, .. }: &&Entry| {
            let words = || told.split(|c: char| c.is_whitespace() || ",;\"`".contains(c));
            let is_flag = |word: &str| word.trim_end_matches(':').strip_prefix("--") == flag.get_long();
            value.as_ref().is_some_and(|value| words().any(|word| word.trim_end_matches(':') == value))
                || words().any(|word| is_flag(word) || flag.get_env().is_some_and(|name| name == word))
        };
        match self.entries.iter().find(is_named).filter(|_| error.kind == ErrorKind::Usage) {
            Some(Entry { key, .. }) => {
                Error { message: format!("{error} (\"{key}\" in {})", self.path), ..error }
            }
            None => error,
        }
    }
}

impl Entry {
    fn argument(&self) -> OsString {
        let (long, value) = (self.flag.get_long().unwrap_or_default(), self.value.as_ref());
        value.map_or_else(|| format!("--{long}"), |value| format!("--{long}={value}")).into()
    }
}

/// Checks the values of one key, and returns only the reason for a refusal. The parser's whole message would quote the
/// values, which may be secrets.
fn check(command: &Command, entries: &[Entry]) -> Result<(), String> {
    use clap::error::ErrorKind::{ArgumentConflict, InvalidValue, ValueValidation};
    let alone = command.clone().no_binary_name(true).mut_args(|flag| flag.env(None));
    let (Err(error), Some(entry)) =
        (alone.try_get_matches_from(entries.iter().map(Entry::argument)), entries.first())
    else {
        return Ok(());
    };
    let choices: Vec<String> =
        entry.flag.get_possible_values().iter().map(|choice| choice.get_name().into()).collect();
    match (error.kind(), error.source()) {
        (ValueValidation, Some(why)) => Err(why.to_string()),
        (InvalidValue, _) if !choices.is_empty() => Err(format!("expected one of {}", choices.join(", "))),
        (InvalidValue, _) => Err("it cannot be empty".into()),
        (ArgumentConflict, _) => Err("expected one value, not a list".into()),
        // Any other error is about a second flag that this one needs. The full parse checks that later.
        _ => Ok(()),
    }
}

pub fn read_toml(path: &Path, what: &str) -> Result<Table> {
    parse_toml(&input::read(path, what, input::SMALL)?, path)
}

pub fn parse_toml(text: &str, path: &Path) -> Result<Table> {
    // The parser's whole message quotes the line, which may hold a secret.
    text.parse().map_err(|error: toml::de::Error| {
        let line = input::line_at(text, error.span().map_or(0, |span| span.start));
        Error::usage(format!("line {line} of {} is not TOML: {}", path.display(), error.message()))
            .hint("correct that line")
    })
}

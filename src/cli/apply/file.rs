//! Reads a stack's file, which docs/stack.schema.json describes. No message quotes a value, since it may be a secret.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::json;
use toml::{Table, Value};

use super::numbers::keep_as_written;
use crate::{
    cli::{analysis::as_setting, config::parse_toml, connection::CONNECTION_KEYS},
    input,
    model::{Error, Result, SETTINGS, SettingScope, Settings, shorten},
};

const MOST_JOBS: usize = 200;
const LONGEST_NAME: usize = 64;
const JOB_KEYS: [&str; 10] = [
    "file",
    "after",
    "analysis",
    "var",
    "var_file",
    "show_var",
    "namespace",
    "region",
    "connection",
    "allow_ungated",
];

#[derive(Default)]
pub struct StackFile {
    /// Whether the file says `on_failure = "revert"`.
    pub reverts: bool,
    pub jobs: BTreeMap<String, Entry>,
    /// The values of each named connection. Their keys are among `CONNECTION_KEYS`.
    pub connections: BTreeMap<String, BTreeMap<String, String>>,
}

/// One `[jobs.NAME]` table.
#[derive(Clone, Default)]
pub struct Entry {
    pub file: PathBuf,
    pub after: Vec<String>,
    /// The job's HCL variables, each as `NAME=VALUE`.
    pub variables: Vec<String>,
    pub variable_files: Vec<PathBuf>,
    /// The variables whose values may be printed, as with `--show-var`.
    pub shown: Vec<String>,
    pub namespace: Option<String>,
    pub region: Option<String>,
    pub connection: Option<String>,
    pub allows_ungated: bool,
    pub settings: Settings,
}

/// A TOML value with its full dotted key, such as `jobs.api.file`, which error messages name.
struct Field<'a>(String, &'a Value);

impl StackFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = input::read(path, "stack file", input::SMALL)?;
        let mut table = parse_toml(&text, path)?;
        // Fall back to `.`, so that a job file named `-` becomes `./-` and is not taken for stdin.
        let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        keep_as_written(&mut table, &text)
            .and_then(|()| Self::parse(&table, folder))
            .map_err(|error| in_file(path, error))
    }

    fn parse(table: &Table, folder: &Path) -> Result<Self> {
        let (mut stack, mut shared) = (Self::default(), Settings::default());
        for (key, value) in table {
            let field = Field(key.clone(), value);
            match key.as_str() {
                "on_failure" if value.as_str() == Some("stop") => {}
                "on_failure" if value.as_str() == Some("revert") => stack.reverts = true,
                "on_failure" => return Err(field.expected("\"stop\" or \"revert\"")),
                "jobs" => {
                    for (name, job) in field.named()? {
                        stack.jobs.insert(name.clone(), Entry::parse(&job, folder)?);
                    }
                }
                "connections" => {
                    for (name, connection) in field.named()? {
                        stack.connections.insert(name.clone(), parse_connection(&connection, folder)?);
                    }
                }
                _ => shared.0.extend([field.setting(key, &["jobs", "connections"])?]),
            }
        }
        stack.jobs.values_mut().for_each(|entry| entry.settings = entry.settings.over(shared.clone()));
        if !(1..=MOST_JOBS).contains(&stack.jobs.len()) {
            return Err(Error::usage(format!(
                "it has {} jobs, but a stack must have 1 to {MOST_JOBS}",
                stack.jobs.len()
            ))
            .hint("give each job a table such as [jobs.api], with its file"));
        }
        for (name, entry) in &stack.jobs {
            if let Some(missing) = entry.connection.as_ref().filter(|it| !stack.connections.contains_key(*it))
            {
                return Err(Error::usage(format!(
                    "jobs.{name}.connection names \"{missing}\", which is not a connection in this file"
                ))
                .hint(format!("add a table [connections.{missing}]")));
            }
        }
        Ok(stack)
    }
}

pub fn in_file(path: &Path, error: Error) -> Error {
    Error { message: format!("{}: {error}", path.display()), ..error }
}

impl Entry {
    fn parse(job: &Field<'_>, folder: &Path) -> Result<Self> {
        let mut entry = Self::default();
        for (key, field) in job.fields()? {
            match key.as_str() {
                "file" => entry.file = folder.join(field.text()?),
                "after" => entry.after = field.texts()?,
                "analysis" => entry.settings.0.extend(as_setting(&folder.join(field.text()?))?.0),
                "var" => entry.variables = field.assignments()?,
                "var_file" => {
                    entry.variable_files = field.texts()?.iter().map(|name| folder.join(name)).collect()
                }
                "show_var" => entry.shown = field.texts()?,
                "namespace" => entry.namespace = Some(field.text()?),
                "region" => entry.region = Some(field.text()?),
                "connection" => entry.connection = Some(field.text()?),
                "allow_ungated" => {
                    entry.allows_ungated = field.1.as_bool().ok_or_else(|| field.expected("true or false"))?
                }
                _ => entry.settings.0.extend([field.setting(key, &JOB_KEYS)?]),
            }
        }
        match entry.file.as_os_str().is_empty() {
            true => Err(Error::usage(format!("{}.file is missing", job.0))
                .hint("name the job's file, relative to this one")),
            false => Ok(entry),
        }
    }
}

fn parse_connection(connection: &Field<'_>, folder: &Path) -> Result<BTreeMap<String, String>> {
    let value = |(key, field): (&String, Field<'_>)| {
        if !CONNECTION_KEYS.contains(&key.as_str()) {
            return Err(field.unknown(CONNECTION_KEYS));
        }
        let is_path = ["_file", "_cert", "_key"].iter().any(|end| key.ends_with(end));
        field
            .text()
            .map(|text| (key.clone(), if is_path { folder.join(text).display().to_string() } else { text }))
    };
    connection.fields()?.into_iter().map(value).collect()
}

impl<'a> Field<'a> {
    fn fields(&self) -> Result<Vec<(&'a String, Self)>> {
        let table = self.1.as_table().ok_or_else(|| self.expected("a table"))?;
        Ok(table
            .iter()
            .map(|(key, value)| (key, Self(format!("{}.{}", self.0, shorten(key, LONGEST_NAME)), value)))
            .collect())
    }

    /// The fields of a table whose keys the user chooses, such as `jobs`. Only short, plain names are allowed, because
    /// they are printed in lists and at the start of lines.
    fn named(&self) -> Result<Vec<(&'a String, Self)>> {
        let fields = self.fields()?;
        let is_name = |name: &str| {
            (1..=LONGEST_NAME).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match fields.iter().find(|(name, _)| !is_name(name)) {
            Some((_, field)) => Err(Error::usage(format!("{} is not a valid name", field.0))
                .hint(format!("use up to {LONGEST_NAME} letters, digits, dots, hyphens and underscores"))),
            None => Ok(fields),
        }
    }

    /// Reads this field as a setting, and returns its name and value. `others` are the table's keys that are not
    /// settings, which the error for an unknown key lists too.
    fn setting(&self, key: &str, others: &[&'a str]) -> Result<(String, String)> {
        let settings = || SETTINGS.iter().filter(|setting| setting.scope <= SettingScope::Submitting);
        let setting = settings().find(|setting| setting.name == key).ok_or_else(|| {
            self.unknown(others.iter().copied().chain(settings().map(|setting| setting.name)))
        })?;
        let text = match self.1 {
            Value::Array(_) if setting.is_list() => self.texts()?.join(","),
            value => scalar(value).ok_or_else(|| self.expected("one value"))?,
        };
        setting.check(text.trim()).map_err(|why| self.expected(why.trim_start_matches("expected ")))?;
        Ok((key.into(), text))
    }

    fn text(&self) -> Result<String> {
        self.1
            .as_str()
            .filter(|text| !text.trim().is_empty())
            .map(String::from)
            .ok_or_else(|| self.expected("some text"))
    }

    fn texts(&self) -> Result<Vec<String>> {
        let items = self.1.as_array().map_or(std::slice::from_ref(self.1), Vec::as_slice);
        let texts: Option<Vec<String>> = items.iter().map(|item| item.as_str().map(String::from)).collect();
        texts.ok_or_else(|| self.expected("text, or a list of texts"))
    }

    /// Reads a table or a list of variables, and returns each as `NAME=VALUE`, the form that `--var` takes.
    fn assignments(&self) -> Result<Vec<String>> {
        let Some(table) = self.1.as_table() else {
            let texts = self.texts().ok().filter(|texts| texts.iter().all(|text| text.contains('=')));
            return texts.ok_or_else(|| self.expected("a table of values, or a list of NAME=VALUE"));
        };
        let text = |value: &Value| scalar(value).unwrap_or_else(|| json!(value).to_string());
        Ok(table.iter().map(|(name, value)| format!("{name}={}", text(value))).collect())
    }

    fn expected(&self, what: &str) -> Error {
        Error::usage(format!("{} should be {what}", self.0)).hint("correct that key")
    }

    fn unknown(&self, known: impl IntoIterator<Item = &'a str>) -> Error {
        Error::usage(format!("{} is not a known key", self.0))
            .hint(format!("the keys here are: {}", Vec::from_iter(known).join(", ")))
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Some(json!(value).to_string()),
        Value::Datetime(_) | Value::Array(_) | Value::Table(_) => None,
    }
}

#[test]
fn the_schema_has_exactly_the_keys_that_are_read() {
    let schema: serde_json::Value =
        serde_json::from_str(include_str!("../../../docs/stack.schema.json")).unwrap();
    let keys =
        |name: &str| Vec::from_iter(schema["$defs"][name]["properties"].as_object().unwrap().keys().cloned());
    let sorted = |keys: Vec<&str>| {
        Vec::from_iter(std::collections::BTreeSet::from_iter(keys).into_iter().map(String::from))
    };
    let settings = SETTINGS
        .iter()
        .filter(|setting| setting.scope <= SettingScope::Submitting)
        .map(|setting| setting.name);
    assert_eq!(keys("job"), sorted(JOB_KEYS.into_iter().chain(["on_failure"]).collect()));
    assert_eq!(keys("settings"), sorted(settings.filter(|name| *name != "on_failure").collect()));
    assert_eq!(keys("connection"), sorted(CONNECTION_KEYS.into()));
}

#[test]
fn a_setting_at_the_top_is_for_every_job_that_does_not_have_its_own() {
    let parse = |text: &str| StackFile::parse(&text.parse().unwrap(), Path::new("."));
    let stack = parse("steps = '1,25%'\n[jobs.a]\nfile = 'a'\n[jobs.b]\nfile = 'b'\nsteps = 'none'").unwrap();
    assert_eq!(["a", "b"].map(|job| stack.jobs[job].settings.0["steps"].as_str()), ["1,25%", "none"]);
    assert!(parse("steps = 0").is_err_and(|error| error.message.starts_with("steps should be sizes")));
}

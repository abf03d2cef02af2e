//! From a job file, in any of the forms that people keep, to a job.

mod envsubst;
mod escape;
mod hcl;
mod json;
mod lexer;
mod outline;
mod survey;
mod text;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde_json::{Value, json};

pub use self::variables::values_in_file;
use self::{survey::Survey, variables::Variables};
use super::{Nomad, preview::Change, spec::Job};
use crate::{
    input,
    model::{Error, Result, Secrets},
};

/// Where a job and its values come from.
#[derive(Default)]
pub struct JobInput {
    /// `-` is stdin.
    pub path: PathBuf,
    /// Each is `NAME=VALUE`.
    pub variables: Vec<String>,
    pub variable_files: Vec<PathBuf>,
    /// `shared_variables` and `shared_files` are given to several jobs at once. They apply only to the variables that
    /// this job declares, and override `variables` and `variable_files`.
    pub shared_variables: Vec<String>,
    pub shared_files: Vec<PathBuf>,
    /// The names to substitute. An empty list stands for all that are set.
    pub envsubst: Option<Vec<String>>,
    pub environment: BTreeMap<String, String>,
    /// A value for a variable that the job does not declare is an error.
    pub is_strict: bool,
    /// The variables and placeholders whose values are no secret.
    pub shown: Vec<String>,
}

pub struct JobFile {
    name: String,
    /// The file as it was read, before environment variables were substituted.
    source: String,
    /// The file after substitution.
    text: String,
    /// The job, if the file holds it in the API's form.
    json: Option<Value>,
    survey: Survey,
    variables: Variables,
    /// The environment variables that were substituted.
    pub substituted: Vec<String>,
    /// The shared variables that the job does not declare.
    pub unused: BTreeSet<String>,
    /// The secret values that came from outside the file, however short.
    hidden: Vec<String>,
    /// The values that came from outside the file and are no secret.
    shown: Vec<String>,
    /// True if no variable or placeholder is a secret.
    is_public: bool,
    secrets: Secrets,
}

impl JobFile {
    /// Does all that can be done without Nomad. The values of variables are added to `secrets`.
    pub fn read(input: &JobInput, secrets: &Secrets) -> Result<Self> {
        let (name, source) = input::read_or_stdin(&input.path, "job file", input::LARGE)?;
        if source.trim().is_empty() {
            return Err(Error::usage(format!("{name}:1: the job file is empty"))
                .hint("give a Nomad job in HCL or JSON"));
        }
        let is_secret = |name: &String| !input.shown.contains(name);
        let (text, filled) = match &input.envsubst {
            Some(names) => {
                text::refuse_oversize(&name, &source)?;
                envsubst::substitute(&source, names, &input.environment, json::is_json(&source))?
            }
            None => (source.clone(), BTreeMap::new()),
        };
        filled.iter().filter(|(name, _)| is_secret(name)).for_each(|(_, value)| secrets.add(value));
        text::refuse_oversize(&name, &text)?;
        let json = json::parse(&name, &text).map_err(|error| text::blame_template(error, &name, &source))?;
        let survey = json.is_none().then(|| Survey::of(&text));
        let (variables, unused) = Variables::collect(input, survey.as_ref())?;
        let substituted: Vec<String> = filled.keys().cloned().collect();
        let is_public = !substituted.iter().chain(variables.names()).any(is_secret);
        let (mut hidden, mut shown) = (Vec::new(), Vec::new());
        for (name, value) in filled.into_iter().chain(variables.values()) {
            if is_secret(&name) { &mut hidden } else { &mut shown }.push(value);
        }
        hidden.iter().for_each(|value| secrets.add(value));
        let survey = survey.unwrap_or_default();
        Ok(Self {
            name,
            source,
            text,
            json,
            survey,
            variables,
            substituted,
            unused,
            hidden,
            shown,
            is_public,
            secrets: secrets.clone(),
        })
    }

    /// Whether the job takes a value by this name.
    pub fn takes(&self, name: &String) -> bool {
        self.substituted.contains(name)
            || self.survey.variables.as_ref().is_some_and(|all| all.contains_key(name))
    }

    pub async fn parse(&self, nomad: &Nomad) -> Result<Job> {
        let raw = match &self.json {
            Some(job) => job.clone(),
            None => self
                .parse_hcl(nomad)
                .await
                .map_err(|error| text::blame_template(error, &self.name, &self.source))?,
        };
        let job = Job::new(raw)
            .map_err(|cause| Error::usage(format!("{}: {cause}", self.name)).hint("correct that field"))?;
        if job.spec.id.is_empty() || job.spec.task_groups.is_empty() {
            let missing = if job.spec.id.is_empty() { "ID" } else { "task group" };
            return Err(Error::usage(format!("{}:1: the job has no {missing}", self.name))
                .hint("give a whole Nomad job"));
        }
        Ok(job)
    }

    /// What Nomad's UI shows as the job's source. The UI can submit that source again, so it must be complete. It is
    /// therefore `None` if the job takes a secret or reads local files.
    pub fn submission(&self) -> Option<Value> {
        let format = if self.json.is_some() { "json" } else { "hcl2" };
        (self.is_public && self.survey.file_function.is_none())
            .then(|| json!({"Source": self.text, "Format": format, "Variables": self.variables.as_file()}))
    }

    /// Whether a preview may show both values of a change. The old value is taken to be as safe as the new one, since
    /// it came the same way. A removed value is hidden, since nothing is known of where it came from.
    pub fn may_show(&self, change: &Change) -> bool {
        change.new.as_ref().is_some_and(|new| self.is_safe(new))
    }

    /// Whether a value in a plan can be shown without giving away a secret. A function can turn a secret into anything,
    /// so text is safe only if it is spelled out by the file and the values that are no secret. Numbers and booleans
    /// need not be spelled out, since Nomad writes durations and defaults that way.
    fn is_safe(&self, value: &str) -> bool {
        let is_in = |secret: &String| secret == value || secret.len() > 3 && value.contains(secret);
        let is_spelled_out = || {
            let parts = self.shown.iter().filter(|part| !part.is_empty());
            let rest = parts.fold(value.to_owned(), |rest, part| rest.replace(part, "\0"));
            rest.split('\0').all(|piece| self.source.contains(piece)) || self.source.contains(value)
        };
        let is_plain = value.parse::<u64>().is_ok() || value.parse::<bool>().is_ok();
        self.hidden.is_empty() || (is_plain || is_spelled_out()) && !self.hidden.iter().any(is_in)
    }
}

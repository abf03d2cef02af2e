//! From a job file, in any of the forms that people keep, to a job.

mod envsubst;
mod escape;
mod hcl;
mod json;
mod text;
mod variables;

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::{Value, json};

use self::variables::Variables;
use super::{Nomad, spec::Job};
use crate::{
    model::{Error, Result, Secrets},
    platform,
};

/// Where a job and its values come from.
#[derive(Default)]
pub struct JobInput {
    /// `-` is stdin.
    pub path: PathBuf,
    /// Each is `NAME=VALUE`.
    pub variables: Vec<String>,
    pub variable_files: Vec<PathBuf>,
    /// The names to substitute. An empty list stands for all that are set.
    pub envsubst: Option<Vec<String>>,
    pub environment: BTreeMap<String, String>,
}

pub struct JobFile {
    name: String,
    /// As it was read, before substitution.
    pub(super) source: String,
    text: String,
    /// The job, if the file holds it in the API's form.
    json: Option<Value>,
    variables: Variables,
    /// The environment variables that were substituted.
    pub substituted: Vec<String>,
    /// Every value that came from outside the file, however short.
    pub(super) values: Vec<String>,
}

impl JobFile {
    /// Does all that can be done without Nomad. The values of variables are added to `secrets`.
    pub fn read(input: &JobInput, secrets: &Secrets) -> Result<Self> {
        let (name, source) = platform::input::read(&input.path, "job file")?;
        if source.trim().is_empty() {
            return Err(Error::usage(format!("{name}:1: the job file is empty"))
                .hint("give a Nomad job in HCL or JSON"));
        }
        let (text, filled) = match &input.envsubst {
            Some(names) => envsubst::substitute(&source, names, &input.environment, json::is_json(&source))?,
            None => (source.clone(), BTreeMap::new()),
        };
        let (substituted, mut values): (Vec<String>, Vec<String>) = filled.into_iter().unzip();
        values.iter().for_each(|value| secrets.add(value));
        text::refuse_deep_nesting(&name, &text)?;
        let json = json::parse(&name, &text).map_err(|error| text::blame_template(error, &name, &source))?;
        let variables = Variables::collect(input, &text, json.is_some())?;
        values.extend(variables.values());
        values.iter().for_each(|value| secrets.add(value));
        Ok(Self { name, source, text, json, variables, substituted, values })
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

    /// What Nomad's UI shows as the job's source. It holds no values from outside the file.
    pub(super) fn submission(&self) -> Value {
        json!({"Source": self.source, "Format": if self.json.is_some() { "json" } else { "hcl2" }})
    }
}

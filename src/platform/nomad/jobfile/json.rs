//! Jobs in the API's JSON form.

use serde_json::Value;

use crate::{
    model::{Error, Result},
    platform::nomad::spec::groups_mut,
};

/// The keys that sluicegate reads or writes when it borrows a job. Nomad accepts keys in any case, so they are changed
/// to this spelling. Otherwise the file's `healthcheck` could overrule sluicegate's `HealthCheck`.
const KEYS: [&str; 15] = [
    "ID",
    "Name",
    "Type",
    "TaskGroups",
    "Count",
    "Update",
    "Stagger",
    "MaxParallel",
    "HealthCheck",
    "MinHealthyTime",
    "HealthyDeadline",
    "ProgressDeadline",
    "AutoRevert",
    "AutoPromote",
    "Canary",
];

pub fn is_json(text: &str) -> bool {
    text.trim_start().strip_prefix('{').is_some_and(|rest| !rest.starts_with('{'))
}

/// The job, if the text is in the API's JSON form. `None` for HCL, in its native or its JSON syntax.
pub fn parse(name: &str, text: &str) -> Result<Option<Value>> {
    if !is_json(text) {
        return Ok(None);
    }
    let mut file: Value = serde_json::from_str(text).map_err(|error| syntax_error(name, &error))?;
    let wrapper = ["Job", "job"].into_iter().find(|key| file.get(key).is_some());
    let mut job = wrapper.map(|key| file[key].take()).unwrap_or(file);
    respell(&mut job);
    if wrapper == Some("job") && job.get("TaskGroups").is_none() {
        return Ok(None);
    }
    job.get_mut("Update").into_iter().for_each(respell);
    job.get_mut("TaskGroups").and_then(Value::as_array_mut).into_iter().flatten().for_each(respell);
    groups_mut(&mut job).filter_map(|group| group.get_mut("Update")).for_each(respell);
    // `nomad job inspect` includes the tag of the version it shows, which no other version may have.
    job.as_object_mut().map(|fields| fields.remove("VersionTag"));
    Ok(Some(job))
}

pub fn syntax_error(name: &str, error: &serde_json::Error) -> Error {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    Error::usage(format!("{name}:{}:{}: invalid JSON: {cause}", error.line(), error.column()))
        .hint("correct that line")
}

fn respell(object: &mut Value) {
    let Some(fields) = object.as_object_mut() else { return };
    let spelling = |key: String| {
        KEYS.iter().find(|ours| ours.eq_ignore_ascii_case(&key)).map_or(key, |ours| (*ours).into())
    };
    *fields = std::mem::take(fields).into_iter().map(|(key, value)| (spelling(key), value)).collect();
}

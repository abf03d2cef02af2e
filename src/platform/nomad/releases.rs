//! Earlier versions of a job: reading one as its file was, and the tags that keep Nomad from dropping it.

use serde_json::{Value, json};

use super::{
    Nomad,
    preview::Change,
    spec::{Job, Spec},
    stored::no_longer_kept,
};
use crate::{
    http::Request,
    model::{Borrowed, Result, Tag},
};

const FIRST_WITH_TAGS: (u32, u32) = (1, 9);
/// A tag is ours only if it has both.
const PREFIX: &str = "sluicegate-";
const DESCRIPTION: &str = "Kept for sluicegate rollback";

pub struct Earlier {
    pub job: Job,
    /// The text that Nomad's UI shows.
    pub source: Option<Value>,
    /// It and the current version have such a text and no variables, so neither was given a secret.
    is_public: bool,
}

impl Earlier {
    pub fn may_show(&self, Change { field, old, new }: &Change) -> bool {
        let is_plain = |value: &String| value.parse::<u64>().is_ok() || value.parse::<bool>().is_ok();
        let is_free_text = ["Env[", "Meta[", "Config."].iter().any(|part| field.contains(part));
        self.is_public || !is_free_text && old.iter().chain(new).all(is_plain)
    }
}

impl Job {
    pub(super) fn tag(&self) -> Option<Tag> {
        let tag = self.raw["VersionTag"].as_object()?;
        let number = tag.get("Name").and_then(|name| name.as_str()?.strip_prefix(PREFIX)?.parse().ok());
        let is_described = tag.get("Description").is_some_and(|text| text == DESCRIPTION);
        Some(number.filter(|_| is_described).map_or(Tag::Other, Tag::Ours))
    }
}

fn is_whole_job(source: &Value) -> bool {
    source["Source"] != ""
        && source["Variables"].as_str().is_none_or(|file| file.trim().is_empty())
        && source["VariableFlags"].as_object().is_none_or(|flags| flags.is_empty())
}

impl Nomad {
    /// `own` replaces any values that are still borrowed in that version.
    pub async fn earlier(&self, id: &str, version: u64, own: Option<&Borrowed>) -> Result<Earlier> {
        let versions = self.versions(id).await?;
        let job =
            versions.iter().find(|job| job.spec.version == version).ok_or_else(|| no_longer_kept(version))?;
        let current = versions.first().map_or(version, |current| current.spec.version);
        let (source, of_current) = tokio::join!(self.source_of(id, version), self.source_of(id, current));
        let is_public =
            [&source, &of_current].into_iter().all(|source| source.as_ref().is_some_and(is_whole_job));
        Ok(Earlier { job: job.without_temporary().restored(own), source, is_public })
    }

    /// Why this job's versions cannot be tagged. The servers must have been listed.
    pub(super) fn lacks_tags(&self, job: &Spec) -> Option<String> {
        let why = match self.oldest_release() {
            Some(release) if release < FIRST_WITH_TAGS => "before 1.9 Nomad has no version tags",
            _ if job.id.contains('/') => "Nomad cannot tag a job that has a slash in its ID",
            _ => return None,
        };
        Some(format!("{why}, so it keeps six versions by default, and each release takes two to four"))
    }

    /// See `PlatformCommand::Tag`.
    pub(super) async fn retag(&self, id: &str, add: &[(u64, u64)], remove: &[u64]) -> Result<()> {
        let name = |number: &u64| format!("{PREFIX}{number}");
        let tag = |(number, version): &(u64, u64)| {
            let body = json!({"Version": version, "Description": DESCRIPTION});
            self.put(&["job", id, "versions", &name(number), "tag"], body)
        };
        let untag =
            |number: &u64| self.scoped(Request::delete(&["job", id, "versions", &name(number), "tag"]));
        // Removing a tag makes Nomad drop a version, which must not be one that is yet to get its own.
        for request in add.iter().map(tag).chain(remove.iter().map(untag)).collect::<Vec<Request>>() {
            self.http.send(request).await.map_err(|error| self.lacks(error, "submit-job"))?;
        }
        Ok(())
    }
}

#[test]
fn a_source_that_came_with_variables_may_have_been_given_a_secret() {
    let source =
        |file: &str, flags: Value| json!({"Source": "job", "Variables": file, "VariableFlags": flags});
    assert!(is_whole_job(&source("", Value::Null)) && is_whole_job(&source("", json!({}))));
    assert!(
        !is_whole_job(&source("key = 1", Value::Null)) && !is_whole_job(&source("", json!({"key": "1"})))
    );
}

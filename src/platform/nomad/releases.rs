//! Earlier versions of a job: reading one as its file was, and the tags that keep Nomad from dropping it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Nomad,
    preview::Change,
    spec::{Job, Spec, list},
    stored::no_longer_kept,
    variables::Submitted,
};
use crate::{
    http::Request,
    model::{Borrowed, Key, Result, Tag},
    platform::difference::images,
};

const FIRST_WITH_TAGS: (u32, u32) = (1, 9);
/// A version tag counts as sluicegate's only if its name has this prefix and its description is `DESCRIPTION`.
const PREFIX: &str = "sluicegate-";
const DESCRIPTION: &str = "Kept for sluicegate rollback";

/// An earlier version of a job, ready for a rollback, with what output must hide of it.
pub struct Earlier {
    pub job: Job,
    /// The text that Nomad's UI shows.
    pub source: Option<Value>,
    /// The values in this version and in the current one that may have come from variables.
    pub secrets: BTreeSet<String>,
    /// The names that the user asked to show, and that neither version has.
    pub unknown_names: Vec<String>,
    /// The values of the variables and keys that the user asked to show.
    shown: Vec<String>,
    /// Whether both versions are known to have been given no secret variable.
    is_public: bool,
}

impl Earlier {
    pub fn may_show(&self, Change { field, old, new }: &Change) -> bool {
        let is_free_text = ["Env[", "Meta[", "Config."].iter().any(|part| field.contains(part));
        let is_plain = |value: &String| value.parse::<u64>().is_ok() || value.parse::<bool>().is_ok();
        let is_safe = |value: &String| self.shown.contains(value) || !is_free_text && is_plain(value);
        self.is_public || field.ends_with("Config.image") || old.iter().chain(new).all(is_safe)
    }
}

impl Job {
    pub(super) fn images(&self) -> Vec<String> {
        let tasks = list(&self.raw["TaskGroups"]).flat_map(|group| list(&group["Tasks"]));
        images(tasks.map(|task| &task["Config"]["image"]))
    }

    pub(super) fn tag(&self) -> Option<Tag> {
        let tag = self.raw["VersionTag"].as_object()?;
        let number = tag.get("Name").and_then(|name| name.as_str()?.strip_prefix(PREFIX)?.parse().ok());
        let is_described = tag.get("Description").is_some_and(|text| text == DESCRIPTION);
        Some(number.filter(|_| is_described).map_or(Tag::Other, Tag::Ours))
    }
}

impl Nomad {
    /// Reads an earlier version without its temporary values. If that version is borrowed, `own` has the `update`
    /// values to put back. `shown` names the variables and keys whose values are no secret.
    pub async fn earlier(
        &self,
        id: &str,
        version: u64,
        own: Option<&Borrowed>,
        shown: &[String],
    ) -> Result<Earlier> {
        let versions = self.versions(id).await?;
        let job =
            versions.iter().find(|job| job.spec.version == version).ok_or_else(|| no_longer_kept(version))?;
        let current = versions.first().unwrap_or(job);
        let (source, of_current) =
            tokio::join!(self.source_of(id, version), self.source_of(id, current.spec.version));
        let (then, now) =
            (Submitted::new(job, source.as_ref()), Submitted::new(current, of_current.as_ref()));
        let values_of = |names: &[String]| [then.values_of(names), now.values_of(names)].concat();
        Ok(Earlier {
            job: job.without_temporary().restored(own),
            secrets: &then.secrets(&now, shown) | &now.secrets(&then, shown),
            unknown_names: shown
                .chunks(1)
                .filter(|name| values_of(name).is_empty())
                .flatten()
                .cloned()
                .collect(),
            shown: values_of(shown),
            is_public: then.is_public(shown) && now.is_public(shown),
            source: source.clone(),
        })
    }

    /// The stopped jobs, each with when it was stopped, for `Platform::stopped`. That time is `SubmitTime`, which Nomad
    /// sets anew when a job is stopped.
    pub(super) async fn stopped_jobs(&self) -> Result<Vec<(Key, Timestamp)>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Listed {
            #[serde(rename = "ID")]
            id: String,
            namespace: String,
            submit_time: i64,
        }
        self.servers().await?;
        if self.oldest_release().is_some_and(|release| release < FIRST_WITH_TAGS) {
            return Ok(Vec::new());
        }
        // Unlike `/v1/jobs`, this endpoint needs no right beyond those that gating needs.
        let request = self.get(&["jobs", "statuses"]).with("filter", Some("Stop == true"));
        let listed: Vec<Listed> =
            self.http.read(request).await.map_err(|error| self.lacks(error, "read-job"))?;
        let region = self.region_name().await?;
        let stopped = |Listed { id, namespace, submit_time }| {
            let since = Timestamp::from_nanosecond(i128::from(submit_time)).ok()?;
            Some((["nomad".into(), region.clone(), namespace, id], since))
        };
        Ok(listed.into_iter().filter_map(stopped).collect())
    }

    /// Why this job's versions cannot be tagged, or `None` if they can. `servers` must have been called first.
    pub(super) fn lacks_tags(&self, job: &Spec) -> Option<String> {
        let why = match self.oldest_release() {
            Some(release) if release < FIRST_WITH_TAGS => "before 1.9 Nomad has no version tags",
            _ if job.id.contains('/') => "Nomad cannot tag a job that has a slash in its ID",
            _ => return None,
        };
        Some(format!(
            "{why}, so a rollback can reach only the versions that Nomad still has: six by default, of which each deploy uses two to four"
        ))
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
        // Tags are added first. Removing a tag makes Nomad drop a version, which could be one that is still to be
        // tagged.
        for request in add.iter().map(tag).chain(remove.iter().map(untag)).collect::<Vec<Request>>() {
            match self.http.send(request).await {
                // Someone else has just removed that tag.
                Err(error) if error.body().contains("not found on job") => {}
                reply => drop(reply.map_err(|error| self.lacks(error, "submit-job"))?),
            }
        }
        Ok(())
    }
}

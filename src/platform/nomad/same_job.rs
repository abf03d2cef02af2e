//! Decides whether two jobs are the same. No other module does.
//!
//! The server fills in defaults and adds fields of its own, so a file never equals the job that is read back. Only the
//! server can compare the two, which it does in a plan.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Nomad,
    history::History,
    spec::{Group, Job, SECOND, groups_mut, list},
    wire::Plan,
};
use crate::model::{Content, ErrorKind, Result};

/// No job has this ID, so that a plan for it lists every field.
const NO_JOB: &str = "sluicegate-fingerprint";
const BOOKKEEPING: [&str; 7] =
    ["Version", "VersionTag", "Stable", "Status", "StatusDescription", "SubmitTime", "NomadTokenID"];

impl Job {
    /// A digest and the counts, for comparing two stored versions. The digest leaves out what sluicegate changes for a
    /// rollout, and what the server adds.
    pub fn content(&self) -> Content {
        // `stagger` is rounded, so that the nanosecond by which `Job::nudged` moves it does not count as a change.
        let plain = self.without_temporary().with_updates(|_, update| {
            (update.max_parallel, update.canary, update.stagger) =
                (1, 0, update.stagger.saturating_add(2) / 1000);
        });
        let mut raw = plain.to_borrowed().raw;
        if let Some(fields) = raw.as_object_mut() {
            // The server derives `Update` from the groups' own.
            fields.retain(|key, _| {
                key != "Update" && !BOOKKEEPING.contains(&key.as_str()) && !key.ends_with("Index")
            });
        }
        for group in groups_mut(&mut raw) {
            group.remove("Count");
            if let Some(scaling) = group.get_mut("Scaling").and_then(Value::as_object_mut) {
                scaling.retain(|key, _| key != "ID" && !key.ends_with("Index"));
            }
            if let Some(constraints) = group.get_mut("Constraints").and_then(Value::as_array_mut) {
                constraints.sort_by_key(Value::to_string);
                constraints.dedup();
            }
        }
        Content {
            digest: digest(&raw),
            counts: plain.spec.task_groups.iter().map(Group::own_count).collect(),
        }
    }

    /// A job that was read back, without what the server would add to it a second time.
    pub fn for_submission(&self) -> Self {
        let mut job = self.clone();
        if let Some(fields) = job.raw.as_object_mut() {
            fields.remove("VersionTag");
        }
        if job.raw["JobModifyIndex"].as_u64() > Some(0) {
            for group in groups_mut(&mut job.raw).filter(|group| has_identity(group)) {
                if let Some(constraints) = group.get_mut("Constraints").and_then(Value::as_array_mut) {
                    let added = constraints.iter().rposition(is_for_identities);
                    added.map(|position| constraints.remove(position));
                }
            }
        }
        job
    }

    /// Whether the server has added something to this stored job that makes a plan report a change, even for the job's
    /// own file.
    fn has_additions(&self) -> bool {
        self.raw["TaskGroups"].as_array().into_iter().flatten().any(|group| {
            let constraints = group["Constraints"].as_array().into_iter().flatten();
            group["Scaling"]["CreateIndex"].as_u64() > Some(0)
                || constraints.filter(|rule| is_for_identities(rule)).count() > 1
        })
    }

    /// The fields that a plan's diff leaves out in some Nomad release, with the server's defaults filled in. `stagger`
    /// is left out too, and `has_staggers_of` compares it.
    fn unlisted(&self) -> Value {
        let spread = json!({"Attribute": "", "Weight": 50, "SpreadTarget": []});
        let migrate = json!({"MaxParallel": 1, "HealthCheck": "checks", "MinHealthyTime": 10 * SECOND, "HealthyDeadline": 300 * SECOND});
        let mount = json!({"Volume": "", "Destination": "", "ReadOnly": false, "PropagationMode": "private"});
        let plugin = json!({"ID": "", "Type": "", "MountDir": "/csi", "StagePublishBaseDir": "/local/csi", "HealthTimeout": 30 * SECOND});
        let each = |items: &Value, defaults: &Value| {
            Value::from_iter(list(items).map(|item| filled(item, defaults)))
        };
        let task = |task: &Value| {
            let lifecycle = filled(&task["Lifecycle"], &json!({"Hook": "", "Sidecar": false}));
            json!([lifecycle, each(&task["VolumeMounts"], &mount), filled(&task["CSIPluginConfig"], &plugin)])
        };
        let groups = list(&self.raw["TaskGroups"]).map(|group| {
            let tasks = Value::from_iter(list(&group["Tasks"]).map(task));
            json!([each(&group["Spreads"], &spread), filled(&group["Migrate"], &migrate), tasks])
        });
        json!([each(&self.raw["Spreads"], &spread), groups.collect::<Value>()])
    }

    /// Whether the two are alike in all that a plan does not list.
    fn agrees_with(&self, other: &Self) -> bool {
        self.unlisted() == other.unlisted() && self.has_staggers_of(other)
    }

    pub fn has_staggers_of(&self, other: &Self) -> bool {
        let staggers =
            |job: &Self| Vec::from_iter(job.spec.task_groups.iter().map(|group| group.update.stagger));
        staggers(self) == staggers(other)
    }
}

/// The fields of `defaults`, each with the value that `object` gives it if it gives one.
fn filled(object: &Value, defaults: &Value) -> Value {
    let field = |(key, default): (&String, &Value)| {
        (
            key.clone(),
            Some(&object[key]).filter(|value| !value.is_null() && *value != "").unwrap_or(default).clone(),
        )
    };
    defaults.as_object().into_iter().flatten().map(field).collect()
}

impl Nomad {
    /// The job's fingerprint, or `None` if Nomad refuses to plan it, as an admission rule may under the ID `NO_JOB`.
    pub(super) async fn fingerprint_if_allowed(&self, job: &Job) -> Result<Option<String>> {
        match self.fingerprint(job).await {
            Err(error) if error.kind == ErrorKind::Usage => Ok(None),
            fingerprint => fingerprint.map(Some),
        }
    }

    /// A digest of every field of the job as Nomad's plan lists them. A file and the version that it became have the
    /// same fingerprint.
    pub(super) async fn fingerprint(&self, job: &Job) -> Result<String> {
        let mut probe = job.for_submission();
        // The probe is marked as stopped, so that planning it costs the scheduler nothing.
        (probe.raw["Name"], probe.raw["ID"], probe.raw["Stop"]) =
            (json!(job.spec.name()), json!(NO_JOB), json!(true));
        probe.spec.id = NO_JOB.into();
        let mut fields = Vec::new();
        list_fields(&self.plan(&probe).await?.diff, "", &mut fields);
        fields.sort();
        fields.dedup();
        Ok(digest(&json!(fields)))
    }

    /// The stored version that is the same job as a file. Only two are considered: the current version, and the version
    /// that it undid, if it went back to an earlier job. `forms` are the file as it is and as it would be held, each
    /// with its plan.
    pub(super) async fn stored_as<'a>(
        &self,
        forms: [(&Job, &Plan); 2],
        fingerprint: Option<&str>,
        history: &'a History,
    ) -> Result<Option<&'a Job>> {
        let Some(current) = history.current() else { return Ok(None) };
        // With ACLs the stored job names the token that submitted it, so every plan updates it in place.
        let has_token = current.raw["NomadTokenID"].as_str().is_some_and(|token| !token.is_empty());
        let is_same = |(form, plan): &(&Job, &Plan)| {
            plan.changes_nothing() || has_token && plan.diff["Type"] == "None" && form.agrees_with(current)
        };
        if forms.iter().any(is_same) {
            return Ok(Some(current));
        }
        let (own, held) = (forms[0].0, forms[1].0);
        if current.spec.has_notes() {
            if self.was_given_temporary_values(current, [own, held]).await? {
                return Ok(Some(current));
            }
        } else if current.has_additions() {
            let stored = self.fingerprint(current).await?;
            for (form, _) in forms.iter().filter(|(form, _)| form.agrees_with(current)) {
                if self.fingerprint(form).await? == stored {
                    return Ok(Some(current));
                }
            }
        }
        let digest = current.content().digest;
        let earlier = history.versions.iter().map(|job| (job, job.content().digest));
        let earlier: Vec<(&Job, String)> = earlier.skip_while(|(_, other)| *other == digest).collect();
        if earlier.iter().all(|(_, other)| *other != digest) {
            return Ok(None);
        }
        // The undone job can have several versions: if it succeeded first, it was handed back and may have been scaled.
        for (undone, _) in earlier.iter().take_while(|(_, other)| *other == earlier[0].1) {
            let is_it = match undone.spec.has_notes() {
                true => self.was_given_temporary_values(undone, [own, held]).await?,
                false => match self.fingerprint(undone).await {
                    // Nomad no longer accepts that version, and it accepts this file.
                    Err(error) if error.kind == ErrorKind::Usage => false,
                    stored => Some(stored?.as_str()) == fingerprint && undone.unlisted() == own.unlisted(),
                },
            };
            if is_it {
                return Ok(Some(undone));
            }
        }
        Ok(None)
    }

    /// Whether `stored` is the file's job with temporary values added. `forms` are the file as it is and as it would be
    /// held. A delay step is compared with the first, since it keeps the file's own batch size and canaries.
    async fn was_given_temporary_values(&self, stored: &Job, forms: [&Job; 2]) -> Result<bool> {
        let form = forms[usize::from(!stored.spec.is_delay_step())].to_borrowed().nudged_like(stored);
        let plain = stored.without_temporary();
        if !form.agrees_with(&plain) {
            return Ok(false);
        }
        match tokio::try_join!(self.fingerprint(&plain), self.fingerprint(&form)) {
            Err(error) if error.kind == ErrorKind::Usage => Ok(false),
            both => both.map(|(stored, file)| stored == file),
        }
    }
}

/// Whether this is the constraint that Nomad, from 1.7 on, appends to a group with workload identities on each
/// submission.
fn is_for_identities(constraint: &Value) -> bool {
    constraint["LTarget"] == "${attr.nomad.version}" && constraint["RTarget"] == ">= 1.7.0-a"
}

fn has_identity(group: &serde_json::Map<String, Value>) -> bool {
    let has_one = |services: &Value| list(services).any(|service| service["Identity"].is_object());
    let field = |key: &str| group.get(key).unwrap_or(&Value::Null);
    has_one(field("Services"))
        || list(field("Tasks"))
            .any(|task| list(&task["Identities"]).next().is_some() || has_one(&task["Services"]))
}

/// Adds one line to `fields` for each object in a plan's diff. Tokens are left out, since the server does not store
/// them.
fn list_fields(diff: &Value, path: &str, fields: &mut Vec<String>) {
    let kept =
        list(&diff["Fields"]).filter(|field| field["Name"] != "VaultToken" && field["Name"] != "ConsulToken");
    let own: Vec<String> = kept.map(|field| format!("{}={}", field["Name"], field["New"])).collect();
    fields.push(format!("{path} {}", own.join(" ")));
    for item in ["Objects", "TaskGroups", "Tasks"].into_iter().flat_map(|key| list(&diff[key])) {
        list_fields(item, &format!("{path}/{}", item["Name"]), fields);
    }
}

fn digest(value: &Value) -> String {
    hex::encode(&Sha256::digest(value.to_string())[..8])
}

//! Sends a job to Nomad, to be planned or registered. Adds the tokens that go with it, and explains a refusal.

use std::collections::BTreeSet;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{
    Nomad,
    client::tidy,
    spec::{Job, list},
    wire::Plan,
};
use crate::{
    http::{Client, HttpError, patiently},
    model::{Error, Result},
};

/// The last release that takes a Consul or Vault token with a job.
const LAST_WITH_TOKENS: (u32, u32) = (1, 9);

/// The Consul and Vault tokens that older Nomad releases may want with a job. Nomad never stores them, so a hand-back
/// or a revert must send them again.
#[derive(Default)]
pub struct JobTokens {
    /// The Consul client whose token is sent.
    pub consul: Option<Client>,
    pub vault: Option<SecretString>,
}

/// What is sent beside the job when it is registered.
#[derive(Default)]
pub struct Extras {
    /// The text that Nomad's UI shows.
    pub source: Option<Value>,
    pub eval_priority: Option<u8>,
}

impl Nomad {
    /// Has Nomad validate and plan the job. That changes nothing, but needs the right to submit.
    pub(super) async fn plan(&self, job: &Job) -> Result<Plan> {
        // A plan would count a Consul token as a change, and does not check it.
        let body = json!({"Job": self.with_tokens(job, false), "Diff": true});
        let request = self.put(&["job", &job.spec.id, "plan"], body).with_a_job();
        patiently(|| self.http.call(request.clone())).await.map_err(|error| self.refusal(error))
    }

    /// Submits the job, and returns its new modify index. Nomad accepts it only if the current index is `over`, so that
    /// it never overwrites someone else's change.
    pub(super) async fn register(&self, job: &Job, over: u64, extras: &Extras) -> Result<u64> {
        let source = match &extras.source {
            // If a version has no source, Nomad gives it the source of version 0. Sending an empty source prevents
            // that, so one is sent unless version 0 is known to have none.
            None if over > 0 => {
                let has_none = matches!(self.read_source(&job.spec.id, 0).await, Ok(None));
                (!has_none).then(|| json!({"Source": "", "Format": "hcl2"}))
            }
            source => source.clone(),
        };
        let body = json!({
            "Job": self.with_tokens(job, true), "EnforceIndex": true, "JobModifyIndex": over,
            "Submission": source, "EvalPriority": extras.eval_priority,
        });
        let request = self.put(&["jobs"], body).with_a_job();
        match patiently(|| self.http.call::<Value>(request.clone())).await {
            Ok(reply) => Ok(reply["JobModifyIndex"].as_u64().unwrap_or_default()),
            Err(error) if error.says("Enforcing job modify index") => {
                Err(Error::changed_meanwhile(&job.spec.id))
            }
            Err(error) if error.is_transient() && !error.is_unreachable() => Err(Error::from(error).hint(
                "the job may have been submitted; if so, running the same command again goes on with it",
            )),
            Err(error)
                if error.says("Permission denied") && !job.volume_rules(self.namespace()).is_empty() =>
            {
                let rules = Vec::from_iter(job.volume_rules(self.namespace())).join(" ");
                Err(Error::unavailable("the Nomad token may not submit a job with these volumes or plugins")
                    .hint(format!("check NOMAD_TOKEN, and that its policy has submit-job and: {rules}")))
            }
            Err(error) => Err(self.refusal(error)),
        }
    }

    fn with_tokens(&self, job: &Job, is_for_good: bool) -> Value {
        let mut raw = job.raw.clone();
        let consul = self.tokens.consul.as_ref().filter(|_| is_for_good).and_then(Client::token);
        let vault = self.tokens.vault.clone().filter(|_| job.tasks().any(|task| task["Vault"].is_object()));
        let is_old = self.oldest_release().is_some_and(|release| release <= LAST_WITH_TOKENS);
        for (field, token) in [("ConsulToken", consul), ("VaultToken", vault)] {
            if let Some(token) = token.filter(|_| is_old && raw[field].as_str().is_none_or(str::is_empty)) {
                raw[field] = token.expose_secret().into();
            }
        }
        raw
    }

    /// The error for a token that a plan cannot use. Before Nomad 2.0.4, a plan looks its token up as a secret ID, even
    /// where ACLs are off.
    fn unplannable_token(&self) -> Error {
        let is_jwt = self.http.token().is_some_and(|token| token.expose_secret().split('.').count() == 3);
        match is_jwt {
            true => Error::unavailable(
                "the Nomad token is a workload identity, with which Nomad before 2.0.4 cannot plan a job, and sluicegate submits nothing without a plan",
            )
            .hint("set NOMAD_TOKEN to an ACL token with the same policy, or upgrade Nomad's servers"),
            false => Error::unavailable("the Nomad token does not look like a secret ID")
                .hint("set NOMAD_TOKEN to an ACL token's secret ID, or unset it if Nomad has no ACLs"),
        }
    }

    /// Explains a failed plan or submission. Nomad answers 500 both to a bad job and to trouble of its own, so the
    /// status alone does not say whether the job is at fault.
    fn refusal(&self, error: HttpError) -> Error {
        if error.says("acl token lookup failed") {
            return self.unplannable_token();
        }
        let is_ours =
            error.is_denied() || error.is_transient() || error.says("No path to") || error.wants_https();
        if is_ours || !matches!(error.status(), Some(400 | 500)) {
            return self.lacks(error, "submit-job");
        }
        let hint = match error.says("job-submitter consul token")
            || error.says("Vault used in the job but missing")
        {
            true => {
                "up to Nomad 1.9, set CONSUL_HTTP_TOKEN and VAULT_TOKEN as for `nomad job run`, or consul_token_env and vault_token_env in a stack's connection"
            }
            false => "correct the job; nothing was submitted",
        };
        Error::usage(format!("Nomad refuses the job: {}", tidy(&error.words()))).hint(hint)
    }
}

impl Job {
    fn tasks(&self) -> impl Iterator<Item = &Value> {
        list(&self.raw["TaskGroups"]).flat_map(|group| list(&group["Tasks"]))
    }

    /// The policy rules that submitting this job needs for its volumes and plugins, beyond `submit-job`. A plan checks
    /// none of them.
    pub(super) fn volume_rules(&self, namespace: &str) -> BTreeSet<String> {
        let in_namespace =
            |right: &str| format!("namespace \"{namespace}\" {{ capabilities = [\"{right}\"] }}");
        let mut rules = BTreeSet::new();
        for group in list(&self.raw["TaskGroups"]) {
            for (name, volume) in group["Volumes"].as_object().into_iter().flatten() {
                let mut mounts = list(&group["Tasks"]).flat_map(|task| list(&task["VolumeMounts"]));
                let is_shared = mounts
                    .any(|mount| mount["Volume"] == **name && mount["PropagationMode"] == "bidirectional");
                let policy = if volume["ReadOnly"] == true && !is_shared { "read" } else { "write" };
                rules.extend(match volume["Type"] == "csi" {
                    true => vec![in_namespace("csi-mount-volume"), "plugin { policy = \"read\" }".into()],
                    false => vec![format!("host_volume {} {{ policy = \"{policy}\" }}", volume["Source"])],
                });
            }
        }
        rules.extend(
            self.tasks()
                .any(|task| task["CSIPluginConfig"].is_object())
                .then(|| in_namespace("csi-register-plugin")),
        );
        rules
    }
}

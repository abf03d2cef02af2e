//! Submitting a job: Nomad's plan for it, and its registration.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{
    Nomad,
    forecast::{Ending, Planned},
    history::History,
    register::Extras,
    scaling::{GivesWay, set_count},
    spec::{Job, Spec, groups_mut, list},
    wire::Plan,
};
use crate::{
    http::HttpError,
    model::{
        Afterwards, Borrowed, Content, Error, Forecast, Policy, Proposal, Result, Shape, Temporary, Ungated,
    },
    platform::{Locator, Submitter},
};

/// A job that Nomad has validated and compared with what it has. Nothing has been changed yet.
pub struct Prepared {
    pub(super) nomad: Nomad,
    /// The job as the user wrote it, without the edits that borrow it.
    pub(super) own: Job,
    /// The job as it is to be submitted, before any temporary values are added.
    pub(super) held: Job,
    pub(super) plan: Plan,
    /// What the user changed, without our own edits.
    pub(super) own_diff: Value,
    pub(super) history: History,
    /// A warning if the file has the `update` values of a borrowed job. It says what was done about them.
    pub(super) leftover: Option<String>,
    /// A warning for each count that the job's `scaling` blocks did not allow.
    rescaled: Vec<String>,
    allocations: Ending,
    region: String,
    pub(super) ungated: Option<Ungated>,
    extras: Extras,
    fingerprint: Option<String>,
    /// The content of the stored version that is the same job, if this job was submitted before.
    same_as: Option<Content>,
}

/// The counts that a job's groups get.
#[derive(Default)]
pub enum Counts {
    /// The counts in the job itself.
    #[default]
    Own,
    /// The counts that the groups have now, or the nearest that the job's `scaling` blocks allow.
    Current,
    /// The counts that the groups have now, with the job's `scaling` blocks widened to fit. This is for a rollback,
    /// since the bounds of an earlier version were not chosen for today's load.
    Kept,
    /// These counts, in the order of the groups, with the `scaling` blocks widened to fit.
    Given(Vec<usize>),
}

/// What the user asks of a submission, beyond the job.
#[derive(Default)]
pub struct Options {
    /// Submit only over this modify index. 0 means that the job must be new.
    pub check_index: Option<u64>,
    pub counts: Counts,
    pub preserve_resources: bool,
    pub eval_priority: Option<u8>,
    pub consul_namespace: Option<String>,
    pub vault_namespace: Option<String>,
    pub shape: Shape,
    /// Submit the job as it is, for Nomad to judge.
    pub force: bool,
    pub allow_ungated: bool,
    /// Allow a job that runs to its end, such as a batch job, even without `allow_ungated`.
    pub expects_batch: bool,
}

impl Options {
    /// Applies the options to the job. Also returns a warning for each count that did not fit its `scaling` block.
    fn apply(&self, mut job: Job, current: Option<&Job>) -> Result<(Job, Vec<String>)> {
        let index = current.map_or(0, |current| current.spec.job_modify_index);
        if let Some(expected) = self.check_index.filter(|expected| *expected != index) {
            return Err(Error::conflict(format!(
                "job \"{}\" has modify index {index}, not {expected}",
                job.spec.id
            ))
            .hint("someone has changed it since your plan; plan again. Nothing was submitted"));
        }
        if let Some(namespace) = &self.consul_namespace {
            (job.raw["ConsulNamespace"], job.spec.consul_namespace) = (json!(namespace), namespace.clone());
        }
        self.vault_namespace.iter().for_each(|namespace| job.raw["VaultNamespace"] = json!(namespace));
        let Some(current) = current else { return Ok((job, Vec::new())) };
        if self.preserve_resources {
            copy_resources(&current.raw, &mut job.raw);
        }
        let mut warnings = Vec::new();
        for (index, (group, raw)) in job.spec.task_groups.iter_mut().zip(groups_mut(&mut job.raw)).enumerate()
        {
            let running = current.spec.group(&group.name).map(|running| running.own_count());
            let (count, gives_way) = match &self.counts {
                Counts::Own => (None, GivesWay::Count),
                Counts::Current => (running, GivesWay::Count),
                Counts::Kept => (running, GivesWay::Bounds),
                Counts::Given(counts) => (counts.get(index).copied(), GivesWay::Bounds),
            };
            warnings.extend(count.and_then(|count| set_count(group, raw, count, gives_way)));
        }
        Ok((job.nudged_like(current), warnings))
    }
}

/// Gives each task in `to` the resources of the task in `from` that has the same group and name.
fn copy_resources(from: &Value, to: &mut Value) {
    fn named<'a>(items: &'a Value, name: &Value) -> Option<&'a Value> {
        list(items).find(|item| item["Name"] == *name)
    }
    for group in groups_mut(to) {
        let Some(running) = group.get("Name").and_then(|name| named(&from["TaskGroups"], name)) else {
            continue;
        };
        for task in group.get_mut("Tasks").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(running) = named(&running["Tasks"], &task["Name"]) {
                task["Resources"] = running["Resources"].clone();
            }
        }
    }
}

impl Nomad {
    /// Has Nomad validate and plan the job `own`, and changes nothing. `source` is the text that Nomad's UI is to show.
    pub async fn prepare(&self, source: Option<Value>, own: Job, options: &Options) -> Result<Prepared> {
        let (nomad, id) = (self.for_job(&own), &own.spec.id);
        let (history, servers, allocations) =
            tokio::try_join!(nomad.history(id), nomad.servers(), nomad.ending_allocations(id))?;
        let ungated = match nomad.ungated(&own, &options.shape).await? {
            Some(ungated) if options.expects_batch && ungated.afterwards == Afterwards::Finishes => {
                Some(Ungated { is_expected: true, ..ungated })
            }
            Some(ungated) if !options.allow_ungated => return Err(ungated.refusal),
            ungated => ungated,
        };
        let (own, leftover) = without_our_values(own.without_temporary(), &history);
        let (own, rescaled) = options.apply(own.for_submission(), history.current())?;
        let shaped = if ungated.is_some() { own.clone() } else { own.shaped(&options.shape) };
        let is_native =
            options.shape.keep_gate || own.spec.active_groups().next().is_some() && own.spec.is_manual();
        let is_borrowed = !is_native && !options.force && ungated.is_none();
        let (own, held) = if is_borrowed { (own, shaped.to_borrowed()) } else { (shaped.clone(), shaped) };
        // Planning the job's own form also proves that it can be handed back.
        let (own_plan, plan, fingerprint) =
            tokio::join!(nomad.plan(&own), nomad.plan(&held), nomad.fingerprint_if_allowed(&held));
        let (own_plan, mut plan, fingerprint) = (own_plan?, plan?, fingerprint?);
        if plan.job_modify_index != history.current().map_or(0, |current| current.spec.job_modify_index) {
            return Err(Error::changed_meanwhile(&own.spec.id));
        }
        let forms = [(&own, &own_plan), (&held, &plan)];
        let same_as = nomad.stored_as(forms, fingerprint.as_deref(), &history).await?.map(Job::content);
        // Nomad plans nothing for an unchanged job. If that job has failed, submitting it again replaces the next batch.
        let is_unproven = history.current().is_some_and(|current| !current.spec.stable);
        if plan.changes_nothing() && is_unproven && ungated.is_none() {
            plan.annotations = nomad.plan(&held.nudged()).await?.annotations;
        }
        let region = nomad.region.clone().unwrap_or_else(|| servers.region().into());
        Ok(Prepared {
            nomad,
            own,
            held,
            plan,
            own_diff: own_plan.diff,
            history,
            leftover,
            rescaled,
            allocations,
            region,
            ungated,
            extras: Extras { source, eval_priority: options.eval_priority },
            fingerprint,
            same_as,
        })
    }

    /// The text that Nomad's UI shows for a stored version. It is a nicety, so errors are dropped.
    pub(super) async fn source_of(&self, job: &str, version: u64) -> Option<Value> {
        self.read_source(job, version).await.ok().flatten()
    }

    pub(super) async fn read_source(&self, job: &str, version: u64) -> Result<Option<Value>, HttpError> {
        self.http.find(self.get(&["job", job, "submission"]).with("version", Some(version))).await
    }
}

/// Repairs a file that was saved from a borrowed version, and so has sluicegate's `update` values in place of its own.
/// They are taken from the nearest stored version of the same job that is not borrowed, if there is one. Also returns a
/// warning for such a file.
fn without_our_values(job: Job, history: &History) -> (Job, Option<String>) {
    if !job.spec.looks_borrowed() || job.spec.task_groups.is_empty() {
        return (job, None);
    }
    let ours = "its update block has the values that sluicegate holds a rollout with (health_check = \"manual\", a progress_deadline of a week)";
    let held = history
        .version(job.spec.version)
        .filter(|held| held.spec.job_modify_index == job.spec.job_modify_index);
    let content = held.map(Job::content);
    let twins =
        history.versions.iter().filter(|twin| !twin.spec.looks_borrowed() && Some(twin.content()) == content);
    match twins.min_by_key(|twin| twin.spec.version.abs_diff(job.spec.version)) {
        Some(twin) => {
            let told =
                format!("{ours}, so the job's own values are taken from version {}", twin.spec.version);
            (job.restored(Some(&twin.spec.own_values())), Some(told))
        }
        None => (
            job,
            Some(format!(
                "{ours}, and they will stay; if it came from `nomad job inspect`, put the job's own values back"
            )),
        ),
    }
}

#[async_trait]
impl Submitter for Prepared {
    async fn submit(&self, temporary: &Temporary, follows_delay_step: bool) -> Result<bool> {
        let (mut job, mut over) =
            (self.held.held_beside(self.history.current(), temporary), self.plan.job_modify_index);
        if follows_delay_step {
            let (id, planned) =
                (&job.spec.id, self.history.current().map(|current| current.spec.version + 1));
            let step = self.nomad.versions(id).await?.into_iter().next();
            let step = step.filter(|step| step.spec.is_delay_step() && Some(step.spec.version) == planned);
            over = step.ok_or_else(|| Error::changed_meanwhile(id))?.spec.job_modify_index;
        } else if self.runs_again() {
            let mut stopped = job.clone();
            stopped.raw["Stop"] = json!(true);
            over = self.nomad.register(&stopped, over, &Extras::default()).await?;
        } else if self.plan.changes_nothing()
            || self.is_current() && (self.plan.diff["Type"] == "None" || self.has_notes())
        {
            job = job.nudged();
        }
        self.nomad.register(&job, over, &self.extras).await.map(|_| true)
    }

    async fn forecast(&self, temporary: &Temporary) -> Result<Forecast> {
        let (nomad, job) = (&self.nomad, self.held.held_beside(self.history.current(), temporary));
        let (first_batches, fingerprint) =
            tokio::try_join!(nomad.first_batches(&job, &self.history), nomad.fingerprint_if_allowed(&job))?;
        Ok(Forecast { first_batches, fingerprint })
    }
}

impl Prepared {
    pub fn locator(&self) -> Arc<dyn Locator> {
        self.nomad.job(&self.own.spec.id)
    }

    /// Describes the job for `lifecycle`. An error refuses the job even if it was submitted before, whereas
    /// `Proposal::refusal` is for a new job.
    pub fn proposal(&self, policy: &Policy, require_checks: bool) -> Result<Proposal> {
        let current = self.history.current().map(|current| current.spec.version);
        let spec = Spec {
            region: Some(self.region.clone()),
            version: current.unwrap_or(0),
            ..self.held.spec.clone()
        };
        Ok(Proposal {
            name: self.nomad.name_of(&spec),
            version: current.map_or(0, |current| current + 1 + u64::from(self.runs_again())),
            over: self.plan.job_modify_index,
            fingerprint: self.fingerprint.clone(),
            same_as: self.same_as.clone(),
            borrowed: self.borrowed(),
            own_values: (!self.own.spec.looks_borrowed()).then(|| self.own.spec.own_values()),
            settings: self.own.spec.settings(),
            groups: self.own.spec.needs(),
            queries: self.own.spec.queries(policy),
            first_batches: self.planned().first_batches(),
            refusal: self.refusal(policy),
            warnings: [self.rescaled.clone(), self.review(policy, require_checks)?].concat(),
            warnings_as_it_is: self.left_to_nomad(policy),
            outline: None,
            ungated: self.ungated.clone(),
        })
    }

    pub(super) fn planned(&self) -> Planned<'_> {
        Planned { job: &self.held, plan: &self.plan, history: &self.history, allocations: &self.allocations }
    }

    /// Whether the current version has temporary values. Submitted with the same ones again, the job would be
    /// unchanged.
    fn has_notes(&self) -> bool {
        self.history.current().is_some_and(|current| current.spec.has_notes())
    }

    /// Whether this is an unchanged batch job. Nomad runs such a job again only if it is stopped first.
    fn runs_again(&self) -> bool {
        self.own.spec.is_batch() && self.is_current()
    }

    fn is_current(&self) -> bool {
        self.same_as.is_some() && self.same_as == self.history.current().map(Job::content)
    }

    pub(super) fn borrowed(&self) -> Option<Borrowed> {
        (self.held.raw != self.own.raw).then(|| self.own.spec.own_values())
    }
}

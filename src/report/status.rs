//! The lines of `status`. The progress comes from Consul KV, so its text is cleaned like any other.

use std::{fmt::Display, time::Duration};

use console::style;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    json,
    lines::{Heading, Row, Widths, deadline, labelled_purpose, metric},
};
use crate::{
    lifecycle::{Past, Status, Wanting},
    model::{
        Freeze, GoneBad, InstanceId, InstanceProgress, InstanceState, Outcome, Progress, Secrets, Step, Want,
        command, plain, span,
    },
};

/// All that one `status` tells.
#[derive(Default)]
pub struct Overview {
    /// It is about one target.
    pub is_single: bool,
    pub statuses: Vec<Status>,
    /// Without a target: those that have ended, and have left something for a person.
    pub attention: Vec<Status>,
    pub freezes: Vec<Freeze>,
    /// These two are for `--history`.
    pub history: Option<Vec<Progress>>,
    pub past: Option<Past>,
}

impl Overview {
    pub fn document(&self) -> Value {
        let mut documents = self.statuses.iter().map(document);
        let mut document = match self.is_single {
            true => documents.next().unwrap_or_else(|| json!({})),
            false => {
                json!({"rollouts": Vec::from_iter(documents), "attention": Vec::from_iter(self.attention.iter().map(document))})
            }
        };
        document["freezes"] = self.freezes.iter().map(json::freeze).collect();
        let entry =
            |past: &Progress| json::with(json::progress(past), json!({"images": self.images_of(past)}));
        self.history.iter().for_each(|all| document["history"] = all.iter().map(entry).collect());
        if let Some(past) = &self.past {
            (document["releases"], document["contents"]) = (json!(past.reachable()), json!(past.contents()));
        }
        document
    }

    pub fn lines(&self) -> Vec<String> {
        let mut blocks: Vec<Vec<String>> = self.statuses.iter().map(current).collect();
        blocks.extend(self.attention.iter().map(current));
        blocks.extend((!self.is_single && blocks.is_empty()).then(|| vec!["no rollout is under way".into()]));
        let frozen = |freeze: &Freeze| {
            let line = plain(&format!("{freeze}; to lift that, run: {}", freeze.scope.unfreeze()));
            style(line).yellow().to_string()
        };
        blocks.extend((!self.freezes.is_empty()).then(|| self.freezes.iter().map(frozen).collect()));
        blocks.extend(self.past.iter().map(releases));
        let reachable = self.past.as_ref().map(Past::reachable).unwrap_or_default();
        if let Some(history) = &self.history {
            let heading =
                if history.is_empty() { "no rollout is on record" } else { "past rollouts, newest first:" };
            blocks.push(vec![heading.into()]);
            blocks.extend(history.iter().map(|progress| {
                past(
                    progress,
                    reachable.contains(&progress.version),
                    self.images_of(progress).unwrap_or_default(),
                )
            }));
        }
        blocks.join(&String::new())
    }

    fn images_of(&self, progress: &Progress) -> Option<&[String]> {
        self.past.as_ref()?.images_of(progress)
    }
}

fn releases(past: &Past) -> Vec<String> {
    let numbers: Vec<String> = past.reachable().iter().map(u64::to_string).collect();
    let line = match numbers.is_empty() {
        true => "there is no earlier good version to go back to".into(),
        false => format!(
            "good versions to go back to, most recently run first: {}; run: {} --to VERSION",
            numbers.join(", "),
            past.target.name.command("rollback")
        ),
    };
    let contents = past.contents().into_iter().filter_map(|release| {
        let labels = release.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let parts = Vec::from_iter(release.images.iter().cloned().chain(labels).chain(release.caveat));
        let now = if release.current { " (current)" } else { "" };
        (!parts.is_empty()).then(|| format!("  version {}{now}  {}", release.version, parts.join("  ")))
    });
    let limit = past.target.capabilities.keeps_few_releases.clone();
    [line].into_iter().chain(contents).chain(limit).map(|line| plain(&line)).collect()
}

pub fn document(status: &Status) -> Value {
    let plan = status
        .plan
        .as_ref()
        .map(|(steps, at)| json!({"steps": Vec::from_iter(steps.iter().map(Step::to_string)), "done": at}));
    let waiting =
        status.waiting.as_ref().map(|it| json!({"count": it.count, "unattended": it.is_unattended()}));
    let more = json!({"stopped": status.is_stopped, "still_borrowed": status.left_borrowed, "from_record": status.is_from_record, "plan": plan, "restart_wanted": status.wanting.as_ref().map(wanted), "waiting_pods": waiting});
    json::with(json::progress_with_advice(&status.progress, status.is_orphan()), more)
}

fn wanted(wanting: &Wanting) -> Value {
    let instance =
        |(id, want): (&InstanceId, &Want)| json!({"id": id, "tasks": want.tasks, "since": want.since});
    let instances = Vec::from_iter(wanting.wants.iter().map(instance));
    json!({"since": wanting.since(), "instances": instances, "waits_because": wanting.explanation(Timestamp::now())})
}

fn wants(status: &Status) -> Vec<String> {
    let Some(wanting) = &status.wanting else { return Vec::new() };
    let instance = |(id, want): (&InstanceId, &Want)| {
        let tasks = Vec::from_iter(want.tasks.iter().map(|task| format!("\"{task}\""))).join(", ");
        plain(&format!("  {id}  task {tasks}  since {:.0}", want.since))
    };
    let mut lines =
        vec![style("a template has a new value, so these instances want a restart:").yellow().to_string()];
    lines.extend(wanting.wants.iter().map(instance));
    if !status.is_under_way() {
        lines.extend(wanting.explanation(Timestamp::now()));
        let restart = command("restart", &status.progress.arguments);
        lines.push(plain(&format!(
            "to restart them without waiting for a supervisor, run: {restart} --wanted"
        )));
    }
    lines
}

fn waiting(status: &Status) -> Vec<String> {
    let Some(waiting) = &status.waiting else { return Vec::new() };
    let mut lines = vec![style(plain(&waiting.to_string())).yellow().to_string()];
    if waiting.is_unattended() {
        let gate = plain(&command("gate", &status.progress.arguments));
        lines.extend(status.is_idle.then(|| format!("to gate those that wait now, run: {gate}")));
        lines.push("every new pod needs a gatekeeper, so keep this running: sluicegate supervise --platform kubernetes".into());
    }
    lines
}

pub fn current(status: &Status) -> Vec<String> {
    let (progress, mut lines) = (&status.progress, Vec::new());
    let (is_under_way, widths) = (status.is_under_way(), widths(progress));
    lines.extend(status.undone.iter().map(|undone| style(plain(undone)).red().to_string()));
    if progress.groups.is_empty() {
        lines.push(format!("{}  version {}", style(plain(&progress.target)).bold(), progress.version));
    }
    for group in &progress.groups {
        let heading = Heading {
            target: &progress.target,
            group: (progress.groups.len() > 1).then_some(&group.group),
            version: progress.version,
            purpose: progress.purpose.as_ref().filter(|_| !status.is_idle),
            batch: is_under_way.then_some((group.batch, group.batches)),
            serving: (!group.serving_unknown).then_some(group.serving),
            desired: group.desired,
            extra: group.extra,
        };
        lines.push(heading.line());
        lines.extend(
            group
                .step
                .filter(|_| is_under_way)
                .map(|step| marked("steps:", &group.steps, step.saturating_sub(1))),
        );
        let members = progress.instances.iter().filter(|instance| instance.group == group.group);
        lines.extend(
            members.map(|instance| {
                row(widths, instance, None, state_now(instance, progress.gatekeeper.is_some()))
            }),
        );
        let metrics = progress.metrics.iter().filter(|view| view.group == group.group && !status.is_idle);
        lines.extend(metrics.map(|view| metric(view, false, &Secrets::default())));
        lines.extend(group.held.iter().filter(|_| is_under_way).map(|held| labelled("held:", held)));
    }
    let mut hints: Vec<&String> =
        progress.instances.iter().filter_map(|instance| instance.hint.as_ref()).collect();
    hints.sort();
    hints.dedup();
    lines.extend(hints.iter().map(|hint| labelled("hint:", hint)));
    lines.extend(progress.stale_entries.iter().map(|entry| labelled("stale:", entry)));
    lines.extend(
        status
            .plan
            .iter()
            .filter(|(steps, _)| steps.len() > 1)
            .map(|(steps, at)| marked("plan:", steps, *at)),
    );
    lines.extend(occasion(progress));
    lines.extend(overrides(progress));
    if is_under_way {
        lines.extend(progress.reason.iter().map(|reason| labelled("held:", reason)));
        lines.extend(progress.deadline.iter().map(deadline));
    }
    lines.push(if is_under_way { gatekeeper(status) } else { ending(status) });
    lines.extend(progress.gone_bad().or(progress.went_bad()).map(gone_bad));
    lines.extend(wants(status));
    lines.extend(waiting(status));
    lines.extend(status.not_begun.iter().map(|why| plain(why)));
    lines.extend(status.left_borrowed.iter().map(|left| plain(left)));
    let afresh = || plain(&command("status", &progress.arguments));
    lines.extend(
        status
            .is_from_record
            .then(|| format!("this is as it was last recorded; to see the current state, run: {}", afresh())),
    );
    let advice = progress.advice(status.is_orphan());
    lines.extend(advice.iter().map(|advice| format!("{}, run: {}", advice.purpose, advice.command)));
    lines
}

fn gone_bad(GoneBad { version, since, evidence, obstacle, until, was_replaced, .. }: &GoneBad) -> String {
    let end = if *was_replaced { "was replaced" } else { "recovered" };
    let end = until.map(|time| format!(", and {end} at {time:.0}")).unwrap_or_default();
    let obstacle =
        obstacle.as_ref().map(|why| format!("; it could not be rolled back: {why}")).unwrap_or_default();
    let line = plain(&format!("version {version} went bad at {since:.0}{end}: {evidence}{obstacle}"));
    if until.is_some() { line } else { style(line).red().to_string() }
}

/// A list, with the index of the item that is under way.
fn marked(label: &str, items: &[impl Display], at: usize) -> String {
    let named = items
        .iter()
        .enumerate()
        .map(|(index, it)| format!("{it}{}", if index == at { " (now)" } else { "" }));
    labelled(label, &Vec::from_iter(named).join(", "))
}

fn gatekeeper(status: &Status) -> String {
    match &status.progress.gatekeeper {
        Some(holder) => format!("gated by {}", plain(holder)),
        None if status.unread.is_some() => "it is not known who gates it".into(),
        None if !status.is_held => "the platform judges this rollout by itself".into(),
        None => "nobody is gating it".into(),
    }
}

fn ending(Status { progress, is_idle, is_stopped, .. }: &Status) -> String {
    let now = if *is_stopped { "the job is stopped" } else { "no rollout is under way" };
    let kind = match (progress.reverts, progress.rolls_back_to) {
        (Some(_), _) => "revert",
        (_, Some(_)) => "rollback",
        _ => "rollout",
    };
    let last =
        if *is_idle || *is_stopped { format!("{now}; the last {kind}") } else { format!("this {kind}") };
    let reason = progress.reason.as_ref().map(|reason| format!(": {}", plain(reason))).unwrap_or_default();
    let when = progress.ended_at.map(|time| format!(" at {time:.0}")).unwrap_or_default();
    match progress.outcome {
        None => now.into(),
        Some(outcome @ (Outcome::Succeeded | Outcome::Failed)) => format!("{last} {outcome}{when}{reason}"),
        Some(outcome) => format!("{last} ended as {outcome}{when}{reason}"),
    }
}

fn past(progress: &Progress, is_reachable: bool, images: &[String]) -> Vec<String> {
    let outcome = progress.outcome.map_or_else(|| "under way".into(), |outcome| outcome.to_string());
    let took = progress
        .ended_at
        .map(|end| format!("  took {}", between(progress.started_at, end)))
        .unwrap_or_default();
    let reverts = progress.reverts.map(|version| format!("  reverts version {version}")).unwrap_or_default();
    let back =
        progress.rolls_back_to.map(|version| format!("  goes back to version {version}")).unwrap_or_default();
    let kept = if is_reachable && progress.outcome == Some(Outcome::Succeeded) {
        "  available for rollback"
    } else {
        ""
    };
    let (name, version, start) =
        (style(plain(&progress.target)).bold(), progress.version, progress.started_at);
    let purpose = labelled_purpose(progress.purpose.as_ref());
    let mut lines = vec![format!(
        "{name}  version {version}{purpose}  {outcome}  started {start:.0}{took}{reverts}{back}{kept}"
    )];
    lines.extend(images.iter().map(|image| format!("  image {}", plain(image))));
    lines.extend(progress.reason.iter().map(|reason| format!("  {}", plain(reason))));
    lines.extend(progress.went_bad().map(|it| format!("  {}", gone_bad(it))));
    lines.extend(occasion(progress));
    let widths = widths(progress);
    for instance in &progress.instances {
        let phases =
            instance.timeline.iter().map(|phase| format!("{} +{}", phase.state, between(start, phase.since)));
        let group = (progress.groups.len() > 1).then_some(instance.group.as_str());
        lines.push(row(widths, instance, group, phases.collect::<Vec<String>>().join(", ")));
        lines.extend(instance.error.iter().map(|error| format!("      last error: {}", plain(error))));
    }
    lines.extend(
        progress.metrics.iter().map(|view| metric(view, progress.groups.len() > 1, &Secrets::default())),
    );
    lines.extend(overrides(progress));
    lines
}

fn widths(progress: &Progress) -> Widths {
    progress.instances.iter().map(|it| (it.number, it.node.as_str())).collect()
}

fn row(widths: Widths, instance: &InstanceProgress, group: Option<&str>, detail: String) -> String {
    let InstanceProgress { number, id, node, canary, extra, .. } = instance;
    let row = Row {
        state: instance.state,
        group,
        number: *number,
        id,
        node,
        canary: *canary,
        is_extra: *extra,
        detail: plain(&detail),
    };
    row.line(widths)
}

fn state_now(instance: &InstanceProgress, is_gated: bool) -> String {
    let soaked = span(Duration::from_secs(instance.soaked(Timestamp::now()).as_secs()));
    let soak = span(Duration::try_from_secs_f64(instance.soak_seconds).unwrap_or_default());
    let now = match (&instance.reason, instance.good_since, instance.state) {
        (Some(reason), ..) => reason.clone(),
        (None, Some(_), InstanceState::Soaking) => format!("passing for {soaked} of {soak}"),
        (None, Some(_), _) => format!("passing for {soaked}"),
        (None, None, InstanceState::Soaking) if !is_gated => {
            format!("passing; its soak of {soak} is not being counted")
        }
        (None, None, _) => "passing".into(),
    };
    let is_telling = instance.reason.is_none() && instance.state != InstanceState::Approved;
    let error = instance.error.as_ref().filter(|_| is_telling).map(|error| format!(" (last error: {error})"));
    format!("{}{now}{}", if instance.by_hand { "by hand; " } else { "" }, error.unwrap_or_default())
}

fn occasion(Progress { occasion, .. }: &Progress) -> Option<String> {
    occasion.is_known().then(|| format!("  {}", plain(&occasion.to_string())))
}

/// What people have told the gate to ignore, and then what they have done to the rollout.
fn overrides(progress: &Progress) -> impl Iterator<Item = String> {
    let ignored =
        progress.ignored.iter().map(|it| plain(&format!("  gated with --ignore-{} {}", it.kind, it.names)));
    ignored.chain(
        progress.overrides.iter().map(|done| format!("  {:.0}  {}", done.at, plain(&done.to_string()))),
    )
}

fn labelled(label: &str, text: &str) -> String {
    format!("  {} {}", style(label).yellow(), plain(text))
}

fn between(start: Timestamp, end: Timestamp) -> String {
    span(end.duration_since(start).try_into().unwrap_or_default())
}

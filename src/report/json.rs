//! Events as JSON objects. docs/events.schema.json describes them, and keys are only ever added.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::changes::{Change, Chapter};
use crate::model::{
    Endpoint, Event, Freeze, GoneBad, InstanceView, JobStatus, MetricView, Node, Override, Progress,
    RolloutName, Secrets, Summary, Verb, plain, prose, quotation,
};

pub fn change(change: &Change, secrets: &Secrets) -> Value {
    match change {
        Change::Group(group) => json!({
            "event": "group", "group": group.name, "batch": group.batch, "batches": group.batches,
            "serving": group.serving, "serving_unknown": group.serving_unknown, "desired": group.desired, "extra": group.extra,
            "held": words(group.hold.as_ref(), secrets),
            "expires": group.expires,
        }),
        Change::Instance(view) => with(instance(view, secrets), json!({"event": "instance"})),
        Change::Metric(view) => with(metric(view, secrets), json!({"event": "metric"})),
        Change::Hint(hint) => json!({"event": "hint", "message": prose(hint, secrets)}),
        Change::Deadline(deadline) => with(json!(deadline), json!({"event": "deadline"})),
        Change::Sight(why) => json!({"event": "sight", "blind": words(why.as_ref(), secrets)}),
    }
}

pub fn event(event: &Event, secrets: &Secrets) -> Option<Value> {
    Some(match event {
        Event::Started { title, is_revert } => with(rollout(title, *is_revert), json!({"event": "started"})),
        Event::Override(done) => with(overridden(done), json!({"event": "override"})),
        Event::GoneBad(name, gone_bad) | Event::Recovered(name, gone_bad) => watched(name, gone_bad),
        Event::Job(status) => with(job(status, secrets), json!({"event": "job"})),
        Event::Progress(_) => return None,
        Event::Released(batch, lag) => {
            json!({"event": "released", "ids": batch, "lag_seconds": lag.as_secs_f64()})
        }
        Event::Slip(instances) => json!({"event": "slip", "ids": instances}),
        Event::Output(instance, output) => {
            let lines: Vec<String> = output.lines.iter().map(|line| quotation(line, secrets)).collect();
            json!({"event": "log", "id": instance.0, "task": output.source, "lines": lines})
        }
        Event::Note(note) => json!({"event": "note", "message": prose(note, secrets)}),
        Event::Hint(hint) => json!({"event": "hint", "message": prose(hint, secrets)}),
        Event::Warning(warning) => json!({"event": "warning", "message": prose(warning, secrets)}),
    })
}

pub fn rollout(title: &RolloutName, is_revert: bool) -> Value {
    let id = Some(&title.id).filter(|id| !id.is_empty());
    let about = json!({"target": title.target, "version": title.version, "rollout": id, "revert": is_revert, "purpose": title.purpose});
    with(about, json!(title.occasion))
}

pub fn watched(name: &RolloutName, gone_bad: &GoneBad) -> Value {
    let event = if gone_bad.until.is_some() { "recovered" } else { "gone_bad" };
    with(json!(gone_bad), json!({"event": event, "target": name.target}))
}

/// What the on-drained hook is given.
pub fn drained(Node { id, name, class, pool, .. }: &Node) -> Value {
    stamped(json!({"event": "drained", "node": {"id": id, "name": name, "class": class, "pool": pool}}))
}

pub fn job(status: &JobStatus, secrets: &Secrets) -> Value {
    with(json!(status), json!({"target": status.key[3], "message": prose(&status.message, secrets)}))
}

pub fn freeze(freeze: &Freeze) -> Value {
    with(
        json!(freeze),
        json!({"target": freeze.scope.to_string(), "unfreeze": plain(&freeze.scope.unfreeze())}),
    )
}

pub fn stamped(event: Value) -> Value {
    with(event, json!({"time": format!("{:.3}", Timestamp::now())}))
}

/// A progress as `status` shows it. docs/status.schema.json describes it.
pub fn progress(progress: &Progress) -> Value {
    let (mut value, now) = (json!(progress), progress.ended_at.unwrap_or_else(Timestamp::now));
    for (shown, instance) in value["instances"].as_array_mut().into_iter().flatten().zip(&progress.instances)
    {
        shown["soaked_seconds"] = json!(instance.soaked(now).as_millis() as f64 / 1000.0);
    }
    let started_at = Some(progress.started_at).filter(|time| *time != Timestamp::UNIX_EPOCH);
    let id = Some(&progress.rollout).filter(|id| !id.is_empty());
    let overrides = Vec::from_iter(progress.overrides.iter().map(overridden));
    value.as_object_mut().map(|fields| (fields.remove("watch"), fields.remove("round")));
    let more = json!({
        "rollout": id, "started_at": started_at, "metrics": progress.metrics, "overrides": overrides,
        "can_go_back": progress.way_back.is_some(), "gone_bad": progress.gone_bad().or(progress.went_bad()),
    });
    with(value, more)
}

/// An override as JSON. The schemas show a skipped hook or an ignored freeze as a take-over with an extra key.
pub fn overridden(done: &Override) -> Value {
    let kind = match done.verb {
        Verb::SkipHook => "skips_hook",
        Verb::IgnoreFreeze => "ignores_freeze",
        _ => return json!(done),
    };
    with(json!(done), json!({"verb": Verb::TakeOver, kind: true}))
}

/// A progress as JSON, with the commands that a person can run to move it on. See `Progress::advice`.
pub fn progress_with_advice(rollout: &Progress, is_orphan: bool) -> Value {
    let commands = rollout.advice(is_orphan).into_iter().map(|advice| advice.command);
    with(progress(rollout), json!({"commands": Vec::from_iter(commands)}))
}

pub fn finished(summary: &Summary, chapters: &[Chapter], secrets: &Secrets) -> Value {
    let rollout = |chapter: Option<&Chapter>| {
        let instances =
            chapter.iter().flat_map(|chapter| &chapter.view.instances).map(|view| instance(view, secrets));
        let about = json!({
            "target": chapter.map(|chapter| &chapter.title.target),
            "version": chapter.map(|chapter| chapter.title.version),
            "rollout": chapter.map(|chapter| &chapter.title.id).filter(|id| !id.is_empty()),
            "purpose": chapter.map(|chapter| &chapter.title.purpose),
            "instances": instances.collect::<Vec<Value>>(),
            "metrics": Vec::from_iter(chapter.iter().flat_map(|it| &it.view.metrics).map(|view| metric(view, secrets))),
        });
        with(about, json!(chapter.map(|chapter| chapter.title.occasion.clone()).unwrap_or_default()))
    };
    // The event describes the last rollout that is no revert, since a second pass replaces the instances of the first.
    let own = chapters.iter().rfind(|chapter| !chapter.is_revert).or(chapters.first());
    // A drain has a chapter for each node, and its event describes the last of those instead.
    let is_node = |chapter: &&Chapter| chapter.title.id.is_empty() && chapter.title.purpose.is_some();
    let own = chapters.iter().rfind(is_node).or(own);
    with(
        rollout(own),
        json!({
            "event": "finished", "outcome": summary.outcome, "exit_code": summary.outcome.exit_code(),
            "message": prose(&summary.message, secrets), "hint": words(summary.hint.as_ref(), secrets),
            "released_version": summary.released_version,
            "revert": chapters.iter().skip(1).find(|chapter| chapter.is_revert).map(|revert| rollout(Some(revert))),
        }),
    )
}

/// The keys that identify an instance, and the addresses at which clients reach it.
pub fn whereabouts(view: &InstanceView) -> Value {
    let service = |at: &Endpoint| json!({"name": at.service, "address": at.address, "port": at.port});
    json!({
        "id": view.id.0, "name": view.id.short(), "group": view.group, "number": view.number, "node": view.node,
        "services": view.endpoints.iter().map(service).collect::<Vec<Value>>(),
    })
}

pub fn instance(view: &InstanceView, secrets: &Secrets) -> Value {
    let standing = json!({
        "state": view.state.to_string(), "canary": view.canary, "extra": view.is_extra, "by_hand": view.by_hand,
        "reason": words(view.reason.as_ref(), secrets), "error": words(view.error.as_ref(), secrets),
        "soaked_seconds": view.soaked.as_millis() as f64 / 1000.0, "soak_seconds": view.soak.as_secs_f64(),
    });
    with(whereabouts(view), standing)
}

fn metric(view: &MetricView, secrets: &Secrets) -> Value {
    with(json!(view), json!({"message": prose(&view.message, secrets)}))
}

/// Adds the keys of `more` to `object`, replacing any that it already has.
pub fn with(mut object: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (object.as_object_mut(), more) {
        fields.extend(more);
    }
    object
}

fn words(text: Option<&impl ToString>, secrets: &Secrets) -> Option<String> {
    text.map(|text| prose(&text.to_string(), secrets))
}

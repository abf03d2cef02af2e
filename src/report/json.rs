//! Events as JSON objects. docs/events.schema.json describes them, and keys are only ever added.

use serde_json::{Value, json};

use super::{
    changes::{Change, Chapter},
    clean::prose,
};
use crate::{
    gate::{InstanceId, InstanceView},
    rollout::{Event, Summary},
    secrets::Secrets,
};

pub fn change(change: &Change, secrets: &Secrets) -> Value {
    match change {
        Change::Group(group) => json!({
            "event": "group", "group": group.name, "batch": group.batch, "batches": group.batches,
            "serving": group.serving, "desired": group.desired, "held": words(group.hold.as_ref(), secrets),
            "expires": group.expires,
        }),
        Change::Instance(view) => with(instance(view, secrets), json!({"event": "instance"})),
        Change::Hint(hint) => json!({"event": "hint", "message": prose(hint, secrets)}),
        Change::Sight(why) => json!({"event": "sight", "blind": words(why.as_ref(), secrets)}),
    }
}

pub fn event(event: &Event, secrets: &Secrets) -> Option<Value> {
    let ids = |instances: &[InstanceId]| -> Vec<String> { instances.iter().map(|id| id.0.clone()).collect() };
    Some(match event {
        Event::Started { title, is_revert } => json!({
            "event": "started", "target": title.target, "version": title.version,
            "rollout": Some(&title.id).filter(|id| !id.is_empty()), "revert": is_revert,
        }),
        Event::Progress(_) => return None,
        Event::Released(batch) => json!({"event": "released", "ids": ids(batch)}),
        Event::Slip(instances) => json!({"event": "slip", "ids": ids(instances)}),
        Event::Output(instance, output) => {
            let lines: Vec<String> = output.lines.iter().map(|line| prose(line, secrets)).collect();
            json!({"event": "log", "id": instance.0, "task": output.source, "lines": lines})
        }
        Event::Note(note) => json!({"event": "note", "message": prose(note, secrets)}),
        Event::Warning(warning) => json!({"event": "warning", "message": prose(warning, secrets)}),
    })
}

pub fn finished(summary: &Summary, chapters: &[Chapter], secrets: &Secrets) -> Value {
    let rollout = |chapter: Option<&Chapter>| {
        let instances =
            chapter.iter().flat_map(|chapter| &chapter.view.instances).map(|view| instance(view, secrets));
        json!({
            "target": chapter.map(|chapter| &chapter.title.target),
            "version": chapter.map(|chapter| chapter.title.version),
            "rollout": chapter.map(|chapter| &chapter.title.id).filter(|id| !id.is_empty()),
            "instances": instances.collect::<Vec<Value>>(),
        })
    };
    with(
        rollout(chapters.first()),
        json!({
            "event": "finished", "outcome": summary.outcome, "exit_code": summary.outcome.exit_code(),
            "message": prose(&summary.message, secrets), "hint": words(summary.hint.as_ref(), secrets),
            "revert": chapters.get(1).map(|revert| rollout(Some(revert))),
        }),
    )
}

pub fn instance(view: &InstanceView, secrets: &Secrets) -> Value {
    json!({
        "id": view.id.0, "group": view.group, "number": view.number, "node": view.node,
        "state": view.state.to_string(), "canary": view.canary,
        "reason": words(view.reason.as_ref(), secrets), "error": words(view.error.as_ref(), secrets),
        "soaked_seconds": view.soaked.as_millis() as f64 / 1000.0, "soak_seconds": view.soak.as_secs_f64(),
    })
}

pub fn with(mut object: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (object.as_object_mut(), more) {
        fields.extend(more);
    }
    object
}

fn words(text: Option<&impl ToString>, secrets: &Secrets) -> Option<String> {
    text.map(|text| prose(&text.to_string(), secrets))
}

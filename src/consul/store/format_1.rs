//! Turns a value that was stored in format 1 into format 2.
//!
//! Format 1 stored no plan. A record gets the steps that it tells of, and a gatekeeper adds those that its version
//! needs. Format 1 also kept four things in disguise, so that an even older release could read them.

use serde_json::{Value, json};

pub fn upgrade(value: &mut Value) {
    // Only a record has these.
    if value.get("settings").or(value.get("next")).is_some() {
        upgrade_record(value);
    }
    items_of(value, "overrides").for_each(upgrade_override);
    items_of(value, "instances").for_each(upgrade_instance);
}

fn upgrade_record(record: &mut Value) {
    upgrade_settings(record);
    let version = record["version"].as_u64().unwrap_or_default();
    // The earliest records named only the version that had failed.
    if let Some(from) = take(record, "reverts").filter(|from| !from.is_null() && record["revert"].is_null()) {
        record["revert"] = json!({"from": from});
    }
    if take(record, "hands_back") == Some(json!(true)) {
        record["at"] = json!(1);
        record["steps"] = json!([
            {"step": "submit", "role": "adopted", "version": version},
            {"step": "gate"},
            {"step": "submit", "role": "hand_back", "version": version + 1},
            {"step": "approve_in_place"},
        ]);
    }
    if let Some(next) = take(record, "next").filter(Value::is_object) {
        upgrade_announcement(record, next);
    }
    record
        .get_mut("without_version")
        .filter(|nested| nested.is_object())
        .into_iter()
        .for_each(upgrade_record);
}

/// A revert was announced like any other version. It is now the `undo` of the change that has failed.
fn upgrade_announcement(record: &mut Value, mut next: Value) {
    upgrade_settings(&mut next);
    let mut step = json!({"step": "submit", "role": "adopted", "version": next["version"]});
    for field in ["fingerprint", "copy_of", "borrowed"] {
        step[field] = take(&mut next, field).unwrap_or_default();
    }
    if next["revert"].is_object() && step["copy_of"].is_null() {
        let revert = &next["revert"];
        (step["role"], step["copy_of"]) = (json!({"revert": revert["to"]}), revert["digest"].clone());
        (record["undo"], record["failure"]) = (json!([step]), revert["failure"].clone());
        return;
    }
    if let Some(baselines) = take(&mut next, "baselines") {
        next["memory"] = json!({"baselines": baselines});
    }
    next["steps"] = json!([step]);
    record["next"] = next;
}

/// A restart or drain had a copy among the settings, and a hold by a freeze was a setting.
fn upgrade_settings(record: &mut Value) {
    let mut take_setting = |name: &str| take(record.get_mut("settings")?, name);
    let (copy, started_frozen) = (take_setting("maintenance"), take_setting("started_frozen"));
    let copy = copy.and_then(|text| serde_json::from_str::<(u64, Value)>(text.as_str()?).ok());
    // Settings were passed on to later versions, so the copy names the version that it is about.
    if let Some((version, maintenance)) = copy
        && record["version"] == version
        && record["maintenance"].is_null()
    {
        record["maintenance"] = maintenance;
    }
    if started_frozen.is_some() {
        record["started_frozen"] = json!(true);
    }
}

/// Skipping a hook and ignoring a freeze were take-overs with a flag.
fn upgrade_override(done: &mut Value) {
    for (flag, verb) in [("skips_hook", "skip_hook"), ("ignores_freeze", "ignore_freeze")] {
        if take(done, flag) == Some(json!(true)) {
            done["verb"] = json!(verb);
        }
    }
}

/// An instance that could not be seen was `starting` with a flag.
fn upgrade_instance(instance: &mut Value) {
    if take(instance, "unseen") == Some(json!(true)) {
        instance["state"] = json!("unknown");
    }
}

fn items_of<'a>(value: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

fn take(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field)
}

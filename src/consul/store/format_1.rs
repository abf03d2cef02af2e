//! Turns a value that was stored in format 1 into format 2.
//!
//! Format 1 stored no plan. So an upgraded record gets the steps that its fields imply, and a gatekeeper adds those
//! that its version needs. Format 1 also stored four things inside other fields, so that an even older release could
//! read them.

use serde_json::{Value, json};

pub fn upgrade(value: &mut Value) {
    // Only a record has `settings` or `next`.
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

/// Upgrades `next`, the version that a record said was about to be submitted. Format 1 announced a revert like any
/// other version. In format 2 a revert is the `undo` of the change that has failed.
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

/// Moves two things out of the settings, where format 1 kept them: a copy of the restart or drain (`maintenance`), and
/// the mark that a freeze holds the rollout (`started_frozen`).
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

/// Format 1 stored skipping a hook and ignoring a freeze as take-overs with a flag. Each now has its own verb.
fn upgrade_override(done: &mut Value) {
    for (flag, verb) in [("skips_hook", "skip_hook"), ("ignores_freeze", "ignore_freeze")] {
        if take(done, flag) == Some(json!(true)) {
            done["verb"] = json!(verb);
        }
    }
}

/// Format 1 stored an instance that could not be seen as `starting` with a flag. It is now `unknown`.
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

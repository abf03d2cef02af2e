//! Turns a value that was stored in format 1 into format 2.
//!
//! Format 1 kept four things in disguise, so that an even older release could read them. Everything else is the same.

use serde_json::{Value, json};

pub fn upgrade(value: &mut Value) {
    upgrade_record(value);
    items_of(value, "overrides").for_each(upgrade_override);
    items_of(value, "instances").for_each(upgrade_instance);
}

/// A restart or drain had a copy among the settings, and a hold by a freeze was a setting.
fn upgrade_record(record: &mut Value) {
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
    for field in ["next", "without_version"] {
        record.get_mut(field).into_iter().for_each(upgrade_record);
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

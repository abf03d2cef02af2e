//! Checks that values stored by earlier releases are read without loss.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use serde_json::{Value, json};

use super::*;
use crate::model::*;

/// Whether `new` has everything that `old` has.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| covers(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

fn pair(key: &str, stored: &Value) -> Pair {
    let pair = json!({"Key": key, "Value": BASE64_STANDARD.encode(stored.to_string()), "ModifyIndex": 1});
    serde_json::from_value(pair).unwrap()
}

fn samples(text: &str) -> BTreeMap<String, Value> {
    serde_json::from_str(text).unwrap()
}

/// What the release of format 1 left in Consul when it was stopped in the middle of six changes.
fn under_way() -> BTreeMap<String, Value> {
    samples(include_str!("../../../fixtures/format-1-under-way.json"))
}

fn read_under_way<T: DeserializeOwned>(kind: &str, name: &str) -> T {
    let key = format!("sluicegate/{kind}/nomad/global/default/{name}");
    decode(&pair(&key, &under_way()[&key])).unwrap()
}

/// Removes the fields that format 2 stores in another way. Each of them has a test of its own.
fn without_disguises(value: &mut Value) {
    if let Some(settings) = value.get_mut("settings").and_then(Value::as_object_mut) {
        settings.retain(|name, _| name != "maintenance" && name != "started_frozen");
    }
    if let Some(record) = value.as_object_mut().filter(|fields| fields.contains_key("settings")) {
        record.retain(|name, value| !matches!(name.as_str(), "reverts" | "hands_back") && !value.is_null());
    }
    match value {
        Value::Object(fields) => {
            if fields.remove("skips_hook").or(fields.remove("ignores_freeze")).is_some() {
                fields.remove("verb");
            }
            fields.values_mut().for_each(without_disguises);
        }
        Value::Array(items) => items.iter_mut().for_each(without_disguises),
        _ => {}
    }
}

#[test]
fn every_value_of_format_1_is_read_and_written_back_whole_in_format_2() {
    let all = Vec::from_iter(
        samples(include_str!("../../../fixtures/format-1.json")).into_iter().chain(under_way()),
    );
    assert_eq!(all.len(), 7 + 16);
    for (key, mut stored) in all {
        let (pair, parts) = (pair(&key, &stored), Vec::from_iter(key.split('/')));
        let written = match (parts[1], parts[parts.len() - 1]) {
            // Only the index of a knock is ever read, never its value.
            ("control", "knock") => continue,
            ("control", "lock") => encode(&decode::<Holder>(&pair).unwrap()),
            ("control", _) => encode(&decode::<overrides::StoredOverrides>(&pair).unwrap()),
            ("freeze", _) => encode(&decode::<Freeze>(&pair).unwrap()),
            ("record", _) => encode(&decode::<Record>(&pair).unwrap()),
            ("report", _) => encode(&decode::<crate::audit::Report>(&pair).unwrap()),
            _ => encode(&decode::<Progress>(&pair).unwrap()),
        };
        stored["format"] = json!(2);
        without_disguises(&mut stored);
        assert!(covers(&serde_json::from_str(&written).unwrap(), &stored), "{key}: {written}");
    }
}

#[test]
fn a_restart_and_a_freeze_of_format_1_leave_the_settings() {
    let (surge, frozen): (Change, Change) =
        (read_under_way("record", "surge"), read_under_way("record", "frozen"));
    assert!(surge.maintenance.is_some() && !surge.started_frozen && frozen.started_frozen);
    assert!(surge.settings.resolve().is_ok() && frozen.settings.resolve().is_ok());

    // The copy among the settings is used if the record has no `maintenance`, but only for the version that it names.
    let mut stored = under_way()["sluicegate/record/nomad/global/default/surge"].clone();
    stored.as_object_mut().unwrap().remove("maintenance").unwrap();
    assert_eq!(decode::<Change>(&pair("", &stored)).unwrap(), surge);
    let announced = decode::<Record>(&pair("", &json!({"format": 1, "next": stored}))).unwrap();
    assert_eq!(announced.next.unwrap().maintenance, surge.maintenance);
    stored["version"] = json!(surge.version + 1);
    assert_eq!(decode::<Change>(&pair("", &stored)).unwrap().maintenance, None);
}

#[test]
fn a_revert_and_a_hand_back_of_format_1_keep_their_meaning() {
    assert!(read_under_way::<Change>("record", "inplace").hands_back());
    let revert = read_under_way::<Change>("record", "reverting").revert.unwrap();
    assert_eq!((revert.from, revert.to), (2, Some(1)));
    let earliest = json!({"format": 1, "settings": {}, "version": 3, "reverts": 2});
    assert_eq!(decode::<Change>(&pair("", &earliest)).unwrap().reverts(), Some(2));
    assert_eq!(read_under_way::<Progress>("progress", "reverting").reverts, Some(2));
}

#[test]
fn a_version_that_format_1_has_announced_is_known_when_it_comes() {
    let all = samples(include_str!("../../../fixtures/format-1-announced.json"));
    assert_eq!(Vec::from_iter(all.keys()), ["delay step", "job", "revert", "second pass"]);
    for (what, stored) in all {
        let (record, next) = (decode::<Record>(&pair("", &stored)).unwrap(), &stored["next"]);
        let text = |value: &Value| value.as_str().map(String::from);
        let digest = text(&next["copy_of"]).or(text(&next["revert"]["digest"])).unwrap_or_default();
        let version = Version {
            number: next["version"].as_u64().unwrap(),
            content: Content { digest, counts: Vec::new() },
            fingerprint: text(&next["fingerprint"]),
            ..Version::default()
        };
        let change = record.announcement_of(&version).unwrap();
        assert_eq!(json!(change.due().unwrap().borrowed), next["borrowed"], "{what}");
        assert_eq!(json!(change.revert), next["revert"], "{what}");
        assert_eq!(
            json!(change.settings.0["min_healthy_time"]),
            next["settings"]["min_healthy_time"],
            "{what}"
        );
        let other = Version { content: Content::default(), fingerprint: None, ..version };
        assert_eq!(record.announcement_of(&other), None, "{what}");
    }
}

#[test]
fn a_skipped_hook_and_an_ignored_freeze_of_format_1_get_their_own_verbs() {
    let listed =
        Overrides::from(read_under_way::<overrides::StoredOverrides>("control", "skipped/overrides"));
    for all in [listed.known, read_under_way::<Progress>("progress", "skipped").overrides] {
        assert_eq!(Vec::from_iter(all.iter().map(|done| done.verb)), [Verb::IgnoreFreeze, Verb::SkipHook]);
    }
}

#[test]
fn an_unseen_instance_of_format_1_is_unknown() {
    let mut stored = under_way()["sluicegate/progress/nomad/global/default/deploy"].clone();
    (stored["instances"][0]["state"], stored["instances"][0]["unseen"]) = (json!("starting"), json!(true));
    assert_eq!(decode::<Progress>(&pair("", &stored)).unwrap().instances[0].state, InstanceState::Unknown);
}

#[test]
fn fuzz_any_target_has_keys_of_its_own() {
    let store = Store::new(&Consul::new(&Default::default(), None, None).unwrap(), "prefix");
    let name = || crate::fuzz::text(&["a", "/", "%", "%2F", ".", " ", "?", "#", "lock"]);
    crate::fuzz::check((name(), name()), |(namespace, job)| {
        let key = ["nomad".into(), "global".into(), format!("n{namespace}"), format!("j{job}")];
        assert_eq!(key_of(&store.keys(&key).name), Some(key));
    });
}

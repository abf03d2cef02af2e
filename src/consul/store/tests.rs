//! What a released sluicegate has stored must open whole.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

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

#[test]
fn every_value_of_format_1_is_read_and_written_back_whole() {
    let sample: BTreeMap<String, Value> =
        serde_json::from_str(include_str!("../../../fixtures/format-1.json")).unwrap();
    assert_eq!(sample.len(), 7);
    for (key, stored) in sample {
        let pair = json!({"Key": key, "Value": BASE64_STANDARD.encode(stored.to_string()), "ModifyIndex": 1});
        let pair: Pair = serde_json::from_value(pair).unwrap();
        let parts: Vec<&str> = key.split('/').collect();
        let written = match (parts[1], parts[parts.len() - 1]) {
            // Only its index is ever read.
            ("control", "knock") => continue,
            ("control", "lock") => encode(&decode::<Holder>(&pair).unwrap()),
            ("control", _) => encode(&decode::<overrides::StoredOverrides>(&pair).unwrap()),
            ("record", _) => encode(&decode::<Record>(&pair).unwrap()),
            ("report", _) => encode(&decode::<crate::audit::Report>(&pair).unwrap()),
            _ => encode(&decode::<Progress>(&pair).unwrap()),
        };
        assert!(covers(&written, &stored), "{key}: {written}");
    }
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

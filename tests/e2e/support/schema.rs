use std::fs;

use serde_json::{Value, json};

/// Checks a document against a schema in docs/.
#[track_caller]
pub fn assert_follows(schema: &str, document: &Value) {
    let text =
        fs::read_to_string(format!("{}/docs/{schema}.schema.json", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let validator = jsonschema::validator_for(&serde_json::from_str(&text).unwrap()).unwrap();
    assert!(!validator.is_valid(&json!({"event": "finished", "time": "now"})), "it accepts anything");
    let errors: Vec<String> = validator.iter_errors(document).map(|error| error.to_string()).collect();
    assert!(errors.is_empty(), "{errors:?} in {document}");
}

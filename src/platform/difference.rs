//! How two templates differ, in words. Only images are quoted, since any other value can be a secret.

use std::collections::BTreeSet;

use serde_json::Value;

const MOST: usize = 20;

/// The changes as a clause to append to a sentence, or an empty string if the templates are alike.
pub fn difference(old: &Value, new: &Value) -> String {
    let mut changes = Vec::new();
    compare(old, new, "", &mut changes);
    let more = changes.len().saturating_sub(MOST);
    changes.truncate(MOST);
    changes.extend((more > 0).then(|| format!("and {more} more")));
    if changes.is_empty() { String::new() } else { format!("; this would change: {}", changes.join(", ")) }
}

/// The images among these values, each once.
pub fn images<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let distinct: BTreeSet<&str> = values.into_iter().filter_map(Value::as_str).collect();
    distinct.into_iter().map(String::from).collect()
}

fn compare(old: &Value, new: &Value, path: &str, changes: &mut Vec<String>) {
    let name = path.trim_start_matches('.');
    match (old, new) {
        _ if old == new => {}
        (Value::Object(ours), Value::Object(theirs)) => {
            for key in ours.keys().chain(theirs.keys()).collect::<BTreeSet<&String>>() {
                compare(&old[key], &new[key], &format!("{path}.{key}"), changes);
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            for (index, (old, new)) in ours.iter().zip(theirs).enumerate() {
                compare(old, new, &format!("{path}[{index}]"), changes);
            }
        }
        _ if path.ends_with(".image") || path.ends_with(".Image") => {
            changes.push(format!("{name} from {old} to {new}"))
        }
        _ => changes.push(name.into()),
    }
}

#[test]
fn only_an_image_is_quoted() {
    let template =
        |image: &str, key: &str| serde_json::json!({"spec": [{"image": image, "env": [key], "same": 1}]});
    assert_eq!(
        difference(&template("web:2", "KEY=secret"), &template("web:1", "KEY=other")),
        "; this would change: spec[0].env[0], spec[0].image from \"web:2\" to \"web:1\""
    );
}

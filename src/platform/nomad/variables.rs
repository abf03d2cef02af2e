//! Finds the values in a stored version that may have come from variables, so that output can hide them.
//!
//! Nomad keeps the variables of a job that `nomad job run` submitted. `sluicegate run` sends no variable that is a
//! secret, so for such a version only the finished job is known. Any value in it that could be a secret is then treated
//! as a secret.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{jobfile::values_in_file, spec::Job};

/// The parts of a job that hold values of the user's own, each of which may be a variable as a whole.
const VALUES: [&str; 7] = ["Env", "Meta", "CanaryMeta", "Config", "Header", "GetterHeaders", "GetterOptions"];
/// The parts of a job that hold text, of which a variable may be a part.
const TEXTS: [&str; 8] =
    ["EmbeddedTmpl", "GetterSource", "Tags", "CanaryTags", "Path", "Body", "Command", "Args"];
/// From this length on, a word is more likely a key than prose.
const LONG_WORD: usize = 16;

/// One version, with the text and the variables that Nomad keeps for it.
pub struct Submitted<'a> {
    job: &'a Job,
    source: &'a str,
    /// The name and value of each variable. `None` if they are not known.
    variables: Option<Vec<(String, String)>>,
}

/// A string in a job.
struct Field<'a> {
    /// The JSON key that the string is under.
    name: &'a str,
    text: &'a str,
    /// Whether the string is in one of `VALUES`, and not in one of `TEXTS`.
    is_value: bool,
}

impl<'a> Submitted<'a> {
    pub fn new(job: &'a Job, submission: Option<&'a Value>) -> Self {
        let source = submission.and_then(|it| it["Source"].as_str()).unwrap_or_default();
        Self { job, source, variables: submission.filter(|_| !source.is_empty()).and_then(variables_of) }
    }

    /// Whether the version's variables are known, and all are named in `shown`, so that none is a secret.
    pub fn is_public(&self, shown: &[String]) -> bool {
        self.variables.as_ref().is_some_and(|all| all.iter().all(|(name, _)| is_named(name, shown)))
    }

    /// The values of the variables and keys with these names.
    pub fn values_of(&self, names: &[String]) -> Vec<String> {
        let variables = self.variables.iter().flatten().map(|(name, value)| (name.as_str(), value.as_str()));
        let all = variables.chain(self.fields().into_iter().map(|field| (field.name, field.text)));
        all.filter(|(name, _)| is_named(name, names)).map(|(_, value)| value.into()).collect()
    }

    /// The values in this version that output must hide. `other` is the version that it replaces, or that replaces it.
    /// `shown` names the variables and keys whose values are no secret.
    pub fn secrets(&self, other: &Self, shown: &[String]) -> BTreeSet<String> {
        let mut secrets: BTreeSet<String> = match &self.variables {
            Some(variables) => variables.iter().map(|(_, value)| value.clone()).collect(),
            None => self.guesses(other, shown),
        };
        let (values, images) = (self.values_of(shown), self.job.images());
        secrets.retain(|it| !values.contains(it) && !images.iter().any(|image| image.contains(it)));
        secrets
    }

    fn guesses(&self, other: &Self, shown: &[String]) -> BTreeSet<String> {
        let theirs: BTreeSet<&str> =
            other.fields().into_iter().flat_map(|field| words(field.text)).map(|(word, _)| word).collect();
        let mut guesses = BTreeSet::new();
        for Field { text, is_value, .. } in self.fields().into_iter().filter(|it| !is_named(it.name, shown)) {
            guesses.extend(is_value.then_some(text));
            guesses.extend(text.lines().filter_map(assigned));
            let is_odd = |(word, is_assigned): &(&str, bool)| {
                *is_assigned || looks_random(word) || !theirs.contains(word)
            };
            guesses.extend(words(text).filter(is_odd).map(|(word, _)| word));
        }
        guesses.retain(|guess| guess.parse::<bool>().is_err() && !self.source.contains(guess));
        guesses.into_iter().map(String::from).collect()
    }

    fn fields(&self) -> Vec<Field<'a>> {
        let mut fields = Vec::new();
        collect("", &self.job.raw, None, &mut fields);
        fields
    }
}

fn variables_of(submission: &Value) -> Option<Vec<(String, String)>> {
    let mut all = values_in_file(submission["Variables"].as_str().unwrap_or_default()).ok()?;
    for (name, value) in submission["VariableFlags"].as_object().into_iter().flatten() {
        let text = value.as_str()?;
        // A list or a map is given as an expression.
        let parts = text.starts_with(['[', '{']).then(|| values_in_file(&format!("{name} = {text}\n")).ok());
        all.extend(parts.flatten().into_iter().flatten().chain([(name.clone(), text.into())]));
    }
    Some(all)
}

/// Ignores case, because a variable `token` usually fills a key `TOKEN`.
fn is_named(name: &str, names: &[String]) -> bool {
    names.iter().any(|given| given.eq_ignore_ascii_case(name))
}

/// Adds the strings under `value` to `fields`. `is_value` is `None` outside `VALUES` and `TEXTS`, where strings are
/// skipped.
fn collect<'a>(name: &'a str, value: &'a Value, is_value: Option<bool>, fields: &mut Vec<Field<'a>>) {
    match value {
        Value::String(text) => fields.extend(is_value.map(|is_value| Field { name, text, is_value })),
        Value::Array(items) => items.iter().for_each(|item| collect(name, item, is_value, fields)),
        Value::Object(object) => {
            for (key, value) in object.iter().filter(|(key, _)| !key.starts_with("sluicegate_")) {
                let begins = VALUES
                    .contains(&key.as_str())
                    .then_some(true)
                    .or(TEXTS.contains(&key.as_str()).then_some(false));
                collect(key, value, is_value.or(begins), fields);
            }
        }
        _ => {}
    }
}

/// What follows the first `=` or `:` of a line, without quotes.
fn assigned(line: &str) -> Option<&str> {
    Some(line.split_once(['=', ':'])?.1.trim_matches(|c: char| c.is_whitespace() || "\"',;".contains(c)))
}

/// The words of a text, each with whether it is assigned, as in `key = word`, `user:word@host` or `--flag word`.
fn words(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let is_gap = |c: char| c.is_whitespace() || "\"'`=:@/,;&?(){}<>[]".contains(c);
    let mut start = 0;
    text.split_inclusive(is_gap).filter_map(move |piece| {
        let before = text[..start].trim_end_matches([' ', '\t', '"', '\'']);
        start += piece.len();
        let word = piece.trim_end_matches(is_gap);
        if word.is_empty() {
            return None;
        }
        let follows_flag = before.rsplit(is_gap).next().is_some_and(|last| last.starts_with("--"));
        Some((word, before.ends_with(['=', ':']) || follows_flag))
    })
}

fn looks_random(word: &str) -> bool {
    word.len() >= LONG_WORD
        || word.contains(|c: char| c.is_ascii_digit()) && word.contains(char::is_alphabetic)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Secrets;

    fn job(task: Value) -> Job {
        Job::new(json!({"ID": "web", "TaskGroups": [{"Name": "g", "Tasks": [task]}]})).unwrap()
    }

    /// What is left of `log` on the way back from `now` to `then`.
    fn hidden(then: &Job, submission: Option<Value>, now: &Job, shown: &[&str], log: &str) -> String {
        let (secrets, shown) =
            (Secrets::default(), Vec::from_iter(shown.iter().map(|name| name.to_string())));
        let found = Submitted::new(then, submission.as_ref()).secrets(&Submitted::new(now, None), &shown);
        found.iter().for_each(|value| secrets.add(value));
        secrets.hide(log)
    }

    #[test]
    fn without_a_source_a_value_is_hidden_whole_and_where_it_is_part_of_a_text() {
        let task = |rotated: &str| {
            job(json!({
                "Env": {"KEY": "open sesame", "URL": "postgres://shop:swordfish@db/orders", "DEBUG": "true"},
                "Config": {"image": "web:1.4.2", "args": [format!("cannot start --token marzipan {rotated}")]},
                "Meta": {"release": "1.4.2"},
                "Templates": [{"EmbeddedTmpl": "listen\npassword = \"two words\"\nAuthorization Bearer x7f3k9q\n"}],
            }))
        };
        let left = |log| hidden(&task("tangerine"), None, &task("clementine"), &[], log);
        for secret in ["open sesame", "swordfish", "marzipan", "tangerine", "two words", "x7f3k9q"] {
            assert_eq!(left(secret), "[hidden]");
        }
        let plain = "web:1.4.2 cannot start or listen for orders: true";
        assert_eq!(left(plain), plain);
    }

    #[test]
    fn the_variables_that_nomad_keeps_are_hidden_and_nothing_else() {
        let job = job(json!({"Env": {"A": "from-a-flag", "B": "from-a-file", "C": "in-the-job"}}));
        let submission = json!({
            "Source": "job", "Variables": "b = \"from-a-file\"",
            "VariableFlags": {"a": "from-a-flag", "list": "[\"an-item\"]"},
        });
        let left = |shown| {
            hidden(&job, Some(submission.clone()), &job, shown, "from-a-flag from-a-file an-item in-the-job")
        };
        assert_eq!(left(&[]), "[hidden] [hidden] [hidden] in-the-job");
        assert_eq!(left(&["b", "list"]), "[hidden] from-a-file an-item in-the-job");
    }

    #[test]
    fn a_key_that_is_named_is_shown() {
        let job = job(json!({"Env": {"COLOUR": "purple-7", "KEY": "hunter-7"}}));
        assert_eq!(hidden(&job, None, &job, &["colour"], "purple-7 hunter-7"), "purple-7 [hidden]");
    }

    #[test]
    fn only_a_source_without_variables_is_public() {
        let job = job(json!({}));
        let is_public = |source: &str, file: &str, flags: Value| {
            let submission = json!({"Source": source, "Variables": file, "VariableFlags": flags});
            Submitted::new(&job, Some(&submission)).is_public(&[])
        };
        assert!(is_public("job", "", Value::Null) && is_public("job", "", json!({})));
        assert!(!is_public("job", "key = 1", Value::Null) && !is_public("job", "", json!({"key": "1"})));
        assert!(!is_public("", "", Value::Null) && !is_public("job", "not HCL", Value::Null));
    }
}

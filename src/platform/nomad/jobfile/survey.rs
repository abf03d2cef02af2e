//! What must be known of an HCL job before Nomad parses it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    escape,
    json::is_json,
    lexer::{Kind, Lexer, Token},
    outline::{self, Item},
};

/// The HCL functions that need the local file system. Nomad's agent disables them, and `try` or `can` would silently
/// turn that error into another value. So a job that calls one is parsed on this machine.
const FILE_FUNCTIONS: [&str; 8] =
    ["abspath", "basename", "dirname", "file", "filebase64", "fileexists", "fileset", "pathexpand"];

#[derive(Default)]
pub struct Survey {
    /// The variables that the job declares. `None` if the file is malformed, which is left for Nomad to explain.
    pub variables: Option<BTreeMap<String, Reading>>,
    pub namespace: Option<String>,
    /// One of `FILE_FUNCTIONS` that the job calls, if it calls any.
    pub file_function: Option<&'static str>,
}

/// How Nomad reads a variable's value from a flag or the environment, which depends on the variable's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Text,
    Expression,
    /// The variable takes its type from a default that is computed, so the type is not known here.
    Unknown,
}

impl Survey {
    pub fn of(text: &str) -> Self {
        if is_json(text) {
            return serde_json::from_str(text).map(|file| Self::of_json(&file)).unwrap_or_default();
        }
        let tokens = outline::tokens(Lexer::hcl(text));
        let items = outline::items(&tokens).ok();
        let job = items.iter().flatten().find(|item| item.is_block("job"));
        Self {
            namespace: match job.and_then(|job| job.attribute("namespace")) {
                Some([_, name, _]) if name.kind == Kind::Text => Some(escape::undo(name.text)),
                _ => None,
            },
            variables: items.as_ref().map(|items| items.iter().flat_map(declarations).collect()),
            file_function: file_function(&tokens),
        }
    }

    /// Surveys a job in HCL's JSON syntax, in which any string can be a template.
    fn of_json(file: &Value) -> Self {
        let of_default = |default: &Value| match default {
            Value::String(_) | Value::Number(_) => Reading::Text,
            _ => Reading::Expression,
        };
        let declared = fields(&file["variable"]).map(|(name, body)| {
            let field = |key: &str| fields(body).find(|(name, _)| *name == key).map(|(_, value)| value);
            let typed = field("type").and_then(Value::as_str).map(of_type);
            (name.clone(), typed.or(field("default").map(of_default)).unwrap_or(Reading::Text))
        });
        let listed = fields(&file["variables"]).map(|(name, default)| (name.clone(), of_default(default)));
        let namespace = fields(&file["job"]).find_map(|(_, job)| job["namespace"].as_str());
        Self {
            variables: Some(declared.chain(listed).collect()),
            namespace: namespace.map(String::from),
            file_function: file_function_in(file),
        }
    }
}

fn declarations(item: &Item) -> Vec<(String, Reading)> {
    match item.labels.as_deref() {
        Some([name]) if item.is_block("variable") => {
            let typed = item.attribute("type").and_then(<[Token]>::first).map(|first| of_type(first.text));
            vec![(
                (*name).into(),
                typed.or(item.attribute("default").map(of_default)).unwrap_or(Reading::Text),
            )]
        }
        Some([]) if item.is_block("variables") => {
            let defaults = outline::items(item.inside).unwrap_or_default();
            defaults.iter().map(|default| (default.name.text.into(), of_default(default.inside))).collect()
        }
        _ => Vec::new(),
    }
}

fn of_type(name: &str) -> Reading {
    if matches!(name, "string" | "number") { Reading::Text } else { Reading::Expression }
}

fn of_default(value: &[Token]) -> Reading {
    let outermost: Vec<&Token> = value.iter().filter(|token| token.depth == value[0].depth).collect();
    match outermost[..] {
        [word] if matches!(word.text, "true" | "false" | "null") => Reading::Expression,
        [open, _] if matches!(open.text, "[" | "{") => Reading::Expression,
        [open, _] if open.text != "(" => Reading::Text,
        [_] => Reading::Text,
        _ => Reading::Unknown,
    }
}

fn file_function(tokens: &[Token]) -> Option<&'static str> {
    outline::calls(tokens)
        .into_iter()
        .find_map(|name| FILE_FUNCTIONS.into_iter().find(|known| *known == name))
}

fn file_function_in(value: &Value) -> Option<&'static str> {
    let in_text = |text: &str| file_function(&outline::tokens(Lexer::template(text)));
    match value {
        Value::String(text) => in_text(text),
        Value::Array(items) => items.iter().find_map(file_function_in),
        Value::Object(fields) => {
            fields.iter().find_map(|(key, value)| in_text(key).or_else(|| file_function_in(value)))
        }
        _ => None,
    }
}

/// In HCL's JSON syntax, a list of objects stands for one object.
fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let objects = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    objects.iter().filter_map(Value::as_object).flatten()
}

#[test]
fn only_a_call_of_a_file_function_needs_files() {
    let needs = |text: &str| Survey::of(text).file_function;
    assert_eq!(needs("a = try(file (\"x\"), 1)"), Some("file"));
    assert_eq!(needs("a = <<E\n%{ if fileexists(\"x\") }y%{ endif }\nE\n"), Some("fileexists"));
    assert_eq!(needs(r#"{"job": {"a": {"meta": {"b": ["${basename(\"x\")}"]}}}}"#), Some("basename"));
    assert_eq!(needs("file = \"file(x) $${file(x)}\" # file(x)\nb = profile(1)"), None);
}

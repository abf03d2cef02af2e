//! Writes values so that HCL reads them as they are.

use serde_json::Value;

/// The inside of a quoted string. Whatever stands before or after it, no part of it starts a template.
pub fn in_quotes(text: &str) -> String {
    let escape = |c: char| match c {
        _ if c.is_control() || "\"\\$%{".contains(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}

/// A heredoc has no escapes, and a line of the text could end it.
pub fn in_heredoc(text: &str) -> String {
    format!("${{\"{}\"}}", in_quotes(text))
}

pub fn expression(value: &Value) -> String {
    let list = |items: Vec<String>| items.join(", ");
    match value {
        Value::String(text) => format!("\"{}\"", in_quotes(text)),
        Value::Array(items) => format!("[{}]", list(items.iter().map(expression).collect())),
        Value::Object(fields) => {
            let field =
                |(key, value): (&String, &Value)| format!("\"{}\" = {}", in_quotes(key), expression(value));
            format!("{{{}}}", list(fields.iter().map(field).collect()))
        }
        plain => plain.to_string(),
    }
}

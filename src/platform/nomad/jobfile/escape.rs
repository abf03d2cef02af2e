//! Writes values so that HCL reads them as they are.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// Escapes text for the inside of a quoted string. Whatever stands before or after it, no part of it starts a template.
pub fn in_quotes(text: &str) -> String {
    let escape = |c: char| match c {
        _ if c.is_control() || "\"\\$%{".contains(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}

/// Writes text for a heredoc, as an interpolated string. A heredoc has no escapes, and a line of the text could end it.
pub fn in_heredoc(text: &str) -> String {
    format!("${{\"{}\"}}", in_quotes(text))
}

/// Converts a JSON value to an HCL expression. Numbers are copied as they are written, since they can have more digits
/// than Rust's number types hold.
pub fn from_json(value: &RawValue) -> serde_json::Result<String> {
    let text = value.get();
    Ok(match text.bytes().next() {
        Some(b'"') => quoted(&serde_json::from_str::<String>(text)?),
        Some(b'[') => {
            let items = serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().map(from_json);
            format!("[{}]", items.collect::<serde_json::Result<Vec<String>>>()?.join(", "))
        }
        Some(b'{') => {
            let fields = serde_json::from_str::<BTreeMap<String, &RawValue>>(text)?.into_iter();
            let fields = fields.map(|(key, value)| Ok(format!("{} = {}", quoted(&key), from_json(value)?)));
            format!("{{{}}}", fields.collect::<serde_json::Result<Vec<String>>>()?.join(", "))
        }
        _ => text.into(),
    })
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", in_quotes(text))
}

/// Undoes the escapes in a run of text from a quoted string.
pub fn undo(text: &str) -> String {
    let text = text.replace("$${", "${").replace("%%{", "%{");
    serde_json::from_str(&format!("\"{text}\"")).unwrap_or(text)
}

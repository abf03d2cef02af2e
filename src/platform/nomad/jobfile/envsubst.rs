//! Fills `$NAME` and `${NAME}` from the environment. Inside a string, a value stays a string.

use std::collections::BTreeMap;

use super::escape;
use crate::model::{Error, Result};

/// Set wherever we run, but in a job they mean Nomad's variable or the task's own.
const NOT_OURS: [&str; 15] = [
    "JOB",
    "TASKGROUP",
    "TASK",
    "BASE",
    "HOME",
    "PATH",
    "PWD",
    "OLDPWD",
    "USER",
    "SHELL",
    "HOSTNAME",
    "TMPDIR",
    "LANG",
    "TERM",
    "_",
];

type Values = BTreeMap<String, String>;

/// The new text, and the variables that were used.
pub fn substitute(
    source: &str,
    listed: &[String],
    environment: &Values,
    is_json: bool,
) -> Result<(String, Values)> {
    if let Some(unset) = listed.iter().find(|name| !environment.contains_key(*name)) {
        return Err(Error::usage(format!("--envsubst lists {unset}, which is not set"))
            .hint("export it, or take it off the list"));
    }
    let is_wanted = |name: &str| match listed {
        [] => !name.starts_with("NOMAD_") && !NOT_OURS.contains(&name),
        listed => listed.iter().any(|wanted| wanted == name),
    };
    let (mut text, mut used) = (String::new(), Values::new());
    let mut heredoc: Option<&str> = None;
    for line in source.split_inclusive('\n') {
        let (mut rest, mut is_quoted) = (line, false);
        while let Some(first) = rest.chars().next() {
            let found = placeholder(rest).filter(|(name, _)| is_wanted(name));
            if let Some(((name, value), after)) =
                found.and_then(|(name, after)| Some((environment.get_key_value(name)?, after)))
            {
                let quoted = serde_json::Value::from(value.as_str()).to_string();
                text += &match (heredoc, is_quoted) {
                    (Some(_), _) => escape::in_heredoc(value),
                    (None, true) if is_json => quoted[1..quoted.len() - 1].into(),
                    (None, true) => escape::in_quotes(value),
                    (None, false) => value.clone(),
                };
                used.insert(name.clone(), value.clone());
                rest = after;
                continue;
            }
            // An escape is copied whole, so that its second character starts nothing.
            let is_escape = ["$$", "\\\"", "\\\\"].iter().any(|escape| rest.starts_with(escape));
            let (taken, after) = rest.split_at(if is_escape { 2 } else { first.len_utf8() });
            is_quoted ^= taken == "\"";
            text += taken;
            rest = after;
        }
        heredoc = match heredoc {
            Some(end) => Some(end).filter(|end| line.trim() != *end),
            None => heredoc_marker(line),
        };
    }
    Ok((text, used))
}

/// The name in a placeholder that starts here, and the text after it.
fn placeholder(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('$')?;
    let inner = text.strip_prefix('{');
    let start = inner.unwrap_or(text);
    let (name, after) = start.split_at(start.find(|c| !is_word(c)).unwrap_or(start.len()));
    Some((name, if inner.is_some() { after.strip_prefix('}')? } else { after }))
}

fn heredoc_marker(line: &str) -> Option<&str> {
    let marker = line.trim_end().rsplit_once("<<")?.1.trim_start_matches('-');
    (!marker.is_empty() && marker.chars().all(|c| is_word(c) || c == '-')).then_some(marker)
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use hcl::edit::{parser::parse_body, template::Element};

    use super::*;

    fn filled(source: &str, listed: &[&str]) -> String {
        let environment = [("TAG", "v2"), ("HOME", "/ci"), ("NOMAD_PORT_http", "1"), ("meta", "m")];
        let environment = environment.map(|(name, value)| (name.into(), value.into())).into();
        let listed: Vec<String> = listed.iter().map(|name| name.to_string()).collect();
        substitute(source, &listed, &environment, false).unwrap().0
    }

    #[test]
    fn both_spellings_are_filled() {
        assert_eq!(filled("a = \"$TAG ${TAG}x $TAGx\"", &[]), "a = \"v2 v2x $TAGx\"");
    }

    #[test]
    fn what_belongs_to_nomad_or_the_task_survives() {
        let source = "a = \"${meta.x} ${NOMAD_PORT_http} $HOME $UNSET $${TAG} $$TAG ${TAG:-1} $\"";
        assert_eq!(filled(source, &[]), source);
    }

    #[test]
    fn a_list_fills_those_names_and_no_others() {
        assert_eq!(filled("a = \"$HOME $TAG\"", &["HOME"]), "a = \"/ci $TAG\"");
    }

    #[test]
    fn an_indented_marker_ends_a_heredoc() {
        assert_eq!(
            filled("a = <<-E\n\"$TAG\"\n  E\nb = \"$TAG\"", &[]),
            "a = <<-E\n\"${\"v2\"}\"\n  E\nb = \"v2\""
        );
    }

    const PIECES: &[&str] = &[
        "$", "%", "{", "}", "${", "%{", "\"", "\\", "\n", "\r", "\u{8}", "\u{c}", "E", "<<E", "$X", "${X}",
        " ", "#",
    ];

    /// Not by `hcl::eval`, which undoes escapes before it looks for templates. Nomad does it the other way round.
    fn read_back(text: &str) -> String {
        let body = parse_body(text).unwrap();
        let value = &body.get_attribute("a").unwrap().value;
        let piece = |element: &Element| match element {
            Element::Literal(literal) => literal.to_string(),
            other => other.as_interpolation().unwrap().expr.as_str().unwrap().into(),
        };
        value.as_heredoc_template().map_or_else(
            || value.as_str().unwrap().into(),
            |heredoc| heredoc.template.iter().map(piece).collect(),
        )
    }

    #[test]
    fn fuzz_a_value_arrives_in_its_string_as_it_is() {
        crate::fuzz::check(crate::fuzz::text(PIECES), |value| {
            let fill = |source: &str, is_json| {
                substitute(source, &[], &[("X".into(), value.clone())].into(), is_json).unwrap().0
            };
            let (json, expected) = (fill(r#"{"a": "\"%${X}{$X"}"#, true), format!("\"%{value}{{{value}"));
            assert_eq!(serde_json::from_str::<Values>(&json).unwrap()["a"], expected);
            for (source, expected) in [
                ("a = \"\\\"%${X}.${X}{\"", format!("\"%{value}.{value}{{")),
                ("a = <<E\n$X\n%${X}.${X}{\nE\n", format!("{value}\n%{value}.{value}{{\n")),
            ] {
                let text = fill(source, false);
                assert_eq!(read_back(&text), expected, "{text}");
            }
        });
    }

    #[test]
    fn fuzz_text_changes_only_where_a_variable_is_filled_in() {
        crate::fuzz::check(crate::fuzz::text(PIECES), |source| {
            let (text, used) =
                substitute(&source, &[], &[("X".into(), "value".into())].into(), false).unwrap();
            assert_eq!((text == source, text.contains("value")), (used.is_empty(), !used.is_empty()));
        });
    }
}

//! Fills `$NAME` and `${NAME}` from the environment. Inside a string, a value stays a string.

use std::collections::BTreeMap;

use super::variables::escape_templates;
use crate::error::{Error, Result};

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
                    (Some(_), _) => escape_templates(value),
                    (None, true) if is_json => quoted[1..quoted.len() - 1].into(),
                    (None, true) => escape_templates(&quoted[1..quoted.len() - 1]),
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
    use super::*;

    fn filled(source: &str, listed: &[&str]) -> String {
        let environment =
            [("TAG", "v2"), ("ODD", "a\"b${c}"), ("HOME", "/ci"), ("NOMAD_PORT_http", "1"), ("meta", "m")];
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
    fn a_value_cannot_leave_its_string() {
        assert_eq!(filled("a = \"\\\"$ODD\"", &[]), r#"a = "\"a\"b$${c}""#);
        assert_eq!(
            filled("a = <<-E\n\"$ODD\"\n  E\nb = \"$ODD\"", &[]),
            "a = <<-E\n\"a\"b$${c}\"\n  E\nb = \"a\\\"b$${c}\""
        );
    }
}

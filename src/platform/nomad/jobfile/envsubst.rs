//! Fills `$NAME` and `${NAME}` from the environment. Inside a string, a value stays a string.

use std::collections::BTreeMap;

use super::{
    escape,
    lexer::{Context, Kind, Lexer},
};
use crate::{
    input::LARGE,
    model::{Error, Result},
};

/// The names that are filled in only if `--envsubst` lists them. They are often set where sluicegate runs, but in a job
/// they mean a variable of Nomad's or of the task's.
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

/// Fills in the placeholders, and returns the new text and the variables that were used. An empty `listed` stands for
/// every variable but `NOMAD_*` and those in `NOT_OURS`.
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
    // The offsets up to which the source has been copied to `text`, and searched for placeholders.
    let (mut copied, mut searched) = (0, 0);
    let lexer = if is_json { Lexer::json(source) } else { Lexer::hcl(source) };
    for token in lexer.filter(|token| token.kind != Kind::Comment) {
        for at in token.text.match_indices('$').map(|(at, _)| token.start + at) {
            if at < searched {
                continue;
            }
            searched = at + if source[at..].starts_with("$$") { 2 } else { 1 };
            let Some((name, after)) = placeholder(&source[at..]).filter(|(name, _)| is_wanted(name)) else {
                continue;
            };
            let Some(value) = environment.get(name) else { continue };
            text += &source[copied..at];
            text += &written(value, token.context, is_json, after);
            used.entry(name.into()).or_insert_with(|| value.clone());
            (copied, searched) = (source.len() - after.len(), source.len() - after.len());
            if text.len() + after.len() > LARGE {
                return Err(Error::usage(format!(
                    "with ${name} filled in, the job file is larger than {} MiB",
                    LARGE >> 20
                ))
                .hint("give --envsubst only the names that the job needs"));
            }
        }
    }
    Ok((text + &source[copied..], used))
}

fn written(value: &str, context: Context, is_json: bool, after: &str) -> String {
    match context {
        Context::Code => value.into(),
        _ if is_json => {
            let quoted = serde_json::Value::from(value).to_string();
            quoted[1..quoted.len() - 1].into()
        }
        // An empty value before a brace is written as in a heredoc. Otherwise a `%` before the value would join the
        // brace, and start a template.
        Context::Quotes if !value.is_empty() || !after.starts_with('{') => escape::in_quotes(value),
        Context::Quotes | Context::Heredoc => escape::in_heredoc(value),
    }
}

/// The name in a placeholder that starts here, and the text after it.
fn placeholder(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('$')?;
    let inner = text.strip_prefix('{');
    let start = inner.unwrap_or(text);
    let (name, after) = start.split_at(start.find(|c| !is_word(c)).unwrap_or(start.len()));
    Some((name, if inner.is_some() { after.strip_prefix('}')? } else { after }))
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

    #[test]
    fn a_value_is_written_for_the_innermost_string_and_left_out_of_comments() {
        let fill =
            |source: &str| substitute(source, &[], &[("X".into(), "\"".into())].into(), false).unwrap().0;
        assert_eq!(fill(r#"a = "${f("$X")}""#), r#"a = "${f("\u0022")}""#);
        assert_eq!(fill("a = <<E\n${f(\"${X}\")}\nE\n"), "a = <<E\n${f(\"\\u0022\")}\nE\n");
        assert_eq!(fill("/* \" $X */ a = \"$X\" # <<E\nb = $X"), "/* \" $X */ a = \"\\u0022\" # <<E\nb = \"");
    }

    const PIECES: &[&str] = &[
        "$", "%", "{", "}", "${", "%{", "\"", "\\", "\n", "\r", "\u{8}", "\u{c}", "E", "<<E", "$X", "${X}",
        " ", "#",
    ];

    /// The value of attribute `a` as Nomad would read it. `hcl::eval` will not do, because it undoes escapes before it
    /// looks for templates, and Nomad does it the other way round.
    fn read_back(text: &str) -> String {
        let body = parse_body(text).unwrap();
        let value = &body.get_attribute("a").unwrap().value;
        let piece = |element: &Element| match element {
            Element::Literal(literal) => literal.to_string(),
            other => other.as_interpolation().unwrap().expr.as_str().unwrap().into(),
        };
        match (value.as_heredoc_template(), value.as_string_template()) {
            (Some(heredoc), _) => heredoc.template.iter().map(piece).collect(),
            (_, Some(template)) => template.iter().map(piece).collect(),
            _ => value.as_str().unwrap().into(),
        }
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

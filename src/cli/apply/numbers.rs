//! Preserves the spelling of variables that TOML reads as numbers or dates. With `version = 1.10`, a job must get 1.10
//! and not 1.1.

use toml::{
    Spanned, Table, Value,
    de::{DeTable, DeValue},
};

use crate::{
    input,
    model::{Error, Result},
};

/// Replaces each number or date among the variables of `stack` with its text in `source`, which is what `--var` would
/// pass.
pub fn keep_as_written(stack: &mut Table, source: &str) -> Result<()> {
    let (document, _) = DeTable::parse_recoverable(source);
    for (job, entry) in fields(document.get_ref().get("jobs")) {
        for (name, value) in fields(entry.get_ref().get("var")) {
            match value.get_ref() {
                DeValue::Integer(_) | DeValue::Float(_) | DeValue::Datetime(_) => {
                    stack["jobs"][job]["var"][name] = Value::String(source[value.span()].into());
                }
                _ => refuse_respelled(value, source)?,
            }
        }
    }
    Ok(())
}

fn fields<'a>(
    table: Option<&'a Spanned<DeValue<'a>>>,
) -> impl Iterator<Item = (&'a str, &'a Spanned<DeValue<'a>>)> {
    let fields = table.and_then(|table| table.get_ref().as_table()).into_iter().flatten();
    fields.map(|(key, value)| (key.get_ref().as_ref(), value))
}

/// Refuses a list or a table with a number or date whose spelling would change. HCL parses the numbers inside such a
/// value, so their text cannot be preserved.
fn refuse_respelled(value: &Spanned<DeValue<'_>>, source: &str) -> Result<()> {
    let written = || &source[value.span()];
    let is_kept = match value.get_ref() {
        DeValue::Array(items) => return items.iter().try_for_each(|item| refuse_respelled(item, source)),
        DeValue::Table(table) => return table.values().try_for_each(|item| refuse_respelled(item, source)),
        DeValue::String(_) | DeValue::Boolean(_) => true,
        DeValue::Integer(_) => written().parse::<i64>().is_ok_and(|it| it.to_string() == written()),
        DeValue::Float(_) => {
            written().parse::<f64>().is_ok_and(|it| it.is_finite() && it.to_string() == written())
        }
        DeValue::Datetime(_) => false,
    };
    is_kept.then_some(()).ok_or_else(|| {
        let line = input::line_at(source, value.span().start);
        Error::usage(format!("a number or date on line {line} would not reach its job as it is written"))
            .hint("put it in quotes; a variable whose type asks for a number still gets one")
    })
}

#[test]
fn a_variable_arrives_as_it_is_written_or_is_refused() {
    let read = |value: &str| {
        let source = format!("[jobs.app]\nretries = 1\nvar.version = {value} # a comment");
        let mut stack: Table = source.parse().unwrap();
        keep_as_written(&mut stack, &source).map(|()| stack["jobs"]["app"].clone())
    };
    for value in ["1.10", "2.0", "7", "1e10", "0x1f", "1_000", "+1", "inf", "2026-01-02 03:04:05.10Z"] {
        let job = read(value).unwrap();
        assert_eq!((job["var"]["version"].as_str(), job["retries"].as_integer()), (Some(value), Some(1)));
    }
    for value in ["[1, -2, 0.5, '1.10', true]", "{ api = { weight = 1.25 } }"] {
        assert!(!read(value).unwrap()["var"]["version"].is_str());
    }
    for value in ["[1.10]", "{ api = 2.0 }", "[[0x1f]]", "[inf]", "[2026-01-02]"] {
        assert!(read(value).unwrap_err().message.contains("on line 3"), "{value}");
    }
}

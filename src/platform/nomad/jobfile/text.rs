//! Limits on a job file's text, and the line that a problem is on.

use super::{
    json::is_json,
    lexer::{Kind, Lexer},
};
use crate::{
    input::line_at,
    model::{Error, ErrorKind, Result},
};

/// The deepest nesting of brackets that is allowed. Real jobs stay below 20. Parsers recurse, so deep nesting can
/// overflow a stack, and Nomad's parser runs inside its agent.
const DEEPEST: usize = 100;
/// Limits memory use: a parsed object takes a hundred times the room of its text, and a job is kept in several forms.
const MOST_BRACKETS: usize = 50_000;
const MOST_TOKENS: usize = 1_000_000;

pub fn refuse_oversize(name: &str, text: &str) -> Result<()> {
    let mut brackets = 0;
    for (count, token) in if is_json(text) { Lexer::json(text) } else { Lexer::hcl(text) }.enumerate() {
        brackets += usize::from(token.is(Kind::Open, "{") || token.is(Kind::Open, "["));
        let excess = match token.depth {
            depth if depth > DEEPEST => format!("brackets are nested more than {DEEPEST} deep"),
            _ if brackets > MOST_BRACKETS => {
                format!("it has more than {MOST_BRACKETS} blocks, objects and lists")
            }
            _ if count >= MOST_TOKENS => format!("it has more than {MOST_TOKENS} words and symbols"),
            _ => continue,
        };
        return Err(Error::usage(format!("{name}:{}: {excess}", line_at(text, token.start)))
            .hint("check that it is the right file, and that its brackets are closed"));
    }
    Ok(())
}

/// Names a placeholder as the cause when a parse error points at its line.
pub fn blame_template(error: Error, name: &str, source: &str) -> Error {
    let number = error
        .message
        .strip_prefix(name)
        .and_then(|rest| rest.split([':', ',']).nth(1)?.parse::<usize>().ok());
    let line =
        number.filter(|_| error.kind == ErrorKind::Usage).and_then(|n| source.lines().nth(n.checked_sub(1)?));
    let Some(line) = line else { return error };
    for (open, close, tool) in
        [("[[", "]]", "`levant render` or `nomad-pack render`"), ("{{", "}}", "its template tool")]
    {
        if line.contains(open) && line.contains(close) {
            let message = format!("{} (that line has an unrendered {open} {close} template)", error.message);
            return Error::usage(message)
                .hint(format!("render the file with {tool}, and pipe it to `sluicegate run -`"));
        }
    }
    if line
        .split('$')
        .skip(1)
        .any(|after| after.trim_start_matches('{').starts_with(|c: char| c.is_ascii_uppercase()))
    {
        return error.hint("if that line has a $NAME placeholder, set NAME and pass --envsubst");
    }
    error
}

//! Checks on a job file's text, and the line that a problem is on.

use crate::model::{Error, ErrorKind, Result};

/// Real jobs stay below 20. Parsers recurse, and Nomad's runs inside its agent.
const DEEPEST: usize = 100;

pub fn refuse_deep_nesting(name: &str, text: &str) -> Result<()> {
    let mut depth: usize = 0;
    for (index, line) in text.lines().enumerate() {
        for byte in line.bytes() {
            match byte {
                b'{' | b'[' | b'(' => depth += 1,
                b'}' | b']' | b')' => depth = depth.saturating_sub(1),
                _ => continue,
            }
            if depth > DEEPEST {
                return Err(Error::usage(format!(
                    "{name}:{}: brackets are nested more than {DEEPEST} deep",
                    index + 1
                ))
                .hint("check that it is a job file, and that its brackets are closed"));
            }
        }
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

//! Reads a file as text within limits, and finds the line that a problem is on.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::error::{Error, Kind, Result};

const LARGEST: u64 = 16 << 20;
/// Real jobs stay below 20. Parsers recurse, and Nomad's runs inside its agent.
const DEEPEST: usize = 100;

/// The file's name for messages, and its text without a byte order mark.
pub fn read(path: &Path, what: &str) -> Result<(String, String)> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "<stdin>".into() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let source: io::Result<Box<dyn Read>> =
        if is_stdin { Ok(Box::new(io::stdin())) } else { File::open(path).map(|file| Box::new(file) as _) };
    source.and_then(|source| source.take(LARGEST + 1).read_to_end(&mut bytes)).map_err(|error| {
        Error::usage(format!("{name}: cannot read the {what}: {error}"))
            .hint("check the path and its permissions")
    })?;
    if bytes.len() as u64 > LARGEST {
        return Err(Error::usage(format!("{name}: the {what} is larger than {} MiB", LARGEST >> 20))
            .hint("check that it is the right file; move large content into an artifact block"));
    }
    let text = decode(&bytes).map_err(|line| {
        Error::usage(format!("{name}:{line}: the {what} is not UTF-8 text")).hint("save it as UTF-8")
    })?;
    Ok((name, text.trim_start_matches('\u{feff}').into()))
}

/// Windows PowerShell's `>` writes UTF-16. The error is a line number.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            let line = |end: usize| 1 + bytes[..end].iter().filter(|byte| **byte == b'\n').count();
            let text = str::from_utf8(bytes).map_err(|error| line(error.valid_up_to()))?;
            return text.find('\0').map_or_else(|| Ok(text.into()), |at| Err(line(at)));
        }
    };
    String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<u16>>()).map_err(|_| 1)
}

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
        number.filter(|_| error.kind == Kind::Usage).and_then(|n| source.lines().nth(n.checked_sub(1)?));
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

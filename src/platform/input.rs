//! Reads a file that a user names, as text and within limits.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::model::{Error, Result};

const LARGEST: u64 = 16 << 20;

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
            .hint("check that it is the right file"));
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

//! Reads a file that a user names, as text and within a limit.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::model::{Error, Result};

/// The size limit for a job file or a file of variables, in bytes.
pub const LARGE: usize = 16 << 20;
/// The size limit for any other file, in bytes.
pub const SMALL: usize = 1 << 20;

/// The text of a file, without its byte order mark.
pub fn read(path: &Path, what: &str, limit: usize) -> Result<String> {
    read_from(File::open(path), &path.display().to_string(), what, limit)
}

/// Like `read`, but `-` means stdin. Returns the file's name for messages, and then its text.
pub fn read_or_stdin(path: &Path, what: &str, limit: usize) -> Result<(String, String)> {
    match path == Path::new("-") {
        true => Ok(("<stdin>".into(), read_from(Ok(io::stdin()), "<stdin>", what, limit)?)),
        false => Ok((path.display().to_string(), read(path, what, limit)?)),
    }
}

fn read_from(source: io::Result<impl Read>, name: &str, what: &str, limit: usize) -> Result<String> {
    let mut bytes = Vec::new();
    source.and_then(|source| source.take(limit as u64 + 1).read_to_end(&mut bytes)).map_err(|error| {
        Error::usage(format!("{name}: cannot read the {what}: {error}"))
            .hint("check the path and its permissions")
    })?;
    if bytes.len() > limit {
        return Err(Error::usage(format!("{name}: the {what} is larger than {} MiB", limit >> 20))
            .hint("check that it is the right file"));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER) {
        Some(at) => Err(Error::usage(format!("{name}:{}: the {what} is not UTF-8 text", line_at(&text, at)))
            .hint("save it as UTF-8")),
        None => Ok(text.into()),
    }
}

/// The number of the line that this byte is on.
pub fn line_at(text: &str, at: usize) -> usize {
    1 + text.bytes().take(at).filter(|byte| *byte == b'\n').count()
}

/// Runs work on files in a blocking thread. Any file can be a pipe that never delivers, and signals and `--timeout`
/// must still work meanwhile.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let result = tokio::task::spawn_blocking(work).await;
    result.map_err(|_| Error::usage("a file could not be read").hint("check that it is the right file"))?
}

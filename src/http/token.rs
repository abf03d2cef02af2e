//! A token that is given outright, or kept in a file that someone may replace.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use secrecy::{ExposeSecret, SecretString};

use crate::{
    input,
    model::{Result, Secrets},
};

const REREAD: Duration = Duration::from_secs(1);

pub struct Token {
    file: Option<PathBuf>,
    latest: Mutex<(SecretString, Instant)>,
    secrets: Secrets,
}

impl Token {
    /// Takes the token from `file` if given, and otherwise from `value`. Each token is added to `secrets`, in case a
    /// server or proxy quotes it.
    pub fn new(value: Option<&SecretString>, file: Option<&Path>, secrets: &Secrets) -> Result<Option<Self>> {
        let text = match (file, value) {
            (Some(file), _) => read(file)?,
            (None, Some(value)) => value.expose_secret().into(),
            (None, None) => return Ok(None),
        };
        secrets.add(text.trim());
        let latest = Mutex::new((text.trim().into(), Instant::now()));
        // A pipe is read only once, since the next read could block.
        Ok(Some(Self {
            file: file.filter(|file| file.is_file()).map(PathBuf::from),
            latest,
            secrets: secrets.clone(),
        }))
    }

    /// The token, read again from its file at most once a second. A file that is missing or empty is assumed to be in
    /// the middle of being replaced, so the last token is kept.
    pub fn current(&self) -> SecretString {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = self.file.as_ref().filter(|_| latest.1.elapsed() >= REREAD) {
            latest.1 = Instant::now();
            let text = read(file).unwrap_or_default();
            if !text.trim().is_empty() && text.trim() != latest.0.expose_secret() {
                self.secrets.add(text.trim());
                latest.0 = text.trim().into();
            }
        }
        latest.0.clone()
    }
}

fn read(file: &Path) -> Result<String> {
    input::read(file, "token file", input::SMALL)
}

//! Retries of writes that are guarded by an object's version, since the platform's own bookkeeping changes that version
//! too.

use crate::model::{ErrorKind, Result};

const ATTEMPTS: usize = 5;

/// Repeats `attempt` a few times while it ends in a conflict, and then returns the last result. Each attempt must read
/// the object afresh.
pub async fn despite_conflicts<F: Future<Output = Result<()>>>(attempt: impl Fn() -> F) -> Result<()> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.kind == ErrorKind::Conflict => {}
            result => return result,
        }
    }
    attempt().await
}

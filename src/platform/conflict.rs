//! Writes that are guarded by a version, which the platform's own bookkeeping moves too.

use crate::model::{ErrorKind, Result};

const ATTEMPTS: usize = 5;

/// Each attempt must read afresh. The last conflict is returned.
pub async fn despite_conflicts<F: Future<Output = Result<()>>>(attempt: impl Fn() -> F) -> Result<()> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.kind == ErrorKind::Conflict => {}
            result => return result,
        }
    }
    attempt().await
}

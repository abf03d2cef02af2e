//! Why a command does not go on to its next line.

use super::locker::LockEvent;
use crate::model::{Error, Result, Summary};

pub type Flow<T> = Result<T, Halt>;

#[derive(Debug)]
pub enum Halt {
    /// The command ends with this.
    End(Box<Result<Summary>>),
    /// The lock has changed hands, so whatever was read before may be out of date.
    Lock(Box<LockEvent>),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::End(Box::new(Err(error)))
    }
}

impl From<Summary> for Halt {
    fn from(summary: Summary) -> Self {
        Self::End(Box::new(Ok(summary)))
    }
}

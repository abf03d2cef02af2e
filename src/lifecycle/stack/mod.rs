//! What happens next to the jobs of a stack. Each is checked, released and taken back by a lifecycle of its own.
//!
//! How far a job has come is asked of the platform, so a second run repeats nothing. The records only add what the
//! platform cannot tell: that this release changed the job, what it was before, and that the release is being undone.
//! Nothing starts while a record has yet to be stored.

mod check;
mod confirm;
mod messages;
mod order;
mod records;
mod release;
mod revert;
mod run;
mod state;

pub use self::{
    messages::{Command, Input, Job, Request, Work},
    order::order,
    run::Stack,
};

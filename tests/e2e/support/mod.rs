//! What the tests are written in: a case, its job and a running command.

mod case;
mod job;
mod process;

pub use case::{Case, eventually};
pub use job::{Job, SECOND, check, task};
pub use process::{Ended, Running, Sluicegate};
pub use serde_json::{Value, json};
pub use sluicegate_lab::{
    Lab, Witness,
    relay::{Relay, Reply},
};

//! What the tests are written in: a case, its job and a running command.

mod analysis;
mod audit;
mod case;
mod job;
mod process;
pub mod requests;
mod schema;
mod supervisor;
mod temporary;
mod trap;

pub use analysis::ERRORS;
pub use case::{Case, eventually};
pub use job::{Job, SECOND, check, task};
pub use process::{Ended, Running, Sluicegate};
pub use schema::assert_follows;
pub use serde_json::{Value, json};
pub use sluicegate_lab::{
    Lab, Witness,
    relay::{Relay, Reply, Request},
};
pub use supervisor::{Supervisor, TOKEN};
pub use temporary::QUICKLY;
pub use trap::{Trap, is_approval, is_hand_back, is_submission};

/// One field of each object in a list.
pub fn each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

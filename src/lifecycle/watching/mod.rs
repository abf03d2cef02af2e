//! Watches a version after its rollout has succeeded, names it if it goes bad, and says when to roll it back.
//!
//! A watcher holds no lock, so any number can watch side by side. Each change of the record is a compare-and-swap, and
//! the rollback goes through the lock like any other.

mod begin;
mod health;
mod limits;
mod next;
mod rollback;
mod run;
#[cfg(test)]
mod tests;

pub use self::{
    begin::{after_success, sequel_of_command},
    rollback::{after_rollback, obstacle_in, refuse_if_replaced},
    run::watch,
};

//! The one executor of a change. It holds the lock, asks `reconcile` what is due, and stores each write before it
//! sends it.

mod approve;
mod begin;
mod closing;
mod drive;
mod gate_step;
mod journal;
mod lock;
mod policy;
mod state;

pub use self::{drive::run, lock::IfTaken, state::Task};

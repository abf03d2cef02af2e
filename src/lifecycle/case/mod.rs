//! One command's dealings with one target: what it has read, its calls, its lock and its writes. It decides nothing
//! about a change.

mod calls;
mod flow;
mod inputs;
mod locker;
mod locking;
mod merge;
mod records;
mod state;

pub use self::{
    flow::{Flow, Halt},
    inputs::Writes,
    locker::{Claim, LockEvent},
    state::{BRIEFLY, Case, PATIENTLY},
};
#[cfg(test)]
pub use self::{locker::Locker, records::Records};

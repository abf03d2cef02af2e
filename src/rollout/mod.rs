//! The one loop for every platform and command: observe, decide, confirm, act.

mod accounts;
mod catalog;
mod clearance;
mod course;
mod drive;
mod failure;
mod floor;
mod gatekeeper;
mod post;
#[cfg(test)]
mod simulation;
mod status;
mod steer;
mod upkeep;
mod watches;

pub use clearance::Clearance;
pub use course::Aftermath;
pub use gatekeeper::Gatekeeper;
pub use post::Post;
pub use status::Status;
pub use steer::{Order, Steered, under_way};

//! The one loop for every platform and command: observe, decide, confirm, act.

mod accounts;
mod catalog;
mod clearance;
mod course;
mod drive;
mod event;
mod failure;
mod floor;
mod gatekeeper;
mod post;
mod settings;
#[cfg(test)]
mod simulation;
mod status;
mod steer;
mod upkeep;
mod watches;

pub use clearance::Clearance;
pub use course::Aftermath;
pub use event::{Event, Events, Summary};
pub use gatekeeper::Gatekeeper;
pub use post::Post;
pub use settings::{Resolved, SETTINGS, Scope, Settings};
pub use status::Status;
pub use steer::{Order, Steered, under_way};

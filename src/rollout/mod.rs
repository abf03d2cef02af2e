//! The one loop for every platform and command: observe, decide, confirm, act.

mod drive;
mod event;
mod floor;
mod gatekeeper;
mod record;
mod settings;
mod watches;

pub use event::{Event, Events, Outcome, Summary};
pub use gatekeeper::Gatekeeper;
pub use settings::{SETTINGS, Settings};

//! Docker Swarm. Swarm has no verdicts, so an update is "held" by giving it a delay of years: it replaces one batch and
//! sleeps, until a write to the service wakes it for the next. Anyone's write does that, so a new version first gets a
//! "trial" in a service of its own, while the real service stays as it is.

mod change;
mod client;
mod compare;
mod docker_cli;
mod hold;
mod inventory;
mod observer;
mod releases;
mod saved;
mod service;
mod stack;
mod standing;
mod target;
mod task;
mod tidy;
mod trial;
mod update;

pub use change::{Prepared, Wanted};
pub use client::{Engine, Swarm};
pub use docker_cli::Composed;

const PLATFORM: &str = "swarm";

//! Docker Swarm. It has no verdicts, so an update is given a delay of years: it replaces one batch and sleeps,
//! until a write to the service wakes it for the next.

mod change;
mod client;
mod hold;
mod inventory;
mod observer;
mod releases;
mod service;
mod target;
mod task;
mod update;

pub use change::Wanted;
pub use client::{Engine, Swarm};

const PLATFORM: &str = "swarm";

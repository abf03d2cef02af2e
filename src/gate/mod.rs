//! The rule: observations and the time go in, actions and the next wake-up come out.
//!
//! Nothing here reads a clock, does I/O or knows a platform. `clippy.toml` lists what is banned.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod batch;
mod clocks;
mod decide;
mod fault;
mod judge;
mod matching;
mod metrics;
mod observe;
pub mod order;
mod outlook;
mod pulse;
mod restart;
mod rule;
mod start;
#[cfg(test)]
pub mod tests;
mod track;
mod tracks;
mod view;
mod wake;

pub use judge::{is_serving, judge, own_entries};
pub use metrics::member;
pub use outlook::HINT_AFTER;
pub use pulse::Pulse;
pub use rule::{Confirmation, Gate, WATCH_LAG};

//! The rule: observations and the time go in, actions and the next wake-up come out.
//!
//! Nothing here reads a clock, does I/O or knows a platform. `clippy.toml` lists what is banned.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod action;
mod batch;
mod catalog;
mod clocks;
mod decide;
mod expect;
mod fault;
mod judge;
mod matching;
mod memory;
mod observe;
mod pattern;
mod policy;
mod reason;
mod rule;
mod snapshot;
#[cfg(test)]
mod tests;
mod track;
mod view;

pub use action::{Action, Ending, Failure, Notice};
pub use catalog::{Check, CheckStatus, Endpoint, Entry, Query, Scope, Subject};
pub use expect::{ExpectedCheck, ExpectedService, Form, Mark, Source, Tolerance};
pub use judge::is_serving;
pub use memory::Memory;
pub use pattern::Pattern;
pub use policy::{Advance, Names, OnFailure, Policy, Promote, Quantity};
pub use reason::{Hold, Reason, span};
pub use rule::{Confirmation, Gate};
pub use snapshot::{
    Blind, Group, Instance, InstanceId, Moment, Observation, Phase, Run, Sight, Snapshot, Timing, Verdict,
};
pub use view::{GroupView, InstanceView, State, View};

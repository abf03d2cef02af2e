//! Which catalog entries and version tags are stale, and which may be removed. Nothing here does I/O or knows a platform.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod join;
mod ledger;
mod mismatch;
mod plan;
mod report;
mod tags;
#[cfg(test)]
mod tests;

pub use join::join;
pub use ledger::{Case, Ledger, SECOND_LOOK};
pub use mismatch::{Class, Remedy};
pub use plan::{Rules, names};
pub use report::{Action, Item, Removal, Report, Untagged};
pub use tags::{TagLedger, stale_tags};

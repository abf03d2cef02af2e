//! Compares the platform, the catalog and Consul's membership, and removes what is proven stale.
//!
//! `join`, `ledger` and `plan` do no I/O and know no platform.

mod auditor;
mod join;
mod ledger;
mod mismatch;
mod plan;
mod remove;
mod report;
#[cfg(test)]
mod tests;

pub use auditor::{Auditor, Logbook};
pub use mismatch::Class;
pub use plan::Rules;
pub use report::{Action, Item, Report};

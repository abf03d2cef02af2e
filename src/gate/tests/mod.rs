//! The rule on plain values.

mod approvals;
pub mod bench;
mod deadlines;
mod entries;
mod holds;
mod oracle;
mod outlook;
mod pods;
mod policies;
mod properties;
mod rule;
mod sight;
mod views;

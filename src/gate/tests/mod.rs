//! The rule on plain values.

mod bench;
mod deadlines;
mod entries;
mod oracle;
mod pods;
mod policies;
mod properties;
mod rule;
mod views;

//! The rule on plain values.

mod bench;
mod oracle;
mod policies;
mod properties;
mod rule;

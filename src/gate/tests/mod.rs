//! The rule on plain values.

mod bench;
mod oracle;
mod properties;
mod rule;

//! How a job can lose requests whoever deploys it, and what to add to its file. Nothing here does I/O.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod batches;
mod checks;
mod coverage;
mod delays;
mod finding;
mod report;
mod templates;
#[cfg(test)]
mod tests;

pub use self::{
    finding::{Finding, Severity},
    report::{JobReport, Report},
};

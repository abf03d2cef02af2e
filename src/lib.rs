//! sluicegate holds a rolling update until each new instance is passing in the Consul catalog.
//!
//! This crate is the `sluicegate` program. Its command line is the interface; see the README.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::print_stdout, clippy::print_stderr)
)]

mod analysis;
mod audit;
mod cli;
mod consul;
mod engine;
#[cfg(test)]
mod fuzz;
mod gate;
mod http;
mod input;
mod lifecycle;
mod lint;
mod model;
mod platform;
mod prometheus;
mod report;
#[cfg(test)]
mod simulation;
mod supervisor;

pub use cli::main;

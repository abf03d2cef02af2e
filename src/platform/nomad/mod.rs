//! Nomad: a deployment whose `health_check` is `manual` waits for our verdicts.

mod allocation;
mod batch_job;
mod borrow;
mod check_id;
mod client;
mod commands;
mod doctor;
mod expect;
mod fleet;
mod forecast;
mod history;
mod interpolate;
mod inventory;
mod jobfile;
mod lists;
mod nodes;
mod observer;
mod placement;
mod preview;
mod register;
mod registry;
mod review;
mod same_job;
mod sight;
mod spec;
mod stored;
mod submit;
mod temporary;
mod ungateable;
mod wire;

pub use client::Nomad;
pub use jobfile::{JobFile, JobInput};
pub use preview::Preview;
pub use register::JobTokens;
pub use spec::Job;
pub use submit::{Options, Prepared};

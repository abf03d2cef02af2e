//! The Nomad platform. A deployment whose `health_check` is `manual` waits for sluicegate's verdicts.
//!
//! A job is *held* if it has that setting. It is *borrowed* if sluicegate has put the setting there, and must put the
//! job's *own* values back after the rollout. See `borrow` for those edits, and `temporary` for the *temporary values*,
//! such as extra instances, that a borrowed job can also have.

mod allocation;
mod batch_job;
mod borrow;
mod check_id;
mod client;
mod commands;
mod doctor;
mod events;
mod expect;
mod facts;
mod fleet;
mod forecast;
mod history;
mod interpolate;
mod inventory;
mod jobfile;
mod lists;
mod nodes;
mod observer;
mod pacing;
mod placement;
mod preview;
mod register;
mod registry;
mod releases;
mod review;
mod room;
mod same_job;
mod scaling;
mod sight;
mod spec;
mod spread;
mod state;
mod stored;
mod submit;
mod temporary;
mod ungateable;
mod variables;
mod wanting;
mod wants;
mod wire;

pub use client::Nomad;
pub use jobfile::{JobFile, JobInput};
pub use preview::Preview;
pub use register::JobTokens;
pub use spec::Job;
pub use submit::{Counts, Options, Prepared};

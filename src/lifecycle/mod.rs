//! What happens next to one target: inputs and the time go in, commands and the next wake-up come out.
//!
//! A command in `commands` reads and checks, and has `plan` turn what was asked into a list of steps. The `runner` takes
//! the lock and stores that plan. Then it reads the target, lets `adopt` find the position in the plan, asks `reconcile`
//! what is due, does that one thing, and reads again. A successor does just the same with the stored plan.
//!
//! Nothing here reads a clock, does I/O or knows a platform. `routine` says how, and `clippy.toml` lists what is banned.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod adopt;
mod balance;
mod baseline;
mod case;
mod commands;
pub mod drain;
mod endings;
mod freeze;
mod gating;
mod hooks;
mod maintenance;
mod messages;
mod pacing;
mod plan;
mod recast;
mod reconcile;
mod releases;
mod request;
mod rerun;
mod retry;
mod rollback;
mod routine;
mod runner;
mod settings;
pub mod stack;
mod status;
#[cfg(test)]
mod tests;
mod undone;
mod unfinished;
mod versions;
mod waiting;
mod wants;
mod watching;
mod without_consul;
mod zero_downtime;

pub use self::{
    commands::{Lifecycle, after_rebalancing},
    freeze::lifted_by,
    messages::{Call, Command, Input, LockWrite, Reply, Stored, Write},
    plan::survey_running,
    request::{
        Conduct, Goal, HookChoice, Maintain, Onward, OverrideRequest, Rebalance, Request, RestartWanted,
        Submit,
    },
    rollback::{Back, Past, Rollback},
    routine::{Now, Routine, Turn},
    settings::choose_settings,
    status::{Status, StatusSources, may_need_a_person, shown_instances},
    waiting::Waiting,
    wants::Wanting,
    watching::{after_rollback, obstacle_in},
    without_consul::{LEAST_OUTAGE, WithoutConsul},
};

//! The `Gate` step: observe, decide, confirm and act, until the rollout ends.

mod act;
mod explain;
mod hear;
mod hook_runs;
mod measure;
mod pace;
mod run;
mod show;
mod sight;
mod state;

pub use self::{
    act::command_to_fail,
    run::{Gated, gate},
    sight::Sight,
};

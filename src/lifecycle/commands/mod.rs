//! What each command does, from top to bottom. None of them changes anything before it has handed a plan to the
//! runner, except an override, and a job that has no rollout to gate.

mod batch_job;
mod batch_result;
mod dispatch;
mod dry_run;
mod first_batch;
mod gate;
mod maintain;
mod preconditions;
mod rebalance;
mod rehearse;
mod restart_wanted;
mod run;
mod serving;
mod steer;
mod steer_plan;
mod submit_as_it_is;
mod unchanged;
mod ungated;
mod wait;

pub use self::{dispatch::Lifecycle, rebalance::after_rebalancing};

//! What each command does, from top to bottom. None of them changes anything before it has handed a plan to the
//! runner, except an override and an ungated job.

mod batch_job;
mod dispatch;
mod dry_run;
mod first_batch;
mod gate;
mod maintain;
mod preconditions;
mod run;
mod steer;
mod steer_plan;
mod unchanged;
mod ungated;
mod wait;

pub use self::dispatch::Lifecycle;

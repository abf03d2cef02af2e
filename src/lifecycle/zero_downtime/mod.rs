//! Which temporary values keep a rollout from losing requests, and what people are told of them.

mod choice;
mod cures;
mod renames;
#[cfg(test)]
mod tests;
mod words;

pub use self::{
    choice::{Choice, Marking, choose, keep_extra_instances, refuse_second_copies},
    cures::{disruptions, outages, revival, smaller_batch_or},
    renames::{lost_services, obstacle, obstacle_in, without_heirs},
    words::{explain, outline},
};

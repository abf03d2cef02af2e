//! What a restart, or one job's part in a drain, has beyond any other change.
//!
//! With temporary values it is the rollout of a version that changes nothing else. Without, it makes no version, and
//! its record stands in for the platform's rollout.

mod choice;
mod recast;
mod words;

pub use self::{
    choice::{outset, select},
    recast::{recast, without_version},
    words::{losses_in_place, outline, refuse_fixed_environment},
};

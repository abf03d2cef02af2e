//! Plans a change before anything is done. `steps` says which versions it makes. The other files ask the platform
//! what a version would do, and choose its temporary values from that.

mod batches;
mod deploy;
mod maintenance;
mod room;
pub mod steps;
mod survey;
mod undo;

pub use self::{
    batches::{batches_of_deploy, batches_of_restart},
    deploy::values_for_deploy,
    maintenance::values_for_maintenance,
    survey::{new_change, survey_running},
    undo::undo,
};

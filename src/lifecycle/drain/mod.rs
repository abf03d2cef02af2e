//! What happens next to the nodes of a drain. Each job on a node is moved by a change of its own.
//!
//! It goes by the node as it is read, so a second run repeats nothing. Only a hook leaves no trace there, and so
//! has a record.

mod check;
mod empty;
mod messages;
mod moves;
mod readmit;
mod room;
mod run;
mod select;
mod state;

pub use self::{
    messages::{Call, Command, Input, Probe, Reply, Request, Selection},
    moves::in_one_sentence,
    run::Drain,
    select::job_name,
};

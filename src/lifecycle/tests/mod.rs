//! The parts of a lifecycle on plain values, and whole commands against fixed answers.

mod baselines;
mod bench;
mod checks;
mod ends;
mod freezes;
mod gating;
mod locks;
mod maintenance;
mod overrides;
mod plans;
mod preparing;
mod records;
mod releases;
mod samples;
mod scalings;
mod settings;
mod status;
mod submissions;
mod verdicts;
mod versions;

use std::time::Duration;

use self::{bench::*, samples::*};
use super::{Call, Command, Goal, Input, Reply, Write};
use crate::model::{
    Phase::{Paused, Running, Succeeded},
    *,
};

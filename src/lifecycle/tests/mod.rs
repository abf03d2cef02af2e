//! The parts of a lifecycle on plain values.

mod bench;
mod checks;
mod ends;
mod gating;
mod locks;
mod overrides;
mod preparing;
mod records;
mod releases;
mod settings;
mod status;
mod submissions;
mod verdicts;
mod versions;

use std::time::Duration;

use self::bench::*;
use super::{Call, Command, Context, Goal, Input, Reply, State};
use crate::model::{
    Phase::{Paused, Running, Succeeded},
    *,
};

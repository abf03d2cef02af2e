//! The default protection, `--surge`, `--shutdown-delay` and `--zero-downtime` on Nomad.

mod defaults;
mod interruptions;
mod refusals;
mod renames;
mod requests;
mod shapes;

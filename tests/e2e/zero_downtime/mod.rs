//! `--surge`, `--shutdown-delay` and `--zero-downtime` on Nomad.

mod interruptions;
mod refusals;
mod requests;
mod shapes;

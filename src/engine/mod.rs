//! The one executor: it carries out what the modules without I/O decide, and feeds the results back.

mod audit;
mod calls;
mod executor;
mod gatekeeper;
mod status;
mod watches;

pub use audit::{Auditor, Logbook};
pub use executor::Executor;
pub use gatekeeper::{BeforeReleaseHook, Gatekeeper};

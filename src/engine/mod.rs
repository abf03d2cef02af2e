//! The one executor: it carries out what the modules without I/O decide, and feeds the results back.

mod audit;
mod calls;
mod drain;
mod drive;
mod executor;
mod freezes;
mod gatekeeper;
mod pulse;
mod stack;
mod status;
mod survey;
mod watches;

pub use audit::{Auditor, Logbook, Untagger};
pub use drain::{DrainWork, Drainer};
pub use executor::Executor;
pub use gatekeeper::{BeforeReleaseHooks, Gatekeeper};
pub use stack::StackWork;

//! Carries out what the modules without I/O decide.

mod audit;

pub use audit::{Auditor, Logbook};

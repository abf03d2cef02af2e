//! Terminal, log, JSON and Markdown views of one stream of events. Nothing else prints.

mod changes;
mod clean;
mod doctor;
mod json;
mod lines;
mod markdown;
mod preview;
mod printer;
mod screen;
mod text;

pub use doctor::Finding;
pub use printer::{Format, Printer, print_raw};

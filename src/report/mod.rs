//! Terminal, log, JSON and Markdown views of one stream of events. Nothing else prints.

mod audit;
mod changes;
mod doctor;
pub mod hooks;
mod jobs;
pub mod json;
mod lines;
mod lint;
mod log;
mod markdown;
mod news;
pub mod output;
mod preview;
mod printer;
mod screen;
mod status;
mod text;

pub use changes::Chapter;
pub use doctor::Finding;
pub use log::{Journal, Log};
pub use news::{Count, News};
pub use printer::{Format, Printer};
pub use status::Overview;

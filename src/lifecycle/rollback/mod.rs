//! What a rollback goes back to, and what it keeps.

mod choice;
mod contents;
mod past;
mod protection;
mod second;

pub use self::{
    choice::{Back, Rollback},
    past::Past,
};

//! `cargo bench --bench compare [-- ROW…]` prints the table of docs/comparison.md, and tells on stderr what each cell did.
//! It asserts that each scene has happened, and asserts neither a speed nor a number of lost requests.
//!
//! `COMPARE_INSTANCES` gives the job another count than 3.

#[path = "compare/advice.rs"]
mod advice;
#[path = "compare/cell.rs"]
mod cell;
#[path = "compare/change.rs"]
mod change;
#[path = "compare/evidence.rs"]
mod evidence;
#[path = "compare/job_file.rs"]
mod job_file;
#[path = "compare/program.rs"]
mod program;
#[path = "compare/row.rs"]
mod row;
#[path = "compare/scenes.rs"]
mod scenes;
#[path = "compare/table.rs"]
mod table;

use std::env;

use anyhow::{Context, Result, ensure};

use crate::scenes::ROWS;

fn main() -> Result<()> {
    let chosen: Vec<String> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names = ROWS.map(|row| row.name);
    for name in &chosen {
        ensure!(names.contains(&name.as_str()), "no row is named {name}; the rows are {}", names.join(", "));
    }
    let count = env::var("COMPARE_INSTANCES").map_or(Ok(3), |text| text.parse());
    let count = count.ok().filter(|count| *count > 0).context("COMPARE_INSTANCES must be 1 or more")?;

    println!("{}", table::head());
    for row in ROWS.iter().filter(|row| chosen.is_empty() || chosen.iter().any(|name| name == row.name)) {
        let figures = row.measure(count).with_context(|| format!("in the row {}", row.name))?;
        println!("{}", table::line(row.title, &figures));
    }
    Ok(())
}

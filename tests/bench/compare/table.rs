//! The figures in Markdown.

use sluicegate_lab::Requests;

use crate::{
    cell::Column,
    row::{Ending, Figures},
};

pub fn head() -> String {
    format!(
        "| Requests lost, and the ending | Window | {} |\n|---|--:|---|---|---|",
        Column::ALL.map(Column::title).join(" | ")
    )
}

pub fn line(title: &str, figures: &Figures) -> String {
    let cells = Vec::from_iter(figures.cells.iter().map(|(requests, ending)| cell(requests, ending)));
    format!("| {title} | {:.0} s | {} |", figures.window.as_secs_f64(), cells.join(" | "))
}

fn cell(requests: &Requests, Ending { after, outcome }: &Ending) -> String {
    let time =
        after.map_or(", with no action".into(), |after| format!(" after {:.0} s", after.as_secs_f64()));
    format!("**{}** of {}; {outcome}{time}", with_commas(requests.lost()), with_commas(requests.sent))
}

fn with_commas(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

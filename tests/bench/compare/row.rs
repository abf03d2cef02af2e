//! Playing one scene in three labs at once, under one window of observation.

use std::{
    collections::BTreeMap,
    panic, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use sluicegate_lab::Requests;

use crate::{
    cell::{Cell, Column},
    evidence::UNAVAILABLE,
    job_file::JobFile,
};

/// The outcome of a cell in which every instance still fails its check when the window closes.
pub const LEFT_DOWN: &str = "left down";

pub struct Row {
    /// For the command line.
    pub name: &'static str,
    pub title: &'static str,
    /// In seconds.
    pub healthy_deadline: u64,
    pub has_template: bool,
    /// What happens before the window opens.
    pub prepare: fn(&mut Cell) -> Result<()>,
    /// It returns once the cell has come to rest.
    pub play: fn(&mut Cell) -> Result<Ending>,
}

pub struct Ending {
    /// `None` if nothing was done about the fault.
    pub after: Option<Duration>,
    pub outcome: &'static str,
}

pub struct Figures {
    pub window: Duration,
    /// In the order of the columns.
    pub cells: Vec<(Requests, Ending)>,
}

impl Row {
    /// The window opens when all three cells are ready, and closes when the last has come to rest.
    pub fn measure(&self, count: usize) -> Result<Figures> {
        eprintln!("--- {}", self.title);
        let plain = JobFile::plain(count, self.healthy_deadline, self.has_template);
        let mut cells = side_by_side(Column::ALL, |column| {
            let mut cell = Cell::start(column, &plain)?;
            (self.prepare)(&mut cell).map(|()| cell)
        })?;
        let loads = side_by_side(&cells, |cell| cell.proxy.load("web", count))?;
        let start = Instant::now();
        let endings = side_by_side(&mut cells, self.play)?;
        let window = start.elapsed();
        let requests = side_by_side(loads, |load| Ok(load.stop()))?;
        side_by_side(cells.iter().zip(&endings), |(cell, ending)| match ending.outcome {
            LEFT_DOWN => cell.checks_fail(count, UNAVAILABLE).context("it has recovered within the window"),
            _ => Ok(()),
        })?;
        side_by_side(cells, |cell| {
            drop(cell);
            Ok(())
        })?;
        Column::ALL.into_iter().zip(&requests).for_each(|(column, requests)| tell_losses(column, requests));
        Ok(Figures { window, cells: requests.into_iter().zip(endings).collect() })
    }
}

/// `items` has one for each column.
fn side_by_side<I: Send, O: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<O> + Sync,
) -> Result<Vec<O>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        let results = threads.into_iter().map(|it| it.join().unwrap_or_else(|why| panic::resume_unwind(why)));
        let named = |(result, column): (Result<O>, Column)| result.context(column.title());
        results.zip(Column::ALL).map(named).collect()
    })
}

fn tell_losses(column: Column, requests: &Requests) {
    let mut by_reason = BTreeMap::new();
    for ((second, why), times) in &requests.failures {
        let (lost, _, last) = by_reason.entry(why).or_insert((0, second, second));
        (*lost, *last) = (*lost + times, second);
    }
    for (why, (lost, first, last)) in by_reason {
        eprintln!("{} lost {lost} from second {first} to second {last}: {why}", column.title());
    }
}

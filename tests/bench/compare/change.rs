//! How each column makes a change, and when that change has ended.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{
    cell::{Cell, Column},
    job_file::JobFile,
    program::{self, Running},
};

/// Every sluicegate command that makes a change gets these.
pub const FLAGS: &str = "--zero-downtime --on-failure revert";

/// A change that is under way.
pub struct Change {
    start: Instant,
    /// `None` if Nomad makes it alone.
    command: Option<Running>,
    /// Returns once Nomad alone has done all that it will do.
    nomad_ends: fn(&Cell) -> Result<()>,
}

impl Cell {
    pub fn deploy(&self, file: &JobFile) -> Result<Change> {
        let path = program::write(&self.lab, file)?;
        let alone = || program::nomad(&self.lab, &format!("job run -detach {path}"));
        self.begin(&format!("run {path}"), alone, Self::deployment_ends)
    }

    /// Drains the first node.
    pub fn drain(&self) -> Result<Change> {
        let node = &self.lab.workers[0].node_id;
        let alone = || program::nomad(&self.lab, &format!("node drain -enable -yes -detach {node}"));
        self.begin(&format!("drain {node}"), alone, Self::drain_ends)
    }

    pub fn change_value(&self, status: u16) -> Result<Change> {
        self.store_status(status)?;
        self.begin("restart web --wanted", || Ok(()), Self::every_task_restarts)
    }

    /// Starts sluicegate with the arguments `gated`, or else calls `alone`.
    fn begin(
        &self,
        gated: &str,
        alone: impl FnOnce() -> Result<()>,
        nomad_ends: fn(&Self) -> Result<()>,
    ) -> Result<Change> {
        let start = Instant::now();
        let command = match self.column {
            Column::Gated => Some(Running::start(&self.lab, &format!("{gated} {FLAGS}"))?),
            Column::Plain | Column::Advised => alone().map(|()| None)?,
        };
        Ok(Change { start, command, nomad_ends })
    }
}

impl Change {
    /// Waits for its end, and returns how long it took. `code` is what sluicegate must exit with.
    pub fn ends(mut self, cell: &Cell, code: i32) -> Result<Duration> {
        match &mut self.command {
            Some(command) => command.exits(code)?,
            None => (self.nomad_ends)(cell)?,
        }
        Ok(self.start.elapsed())
    }
}

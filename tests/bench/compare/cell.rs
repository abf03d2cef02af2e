//! One cell of the table: a lab of its own, in which the first version of the job serves behind Traefik.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use sluicegate_lab::{Lab, Traefik};

use crate::{
    advice,
    job_file::{JobFile, KEY},
    program::{self, Running},
};

const TRAEFIK_REFRESH: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Plain,
    Advised,
    Gated,
}

impl Column {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Advised, Self::Gated];

    pub fn title(self) -> &'static str {
        match self {
            Self::Plain => "Nomad, plain file",
            Self::Advised => "Nomad, advised file",
            Self::Gated => "sluicegate",
        }
    }
}

pub struct Cell {
    pub column: Column,
    /// The first version, with this column's lines.
    pub file: JobFile,
    /// A command that was started before the window opened.
    pub watcher: Option<Running>,
    pub proxy: Traefik,
    // Last, so that its folder outlasts the others.
    pub lab: Lab,
}

impl Cell {
    /// Nomad alone deploys the first version in every column.
    pub fn start(column: Column, plain: &JobFile) -> Result<Self> {
        let lab = Lab::start()?;
        let file = match column {
            Column::Plain => plain.clone(),
            Column::Advised => advice::for_nomad(&lab, plain)?,
            Column::Gated => advice::for_sluicegate(&lab, plain)?,
        };
        for line in file.group_lines.iter().chain(&file.template_lines) {
            eprintln!("{} adds: {line}", column.title());
        }
        let cell =
            Self { column, file, watcher: None, proxy: lab.start_traefik(Some(TRAEFIK_REFRESH))?, lab };
        cell.store_status(200)?;
        program::nomad(&cell.lab, &format!("job run -detach {}", program::write(&cell.lab, &cell.file)?))?;
        cell.deployment_ends()?;
        cell.serves(1)?;
        Ok(cell)
    }

    /// Sets the template's value, which gives the status that an instance answers with.
    pub fn store_status(&self, status: u16) -> Result<()> {
        let value = BASE64_STANDARD.encode(format!("STATUS={status}"));
        self.lab
            .catalog
            .put("/v1/txn", json!([{"KV": {"Verb": "set", "Key": KEY, "Value": value}}]))
            .map(drop)
    }
}

//! The rows: each one's fault, the proof that it has struck, and the state in which it leaves the service.

use std::{
    fs, panic,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    cell::{Cell, Column},
    change::{Change, FLAGS},
    evidence::{NOT_FOUND, UNAVAILABLE},
    job_file::JobFile,
    program::{self, Running},
    row::{Ending, LEFT_DOWN, Row},
};

/// How long an agent stays cut off, or a node broken.
const OUTAGE: Duration = Duration::from_secs(40);
/// The healthy deadline, in seconds, of the rows that have an outage. It outlasts that, as Nomad's default would.
const PATIENT: u64 = 60;
/// Once this file is in the lab's folder, the version that goes bad has done so.
const GONE_BAD: &str = "gone-bad";

const fn row(name: &'static str, title: &'static str, play: fn(&mut Cell) -> Result<Ending>) -> Row {
    Row { name, title, healthy_deadline: 15, has_template: false, prepare: |_| Ok(()), play }
}

pub const ROWS: [Row; 7] = [
    row("clean", "A clean deploy", clean_deploy),
    row("dead", "A dead version", dead_version),
    Row { healthy_deadline: PATIENT, ..row("cut-off", "A Consul agent that is cut off", cut_off_agent) },
    row("mistyped", "A mistyped check", mistyped_check),
    Row { has_template: true, ..row("template", "A bad value in a template", bad_value) },
    Row {
        healthy_deadline: PATIENT,
        prepare: |cell| cell.lab.add_worker(),
        ..row("drain", "A drain onto a broken node", drain_onto_broken_node)
    },
    Row { prepare: deploy_what_goes_bad, ..row("later", "A version that goes bad later", goes_bad) },
];

fn ended(after: Duration, outcome: &'static str) -> Result<Ending> {
    Ok(Ending { after: Some(after), outcome })
}

fn clean_deploy(cell: &mut Cell) -> Result<Ending> {
    let after = cell.deploy(&cell.file.next_version())?.ends(cell, 0)?;
    cell.serves(2)?;
    ended(after, "deployed")
}

fn dead_version(cell: &mut Cell) -> Result<Ending> {
    is_reverted(cell, &cell.file.next_version().with_variable("STATUS", "503"), UNAVAILABLE)
}

fn mistyped_check(cell: &mut Cell) -> Result<Ending> {
    is_reverted(cell, &JobFile { check_path: "/missing", ..cell.file.clone() }, NOT_FOUND)
}

fn is_reverted(cell: &Cell, bad: &JobFile, status: &str) -> Result<Ending> {
    let change = cell.deploy(bad)?;
    cell.checks_fail(1, status)?;
    let after = change.ends(cell, 1)?;
    cell.serves(1)?;
    ended(after, "reverted")
}

fn cut_off_agent(cell: &mut Cell) -> Result<Ending> {
    let set_cut = |is_on| {
        if is_on {
            cell.lab.valve.cut();
            return Ok(());
        }
        cell.lab.valve.heal();
        cell.lab.workers[0].sync()
    };
    let deploy = || cell.deploy(&cell.file.next_version());
    let after = through_outage(cell, set_cut, deploy, Cell::an_instance_passes_only_at_its_agent)?;
    cell.serves(2)?;
    ended(after, "deployed")
}

fn drain_onto_broken_node(cell: &mut Cell) -> Result<Ending> {
    let set_maintenance = |is_on| {
        cell.lab.workers[1].agent.put(&format!("/v1/agent/maintenance?enable={is_on}"), json!({}))?;
        cell.the_catalog_shows_maintenance(is_on)
    };
    let after = through_outage(
        cell,
        set_maintenance,
        || cell.drain(),
        Cell::an_instance_passes_on_a_node_in_maintenance,
    )?;
    cell.the_first_node_is_empty()?;
    cell.serves(1)?;
    ended(after, "drained")
}

/// The outage lasts equally long in every cell, whether or not the change has ended by then.
fn through_outage(
    cell: &Cell,
    set_outage: impl Fn(bool) -> Result<()> + Sync,
    begin: impl FnOnce() -> Result<Change>,
    has_struck: fn(&Cell) -> Result<()>,
) -> Result<Duration> {
    set_outage(true)?;
    thread::scope(|scope| {
        let repair = scope.spawn(|| {
            sleep(OUTAGE);
            set_outage(false)
        });
        let change = begin()?;
        has_struck(cell)?;
        ensure!(!repair.is_finished(), "the outage was over before the change met it");
        let after = change.ends(cell, 0)?;
        repair.join().unwrap_or_else(|why| panic::resume_unwind(why)).map(|()| after)
    })
}

fn bad_value(cell: &mut Cell) -> Result<Ending> {
    let change = cell.change_value(503)?;
    if cell.column == Column::Gated {
        cell.checks_fail(1, UNAVAILABLE)?;
        let after = change.ends(cell, 1)?;
        cell.serves(1)?;
        return ended(after, "stopped");
    }
    let after = change.ends(cell, 1)?;
    cell.checks_fail(cell.file.count, UNAVAILABLE)?;
    ended(after, LEFT_DOWN)
}

fn deploy_what_goes_bad(cell: &mut Cell) -> Result<()> {
    let trigger = cell.lab.folder().join(GONE_BAD).display().to_string();
    let file = cell.file.next_version().with_variable("FAILS_WITH_FILE", &trigger);
    if cell.column == Column::Gated {
        let path = program::write(&cell.lab, &file)?;
        cell.watcher
            .insert(Running::start(&cell.lab, &format!("run {path} --watch 10m {FLAGS}"))?)
            .says("watching")?;
    } else {
        cell.deploy(&file)?.ends(cell, 0)?;
    }
    cell.serves(2)
}

fn goes_bad(cell: &mut Cell) -> Result<Ending> {
    let start = Instant::now();
    fs::write(cell.lab.folder().join(GONE_BAD), "")?;
    cell.checks_fail(cell.file.count, UNAVAILABLE)?;
    let Some(watcher) = &mut cell.watcher else {
        return Ok(Ending { after: None, outcome: LEFT_DOWN });
    };
    watcher.exits(1)?;
    let after = start.elapsed();
    cell.serves(1)?;
    ended(after, "rolled back")
}

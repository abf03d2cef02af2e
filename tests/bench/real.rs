//! The benchmarks on a real Nomad.

use std::{
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sluicegate_lab::{Lab, install::Sources, until};

use crate::{
    job::{Job, SECOND},
    program::{Supervisor, percentiles, run, sluicegate},
};

/// Without the shutdown delay, which Nomad alone does not give the job either.
const BARE: &str = "--zero-downtime=false";
const SOAK: Duration = Duration::from_millis(300);

/// Its tasks only sleep, and its service has no check.
pub fn idle(name: &str, version: u32, count: u32) -> Job {
    let job = Job::new(name, version).count(count).service("Checks", json!([])).service("PortLabel", "");
    job.group("Networks", json!([])).arguments(&["idle"])
}

/// Submits it, and has maintenance hold each of its instances. Returns their IDs.
fn submit_held(lab: &Lab, name: &str, count: u32) -> Result<Vec<String>> {
    let job = idle(name, 1, count).manual().update("MinHealthyTime", SOAK.as_nanos() as u64);
    lab.nomad.put("/v1/jobs", json!({"Job": job.0}))?;
    let ids = until("the allocations", || {
        let all = lab.nomad.list(&format!("/v1/job/{name}/allocations"))?;
        let running = all.iter().filter(|it| it["ClientStatus"] == "running");
        let ids = Vec::from_iter(running.filter_map(|it| Some(it["ID"].as_str()?.to_owned())));
        let entries = lab.catalog.list(&format!("/v1/health/service/{name}"))?.len();
        Ok(Some(ids).filter(|ids| ids.len() == count as usize && entries == ids.len()))
    })?;
    ids.iter().try_for_each(|id| set_maintenance(lab, name, id, true))?;
    Ok(ids)
}

fn set_maintenance(lab: &Lab, name: &str, id: &str, is_on: bool) -> Result<()> {
    let path = format!("/v1/agent/service/maintenance/_nomad-task-{id}-group-g-{name}-?enable={is_on}");
    lab.workers[0].agent.put(&path, json!({})).map(drop)
}

/// The agent writes to the catalog before it answers, and its answer is what the time counts from.
fn delay(lab: &Lab, name: &str, id: &str) -> Result<Duration> {
    set_maintenance(lab, name, id, false)?;
    let passed = jiff::Timestamp::now();
    // Polling would take the cores that are being measured.
    sleep(SOAK + Duration::from_millis(150));
    let verdict = until("the verdict", || {
        let status: Value = lab.nomad.get(&format!("/v1/allocation/{id}"))?["DeploymentStatus"].take();
        Ok((status["Healthy"] == true).then_some(status))
    })?;
    let at: jiff::Timestamp = verdict["Timestamp"].as_str().context("no time")?.parse()?;
    Ok(at.duration_since(passed).unsigned_abs().saturating_sub(SOAK))
}

/// Ten jobs of ten, one after another, whose instances are released one by one.
pub fn one() -> Result<()> {
    let (lab, mut delays) = (Lab::start()?, Vec::new());
    for name in (0..10).map(|number| format!("j{number}")) {
        let ids = submit_held(&lab, &name, 10)?;
        let supervisor = Supervisor::start(&lab, &lab.nomad.address, "--advance instance")?;
        supervisor.says("is in maintenance", 1)?;
        for id in ids {
            delays.push(delay(&lab, &name, &id)?);
        }
        supervisor.says("is rolled out", 1)?;
    }
    println!("  {}", percentiles(delays));
    Ok(())
}

pub fn held() -> Result<()> {
    let (lab, names) = (Lab::start()?, Vec::from_iter((0..40).map(|number| format!("j{number}"))));
    let ids = names.iter().map(|name| submit_held(&lab, name, 1)).collect::<Result<Vec<_>>>()?;
    let supervisor = Supervisor::start(&lab, &lab.nomad.address, "--verbose")?;
    sleep(Duration::from_secs(15));
    println!("  {:.1} requests a second", supervisor.requests_a_second(Duration::from_secs(60))?);
    let delays = names.iter().zip(&ids).take(20).map(|(name, ids)| delay(&lab, name, &ids[0]));
    println!("  {}", percentiles(delays.collect::<Result<_>>()?));
    Ok(())
}

/// Five batches each, whatever the size of the job and the length of its soak.
pub fn requests() -> Result<()> {
    for (count, soak) in [(10, 1), (100, 1), (100, 6)] {
        let lab = Lab::start()?;
        let job = |version| {
            idle("web", version, count)
                .update("MaxParallel", count / 5)
                .update("MinHealthyTime", soak * SECOND)
        };
        run(&lab, sluicegate(&lab, "run"), &job(1))?;
        let requests =
            run(&lab, sluicegate(&lab, &format!("run --verbose {BARE}")), &job(2))?.matches(" /v1/").count();
        println!("  {count} allocations, a soak of {soak} s: {requests} requests");
    }
    Ok(())
}

/// Three batches, and a check each second. Each figure is the median of its rounds.
pub fn speed() -> Result<()> {
    let (lab, nomad) = (Lab::start()?, Sources::default().nomad()?);
    for (soak, flags, rounds) in [(2, BARE, 5), (10, BARE, 3), (2, "", 3), (2, "--zero-downtime", 3)] {
        let alone = || {
            let mut command = Command::new(&nomad);
            command.env_clear().envs(lab.variables()).args(["job", "run", "-json"]);
            command
        };
        let median = |name: &str, command: &dyn Fn() -> Command| -> Result<f64> {
            let name = format!("{name}{soak}{}", flags.replace('=', "-"));
            let time = |version| {
                let start = Instant::now();
                run(
                    &lab,
                    command(),
                    &Job::new(&name, version).logged().update("MinHealthyTime", soak * SECOND),
                )?;
                Ok(start.elapsed())
            };
            // A first deployment places everything at once.
            let mut times = (0..=rounds).map(time).collect::<Result<Vec<Duration>>>()?.split_off(1);
            times.sort();
            Ok(times[times.len() / 2].as_secs_f64())
        };
        let (alone, gated) =
            (median("alone", &alone)?, median("gated", &|| sluicegate(&lab, &format!("run {flags}")))?);
        println!("  a soak of {soak} s {flags}: {gated:.1} s against {alone:.1} s, or {:.2}", gated / alone);
    }
    Ok(())
}

/// The jobs run nowhere, since only their number counts.
pub fn lint() -> Result<()> {
    let lab = Lab::start()?;
    for number in 0..1000 {
        let job = Job::new(&format!("job{number}"), 1).set("Datacenters", json!(["nowhere"]));
        lab.nomad.put("/v1/jobs", json!({"Job": job.0}))?;
    }
    let start = Instant::now();
    let table = String::from_utf8(sluicegate(&lab, "lint --all").output()?.stdout)?;
    let total = table.lines().find(|line| line.contains(" findings in ")).context("no total")?;
    println!("  {total}, after {:.1} s", start.elapsed().as_secs_f64());
    Ok(())
}

//! How soon a supervisor pauses a deployment that Nomad would judge by itself.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sluicegate_lab::{Lab, until};

use crate::{
    job::{Job, SECOND},
    program::{Supervisor, percentiles},
    real::idle,
};

const ROLLED_JOBS: u32 = 50;

fn submit(lab: &Lab, job: &Job) -> Result<()> {
    lab.nomad.put("/v1/jobs", json!({"Job": job.0})).map(drop)
}

fn rolled_job(number: u32, version: u32) -> Job {
    idle(&format!("j{number}"), version, 2).update("MinHealthyTime", SECOND)
}

fn deployment(lab: &Lab, job: &str) -> Result<Value> {
    lab.nomad.get(&format!("/v1/job/{job}/deployment"))
}

fn wait_for_every_deployment(lab: &Lab) -> Result<()> {
    let is_active = |it: &Value| it["Status"] == "running" || it["Status"] == "paused";
    until("the deployments to end", || {
        Ok((!lab.nomad.list("/v1/deployments")?.iter().any(is_active)).then_some(()))
    })
}

/// From before the submission is sent until a read shows the pause.
fn time_to_pause(lab: &Lab, number: u32, version: u32) -> Result<Duration> {
    let (name, start) = (format!("j{number}"), Instant::now());
    submit(lab, &rolled_job(number, version))?;
    loop {
        let deployment = deployment(lab, &name)?;
        if deployment["Status"] == "paused" {
            return Ok(start.elapsed());
        }
        anyhow::ensure!(start.elapsed() < Duration::from_secs(30), "{name} was never paused");
        sleep(Duration::from_millis(2));
    }
}

/// They run nowhere, and each leaves a deployment that has ended.
fn add_resting_jobs(lab: &Lab, count: u32) -> Result<()> {
    let names = Vec::from_iter((0..count).map(|number| format!("resting{number}")));
    for name in &names {
        submit(lab, &Job::new(name, 1).set("Datacenters", json!(["nowhere"])))?;
    }
    for name in &names {
        let id = until("its deployment", || Ok(deployment(lab, name)?["ID"].as_str().map(str::to_owned)))?;
        lab.nomad
            .put(&format!("/v1/deployment/fail/{id}"), json!({"DeploymentID": id}))
            .context("failing")?;
    }
    Ok(())
}

pub fn pause() -> Result<()> {
    let lab = Lab::start()?;
    (0..ROLLED_JOBS).try_for_each(|number| submit(&lab, &rolled_job(number, 0)))?;
    for (resting, versions) in [(0, [1, 2]), (1000 - ROLLED_JOBS, [3, 4])] {
        add_resting_jobs(&lab, resting)?;
        wait_for_every_deployment(&lab)?;
        let supervisor = Supervisor::start(&lab, &lab.nomad.address, "--adopt * --verbose")?;
        sleep(Duration::from_secs(3));
        let idle_rate = supervisor.requests_a_second(Duration::from_secs(10))?;
        let mut times = Vec::new();
        for version in versions {
            for number in 0..ROLLED_JOBS {
                times.push(time_to_pause(&lab, number, version)?);
                sleep(Duration::from_millis(400));
            }
            wait_for_every_deployment(&lab)?;
        }
        let jobs = ROLLED_JOBS + resting;
        println!("  {jobs} jobs: {}; {idle_rate:.1} requests a second when idle", percentiles(times));
    }
    Ok(())
}

//! `cargo bench [-- NAME…]`: release lag, requests, a large fleet and a large audit. It prints, and asserts no speed.

mod fake_nomad;
mod gauge;
#[allow(dead_code, reason = "the benchmarks need only a part of it")]
#[path = "../e2e/support/job.rs"]
mod job;

use std::{
    env,
    fs::{self, File},
    process::{Child, Command},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fake_nomad::{FakeNomad, INSTANCES, allocation_id};
use gauge::Gauge;
use job::{Job, SECOND};
use serde_json::{Value, json};
use sluicegate_lab::{Lab, until};

type Benchmark = fn() -> Result<()>;

struct Started(Child);

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn main() -> Result<()> {
    let chosen: Vec<String> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let all: [(&str, Benchmark); 5] = [
        ("lag", lag),
        ("requests", requests),
        ("fleet-100", || fleet(100)),
        ("fleet-1000", || fleet(1000)),
        ("audit", audit),
    ];
    for (name, benchmark) in
        all.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name))
    {
        println!("{name}:");
        benchmark()?;
    }
    Ok(())
}

fn sluicegate(lab: &Lab, arguments: &str) -> Command {
    let mut command =
        Command::new(env::var_os("SLUICEGATE_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_sluicegate").into()));
    command.env_clear().envs(lab.variables()).args(arguments.split(' '));
    command
}

/// Returns its events and its log.
fn run(lab: &Lab, job: &Job) -> Result<(String, String)> {
    let file = lab.folder().join("job.json");
    fs::write(&file, job.0.to_string())?;
    let output = sluicegate(lab, "run --output json --verbose").arg(file).output()?;
    let (events, log) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "{events}");
    Ok((events, log))
}

fn lags(events: &str) -> String {
    let mut lags: Vec<f64> = events
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok()?["lag_seconds"].as_f64())
        .collect();
    lags.sort_by(f64::total_cmp);
    let at = |percent: usize| lags[(lags.len() * percent).div_ceil(100) - 1] * 1000.0;
    format!("lag of {} releases: p50 {:.0} ms, p99 {:.0} ms", lags.len(), at(50), at(99))
}

/// Real Nomad: a job of ten, rolled out one at a time, ten times over.
fn lag() -> Result<()> {
    let (lab, mut events) = (Lab::start()?, String::new());
    for version in 0..=10 {
        let job = Job::new("web", version)
            .count(10)
            .update("MinHealthyTime", SECOND / 5)
            .service("Checks", json!([]));
        events += &run(&lab, &job)?.0;
    }
    println!("  {}", lags(&events));
    Ok(())
}

/// Real Nomad: five batches each, whatever the size of the job and the length of its soak.
fn requests() -> Result<()> {
    for (count, soak) in [(10, 1), (100, 1), (100, 6)] {
        let lab = Lab::start()?;
        let job = |version| {
            let job = Job::new("web", version)
                .count(count)
                .update("MaxParallel", count / 5)
                .update("MinHealthyTime", soak * SECOND);
            job.service("Checks", json!([]))
                .service("PortLabel", "")
                .group("Networks", json!([]))
                .group("Tasks/0/Config/args", json!(["idle"]))
        };
        run(&lab, &job(1))?;
        let start = Instant::now();
        let requests = run(&lab, &job(2))?.1.lines().filter(|line| line.contains(" /v1/")).count();
        println!(
            "  {count} allocations, a soak of {soak} s: {requests} requests in {:.0} s",
            start.elapsed().as_secs_f64()
        );
    }
    Ok(())
}

/// A real Consul that has every allocation's entry, and the fake Nomad.
fn populated(jobs: usize) -> Result<(Lab, FakeNomad)> {
    let lab = Lab::without_nomad()?;
    for job in 0..jobs {
        let entry = |number| {
            let (node, id) = (
                format!("host-{}", (job + number) % 100),
                format!("_nomad-task-{}-group-g-j{job}-http", allocation_id(job, number)),
            );
            let check =
                json!({"Node": node, "CheckID": id, "Name": "alive", "ServiceID": id, "Status": "passing"});
            [
                json!({"Node": {"Verb": "set", "Node": {"Node": node, "Address": "127.0.0.1"}}}),
                json!({"Service": {"Verb": "set", "Node": node, "Service": {"ID": id, "Service": format!("j{job}")}}}),
                json!({"Check": {"Verb": "set", "Check": check}}),
            ]
        };
        lab.catalog.put("/v1/txn", (0..INSTANCES).flat_map(entry).collect())?;
    }
    Ok((lab, FakeNomad::start(jobs)?))
}

fn fleet(jobs: usize) -> Result<()> {
    let (lab, nomad) = populated(jobs)?;
    let path = lab.folder().join("supervisor.out");
    let mut command = sluicegate(&lab, "supervise --listen 127.0.0.1:0 --output json --verbose");
    let supervisor = Started(command.env("NOMAD_ADDR", &nomad.address).stderr(File::create(&path)?).spawn()?);
    let (gauge, count) = (Gauge(supervisor.0.id()), |text: &str| {
        Ok::<usize, anyhow::Error>(fs::read_to_string(&path)?.matches(text).count())
    });
    until("the supervisor", || Ok((count("connected to")? == 2).then_some(())))?;
    let (idle, start, mut connections) = (gauge.mebibytes("VmRSS")?, Instant::now(), 0);

    nomad.deploy();
    until("every rollout", || {
        sleep(Duration::from_millis(500));
        connections = connections.max(gauge.connections(&lab.catalog.address)?);
        Ok((count("is rolled out")? >= jobs).then_some(()))
    })?;
    println!("  {}; all done in {:.0} s", lags(&fs::read_to_string(&path)?), start.elapsed().as_secs_f64());
    println!(
        "  {:.1} s of CPU, at most {:.0} MiB and {connections} connections to Consul",
        gauge.cpu_seconds()?,
        gauge.mebibytes("VmHWM")?
    );

    sleep(Duration::from_secs(10));
    let before = count(" /v1/")?;
    sleep(Duration::from_secs(20));
    let rate = (count(" /v1/")? - before) as f64 / 20.0;
    println!(
        "  idle: {idle:.0} MiB before; {:.0} MiB and {rate:.1} requests a second after",
        gauge.mebibytes("VmRSS")?
    );
    Ok(())
}

fn audit() -> Result<()> {
    let (lab, nomad) = populated(1000)?;
    nomad.finish();
    let start = Instant::now();
    let output = sluicegate(&lab, "audit --verbose").env("NOMAD_ADDR", &nomad.address).output()?;
    let (time, requests) =
        (start.elapsed().as_secs_f64(), String::from_utf8(output.stderr)?.matches(" /v1/").count());
    println!(
        "  {time:.1} s and {requests} requests: {}",
        String::from_utf8(output.stdout)?.lines().last().unwrap_or_default()
    );
    Ok(())
}

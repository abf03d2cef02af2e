//! The benchmarks on a real Consul and the fake Nomad.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Mutex, mpsc},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::{Value, json};
use sluicegate_lab::Lab;

use crate::{
    fake_nomad::{FakeNomad, Release, SOAK, Shape, allocation_id},
    program::{Supervisor, percentiles, sluicegate},
};

const SHAPE: Shape = Shape { instances: 10, batch: 5, steps: None };
const NODES: usize = 100;
/// From one rollout's first batch coming up to the next one's.
const SPACING: Duration = Duration::from_millis(40);
/// From an entry's registration to its check's first run.
const FIRST_CHECK: Duration = Duration::from_secs(1);
/// Of Consul's 64 steps in a transaction.
const ENTRIES_AT_ONCE: usize = 30;

fn consul() -> Result<Lab> {
    let lab = Lab::without_nomad()?;
    let node = |number| json!({"Node": format!("host-{number}"), "Address": "127.0.0.1"});
    (0..NODES).try_for_each(|number| lab.catalog.put("/v1/catalog/register", node(number)).map(drop))?;
    Ok(lab)
}

/// Sets the checks of these allocations, and with `is_new` registers them first.
fn register(lab: &Lab, job: usize, numbers: Range<usize>, is_new: bool, status: &str) -> Result<()> {
    let steps = |number: &usize| {
        let node = format!("host-{}", (job + number) % NODES);
        let id = format!("_nomad-task-{}-group-g-j{job}-http", allocation_id(job, *number));
        let check = json!({"Node": node, "CheckID": id, "Name": "alive", "ServiceID": id, "Status": status});
        let service = json!({"Service": {"Verb": "set", "Node": node, "Service": {"ID": id, "Service": format!("j{job}")}}});
        is_new.then_some(service).into_iter().chain([json!({"Check": {"Verb": "set", "Check": check}})])
    };
    for some in Vec::from_iter(numbers).chunks(ENTRIES_AT_ONCE) {
        lab.catalog.put("/v1/txn", Value::from_iter(some.iter().flat_map(steps)))?;
    }
    Ok(())
}

/// All are under way before the first batch of any runs. Each batch registers as critical, and passes a second later.
pub fn rollouts(jobs: usize) -> Result<()> {
    roll_out(jobs, "--watch 0s", |supervisor, idle| {
        sleep(Duration::from_secs(11));
        println!("  idle: {idle:.0} MiB before, and {:.0} MiB after", supervisor.gauge.mebibytes("VmRSS")?);
        Ok(())
    })
}

/// The same rollouts, and then a minute in which their versions are watched and nothing changes.
pub fn watched(jobs: usize) -> Result<()> {
    roll_out(jobs, "--verbose", |supervisor, _| {
        supervisor.says("\"watching ", jobs)?;
        let (gauge, time) = (&supervisor.gauge, Duration::from_secs(60));
        let (before, rate) = (gauge.cpu_seconds()?, supervisor.requests_a_second(time)?);
        let share = (gauge.cpu_seconds()? - before) / time.as_secs_f64() * 100.0;
        println!(
            "  watching: {rate:.1} requests a second, {share:.1}% of a core, {:.0} MiB",
            gauge.mebibytes("VmRSS")?
        );
        Ok(())
    })
}

/// `afterwards` is also given the supervisor's memory from before the rollouts.
fn roll_out(jobs: usize, flags: &str, afterwards: impl FnOnce(&Supervisor, f64) -> Result<()>) -> Result<()> {
    let (lab, (nomad, releases)) = (consul()?, FakeNomad::start(jobs, SHAPE)?);
    let supervisor = Supervisor::start(&lab, &nomad.address, flags)?;
    let (idle, start) = (supervisor.gauge.mebibytes("VmRSS")?, Instant::now());
    nomad.deploy();
    supervisor.says("\"event\":\"group\"", jobs)?;
    let (cpu, adopted) = (supervisor.gauge.cpu_seconds()?, Instant::now());
    println!("  all adopted in {:.0} s, and {cpu:.1} s of CPU", (adopted - start).as_secs_f64());

    let (passed, writes, mut delays) = (Mutex::new(HashMap::new()), Mutex::new(Vec::new()), Vec::new());
    let ((starts, started), (checks, checked)) = (mpsc::channel(), mpsc::channel());
    let (lab, nomad, passed, writes) = (&lab, &nomad, &passed, &writes);
    thread::scope(|scope| -> Result<()> {
        let firsts = starts.clone();
        scope.spawn(move || {
            (0..jobs).try_for_each(|job| {
                sleep((adopted + SPACING * job as u32).saturating_duration_since(Instant::now()));
                firsts.send((job, 0))
            })
        });
        scope.spawn(move || -> Result<()> {
            for (job, first) in started {
                nomad.run(job, first + SHAPE.batch);
                register(lab, job, first..first + SHAPE.batch, true, "critical")?;
                checks.send((job, first, Instant::now() + FIRST_CHECK))?;
            }
            Ok(())
        });
        scope.spawn(move || -> Result<()> {
            for (job, first, due) in checked {
                sleep(Instant::saturating_duration_since(&due, Instant::now()));
                // Before the write, so that Consul's time counts against us.
                let began = Instant::now();
                passed.lock().unwrap().insert(job, began);
                register(lab, job, first..first + SHAPE.batch, false, "passing")?;
                writes.lock().unwrap().push(began.elapsed());
            }
            Ok(())
        });
        while delays.len() < jobs * SHAPE.instances / SHAPE.batch {
            let Release { job, approved, at } = releases.recv_timeout(SOAK * 30)?;
            let soaked = at - passed.lock().unwrap()[&job];
            delays.push(soaked.checked_sub(SOAK).expect("a batch was released early"));
            if approved < SHAPE.instances {
                starts.send((job, approved))?;
            }
        }
        drop(starts);
        Ok(())
    })?;
    supervisor.says("is rolled out", jobs)?;
    println!("  {}; all done after {:.0} s more", percentiles(delays), adopted.elapsed().as_secs_f64());
    println!(
        "  Consul's own part, for the write that passes the checks: {}",
        percentiles(writes.lock().unwrap().clone())
    );
    let gauge = &supervisor.gauge;
    println!(
        "  {:.1} s of CPU in all, {:.1} s spent waiting for a free core, and at most {:.0} MiB",
        gauge.cpu_seconds()?,
        gauge.seconds_without_a_core()?,
        gauge.mebibytes("VmHWM")?
    );
    afterwards(&supervisor, idle)
}

/// One job of 500 instances, in five steps.
pub fn steps() -> Result<()> {
    let (shape, sizes) =
        (Shape { instances: 500, batch: 1, steps: Some("1,10%,20%,30%,40%") }, [1, 50, 100, 150, 199]);
    let (lab, (nomad, releases)) = (consul()?, FakeNomad::start(1, shape)?);
    register(&lab, 0, shape.instances + 1..2 * shape.instances, true, "passing")?;
    nomad.deploy();
    let supervisor = Supervisor::start(&lab, &nomad.address, "--watch 0s")?;
    let mut done = 0;
    for (step, size) in sizes.into_iter().enumerate() {
        nomad.run(0, done + size);
        register(&lab, 0, done..done + size, true, "critical")?;
        sleep(FIRST_CHECK);
        register(&lab, 0, done..done + size - 1, false, "passing")?;
        // Before the write, so that Consul's time counts against us.
        let due = Instant::now() + SOAK;
        register(&lab, 0, done + size - 1..done + size, false, "passing")?;
        done += size;
        let (Release { at, .. }, next) =
            (releases.recv_timeout(SOAK * 30)?, sizes.get(step + 1).unwrap_or(&0));
        while nomad.stopped(0) + 1 < done + next && at.elapsed() < SOAK * 30 {
            sleep(Duration::from_millis(1));
        }
        let delay = at.checked_duration_since(due).expect("a batch was released early");
        let (delay, whole) = (delay.as_millis(), due.elapsed().as_millis());
        println!(
            "  {size} instances: a delay of {delay} ms, and {whole} ms until the next {next} were stopped"
        );
    }
    supervisor.says("is rolled out", 1)?;
    println!("  {} requests to Nomad", nomad.requests());
    Ok(())
}

/// One check of each job does not pass.
pub fn large() -> Result<()> {
    for instances in [500, 1000, 2000, 5000] {
        let (lab, (nomad, _)) =
            (consul()?, FakeNomad::start(1, Shape { instances, batch: instances, steps: None })?);
        register(&lab, 0, 0..1, true, "critical")?;
        register(&lab, 0, 1..instances, true, "passing")?;
        nomad.run(0, instances);
        nomad.deploy();
        let supervisor = Supervisor::start(&lab, &nomad.address, "")?;
        supervisor.says("\"state\":\"ready\"", instances - 1)?;
        let (before, time) = (supervisor.gauge.cpu_seconds()?, Duration::from_secs(30));
        sleep(time);
        let share = (supervisor.gauge.cpu_seconds()? - before) / time.as_secs_f64();
        println!("  {instances} instances: {:.2}% of a core", share * 100.0);
    }
    Ok(())
}

pub fn audit() -> Result<()> {
    let (jobs, lab) = (1000, consul()?);
    (0..jobs).try_for_each(|job| register(&lab, job, 0..SHAPE.instances, true, "passing"))?;
    let (nomad, _) = FakeNomad::start(jobs, SHAPE)?;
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

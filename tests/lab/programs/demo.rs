//! `cargo demo`: the same rollout during the same outage, under Nomad alone and under sluicegate.
//!
//! Called by the name `sluicegate`, this program is sluicegate itself, which spares a second build.

use std::{
    env,
    io::{BufRead, BufReader, Read},
    os::unix::fs::symlink,
    path::Path,
    process::{Command, ExitCode, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use console::style;
use rustix::process::{Signal, set_parent_process_death_signal};
use sluicegate_lab::{Lab, Load, Witness, until};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const JOB: &str = "fixtures/web.nomad.hcl";
/// Long enough for Nomad alone to have replaced everything.
const OUTAGE: Duration = Duration::from_secs(15);
/// How often Traefik reads the catalog.
const REFRESH: Duration = Duration::from_millis(500);
/// Set for the demo's supervisor. If it outlived the demo, it would act on the next cluster that gets the same ports.
const ENDS_WITH_DEMO: &str = "DEMO_SUPERVISOR";

fn main() -> Result<ExitCode> {
    if env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("sluicegate")) {
        if env::var_os(ENDS_WITH_DEMO).is_some() {
            set_parent_process_death_signal(Some(Signal::TERM))?;
        }
        return Ok(sluicegate::main());
    }
    let keep = match &env::args().skip(1).collect::<Vec<String>>()[..] {
        [] => false,
        [flag] if flag == "--keep" => true,
        _ => bail!("usage: cargo demo [--keep]"),
    };
    say("Starting Consul and Nomad on loopback, and three instances of a web service");
    let lab = Lab::start()?;
    let sluicegate = lab.programs().join("sluicegate");
    symlink(env::current_exe()?, &sluicegate)?;
    let roll_out = |program: &Path, verb: &[&str], version: &str| {
        let mut command = in_lab(&lab, program);
        command.args(verb).args(["-var", &format!("version={version}"), JOB]);
        command
    };
    ensure!(roll_out(&sluicegate, &["run"], "1").output()?.status.success(), "the first rollout failed");
    all_reachable(&lab)?;

    let proxy = lab.start_traefik(Some(REFRESH));
    match &proxy {
        Ok(_) => println!("A client sends a steady load through Traefik, and retries nothing."),
        Err(why) => println!("A client sends a steady load by the catalog, without Traefik: {why:#}"),
    }
    let load = || {
        proxy
            .as_ref()
            .map_or_else(|_| Load::from_catalog(&lab.catalog, "web", 3), |proxy| proxy.load("web", 3))
    };

    say("1. Nomad alone rolls out version 2 while the node's Consul agent is cut off from the catalog");
    let client = load()?;
    lab.valve.cut();
    let alone = roll_out(&lab.programs().join("nomad"), &["job", "run"], "2").output()?.status;
    let status = &lab.nomad.get("/v1/job/web/deployment")?["Status"];
    let left = Witness::reachable(&lab.catalog, "web");
    println!("Nomad calls the deployment {status} ({alone}), with {left} of 3 instances reachable.");
    heal(&lab)?;
    all_reachable(&lab)?;
    let unguarded = client.stop();

    say("2. sluicegate run --zero-downtime rolls out version 3 during the same cut");
    let (client, witness) = (load()?, Witness::watch(&lab.catalog, "web"));
    lab.valve.cut();
    let mut gated = roll_out(&sluicegate, &["run", "--zero-downtime"], "3").stdout(Stdio::piped()).spawn()?;
    let output = gated.stdout.take().context("no stdout")?;
    let story = thread::spawn(|| tell_story(output));
    thread::sleep(OUTAGE);
    let is_holding = gated.try_wait()?.is_none();
    heal(&lab)?;
    let status = gated.wait()?;
    drop(story.join());
    ensure!(is_holding && status.success(), "sluicegate should have held and then finished ({status})");
    all_reachable(&lab)?;
    let (guarded, fewest) = (client.stop(), witness.fewest());

    say("What the client saw");
    println!("  Nomad alone   {unguarded}; {left} of 3 instances reachable, reported as a success");
    println!("  sluicegate    {guarded}; never fewer than {fewest} of 3, held through a cut of {OUTAGE:?}");
    if keep {
        stay(&lab, &sluicegate)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn heal(lab: &Lab) -> Result<()> {
    println!("Healing the cut.");
    lab.valve.heal();
    lab.workers[0].sync()
}

/// A user's own cluster settings and hooks must not reach the lab.
fn in_lab(lab: &Lab, program: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars()
        .filter(|(name, _)| ["NOMAD_", "CONSUL_", "SLUICEGATE_"].iter().any(|ours| name.starts_with(ours)))
    {
        command.env_remove(name);
    }
    command.current_dir(ROOT).envs(lab.variables());
    command
}

/// Prints only the lines that tell what the gate did, each kind of trouble once.
fn tell_story(output: impl Read) {
    let mut has_told_hold = false;
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        let is_hold = line.contains("is not in the catalog") && !std::mem::replace(&mut has_told_hold, true);
        if is_hold || line.contains("  released ") || !line.starts_with(' ') {
            println!("{line}");
        }
    }
}

/// Waits for the hand-back and the last stop too, so that each rollout starts from rest.
fn all_reachable(lab: &Lab) -> Result<()> {
    until("three reachable instances", || {
        let is_stable = lab.nomad.get("/v1/job/web")?["Stable"] == true;
        let running = lab
            .nomad
            .list("/v1/job/web/allocations")?
            .iter()
            .filter(|it| it["ClientStatus"] != "complete")
            .count();
        Ok((is_stable && running == 3 && Witness::reachable(&lab.catalog, "web") == 3).then_some(()))
    })
}

fn stay(lab: &Lab, sluicegate: &Path) -> Result<()> {
    let mut supervisor = in_lab(lab, sluicegate)
        .args(["supervise", "--listen", "127.0.0.1:0"])
        .env(ENDS_WITH_DEMO, "1")
        .stderr(Stdio::piped())
        .spawn()?;
    let mut log = BufReader::new(supervisor.stderr.take().context("no stderr")?).lines();
    let greeting = log.next().context("the supervisor did not start")??;
    thread::spawn(move || log.count());
    say(&format!(
        "A supervisor is running. Its status page: {}",
        greeting.rsplit(' ').next().unwrap_or_default()
    ));

    say("The cluster is still up. In another terminal, from this folder:");
    for (name, value) in lab.variables() {
        println!("  export {name}={value}");
    }
    println!("  export PATH={}:$PATH", shell_words::quote(&lab.programs().to_string_lossy()));
    println!("Then follow docs/tutorial.md.");
    println!("\nHere, type `cut` or `heal` to work the agent's link. Ctrl-C ends the cluster.");
    for line in std::io::stdin().lines() {
        match line?.trim() {
            "cut" => lab.valve.cut(),
            "heal" => heal(lab)?,
            _ => println!("type `cut` or `heal`"),
        }
    }
    supervisor.wait()?;
    Ok(())
}

fn say(heading: &str) {
    println!("\n{}", style(heading).bold());
}

//! A lab leaves nothing behind, however its owner ends.

use std::{
    env, fs,
    io::{self, BufRead, BufReader},
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use sluicegate_lab::{Lab, until};

/// The `/proc` folders of the processes that work in `folder`.
fn processes_in(folder: &Path) -> Vec<PathBuf> {
    let works_there = |process: &PathBuf| {
        let cwd = fs::read_link(process.join("cwd")).unwrap_or_default();
        cwd.to_string_lossy().starts_with(&*folder.to_string_lossy())
    };
    fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(works_there).collect()
}

/// Runs the calling test again in a child, which owns a lab with a running task and panics when its
/// stdin closes. `end` ends that child.
fn assert_clean_after(end: impl FnOnce(&mut Child)) {
    if env::var_os("LAB_OWNER").is_some() {
        let lab = Lab::start().unwrap();
        let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "sample-service", "args": ["idle"]}});
        let job = json!({"ID": "j", "Datacenters": ["dc1"], "TaskGroups": [{"Name": "g", "Tasks": [task]}]});
        lab.nomad.put("/v1/jobs", json!({"Job": job})).unwrap();
        let is_running =
            || Ok((lab.nomad.get("/v1/allocations")?[0]["ClientStatus"] == "running").then_some(()));
        until("the task", is_running).unwrap();
        println!("\nfolder={}", lab.folder().display());
        io::stdin().lines().count();
        panic!("on purpose");
    }
    let mut owner = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env("LAB_OWNER", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines().map_while(Result::ok);
    let folder = lines.find_map(|line| line.strip_prefix("folder=").map(PathBuf::from)).unwrap();

    let processes = processes_in(&folder);
    assert!(processes.len() >= 5, "the keeper, three agents and a task: {processes:?}");
    assert!(processes.iter().filter_map(|process| process.metadata().ok()).all(|meta| meta.uid() != 0));

    end(&mut owner);
    assert!(!owner.wait().unwrap().success());
    until("the clean-up", || Ok((!folder.exists() && processes_in(&folder).is_empty()).then_some(())))
        .unwrap();
}

#[test]
fn a_panic_leaves_nothing_behind() {
    assert_clean_after(|owner| drop(owner.stdin.take()));
}

#[test]
fn ctrl_c_leaves_nothing_behind() {
    assert_clean_after(|owner| kill_process_group(Pid::from_child(owner), Signal::INT).unwrap());
}

//! The flags, commands and machine-readable output that pipelines use.

use std::{fs, path::Path, process::Command};

use crate::support::*;

#[test]
fn detach_leaves_the_rollout_held_for_gate() {
    let case = Case::shared();
    case.run(&case.job(1).count(1))
        .args(&["-detach=true", "-verbose=false"])
        .exits(0)
        .said("still held")
        .said("sluicegate gate");
    assert_eq!((case.approved(), case.stored_update("HealthCheck")), (0, json!("manual")));
    case.command("gate").exits(0);
    assert_eq!(case.stored_update("HealthCheck"), "checks");
}

#[test]
fn a_timeout_exits_4_and_leaves_the_rollout_held() {
    let case = Case::shared();
    case.run(&case.job(1).count(1).sick()).args(&["--detach"]).exits(0);
    case.run(&case.job(1).count(1).sick()).args(&["--timeout", "5s"]).exits(4).said("timed out after 5s");
    assert_eq!(case.deployment()["Status"], "running");
}

#[test]
fn check_index_and_preserve_counts_work_as_in_nomad() {
    let case = Case::shared();
    case.run(&case.job(1).count(2)).args(&["-check-index", "0"]).exits(0);
    let index = case.stored()["JobModifyIndex"].to_string();
    case.run(&case.job(2))
        .args(&["-check-index", "0"])
        .exits(3)
        .said(&format!("modify index {index}, not 0"));
    case.run(&case.job(2).count(1)).args(&["--check-index", &index, "-preserve-counts"]).exits(0);
    assert_eq!(case.stored()["TaskGroups"][0]["Count"], 2);
}

#[test]
fn the_namespace_and_region_come_from_the_file_a_flag_or_a_variable() {
    let case = Case::shared();
    let namespace = case.name.as_str();
    case.lab.nomad.put("/v1/namespace", json!({"Name": namespace})).unwrap();
    let job = case.job(1).count(1);
    let resume = format!("sluicegate gate {namespace} --namespace {namespace} --region global");
    case.run(&job).args(&["-namespace", namespace, "-region=global", "--detach"]).exits(0).said(&resume);
    assert!(!case.exists(), "not in the default namespace");
    case.command("gate").env("NOMAD_NAMESPACE", namespace).exits(0).said("is rolled out");
    case.run(&job.clone().set("Namespace", namespace))
        .env("NOMAD_NAMESPACE", "other")
        .exits(0)
        .said("no change");
    case.run(&job).args(&["--region", "mars"]).exits(69).said("No path to region").said("--region");
    case.run(&job).args(&["--namespace", "absent"]).exits(64).said("absent");
    case.lab.nomad.delete(&format!("/v1/job/{namespace}?namespace={namespace}")).unwrap();
}

#[test]
fn json_output_follows_its_schema_and_ends_with_the_outcome() {
    let case = Case::shared();
    let json = |job: &Job, code| case.run(job).args(&["--output", "json"]).exits(code);
    let job = |version| case.job(version).count(1).update("AutoRevert", true);
    let succeeded = json(&job(1), 0);
    let id = case.nth(1).id;
    let (reverted, invalid) = (json(&job(2).crashing(), 1), json(&job(2).set("Type", "batch"), 64));
    let plan = case.run(&job(3)).env("SLUICEGATE_OUTPUT", "json").args(&["--dry-run"]).exits(0);
    let doctor = case.sluicegate(&["doctor", "--output=json"]).exits(0);

    for ended in [&succeeded, &reverted, &invalid, &plan, &doctor] {
        let events: Vec<Value> =
            ended.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        events.iter().for_each(|event| assert_follows("events", event));
        assert_eq!(
            [&events.last().unwrap()["event"], &events.last().unwrap()["exit_code"]],
            [&json!("finished"), &json!(ended.code)]
        );
    }
    let last = |ended: &Ended| ended.events("finished").remove(0);
    let instance = last(&succeeded)["instances"][0].clone();
    assert_eq!(
        ["id", "number", "node", "state"].map(|key| instance[key].clone()),
        [json!(id), json!(0), json!("node-a"), json!("approved")]
    );
    assert_eq!(
        [&succeeded, &reverted, &invalid].map(|ended| last(ended)["outcome"].clone()),
        ["succeeded", "reverted", "invalid"]
    );
    assert!(last(&reverted)["instances"][0]["error"].as_str().unwrap().contains("Exit Code: 3"));
    assert_eq!(last(&reverted)["revert"]["instances"][0]["state"], "approved");
}

#[test]
fn the_report_has_a_timeline_and_keeps_outside_text_as_text() {
    let case = Case::shared();
    let hostile = "<img src=x> | [a](b) ` @all";
    let job = case.job(1).count(1).sick().check("Name", hostile);
    case.run(&job).args(&["--report", "absent/report.md"]).exits(64).said("cannot write the report");
    assert!(!case.exists());

    case.write("report.md", "An earlier step.\n");
    let mut run = case.run(&job).args(&["--report", "report.md"]).start();
    run.says("failing");
    case.nth(1).answer(200);
    run.exits(0);
    let report = fs::read_to_string(case.path("report.md")).unwrap();
    assert!(report.starts_with("An earlier step.\n## sluicegate: succeeded\n"), "{report}");
    let rows: Vec<Vec<&str>> =
        report.lines().filter(|line| line.starts_with("| ")).map(|row| row.split('|').collect()).collect();
    assert!(rows.iter().all(|cells| cells.len() == 8), "{report}");
    let mut states: Vec<&str> = rows.iter().map(|cells| cells[5].trim()).collect();
    states.dedup();
    assert!(states.ends_with(&["failing", "soaking", "ready", "approved"]), "{report}");
    assert!(report.contains("`` check \"<img src=x> ¦ [a](b) ` @all\" of"), "{report}");
}

/// Its first step, in bash as GitHub would run it. A relay stands in for GitHub's downloads.
#[test]
fn the_action_installs_its_own_release_without_gh_however_it_is_pinned() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let prepare =
        "mkdir tools release sluicegate_9_linux_amd64; echo program >sluicegate_9_linux_amd64/sluicegate
        for tool in curl sed mktemp sha256sum tar gzip; do ln -s $(command -v $tool) tools; done
        tar -czf release/sluicegate_9_linux_amd64.tar.gz sluicegate_9_linux_amd64
        cd release; touch sluicegate_9_linux_amd64.deb; sha256sum * >checksums.txt";
    assert!(
        Command::new("/bin/bash").args(["-ec", prepare]).current_dir(&folder).status().unwrap().success()
    );
    let release = path("release");
    let github = Relay::start(move |request| {
        let downloads = concat!("/owner/sluicegate/releases/download/v", env!("CARGO_PKG_VERSION"), "/");
        Some(match (request.target.strip_prefix(downloads), request.target.strip_prefix("/files/")) {
            (Some(name), _) => Reply::new(302, "").with_header("location", format!("/files/{name}")),
            (_, Some(name)) => Reply::new(200, fs::read(release.join(name)).ok()?),
            _ => Reply::new(404, ""),
        })
    })
    .unwrap();
    let script =
        include_str!("../../action.yml").split("run: |").nth(1).unwrap().split("- name:").next().unwrap();
    let install = |tag: &str| {
        let mut bash = Command::new("/bin/bash");
        bash.args(["-eo", "pipefail", "-c", script]).env_clear();
        Sluicegate(bash)
            .env("PATH", path("tools"))
            .env("RUNNER_TEMP", folder.path())
            .env("GITHUB_PATH", path("added"))
            .env("GITHUB_ACTION_PATH", env!("CARGO_MANIFEST_DIR"))
            .env("GITHUB_SERVER_URL", &github.address)
            .env("REPOSITORY", "owner/sluicegate")
            .env("TAG", tag)
            .env("GH_TOKEN", "a-secret")
    };
    install("v0.0.0").exits(1).said("download/v0.0.0/checksums.txt").said("a release's tag");
    install("").exits(0);
    let added = fs::read_to_string(path("added")).unwrap();
    assert_eq!(fs::read_to_string(Path::new(added.trim_end()).join("sluicegate")).unwrap(), "program\n");
    assert!(!format!("{:?}", github.requests()).contains("a-secret"));

    fs::write(path("release/sluicegate_9_linux_amd64.tar.gz"), "something else").unwrap();
    install("").exits(1).said("did NOT match");
}

/// Its last step, in bash as GitHub would run it.
#[test]
fn the_action_takes_a_job_or_a_stack_and_writes_the_summary() {
    let case = Case::shared();
    let script = include_str!("../../action.yml").rsplit("run: |").next().unwrap();
    case.write("stack.toml", "[jobs.web]\nfile = '-web job.json'");
    for (version, file) in [(1, "-web job.json"), (2, "stack.toml")] {
        case.write("-web job.json", json!({"Job": case.job(version).count(1).0}).to_string());
        let (program, summary) = (case.sluicegate(&[]).0, case.write("summary.md", ""));
        let mut bash = Command::new("/bin/bash");
        bash.args(["-eo", "pipefail", "-c", script])
            .env_clear()
            .envs(case.lab.variables())
            .current_dir(case.path(""));
        Sluicegate(bash)
            .env("PATH", Path::new(program.get_program()).parent().unwrap())
            .env("FILE", file)
            .env("FLAGS", "--reason=$(a fix)\r\n\n  --label=ticket=412 ")
            .env("GITHUB_STEP_SUMMARY", &summary)
            .exits(0);
        assert!(fs::read_to_string(summary).unwrap().contains("is rolled out"));
        assert_eq!(case.running_version(), version.to_string());
        assert_eq!(case.history("started_for")[0], "$(a fix)");
    }
}

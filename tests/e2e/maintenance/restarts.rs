//! A restart in place, and one that replaces.

use super::*;
use crate::support::requests::*;

#[test]
fn a_restart_in_place_goes_batch_by_batch_and_makes_no_version() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    let (version, witness, restart) = (case.version(), case.witness(), || case.command("restart"));
    restart().args(&["--dry-run"]).exits(0).said("3 instances of").said("restarted in place, 1 at a time");
    assert_eq!(case.restarts("web"), [0; 3]);

    let flags = ["--on-healthy", "echo $SLUICEGATE_INSTANCE >>up", "--report", "report.md"];
    let ended = restart()
        .with_defaults()
        .args(&flags)
        .exits(0)
        .said("clients can lose requests")
        .said("is restarted");
    assert_eq!(ended.releases(), [1, 1, 1]);
    assert_eq!((case.restarts("web"), case.version(), witness.fewest()), (vec![1; 3], version, 2));
    assert_eq!(std::fs::read_to_string(case.path("up")).unwrap().lines().count(), 3);
    assert!(std::fs::read_to_string(case.path("report.md")).unwrap().contains("### Restart of"));

    let ended = restart().args(&["--max-parallel", "2", "--output=json"]).exits(0);
    let events = ["started", "group", "instance", "finished"].into_iter().flat_map(|kind| ended.events(kind));
    events.for_each(|event| assert_follows("events", &event));
    assert_eq!(ended.events("finished")[0]["purpose"]["kind"], "restart");
    assert_eq!((ended.events("released").len(), case.restarts("web")), (2, vec![2; 3]));
    let kinds = each(&case.history("purpose").into(), "kind");
    assert_eq!(kinds, [json!("restart"), json!("restart"), Value::Null]);
    case.deploy(&case.job(1)).said("no change");
}

#[test]
fn only_the_chosen_group_and_task_restart() {
    let case = Case::shared();
    let job = case.job(1).count(2).group("Tasks/1", task("helper", &["idle"]));
    case.deploy(&job.with_group("other", case.job(1).count(1)));
    case.command("restart").args(&["--task", "helper"]).exits(0);
    assert_eq!((case.restarts("helper"), case.restarts("web")), (vec![1, 1], vec![0, 0, 0]));
    case.command("restart").args(&["--group", "other"]).exits(0);
    assert_eq!((case.restarts("helper"), case.restarts("web")), (vec![1, 1], vec![0, 0, 1]));
}

#[test]
fn a_restart_that_is_on_record_only_as_a_setting_of_format_1_still_replaces() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let old = case.nth(1).id;
    let restart = case.command("restart").args(&["--surge", "--before-release", "false"]);
    restart.start().says("the before-release hook failed").signal(rustix::process::Signal::TERM).exits(143);
    let mut record = case.stored_key(&case.key("record"));
    record["settings"]["maintenance"] = json!([record["version"], record["maintenance"]]).to_string().into();
    record["format"] = json!(1);
    let known = ["format", "rollout", "version", "settings", "borrowed"];
    record.as_object_mut().unwrap().retain(|key, _| known.contains(&key.as_str()));
    case.lab.catalog.put(&case.key("record"), record).unwrap();
    case.command("gate").exits(0).said("is restarted");
    assert!(case.allocations().iter().all(|it| it.id != old || it.stub["DesiredStatus"] == "stop"));
}

#[test]
fn bad_input_changes_nothing() {
    let case = Case::shared();
    let refuses = |flags: &[&str], why: &str| drop(case.command("restart").args(flags).exits(64).said(why));
    refuses(&[], "no job");
    case.deploy(&case.job(1).count(1));
    refuses(&["--group", "gg"], "runs no group \"gg\"");
    refuses(&["--group", "g", "--task", "wbe"], "it runs: web");
    refuses(&["--min-available", "1"], "--min-available");
    assert_eq!((case.restarts("web"), case.history("outcome").len()), (vec![0], 1));
    case.lab.nomad.delete(&format!("/v1/job/{}", case.name)).unwrap();
    refuses(&[], "stopped");
}

#[test]
fn an_entry_that_still_passes_from_before_proves_nothing() {
    let case = Case::alone();
    case.deploy(&case.job(1).count(2));
    case.lab.valve.cut();
    let mut restart = case.command("restart").start();
    restart.says("is from before the restart");
    assert_eq!(each(&case.entries()[0]["Checks"], "Status"), ["passing"; 2]);
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(case.restarts("web"), [1, 0]);
    case.command("abort").exits(0);
    restart.exits(1);
}

#[test]
fn it_shows_in_status_and_obeys_overrides() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    let mut restart = case.command("restart").args(&["--min-healthy-time", "200s"]).start();
    restart.says("must pass for");
    case.command("status").exits(0).said("restart  batch 1 of 3").said("gated by");
    case.sluicegate(&["status"]).exits(0).said(&case.name);
    assert_eq!(case.status(&[])["purpose"]["kind"], "restart");
    case.command("restart").args(&["--group", "g"]).exits(3).said("has a restart under way");

    case.command("pause").by("ana").exits(0);
    restart.says("paused by ana");
    case.command("approve").args(&["--reason", "seen to work"]).exits(0);
    restart.says("approved by");
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(case.restarts("web"), [1, 0, 0]);
    case.command("resume").exits(0);
    restart.says_times("must pass for", 2);
    case.command("abort").by("ana").exits(0);
    restart.exits(1).said("aborted by ana");
    assert_eq!((case.restarts("web"), &case.history("outcome")[0]), (vec![1, 1, 0], &json!("failed")));
}

#[test]
fn a_restart_that_is_killed_goes_on_where_it_was_by_the_same_command_or_a_supervisor() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    let kill = || {
        case.command("restart").start().says("released").kill();
        case.expire_lock();
    };
    kill();
    case.command("restart").exits(0).said("has begun already; resuming");
    assert_eq!(case.restarts("web"), [1; 3]);

    let mut supervisor = case.supervise().serving();
    kill();
    supervisor.says("is restarted");
    assert_eq!(case.restarts("web"), [2; 3]);
    assert_eq!(supervisor.json("/v1/rollouts")["rollouts"][0]["purpose"]["kind"], "restart");
}

#[test]
fn a_new_version_ends_a_restart_and_a_rollout_refuses_one() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    let mut restart = case.command("restart").args(UNTIL_GO).start();
    restart.says(IS_HELD);
    let mut run = case.run(&case.job(2).count(2)).args(UNTIL_GO).start();
    restart.exits(3);
    run.says(IS_HELD);
    case.command("restart").exits(3).said("has a rollout under way");
    case.write("go", "");
    run.exits(0);
    assert_eq!(case.history("outcome"), ["succeeded", "superseded", "succeeded"]);
}

#[test]
fn a_restart_with_zero_downtime_loses_no_request() {
    let Some((case, proxy)) = behind_traefik(OFTEN) else { return };
    let job = case.job(1).count(2);
    case.deploy(&job);
    let (before, witness) = (each(&case.live(&case.name).into(), "ID"), case.witness());
    let gated =
        during(&case, &proxy, 2, || drop(case.command("restart").args(&["--zero-downtime"]).exits(0)));
    assert!(case.live(&case.name).iter().all(|it| !before.contains(&it["ID"])));
    assert_eq!(witness.fewest(), 2);
    case.assert_is_its_file(&job);
    let alone = during(&case, &proxy, 2, || {
        for allocation in case.live(&case.name) {
            let path = format!("/v1/client/allocation/{}/restart", allocation["ID"].as_str().unwrap());
            case.lab.nomad.put(&path, json!({})).unwrap();
        }
    });
    compare("a restart", &alone, &gated);
}

#[test]
fn the_extra_instance_of_a_failed_restart_stays_until_its_own_is_good() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1).update("AutoRevert", true));
    let until_second = ["--before-release", "! [ -e passed ] && : >passed"];
    let mut restart = case.command("restart").args(QUICKLY).args(&until_second).start();
    restart.says(IS_HELD);
    let own = case.allocations().pop().unwrap();
    own.answer(503);
    restart.says("is critical");
    let (witness, version) = (case.witness(), case.version());
    case.command("reject").args(&["--reason", "it is sick"]).exits(0);
    restart.exits(1).said("still has 1 extra instance");
    assert_eq!(case.version(), version, "auto_revert is about changes");

    let mut revert = case.command("abort").args(&["--revert", "--skip-hook", "--reason", "none"]).start();
    revert.says("is critical");
    assert_eq!(case.stored_count(), 2);
    own.answer(200);
    revert.exits(0);
    assert_eq!((case.stored_count(), witness.fewest()), (json!(1), 1));
}

#[test]
fn a_restart_that_replaces_is_resumed_and_if_it_is_aborted_says_how_to_give_back() {
    let case = Case::shared();
    let job = case.job(1).count(1);
    case.deploy(&job);
    let (witness, restart) =
        (case.witness(), || case.command("restart").args(QUICKLY).args(UNTIL_GO).start());
    restart().says(IS_HELD).kill();
    case.expire_lock();
    let mut resumed = restart();
    resumed.says("has begun already; resuming").says(IS_HELD);
    case.command("abort").exits(0);
    resumed.exits(1).said("still has 1 extra instance").said("--revert");
    case.write("go", "");
    case.command("abort").args(&["--revert"]).args(UNTIL_GO).exits(0);
    assert_eq!(witness.fewest(), 1);
    case.assert_is_its_file(&job);
}

#[test]
fn a_restart_that_would_keep_an_old_secret_is_refused_and_each_way_out_gives_the_new_one() {
    let case = Case::shared();
    let rotate = |secret: u32| case.lab.catalog.put(&format!("/v1/kv/{}", case.name), json!(secret)).unwrap();
    let text = format!("VERSION={{{{ key \"{}\" }}}}", case.name);
    let wait = json!({"Min": 0, "Max": 0});
    let template = json!({"EmbeddedTmpl": text, "DestPath": "secrets/env", "Envvars": true, "ChangeMode": "noop", "Wait": wait});
    let job = case
        .job(1)
        .count(1)
        .group("Tasks/0/Env/VERSION", Value::Null)
        .group("Tasks/0/Templates", json!([template]));
    let restarts_with = |secret: u32, flags: &[&str]| {
        rotate(secret);
        case.command("restart").args(flags).exits(0);
        let live = case.allocations().into_iter().find(|it| it.stub["DesiredStatus"] == "run").unwrap();
        assert!(live.says().contains(&format!("version {secret}")), "{}", live.says());
    };
    rotate(11);
    case.deploy(&job);
    let refused = case.command("restart").exits(64).said("would keep its old environment");
    refused.said("pass --zero-downtime").said("render_templates = true");
    assert_eq!(case.restarts("web"), [0]);
    restarts_with(22, QUICKLY);

    case.deploy(&job.group("RestartPolicy/RenderTemplates", true));
    restarts_with(33, &[]);
}

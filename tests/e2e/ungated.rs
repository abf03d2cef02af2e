//! `--allow-ungated`.

use crate::support::*;

fn without_update(job: Job) -> Job {
    job.count(1).group("Update", Value::Null)
}

fn batch(case: &Case, kind: &str, arguments: &[&str]) -> Job {
    let job = without_update(case.job(1)).set("Type", kind).group("Services", Value::Null);
    let job = job.arguments(arguments);
    if kind == "batch" { job.group("ReschedulePolicy", json!({"Attempts": 0})) } else { job }
}

fn run(case: &Case, job: &Job) -> Sluicegate {
    case.run(job).args(&["--allow-ungated"])
}

#[test]
fn a_batch_job_gives_its_result_and_stderr_and_runs_again_only_when_asked() {
    let case = Case::shared();
    let job = batch(&case, "batch", &["exit", "0", "3 rows migrated"]);
    case.run(&job).exits(64).said("--allow-ungated");
    run(&case, &job).args(&["--dry-run"]).exits(0).said("nothing was submitted");
    run(&case, &job).without_consul().exits(69);
    assert!(!case.exists());
    run(&case, &job)
        .exits(0)
        .said("it is a batch job, so")
        .said("| 3 rows migrated")
        .said("has run to its end");
    let first = case.allocations().remove(0).id;
    run(&case, &job).exits(0).said("no change");
    assert_eq!(case.allocations()[0].id, first);
    run(&case, &job).args(&["--redeploy"]).exits(0);
    assert_ne!(case.allocations()[0].id, first);

    let bad = batch(&case, "batch", &["exit", "3", "no such table"]);
    run(&case, &bad).exits(1).said("Exit Code: 3").said("| no such table");
    let again = run(&case, &bad).args(&["--output=json"]).exits(1);
    again.stdout.lines().for_each(|line| assert_follows("events", &serde_json::from_str(line).unwrap()));
}

#[test]
fn a_batch_job_is_not_cut_short_by_the_next_nor_run_again_once_nomad_has_forgotten_it() {
    let case = Case::shared();
    let purge = || case.lab.nomad.delete(&format!("/v1/job/{}?purge=true", case.name)).unwrap();
    let (first, second) = (batch(&case, "batch", &[]), batch(&case, "batch", &["exit", "0"]));
    run(&case, &first).args(&["--detach"]).exits(0);
    case.nth(1).answer(200);
    let mut next = run(&case, &second).start();
    next.says("still runs, and a new version would cut it short");
    assert_eq!(case.version(), 0);
    case.nth(1).exit(0);
    next.exits(0);
    case.command("status").args(&["--history"]).exits(0).said("version 1 has run to its end");

    purge();
    run(&case, &second).exits(0).said("has run to its end").said("--redeploy");
    assert!(!case.exists());
    run(&case, &second).args(&["--redeploy", "--detach"]).exits(0);
    purge();
    run(&case, &second).exits(1).said("Nomad has forgotten how that ended");
    case.write("job.json", json!({"Job": second.0}).to_string());
    case.write("stack.toml", "[jobs.migrate]\nfile = \"job.json\"\n");
    case.sluicegate(&["apply", "stack.toml"]).exits(1).said("Nomad has forgotten").said("--only");
    assert!(!case.exists());
    case.sluicegate(&["apply", "stack.toml", "--redeploy"]).exits(0);
}

#[test]
fn a_batch_job_is_followed_through_a_kill_and_a_second_attempt() {
    let case = Case::shared();
    let again =
        json!({"Attempts": 1, "Interval": 3600 * SECOND, "Delay": 5 * SECOND, "DelayFunction": "constant"});
    let job = batch(&case, "batch", &[]).group("ReschedulePolicy", again);
    run(&case, &job).start().says("is running").kill();
    case.expire(&(case.key("control") + "/lock"));
    let mut second = run(&case, &job).start();
    second.says("no change").says("is running");
    case.nth(1).answer(200);
    case.nth(1).crash();
    second.says("crashed");
    case.nth(2).answer(200);
    case.nth(2).exit(0);
    second.exits(0);
    assert_eq!(case.version(), 0);
}

#[test]
fn a_batch_job_without_a_place_exits_2_and_one_that_is_stopped_exits_3() {
    let case = Case::shared();
    let job = batch(&case, "batch", &["idle"]);
    run(&case, &job.clone().on_node("absent"))
        .args(&["--healthy-deadline", "2s"])
        .exits(2)
        .said("excludes 1 node");
    let mut running = run(&case, &job).start();
    running.says("is running");
    case.lab.nomad.delete(&format!("/v1/job/{}", case.name)).unwrap();
    running.exits(3).said("the job was stopped");
}

#[test]
fn a_sysbatch_job_is_waited_for() {
    let case = Case::shared();
    run(&case, &batch(&case, "sysbatch", &["exit", "0", "done here"])).exits(0).said("| done here");
    run(&case, &batch(&case, "sysbatch", &["exit", "0"]).on_node("absent")).exits(2);
}

#[test]
fn periodic_parameterized_and_stopped_jobs_are_only_submitted() {
    let mut case = Case::shared();
    let (name, job) = (case.name.clone(), batch(&case, "batch", &["idle"]));
    let periodic =
        job.clone().set("Periodic", json!({"Enabled": false, "SpecType": "cron", "Spec": "0 0 1 1 *"}));
    let jobs = [
        periodic,
        job.set("ParameterizedJob", json!({"Payload": "optional"})),
        case.job(1).set("Stop", true),
    ];
    for (number, job) in jobs.into_iter().enumerate() {
        case.name = format!("{name}-{number}");
        let job = job.set("ID", &*case.name);
        case.run(&job)
            .env("SLUICEGATE_ALLOW_UNGATED", "1")
            .args(&["--force"])
            .without_consul()
            .exits(0)
            .said("without the gate");
        run(&case, &job).exits(0).said("no change");
        assert_eq!((case.version(), case.allocations().len()), (0, 0));
    }
}

#[test]
fn a_job_without_batches_is_submitted_as_it_is_and_then_waited_for() {
    let case = Case::shared();
    let job = |version| case.job(version).count(2).update("MaxParallel", 0);
    let run = |job: &Job| run(&case, job).args(&["--min-healthy-time", "1s"]);
    run(&job(1)).without_consul().exits(69);
    assert!(!case.exists());
    run(&job(1)).exits(0).said("replaced without checking the catalog").said("every instance of");
    run(&job(2).sick()).args(&["--healthy-deadline", "5s"]).exits(1).said("is not healthy");
    assert_eq!((case.version(), case.stored_update("MaxParallel")), (1, json!(0)));
    run(&job(3)).args(&["--max-parallel", "1"]).exits(0).said("released").never_said("as it is");
}

#[test]
fn a_system_job_with_canaries_is_left_to_nomad() {
    let case = Case::shared();
    let job = case.job(1).count(1).set("Type", "system");
    run(&case, &job).args(&["--canary", "1"]).exits(64).said("leave out --canary");
    run(&case, &job.update("Canary", 1)).exits(0).said("canaries of a system job").said("every instance of");
    assert_eq!(case.stored_update("HealthCheck"), "checks");
}

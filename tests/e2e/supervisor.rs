//! What a supervisor gates, and what it leaves alone.

use std::process::Command;

use crate::support::*;

fn status_of(case: &Case, job: &str) -> Value {
    case.lab.nomad.get(&format!("/v1/job/{job}/deployment")).unwrap()["Status"].clone()
}

#[test]
fn a_plain_nomad_job_run_is_gated_and_so_are_scaling_and_a_revert() {
    let case = Case::shared();
    let mut supervisor = case.supervise().serving();
    let nomad = |arguments: &[&str]| {
        let mut command = Command::new(case.lab.programs().join("nomad"));
        assert!(
            command.env_clear().envs(case.lab.variables()).args(arguments).output().unwrap().status.success()
        );
    };
    let file = |job: Job| case.write("job.json", json!({"Job": job.count(1).manual().0}).to_string());
    nomad(&["job", "run", "-json", &file(case.job(1))]);

    nomad(&["job", "run", "-detach", "-json", &file(case.job(2).sick())]);
    case.stays_held(supervisor.says("503"), 0, 1);
    case.nth(1).answer(200);
    case.becomes("successful");

    nomad(&["job", "revert", &case.name, "0"]);
    nomad(&["job", "scale", &case.name, "2"]);
    supervisor.says_times("is rolled out", 4);
    assert_eq!((case.approved(), case.stored_update("HealthCheck")), (2, json!("manual")));
}

#[test]
fn twenty_jobs_roll_at_once_under_two_supervisors() {
    let case = Case::alone();
    // They share an address. With 20 versions to watch each, they would need more connections than Nomad allows it.
    let supervisors = [(); 2].map(|()| case.supervise().args(&["--watch", "0s"]).serving());
    let names: Vec<String> = (0..20).map(|number| format!("{}-{number}", case.name)).collect();
    let total = |series| supervisors.iter().map(|supervisor| supervisor.metric(series)).sum::<f64>();

    case.node_maintenance(true);
    names.iter().for_each(|name| case.submit(&Job::new(name, 1).count(2).manual()));
    eventually("40 held instances", || total("instances{state=\"failing\"}") == 40.0);
    assert_eq!((total("rollouts_gating"), total("release_lag_seconds_count")), (20.0, 0.0));
    case.node_maintenance(false);

    eventually("20 successes", || total("rollouts_total{outcome=\"succeeded\"}") == 20.0);
    names.iter().for_each(|name| assert_eq!(status_of(&case, name), "successful"));
    assert_eq!([total("release_lag_seconds_count"), total("time_to_pass_seconds_count")], [20.0, 40.0]);
    assert_eq!(
        [total("upstream_errors_total{upstream=\"nomad\"}"), total("instances{state=\"approved\"}")],
        [0.0, 0.0]
    );
    eventually("the locks to be given up", || {
        case.lab.catalog.list("/v1/kv/sluicegate/control/nomad/?keys").unwrap_or_default().is_empty()
    });
}

#[test]
fn globs_opting_out_and_bad_meta_each_affect_only_their_job() {
    let case = Case::shared();
    let name = |suffix| format!("{}-{suffix}", case.name);
    let job = |name: &str| Job::new(name, 1).count(1).manual();
    let mut supervisor =
        case.supervise().args(&["--namespace", "nope,def*"]).env("NOMAD_NAMESPACE", "other").serving();
    let mut elsewhere = case.sluicegate(&["supervise", "--namespace", "nope"]).serving();
    let outside = format!("x{}", case.name);
    case.submit(&job(&outside));
    case.submit(&job(&name("out")).set("Meta/sluicegate_supervise", "false"));
    case.submit(&job(&name("stock")).update("HealthCheck", "checks"));
    case.submit(&job(&name("hook")).set("Meta/sluicegate_on_finish", ":>pwned"));
    case.submit(&job(&case.name).set("Meta/sluicegate_bake", "soon"));
    case.submit(&job(&name("good")).set("Meta/sluicegate_min_healthy_time", "2s"));

    supervisor.says("must pass for 2s").says(&format!("{} version 0 is rolled out", name("good")));
    supervisor.says("sluicegate_on_finish, which is not a setting");
    case.stays_held(supervisor.says("sets sluicegate_bake to \"soon\": expected a duration"), 0, 1);
    case.command("status").exits(0).said("sluicegate_bake");
    for held in [&outside, &name("out"), &name("hook")] {
        assert_eq!(status_of(&case, held), "running");
    }
    assert!(!supervisor.printed().contains(&name("stock")) && !std::fs::exists(case.path("pwned")).unwrap());
    assert!(!elsewhere.says("connected to nomad").printed().contains("gating"));

    case.submit(&job(&case.name).set("Meta/sluicegate_bake", "1s"));
    case.becomes("successful");
}

#[test]
fn a_job_with_only_one_manual_group_is_gated() {
    let case = Case::shared();
    let mut supervisor = case.supervise().serving();
    case.submit(&case.job(1).count(1).manual().with_group("stock", case.job(1).count(1)));
    supervisor.says("is rolled out");
}

#[test]
fn a_config_file_gives_hooks_and_settings_and_flags_beat_it() {
    let case = Case::shared();
    let config = "\u{feff}min_healthy_time = '9m'\r\nallow-warning = true\r\nretries = 1\r\non_finish = 'echo $SLUICEGATE_OUTCOME >done'\r\noutput = 'json'\r\n";
    let flags = ["--config", &case.write("s.toml", config), "--min-healthy-time", "2s"];
    let supervisor = case.supervise().args(&flags).serving();
    case.submit(&case.job(1).count(1).manual());
    eventually("the hook", || {
        std::fs::read_to_string(case.path("done")).is_ok_and(|text| text == "succeeded\n")
    });

    let lines: Vec<Value> =
        supervisor.printed().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.iter().for_each(|line| assert_follows("events", line));
    let instance = lines.iter().find(|line| line["event"] == "instance").unwrap();
    assert_eq!([&instance["target"], &instance["soak_seconds"]], [&json!(case.name), &json!(2.0)]);

    let given = |text: &str| case.supervise().args(&["--config", &case.write("bad.toml", text)]);
    let with = |text: &str| given(text).exits(64);
    with("bakes = '1s'").said("\"bakes\", which is not a flag");
    with("bake = '1'").said("bad.toml gives \"bake\" a bad value: expected a duration");
    with("audit = 'all'").said("bad.toml gives \"audit\" a bad value: expected one of report, fix");
    with("api_private = 'yes'").said("\"api_private\" a bad value: expected true or false");
    with("bake = ['1s', '2s']").said("\"bake\" a bad value: expected one value");
    given("listen = 'nowhere'")
        .without_env("SLUICEGATE_LISTEN")
        .exits(64)
        .said("cannot listen on nowhere")
        .said("(\"listen\" in ");
    with("notify = 'mail s3cr3t'").said("(\"notify\" in ").never_said("s3cr3t");
    with("api_token_file = 'absent'").said("(\"api_token_file\" in ");
    with("\nnotify = 'https://x/s3cr3t").said("line 2").never_said("s3cr3t");
}

#[test]
fn it_rides_out_restarts_of_nomad_and_consul_beyond_every_deadline() {
    let case = Case::alone();
    case.lab.server.as_ref().unwrap().kill().unwrap();
    let mut supervisor = case.supervise().args(&["--progress-deadline", "12s"]).serving();
    case.submit(&case.job(1).count(1).manual().update("MinHealthyTime", 5 * SECOND));
    supervisor.says("every rollout that needs consul is held");
    assert_eq!(
        [supervisor.get("/healthz").0, supervisor.get("/readyz").0, supervisor.get("/v1/rollouts").0],
        [200, 503, 503]
    );
    case.lab.start_agent("consul-server").unwrap();

    supervisor.says("soaking");
    case.lab.workers[0].nomad.kill().unwrap();
    supervisor.says("held: cannot see");
    supervisor.says("giving up the lock");
    eventually("the lock to be free", || case.stored_key(&(case.key("control") + "/lock")).is_null());
    assert!(supervisor.metric("upstream_errors_total{upstream=\"nomad\"}") > 0.0);
    case.lab.start_agent("nomad-node-a").unwrap();
    supervisor.says("is rolled out");
    eventually("readiness", || supervisor.get("/readyz").0 == 200);
}

#[test]
fn the_shipped_job_is_valid_and_is_not_one_that_supervisors_gate() {
    let case = Case::shared();
    let text = include_str!("../../docs/deploy/sluicegate.nomad.hcl");
    let job = case
        .lab
        .nomad
        .put("/v1/jobs/parse", json!({"JobHCL": text, "Canonicalize": true, "Variables": "image = \"x\""}))
        .unwrap();
    assert_eq!(case.lab.nomad.put("/v1/validate/job", json!({"Job": job})).unwrap()["Error"], "");
    let group = &job["TaskGroups"][0];
    assert_eq!([&group["Count"], &group["Update"]["HealthCheck"]], [&json!(2), &json!("checks")]);
}

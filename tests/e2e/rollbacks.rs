//! `sluicegate rollback`, and the tags that keep its releases.

use crate::support::{requests::*, *};

impl Case {
    /// Whether the lab's Nomad is 1.9 or later.
    pub fn takes_tags(&self) -> bool {
        let members = self.lab.nomad.get("/v1/agent/members").unwrap();
        let release = members["Members"][0]["Tags"]["build"].as_str().unwrap();
        Vec::from_iter(release.split('.').take(2).map(|number| number.parse::<u32>().unwrap())) >= vec![1, 9]
    }

    pub fn tags(&self) -> Vec<String> {
        let versions = self.lab.nomad.get(&format!("/v1/job/{}/versions", self.name)).unwrap();
        let tags = each(&versions["Versions"], "VersionTag");
        tags.iter().filter_map(|tag| tag["Name"].as_str().map(String::from)).collect()
    }
}

#[test]
fn it_goes_back_over_three_releases_and_restores_each_file_but_its_count() {
    let case = Case::shared();
    let release = |version: u32| {
        case.job(version).count(1).update("ProgressDeadline", u64::from(600 + version) * SECOND)
    };
    case.command("rollback").exits(64).said("there is no job");
    case.deploy(&release(1).update("AutoRevert", true));
    case.command("rollback").exits(64).said("no other version that succeeded");
    case.deploy(&release(2));
    case.deploy(&release(3).count(2));
    assert_eq!(case.status(&["--history"])["releases"], json!([2, 0]));
    case.command("rollback").args(&["--to", "9"]).exits(64).said("can go back to these versions: 2, 0");
    case.command("rollback").args(&["--dry-run"]).exits(0).said("Env[VERSION]: 3 => 2").never_said("Count");
    assert_eq!(case.version(), 5);

    case.command("rollback").args(&["--to", "0"]).exits(0).said("going back from version 4 to version 0");
    case.assert_is_its_file(&release(1).update("AutoRevert", true).count(2));
    case.command("rollback").args(&["--to", "0"]).exits(0).said("no change");
    case.command("rollback").args(&["--to", "2", "--restore-counts"]).exits(0);
    case.assert_is_its_file(&release(2));
    case.deploy(&release(2)).said("no change");
    assert_eq!(case.history("rolls_back_to")[..3], [json!(2), json!(0), Value::Null]);
}

#[test]
fn tags_keep_releases_beyond_nomads_six_versions_and_leave_those_of_others() {
    let case = Case::shared();
    let deploy = |version| {
        case.run(&case.job(version).count(1))
            .args(&["--keep-releases", "4", "--min-healthy-time", "0s"])
            .exits(0)
    };
    (1..=2).for_each(|version| drop(deploy(version)));
    let said = case.command("status").args(&["--history"]).exits(0).stdout;
    assert_eq!(said.contains("before 1.9 Nomad has no version tags"), !case.takes_tags(), "{said}");
    if !case.takes_tags() {
        return;
    }
    assert_eq!(case.tags(), ["sluicegate-0"]);
    case.lab.nomad.put(&format!("/v1/job/{}/versions/golden/tag", case.name), json!({"Version": 3})).unwrap();
    (3..=7).for_each(|version| drop(deploy(version)));
    assert_eq!(case.tags(), ["sluicegate-10", "sluicegate-8", "sluicegate-6", "sluicegate-4", "golden"]);
    case.assert_is_its_file(&case.job(7).count(1));
    case.command("status")
        .args(&["--history"])
        .exits(0)
        .said("good versions to go back to, most recently run first: 10, 8, 6, 4, 3");
    case.command("rollback").args(&["--to", "4", "--keep-releases", "0"]).exits(0);
    assert_eq!((case.running_version(), case.tags()), (json!("3"), vec!["golden".into()]));
}

#[test]
fn a_failure_names_it_and_a_second_run_after_a_kill_does_not_turn_round() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).manual();
    case.deploy(&job(1));
    case.deploy(&job(2));
    case.run(&job(3).crashing())
        .exits(1)
        .said(&format!("to go back to version 1, run: sluicegate rollback {}", case.name));
    assert!(
        !case.takes_tags() || case.tags() == ["sluicegate-1", "sluicegate-0"],
        "a failure uses up a version too"
    );
    let rollback = || case.command("rollback").args(&["--before-release", "[ -e go ]"]).start();
    rollback().says("the before-release hook failed").kill();
    case.expire_lock();
    case.write("go", "");
    rollback().exits(0).said("resuming");
    assert_eq!((case.running_version(), case.version()), (json!("2"), 3));
    case.command("rollback").args(&["--to", "2"]).exits(64).said("is not a version that succeeded");
    case.command("rollback").exits(0).said("already been rolled back to version 1");
    assert_eq!(case.version(), 3);
    case.command("rollback").args(&["--to", "0"]).exits(0);
    assert_eq!(case.running_version(), "1");
}

#[test]
fn a_second_one_changes_nothing_after_a_scaling_through_the_api_or_without_records() {
    let case = Case::shared();
    (1..=2).for_each(|version| drop(case.deploy(&case.job(version).count(1))));
    case.command("rollback").exits(0);
    case.deploy(&case.job(1).count(2));
    let version = case.version();
    case.command("rollback")
        .exits(0)
        .said("already been rolled back to version 0")
        .said(&format!("sluicegate rollback {} --to VERSION", case.name));

    let supervisor = case.supervise().with_api_token().serving();
    let last = json!({"id": case.history("rollout")[0]});
    let (status, refusal) = supervisor.post(&last, "rollback", json!({}));
    assert!(status == 409 && refusal["hint"].as_str().unwrap().contains("--to"), "{refusal}");
    case.command("rollback")
        .args(&["--kv-prefix", "elsewhere"])
        .exits(64)
        .said("back from version 2")
        .said("--to");
    assert_eq!(case.version(), version);

    assert_eq!(supervisor.post(&last, "rollback", json!({"to": 2})).0, 200);
    assert_eq!(case.running_version(), "2");
}

#[test]
fn it_keeps_the_protection_that_only_the_running_job_asks_for() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let meta = json!({"sluicegate_zero_downtime": "true", "sluicegate_shutdown_delay": "1s"});
    case.deploy(&case.job(2).count(1).set("Meta", meta));
    let rollback = || case.command("rollback").with_defaults();
    rollback()
        .args(&["--dry-run", "--zero-downtime=false"])
        .exits(0)
        .never_said("sluicegate_zero_downtime =");
    rollback()
        .args(&["--before-release", "false"])
        .start()
        .says("sluicegate_zero_downtime = \"true\"")
        .says("hook failed")
        .kill();
    assert_eq!(case.stored_count(), 2, "it surges");
    assert_eq!(case.stored_key(&case.key("record"))["settings"]["shutdown_delay"], "1s");
    case.expire_lock();
    rollback().args(&["--before-release", "true"]).exits(0).said("resuming");
    case.assert_is_its_file(&case.job(1).count(1));
}

#[test]
fn it_keeps_a_count_beyond_the_earlier_scaling_block_which_a_file_would_not() {
    let case = Case::shared();
    let job = |version, count: u32| {
        case.job(version).count(count).group("Scaling", json!({"Min": 1, "Max": count}))
    };
    (1..=2).for_each(|version| drop(case.deploy(&job(version, version))));
    case.command("rollback").exits(0).said("the max of its scaling block is changed from 1 to 2");
    assert_eq!((case.running_version(), case.stored_count()), (json!("1"), json!(2)));
    let version = case.version();
    case.command("rollback").exits(0).said("already been rolled back");
    case.command("rollback").args(&["--to", "0"]).exits(0).said("no change");
    assert_eq!(case.version(), version);

    case.run(&job(1, 1)).args(&["--preserve-counts"]).exits(0).said("a count of 1 instead of its current 2");
    assert_eq!(case.stored_count(), 1);
}

#[test]
fn the_history_has_the_images_and_labels_of_each_release() {
    let case = Case::shared();
    for version in 1..=2 {
        // The lab runs no containers, so the image is that of a group that has no instance.
        let idle = case.job(version).count(0).group("Tasks/0/Driver", "docker");
        let idle = idle.group("Tasks/0/Config", json!({"image": format!("shop/web:{version}")}));
        let job = case.job(version).count(1).with_group("idle", idle);
        case.run(&job).args(&["--label", &format!("commit=c{version}")]).exits(0);
    }
    case.command("status")
        .args(&["--history"])
        .exits(0)
        .said("  version 2 (current)  shop/web:2  commit=c2\n  version 0  shop/web:1  commit=c1\n")
        .said("  image shop/web:1\n");
    assert_eq!(case.history("images"), [json!(["shop/web:2"]), json!(["shop/web:1"])]);
    assert_eq!(case.status(&["--history"])["contents"][1]["labels"], json!({"commit": "c1"}));
    case.command("rollback").args(&["--dry-run"]).exits(0).said("to version 0 (shop/web:1)");
}

#[test]
fn one_that_fails_is_not_reverted_and_fails_again() {
    let case = Case::shared();
    (1..=2).for_each(|version| drop(case.deploy(&case.job(version).count(1).update("AutoRevert", true))));
    let rollback =
        || case.command("rollback").args(&["--before-release", "false", "--healthy-deadline", "4s"]);
    rollback().exits(1).never_said("reverting");
    rollback().exits(1).said("was already rolled out");
    assert_eq!(case.version(), 4);
}

#[test]
fn its_dry_run_shows_no_value_of_a_release_that_was_given_a_secret() {
    let case = Case::shared();
    let job = case.job(1).count(1).env("KEY", "$KEY");
    for key in ["first-secret", "12345678"] {
        case.run(&job).args(&["--envsubst=KEY"]).env("KEY", key).exits(0);
    }
    let plan = case.command("rollback").args(&["--dry-run"]).exits(0);
    plan.said("Env[KEY]: [hidden] => [hidden]").never_said("first-secret").never_said("12345678");
    let shown = case.command("rollback").args(&["--dry-run", "--show-var", "key,other"]).exits(0);
    shown.said("12345678 => first-secret").said("Env[KEY]").said("no variable or key \"other\"");
}

#[test]
fn one_that_fails_shows_no_variable_in_its_output_its_report_or_the_records() {
    let case = Case::shared();
    let script =
        format!("echo cannot log in with $KEY >&2; [ ! -e {} ] && exec sleep 999", case.path("broken"));
    let job = case.job(1).count(1).logged().env("KEY", "$SECRET").group("Services", json!([]));
    let job = job.group("Tasks/0/Config", json!({"command": "/bin/sh", "args": ["-c", script]}));
    for key in ["first-secret", "other-secret"] {
        case.run(&job).args(&["--envsubst=SECRET"]).env("SECRET", key).exits(0);
    }
    case.write("broken", "");
    let failed = case.command("rollback").args(&["--report", "report.md"]).exits(1);
    failed.said("cannot log in with [hidden]").never_said("first-secret");
    let report = std::fs::read_to_string(case.path("report.md")).unwrap();
    assert!(report.contains("cannot log in with") && !report.contains("first-secret"), "{report}");
    case.command("status").args(&["--history", "--output", "json"]).exits(0).never_said("first-secret");

    let mut supervisor = case.supervise().with_api_token().serving();
    let last = json!({"id": case.history("rollout")[0]});
    assert_eq!(supervisor.post(&last, "rollback", json!({"to": 2})).0, 200);
    eventually("its end", || case.history("outcome").len() == 4);
    assert!(!supervisor.says("failed").printed().contains("other-secret"));
    supervisor.kill();
    let again = case.command("rollback").args(&["--to", "0", "--redeploy", "--show-var", "KEY"]);
    again.exits(1).said("cannot log in with first-secret");
}

#[test]
fn with_zero_downtime_it_loses_no_request() {
    let Some((case, proxy)) = behind_traefik(OFTEN) else { return };
    (1..=2).for_each(|version| drop(case.deploy(&case.job(version).count(1))));
    let requests =
        during(&case, &proxy, 1, || drop(case.command("rollback").args(&["--zero-downtime"]).exits(0)));
    assert!(requests.lost() == 0 && requests.sent > 20, "{requests:?}");
    case.assert_is_its_file(&case.job(1).count(1));
}

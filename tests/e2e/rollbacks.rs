//! `sluicegate rollback`, and the tags that keep its releases.

use crate::support::{requests::*, *};

impl Case {
    /// `None` if this Nomad has none.
    fn tags(&self) -> Option<Vec<String>> {
        let said = self.command("status").args(&["--history"]).exits(0).stdout;
        let versions = self.lab.nomad.get(&format!("/v1/job/{}/versions", self.name)).unwrap();
        let names = each(&versions["Versions"], "VersionTag")
            .into_iter()
            .filter_map(|tag| tag["Name"].as_str().map(String::from));
        (!said.contains("before 1.9 Nomad has no version tags")).then(|| names.collect())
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
    case.command("rollback").args(&["--to", "9"]).exits(64).said("can be gone back to: 2, 0");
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
    let Some(tags) = case.tags() else { return };
    assert_eq!(tags, ["sluicegate-0"]);
    case.lab.nomad.put(&format!("/v1/job/{}/versions/golden/tag", case.name), json!({"Version": 3})).unwrap();
    (3..=7).for_each(|version| drop(deploy(version)));
    assert_eq!(
        case.tags().unwrap(),
        ["sluicegate-10", "sluicegate-8", "sluicegate-6", "sluicegate-4", "golden"]
    );
    case.assert_is_its_file(&case.job(7).count(1));
    case.command("status").args(&["--history"]).exits(0).said("releases to go back to: 10, 8, 6, 4, 3");
    case.command("rollback").args(&["--to", "4", "--keep-releases", "0"]).exits(0);
    assert_eq!((case.running_version(), case.tags().unwrap()), (json!("3"), vec!["golden".into()]));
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
        case.tags().is_none_or(|tags| tags == ["sluicegate-1", "sluicegate-0"]),
        "a failure uses up a version too"
    );
    let rollback = || case.command("rollback").args(&["--before-release", "[ -e go ]"]).start();
    rollback().says("the before-release hook failed").kill();
    case.expire_lock();
    case.write("go", "");
    rollback().exits(0).said("resuming");
    assert_eq!((case.running_version(), case.version()), (json!("2"), 3));
    case.command("rollback").args(&["--to", "2"]).exits(64).said("is no release that succeeded");
    case.command("rollback").exits(0);
    assert_eq!(case.running_version(), "1");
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

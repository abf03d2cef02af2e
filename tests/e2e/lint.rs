//! `lint`, and whether its advice holds under plain `nomad job run`.

use sluicegate_lab::{Browser, install::did_not_run};

use crate::support::{requests::*, *};

fn sound(case: &Case, version: u32) -> Job {
    case.job(version).group("ShutdownDelay", 5 * SECOND)
}

/// With a folder in Consul where no other test's supervisor is.
fn run_lint(case: &Case, arguments: &[&str]) -> Sluicegate {
    case.sluicegate(&["lint", "--kv-prefix", "lint"]).args(arguments)
}

fn lint(case: &Case, job: &Job) -> Sluicegate {
    run_lint(case, &[&case.write("job.json", json!({"Job": job.0}).to_string())])
}

/// A job with every fault that a line can mend. Each `#NAME` stands for the lines of that finding.
const RISKY: &str = r#"
job "risky" {
  group "web" {
    #whole-group-down
    #no-shutdown-delay
    network {
      port "http" {}
    }
    service {
      name = "web"
      port = "http"
      tags = ["traefik.enable=true"]
      #no-check
    }
    task "app" {
      driver = "raw_exec"
      config { command = "app" }
      template {
        data        = "{{ key \"web/config\" }}"
        destination = "local/config"
        #template-restarts-all
      }
    }
  }
}
"#;

#[test]
fn a_file_passes_once_it_has_the_lines_that_are_printed() {
    let case = Case::shared();
    let file = case.write("risky.hcl", RISKY);
    insta::assert_snapshot!(run_lint(&case, &[&file]).exits(1).printed());
    case.sluicegate(&["doctor", &file])
        .exits(0)
        .said("clients can lose requests: whole-group-down")
        .said("sluicegate lint /");

    let document = run_lint(&case, &[&file, "--output=json"]).exits(1).document();
    assert_follows("lint", &document);
    let mut mended = RISKY.to_owned();
    for finding in document["jobs"][0]["findings"].as_array().unwrap() {
        let lines =
            Vec::from_iter(finding["lines"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
        mended = mended.replace(&format!("#{}", finding["name"].as_str().unwrap()), &lines.join("\n"));
    }
    run_lint(&case, &["-"]).stdin(case.write("mended.hcl", &mended)).exits(0).said("no finding in 1 job");
    case.sluicegate(&["doctor", &case.path("mended.hcl")]).exits(0).never_said("sluicegate lint");
}

#[test]
fn a_job_that_it_passes_loses_no_request_under_nomad_alone() {
    let Some((case, proxy)) = behind_traefik(OFTEN) else { return };
    let deploy = |job: &Job| {
        case.submit(job);
        case.becomes("successful");
    };
    let with_canary =
        |version| sound(&case, version).count(1).update("Canary", 1).update("AutoPromote", true);
    for (count, old, new, code) in [
        (1, case.job(1).count(1), case.job(2).count(1), 1),
        (1, with_canary(2), with_canary(3), 0),
        (2, sound(&case, 3).count(2), sound(&case, 4).count(2), 0),
    ] {
        lint(&case, &new).exits(code);
        deploy(&old);
        let requests = during(&case, &proxy, count, || deploy(&new));
        println!("{count} instances, for which lint exits {code}: {requests}");
        assert_eq!(requests.lost() > 0, code == 1, "{requests:?}");
    }
}

#[test]
fn a_group_that_keeps_state_is_never_told_to_run_a_second_copy_and_can_silence_that() {
    let case = Case::shared();
    let database = case.job(1).count(1).group("EphemeralDisk/Sticky", true);
    lint(&case, &database)
        .exits(1)
        .said("Do not give it a second copy")
        .never_said("canary")
        .never_said("shutdown_delay");
    let silenced = database.set("Meta/sluicegate_lint_ignore", "whole-group-down");
    lint(&case, &silenced).exits(0).said("no finding in 1 job; 1 silenced");
    case.run(&silenced).args(&["--dry-run"]).exits(0);
}

#[test]
fn a_stored_job_is_judged_without_our_temporary_values() {
    let case = Case::shared();
    run_lint(&case, &[&case.name]).exits(64).said("is neither a file nor a job in namespace \"default\"");
    case.deploy(&case.job(1).count(1));
    case.run(&case.job(2).count(1)).args(&["--zero-downtime", "--detach"]).exits(0);
    run_lint(&case, &[&case.name]).exits(1).said("whole-group-down").said("no-shutdown-delay");
    run_lint(&case, &["k8s:default/deployment/web"]).exits(64).said("only Nomad jobs");
}

#[test]
fn the_fleet_is_ranked_in_a_table_and_on_the_status_page() -> anyhow::Result<()> {
    let case = Case::alone();
    case.lab.nomad.put("/v1/namespace/team", json!({"Name": "team"}))?;
    let named = |suffix: &str| case.named(&format!("{}-{suffix}", case.name));
    let (good, careless, single, stopped) = (named("a"), named("b"), named("c"), named("d"));
    case.submit(&sound(&good, 1));
    case.submit(&careless.job(1));
    case.submit(&single.job(1).count(1).set("Namespace", "team"));
    case.submit(&stopped.job(1).count(1).set("Stop", true));

    let table = case.sluicegate(&["lint", "--all"]).exits(1).stdout.replace(&case.name, "job");
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    let expected = [
        "RISK JOB FINDINGS",
        "high team/job-c whole-group-down, no-shutdown-delay",
        "low job-b no-shutdown-delay",
        "",
    ];
    assert_eq!(
        (&rows[..4], rows[4].as_str()),
        (&expected.map(String::from)[..], "3 findings in 2 of 3 jobs")
    );
    case.sluicegate(&["lint", "--all", "--namespace", "default", "--shutdown-delay", "0s"])
        .exits(0)
        .said("no supervisor runs")
        .said("in 2 jobs");

    let supervisor = case.supervise().args(&["--adopt", "*-b,*-c"]).serving();
    eventually("its key", || good.command("lint").start().ends().printed().contains("not-supervised"));
    assert_eq!(
        supervisor.json("/v1/lint"),
        case.sluicegate(&["lint", "--all", "--output=json"]).exits(1).document()
    );
    let Ok(mut browser) = Browser::start().inspect_err(did_not_run) else { return Ok(()) };
    browser.call("Page.navigate", json!({"url": supervisor.url}))?;
    eventually("the page's script", || {
        browser.evaluate("legend.children.length > 0").is_ok_and(|it| it == true)
    });
    browser.evaluate("document.querySelector('#lint-details summary').click()")?;
    browser.shows("3 of 3 are at risk")?;
    browser.shows("Every deploy stops all of group")?;
    Ok(())
}

//! `--analysis`, with a real Prometheus that finds the instances in the catalog and scrapes each twice.

use std::fs;

use sluicegate_lab::{Browser, Prometheus, Traffic, install::did_not_run};

use crate::support::*;

/// Version 1 of this job is deployed, has traffic, and has a record.
fn serving(job: impl Fn(&Case) -> Job) -> Option<(Case, Prometheus, Traffic)> {
    let case = Case::shared();
    let (prometheus, job) = (case.prometheus()?, job(&case));
    case.deploy(&job);
    let traffic = case.lab.send_traffic(&case.name).unwrap();
    prometheus.has_seen(job.0["TaskGroups"][0]["Count"].as_u64().unwrap() as usize).unwrap();
    Some((case, prometheus, traffic))
}

fn pair(case: &Case, version: u32) -> Job {
    case.job(version).count(2).failing_every(20)
}

#[test]
fn a_worse_version_fails_in_its_first_batch_says_why_everywhere_and_is_reverted() {
    let Some((case, prometheus, _traffic)) = serving(|case| case.job(1).failing_every(100)) else { return };
    let run = case.run(&case.job(2).failing_every(4)).analysed(&prometheus);
    let run = run.args(&["--on-failure", "revert", "--output", "json", "--report", "report.md"]);
    let ended = run
        .env("SLUICEGATE_PROMETHEUS_TOKEN", "a-secret-token")
        .exits(1)
        .said("it was reverted to version 1");
    ended.stdout.lines().for_each(|line| assert_follows("events", &serde_json::from_str(line).unwrap()));
    let finished = ended.events("finished").remove(0);
    let (metric, states) = (&finished["metrics"][0], each(&finished["instances"], "state"));
    let share =
        |side: &str| metric[side]["failed"].as_f64().unwrap() / metric[side]["total"].as_f64().unwrap();
    assert!((0.24..0.26).contains(&share("new")) && (0.005..0.015).contains(&share("old")), "{metric}");
    assert_eq!(
        (&metric["state"], &ended.events("metric")[0]["state"], states),
        (&json!("failed"), &json!("failed"), vec![json!("failed")])
    );
    let words = metric["message"].as_str().unwrap();
    assert!(
        words.starts_with("new instances failed ") && finished["message"].as_str().unwrap().contains(words)
    );
    assert!(fs::read_to_string(case.path("report.md")).unwrap().contains(&format!("| failed | `{words}` |")));
    case.command("status").args(&["--history"]).exits(0).said(&format!("✗ metric \"errors\": {words}"));
    assert_eq!((case.running_version(), &finished["revert"]["metrics"]), (json!("1"), &json!([])));
}

#[test]
fn a_version_as_noisy_as_before_passes_without_requests_being_counted_twice() {
    let Some((case, prometheus, _traffic)) = serving(|case| pair(case, 1)) else { return };
    case.write(
        "errors.toml",
        format!("{ERRORS}\n[[metric]]\nname = 'targets'\nquery = 'count(up)'\nmin = 1"),
    );
    let plan = case.run(&pair(&case, 2)).analysed(&prometheus).args(&["--dry-run"]).exits(0);
    plan.said("a batch of 1 takes about").said("show a version that fails").said("4 is within its limit");
    let ended = case.run(&pair(&case, 2)).analysed(&prometheus).args(&["--output", "json"]).exits(0);
    let counted = ended.events("finished")[0]["metrics"][0]["new"]["total"].as_f64().unwrap();
    let scraped = |allocation: &Value| {
        let url = format!("http://127.0.0.1:{}/metrics", allocation["Service"]["Port"]);
        let text = reqwest::blocking::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .get(url)
            .send()
            .unwrap()
            .text()
            .unwrap();
        text.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    assert!((200.0..=case.entries().iter().map(scraped).sum()).contains(&counted), "{counted}");
    assert_eq!(case.status(&["--history"])["history"][0]["metrics"][1]["state"], "passed");
}

#[test]
fn without_traffic_it_holds_until_approved_and_otherwise_fails_at_the_deadline() {
    let Some((case, prometheus, traffic)) = serving(|case| case.job(1)) else { return };
    drop(traffic);
    let mut run = case.run(&case.job(2)).analysed(&prometheus).args(&["--healthy-deadline", "25s"]).start();
    run.says("held: metric \"errors\": waiting for 100 requests to the batch");
    case.stays_held(&mut run, 0, 1);
    case.command("approve").args(&["--reason", "a quiet night"]).exits(0);
    run.exits(1).said("missed its healthy deadline of 25s: metric \"errors\": ");
    assert_eq!((case.approved(), case.allocations().len()), (1, 2));
}

#[test]
fn while_prometheus_is_down_it_holds_past_its_deadline_and_stores_no_address() {
    let Some((case, mut prometheus, traffic)) = serving(|case| pair(case, 1)) else { return };
    drop(traffic);
    let run =
        case.run(&pair(&case, 2)).analysed(&prometheus).env("SLUICEGATE_PROMETHEUS_TOKEN", "a-secret-token");
    let mut run = run.args(&["--on-failure", "revert", "--healthy-deadline", "30s"]).start();
    run.says("gating");
    prometheus.kill().unwrap();
    let _traffic = case.lab.send_traffic(&case.name).unwrap();
    run.says("held: cannot see the metrics: cannot reach Prometheus");
    (0..11).for_each(|_| case.stays_held(&mut run, 0, 1));
    let stored = ["record", "progress"].map(|kind| case.stored_key(&case.key(kind)).to_string()).concat();
    assert!(stored.contains("requests_total") && stored.contains("cannot reach Prometheus"), "{stored}");
    assert!(!stored.contains(&prometheus.api.address[7..]) && !stored.contains("a-secret-token"), "{stored}");
    prometheus.revive(&case.lab).unwrap();
    assert_eq!(run.exits(0).releases(), [1, 1]);
}

#[test]
fn an_analysis_that_cannot_work_is_refused_before_anything_is_submitted() {
    let Some((case, prometheus, _traffic)) = serving(|case| case.job(1).count(1)) else { return };
    let file = case.write("job.json", json!({"Job": case.job(2).count(1).0}).to_string());
    let total = |query: &str| ERRORS.replace("'requests_total'", &format!("'{query}'"));
    for (text, words) in [
        (total("requests_total{"), "`total` of metric \"errors\" cannot be used: invalid parameter"),
        (total("sum(requests_total)"), "without rate(), sum() or a range"),
        (total("request_total"), "Prometheus has no series for `total`"),
        (format!("{ERRORS}tolerence = 2"), "errors.toml: metric[0].tolerence: unknown field `tolerence`"),
        (format!("{ERRORS}max = 2"), "errors.toml: metric[0]: a metric has `total` with"),
        (format!("{ERRORS}group = 'web'"), "the groups are: g"),
    ] {
        case.write("errors.toml", text);
        for verb in ["run", "doctor"] {
            case.sluicegate(&[verb, &file]).analysed(&prometheus).exits(64).said(words);
        }
    }
    case.lab.export(&format!("{}-metrics", case.name), || vec![("a-stranger".into(), 0)]).unwrap();
    case.write("errors.toml", total("requests_total{who!=\"\"}"));
    let run = || case.sluicegate(&["run", &file]);
    let doctor = || case.sluicegate(&["doctor", &file]).analysed(&prometheus);
    eventually("its series", || doctor().exits(64).printed().contains("who=\"a-stranger\""));
    run().analysed(&prometheus).exits(64).said("belongs to a running instance").said(&case.nth(1).id);
    // Saved on Windows.
    case.write("errors.toml", format!("\u{feff}{}", ERRORS.replace('\n', "\r\n")));
    doctor().exits(0).said("a batch of 1 takes about");
    run().args(&["--analysis", "errors.toml"]).exits(64).said("--prometheus-addr");
    run()
        .args(&["--analysis", "errors.toml", "--prometheus-addr", "127.0.0.1:1"])
        .exits(69)
        .said("cannot reach Prometheus");
    case.run(&case.job(2).set("Meta/sluicegate_analysis", "web"))
        .exits(64)
        .said("asks for the analysis \"web\"");
    case.run(&case.job(2).set("Meta/sluicegate_analysis_metrics", "{}"))
        .exits(64)
        .said("only a gatekeeper sets");
    assert_eq!(case.version(), 1);
}

#[test]
fn a_successor_holds_without_prometheus_and_judges_a_lone_instance_by_the_old_record() {
    let Some((case, prometheus, _traffic)) = serving(|case| case.job(1).count(1)) else { return };
    case.run(&case.job(2).count(1).failing_every(4)).analysed(&prometheus).args(&["--detach"]).exits(0);
    let mut unfit = case.command("gate").start();
    case.stays_held(
        unfit.says("held: this rollout has an analysis, and its gatekeeper has no Prometheus"),
        0,
        1,
    );
    case.command("gate").asking(&prometheus).exits(1).said("failed its analysis").said("old ones 0 of ");
}

#[test]
fn a_supervisor_has_the_analysis_that_a_job_names_and_its_page_draws_the_verdict() -> anyhow::Result<()> {
    let Some((case, prometheus, _traffic)) = serving(|case| pair(case, 1).manual()) else { return Ok(()) };
    let Ok(mut browser) = Browser::start().inspect_err(did_not_run) else { return Ok(()) };
    let config = case.write("config.toml", "on_failure = 'pause'\n[analysis]\nweb = 'errors.toml'");
    let supervisor = case.supervise().asking(&prometheus).args(&["--config", &config]).serving();
    let job = |name: &str| pair(&case, 2).manual().failing_every(2).set("Meta/sluicegate_analysis", name);
    case.submit(&job("api"));
    supervisor.shows("asks for the analysis \"api\", which its gatekeeper lacks");
    case.submit(&job("web"));
    supervisor.shows("failed its analysis: metric \"errors\": new instances failed");
    browser.call("Page.navigate", json!({"url": supervisor.url}))?;
    browser.shows("(50%), old ones")?;
    let widths = browser.evaluate(
        "[...document.querySelectorAll('#live .chart .part')].map(bar => parseFloat(bar.style.width))",
    )?;
    assert!(widths[0] == 100 && widths[1].as_f64().unwrap() < 15.0, "{widths}");
    Ok(())
}

#[test]
fn a_restart_and_a_stack_are_judged_too() {
    let Some((case, prometheus, _traffic)) = serving(|case| pair(case, 1)) else { return };
    let passes = |ended: Ended| {
        assert!(
            ended.stdout.matches("✓ metric \"errors\": new instances failed").count() >= 2,
            "{}",
            ended.stdout
        )
    };
    passes(case.command("restart").analysed(&prometheus).exits(0));
    case.write("job.json", json!({"Job": pair(&case, 2).0}).to_string());
    case.write("stack.toml", "[jobs.web]\nfile = 'job.json'\nanalysis = 'errors.toml'");
    passes(case.sluicegate(&["apply", "stack.toml"]).asking(&prometheus).exits(0));
}

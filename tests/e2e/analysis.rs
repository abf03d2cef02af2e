//! `--analysis`, with a real Prometheus that finds the instances in the catalog and scrapes each twice.

use std::{
    fs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use jiff::Timestamp;
use sluicegate_lab::{
    Browser, Prometheus, Traffic,
    install::did_not_run,
    relay::{Relay, Reply},
};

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
    // A few requests around the first scrape can be missing from either count.
    assert!((0.2..0.3).contains(&share("new")) && (0.001..0.03).contains(&share("old")), "{metric}");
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
    plan.said("a batch of 1 takes about")
        .said("would reveal a version that fails")
        .said("4 is within its limit");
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
        (ERRORS.replace("code", "status"), "`failures` selects by the label \"status\", which no series"),
        (
            "[[metric]]\nname = 'm'\nquery = 'max(up{)'\nmax = 1".into(),
            "`query` of metric \"m\" cannot be used",
        ),
        (format!("{ERRORS}tolerence = 2"), "errors.toml: metric[0].tolerence: unknown field `tolerence`"),
        (format!("{ERRORS}max = 2"), "errors.toml: metric[0]: a metric must have `total` with"),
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
    let ended = case.command("gate").asking(&prometheus).exits(1).said("old ones 0 of ");
    let (_, after) = ended.stdout.split_once("✗ metric").unwrap();
    assert!(!after.contains("deadline is in") && !after.contains("held:"), "{after}");
    assert_eq!(after.matches("failed its analysis").count(), 1, "{after}");
    // The failed version is all that runs now, and it is as good as itself.
    let again =
        || case.run(&case.job(2).count(1).failing_every(4)).analysed(&prometheus).args(&["--redeploy"]);
    again()
        .exits(1)
        .said("the record of the last good one")
        .said("it failed its analysis")
        .never_said("marked unhealthy")
        .said("old ones 0 of ");
    case.write("errors.toml", ERRORS.replace("5..", "500"));
    again()
        .exits(64)
        .said("the last good version has no record for these queries")
        .said("sluicegate rollback");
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
    // The share is not compared. It is near 50%, and depends on when the first scrape comes.
    browser.shows("%), old ones")?;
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

#[test]
fn a_limit_waits_for_a_sample_that_is_newer_than_the_batch() {
    let case = Case::shared();
    let Some(prometheus) = case.prometheus() else { return };
    case.deploy(&case.job(1).count(1));
    prometheus.has_series("requests_total").unwrap();
    // A sample that is stamped with a time of its own stands for one from a slow scrape.
    let sample = Arc::new(Mutex::new(Timestamp::now()));
    let time = sample.clone();
    let page = move || format!("queue_depth 1 {}\n", time.lock().unwrap().as_millisecond());
    case.lab.serve_metrics(&format!("{}-metrics", case.name), page).unwrap();
    prometheus.has_series("queue_depth").unwrap();
    let query = "max(queue_depth) + sum by () (rate(requests_total[3s]) or vector(0)) # no_metric";
    case.write("errors.toml", format!("[[metric]]\nname = 'queue'\nquery = '{query}'\nmax = 1000"));
    let mut run = case.run(&case.job(2).count(1)).analysed(&prometheus).start();
    run.says("its query looks back 3s").says("held: metric \"queue\": waiting for samples that are newer");
    (0..2).for_each(|_| case.stays_held(&mut run, 0, 1));
    eventually("the end", || {
        *sample.lock().unwrap() = Timestamp::now();
        !run.is_running()
    });
    run.exits(0).said("1 is within its limit");
}

/// The relay stands in for Mimir, which wants a tenant, and for a gateway that quotes a key that it refuses.
#[test]
fn headers_go_to_prometheus_alone_and_are_neither_shown_nor_stored() {
    let case = Case::shared();
    let Some(prometheus) = case.prometheus() else { return };
    let relay_to = |address: &str| {
        let address = address.to_owned();
        Relay::start(move |request| request.forward(&address)).unwrap()
    };
    let (consul, elsewhere) = (relay_to(&case.lab.catalog.address), relay_to(&prometheus.api.address));
    let (real, other, is_revoked) =
        (prometheus.api.address.clone(), elsewhere.address.clone(), Arc::new(AtomicBool::new(false)));
    let revoked = is_revoked.clone();
    let mimir =
        Relay::start(move |request| match (request.header("x-scope-orgid"), request.header("x-key")) {
            (None, _) => Some(Reply::new(401, "no org id")),
            (Some("moved"), _) => Some(Reply::new(307, "").with_header("location", &other)),
            (_, Some(key)) if revoked.load(Ordering::SeqCst) => {
                Some(Reply::new(403, format!("{key} is revoked")))
            }
            _ => request.forward(&real),
        })
        .unwrap();
    case.write("errors.toml", "[[metric]]\nname = 'm'\nquery = 'vector(5)'\nmax = 1");
    let run = || {
        let flags = ["--analysis", "errors.toml", "--prometheus-addr", &mimir.address];
        case.run(&case.job(1).count(1)).args(&flags).env("CONSUL_HTTP_ADDR", &consul.address)
    };
    run().exits(69).said("no org id").said("--prometheus-header X-Scope-OrgID=TENANT");
    run().args(&["--prometheus-header", "X-Scope-OrgID=moved"]).exits(69).said("answered 307");
    run().args(&["--prometheus-header", "a-secret-key"]).exits(64).never_said("a-secret-key");
    let twice = ["--prometheus-header", "Authorization=Key abcd", "--prometheus-token", "efgh"];
    run().args(&twice).exits(64).said("give only one of them");

    let mut run =
        run().env("SLUICEGATE_PROMETHEUS_HEADER", "X-Scope-OrgID: shop\nX-Key=a-secret-key").start();
    run.says("5 is above its limit of 1").says("gating");
    is_revoked.store(true, Ordering::SeqCst);
    run.says("[hidden] is revoked");
    let stored = || ["record", "progress"].map(|kind| case.stored_key(&case.key(kind)).to_string()).concat();
    eventually("the hold on record", || stored().contains("is revoked"));
    assert!(!(stored() + &run.printed()).contains("a-secret-key"));
    assert!(!consul.requests().is_empty() && consul.requests().iter().all(|it| it.header("x-key").is_none()));
    assert!(elsewhere.requests().is_empty());
}

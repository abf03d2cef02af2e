//! `audit` and entries. Each test has a cluster of its own, since an audit sees all of it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use crate::support::*;

fn unknown(number: usize) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

#[test]
fn an_audit_during_a_normal_rollout_finds_nothing() {
    let case = Case::alone();
    case.deploy(&case.job(1));
    let (mut run, mut audits) = (case.run(&case.job(2)).start(), 0);
    while run.is_running() {
        case.sluicegate(&["audit"]).exits(0).said("0 findings");
        audits += 1;
    }
    assert!(audits > 2 && run.exits(0).releases().len() == 3);
    assert_eq!(case.audit(&["--fix"]).reports(0)["entries"], 3);
}

#[test]
fn a_cut_agent_leaves_an_orphan_and_a_join_failure() {
    let case = Case::alone();
    case.deploy(&case.job(1).count(2));
    case.lab.valve.cut();
    let mut run = case.run(&case.job(2).count(2)).start();
    run.says("is not in the catalog");

    let patient = case.audit(&["--fix", "--orphan-after", "1h", "--join-timeout", "1h"]).reports(1);
    assert_eq!(
        (each(&patient["findings"], "class"), each(&patient["pending"], "class")),
        (vec![json!("orphan")], vec![json!("join_failure")])
    );
    eventually("both", || {
        each(&case.audit(&[]).reports(1)["findings"], "class") == ["orphan", "join_failure"]
    });
    case.audit(&[])
        .exits(1)
        .said("is complete")
        .said("is running, and is not in the catalog")
        .said("next: --fix removes it");
    case.audit(&["--dry-run"]).exits(1).said("would remove _nomad-task-");
    assert_eq!(case.entries().len(), 2);

    let fixed = case.audit(&["--fix"]).reports(1);
    assert_eq!(
        [&fixed["removals"][0]["action"], &fixed["removals"][0]["detail"]],
        ["removed", "through the catalog"]
    );
    assert_eq!((each(&fixed["findings"], "class"), case.entries().len()), (vec![json!("join_failure")], 1));
    assert_eq!(Witness::reachable(&case.lab.catalog, &case.name), 1);
}

#[test]
fn a_planted_entry_is_removed_through_its_agent_and_can_be_put_back_from_the_log() {
    let case = Case::alone();
    case.deploy(&case.job(1).count(1));
    let id = case.plant(&unknown(1), &case.name);
    let fixed = case
        .audit(&["--fix", "--orphan-after", "3s"])
        .exits(0)
        .said("watching for")
        .said("through its agent");
    assert!(
        !case.has_entry(&case.name, &id)
            && case.lab.workers[0].agent.get("/v1/agent/services").unwrap()[&id].is_null()
    );
    let body = fixed.stderr.split_once("/v1/catalog/register: ").unwrap().1.lines().next().unwrap();
    case.lab.valve.cut();
    case.lab.catalog.put("/v1/catalog/register", serde_json::from_str(body).unwrap()).unwrap();
    assert!(
        case.entries()
            .iter()
            .any(|entry| entry["Service"]["ID"] == id
                && entry["Service"]["Tags"] == json!(["kept-in-the-log"]))
    );
}

#[test]
fn the_last_passing_entry_the_limit_and_strangers_each_take_a_flag() {
    let case = Case::alone();
    let ids = [1, 2, 3].map(|number| case.plant(&unknown(number), "lonely"));
    let left = || ids.iter().filter(|id| case.has_entry("lonely", id)).count();
    let foreign = format!("_nomad-task-{}-group-g-theirs-http", unknown(4));
    for (id, name) in [(foreign.as_str(), "theirs"), ("db\u{1b}[2J", "db"), ("db-2", "db")] {
        let entry =
            json!({"Node": "elsewhere", "Address": "127.0.0.1", "Service": {"ID": id, "Service": name}});
        case.lab.catalog.put("/v1/catalog/register", entry).unwrap();
    }
    case.audit(&["--fix", "--max-removals", "2"]).exits(1).said("3 removals are more than the limit of 2");
    assert_eq!(left(), 3);
    case.audit(&["--fix"]).exits(1).said("the last passing entry").said("--remove-last");
    assert_eq!(left(), 1);
    case.audit(&["--fix", "--remove-last"]).exits(0).said("3 strangers, which --strangers lists");
    assert!(left() == 0 && case.has_entry("theirs", &foreign));

    case.audit(&["--strangers"])
        .exits(0)
        .said("knows neither its instance nor its node")
        .never_said("\u{1b}");
    case.audit(&["--fix", "--remove-stranger", "db-3"])
        .exits(64)
        .said("matches no entry that --strangers lists");
    assert_eq!(case.audit(&["--fix", "--remove-stranger", "elsewhere/db-2"]).reports(0)["stranger_count"], 2);
    assert!(!case.has_entry("db", "db-2"));
}

/// Consul 1.7 does not say when it has filtered a reply, so a relay adds the header of later versions.
#[test]
fn failed_and_filtered_reads_confirm_nothing_and_unchanged_views_are_not_read_again() {
    let case = Case::alone();
    case.deploy(&case.job(1).count(1));
    let id = case.plant(&unknown(1), &case.name);
    for is_filtered in [true, false] {
        let (catalog, looks) = (case.lab.catalog.address.clone(), Arc::new(AtomicUsize::new(0)));
        let relay = Relay::start(move |request| {
            let (reply, is_look) =
                (request.forward(&catalog)?, request.target.starts_with("/v1/catalog/services"));
            Some(match is_look && looks.fetch_add(1, SeqCst) > 1 {
                true if is_filtered => reply.with_header("x-consul-results-filtered-by-acls", true),
                true => Reply::new(500, "No cluster leader"),
                false => reply,
            })
        })
        .unwrap();
        case.audit(&["--fix"]).env("CONSUL_HTTP_ADDR", &relay.address).exits(69).said("confirms nothing");
        assert!(case.has_entry(&case.name, &id));
        assert_eq!(relay.requests().iter().filter(|request| request.target.contains(&case.name)).count(), 1);
    }
}

#[test]
fn an_agent_that_cannot_be_reached_is_gone_round_with_a_warning() {
    let case = Case::alone();
    case.plant(&unknown(1), "stale");
    case.lab.valve.cut();
    let flags = ["audit", "--fix", "--remove-last", "--orphan-after", "0s", "--interval", "100ms"];
    case.sluicegate(&flags).exits(0).said("its agent may put it back").said("--agent-addr node-a=");
}

#[test]
fn a_removal_that_does_not_last_is_reported() {
    let case = Case::alone();
    let id = case.plant(&unknown(1), "stubborn");
    let mut audit =
        case.audit(&["--fix", "--remove-last", "--confirmations", "1", "--interval", "8s"]).start();
    eventually("the removal", || !case.has_entry("stubborn", &id));
    case.plant(&unknown(1), "stubborn");
    audit.exits(1).said("did not last");
}

#[test]
fn one_of_two_supervisors_audits_and_both_show_it() {
    let case = Case::alone();
    let agent = format!("node-a={}", case.lab.workers[0].agent.address);
    let start = |mode| {
        case.supervise()
            .args(&["--audit", mode, "--orphan-after", "0s", "--interval", "500ms", "--agent-addr", &agent])
            .serving()
    };
    case.deploy(&case.job(1).count(1));
    let id = case.plant(&unknown(1), &case.name);
    let mut reporter = start("report");
    reporter.says("audit: orphan");
    let mut fixer = start("fix");
    eventually("the report", || fixer.json("/v1/audit")["audit"]["findings"][0]["id"] == id);
    assert_follows("audit", &fixer.json("/v1/audit")["audit"]);
    if let Ok(mut browser) =
        sluicegate_lab::Browser::start().inspect_err(sluicegate_lab::install::did_not_run)
    {
        browser.call("Page.navigate", json!({"url": fixer.url})).unwrap();
        browser.shows("no longer has its instance").unwrap();
    }
    let orphans = "audit_findings{class=\"orphan\"}";
    assert_eq!(
        (reporter.metric(orphans), fixer.metric(orphans), case.has_entry(&case.name, &id)),
        (1.0, 0.0, true)
    );

    assert_eq!(reporter.metric("upstream_errors_total{upstream=\"consul\"}"), 0.0);

    reporter.signal(rustix::process::Signal::TERM).exits(0);
    fixer.says("audit: removed");
    eventually("the count", || fixer.metric("audit_removals_total") == 1.0);
    assert_eq!(case.entries().len(), 1);
}

#[test]
fn one_agent_address_can_stand_for_every_node() {
    let case = Case::alone();
    let id = case.plant(&unknown(1), "stale");
    let agents = format!("*={}", case.lab.workers[0].agent.address.replace("127.0.0.1", "{address}"));
    let flags = ["audit", "--fix", "--remove-last", "--orphan-after", "0s", "--interval", "100ms"];
    case.sluicegate(&flags).args(&["--agent-addr", &agents]).exits(0).said("through its agent");
    assert!(!case.has_entry("stale", &id));
}

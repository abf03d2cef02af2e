//! `sluicegate freeze` and `unfreeze`.

use reqwest::Method;
use sluicegate_lab::{Browser, install::did_not_run};

use crate::support::*;

fn freeze(case: &Case, target: &str) -> Sluicegate {
    case.sluicegate(&["freeze", target, "--reason", "incident <b>42</b>"]).by("ana")
}

#[test]
fn it_refuses_changes_by_name_lets_a_rollback_through_and_is_ignored_only_on_record() {
    let case = Case::shared();
    let (job, glob) = (|version| case.job(version).count(1), format!("{}*", &case.name[..10]));
    (1..=2).for_each(|version| drop(case.deploy(&job(version))));
    freeze(&case, &glob).args(&["--until", "monday"]).exits(64).said("such as 2h");
    freeze(&case, &glob).exits(0).never_said("warning").said("does not stop a plain `nomad job run`");
    let refused =
        case.run(&job(3)).args(&["--output=json"]).exits(5).said("is frozen by ana: incident <b>42</b>");
    assert_follows("events", &refused.events("finished")[0]);
    case.run(&job(3)).args(&["--force"]).exits(5);
    case.command("restart").exits(5).said(&format!("sluicegate unfreeze '{glob}'"));
    case.run(&job(3)).args(&["--ignore-freeze"]).exits(64);
    assert_eq!((case.version(), each(&case.status(&[])["freezes"], "by")), (3, vec![json!("ana")]));
    case.sluicegate(&["status"]).exits(0).said(&format!("{glob} is frozen by ana"));

    case.command("rollback").exits(0);
    case.run(&job(3))
        .args(&["--ignore-freeze", "--reason", "the fix"])
        .by("bo")
        .exits(0)
        .said("going on, although");
    case.command("status").args(&["--history"]).exits(0).said("the freeze ignored by bo: the fix");
    case.command("unfreeze").exits(64).said("has no freeze of its own");
    case.sluicegate(&["unfreeze", "--all", "--namespace", "shop"]).exits(64).said("every namespace");
    case.sluicegate(&["unfreeze", &glob]).exits(0).said("lifted");
    case.sluicegate(&["unfreeze", &glob]).exits(0).said("there is no freeze");
    case.deploy(&job(3));
    freeze(&case, &format!("{}-typo", case.name)).args(&["--until", "1s"]).exits(0).said("check the name");
}

#[test]
fn a_supervisor_holds_what_was_started_past_it_until_it_expires() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).manual();
    case.deploy(&job(1));
    let mut supervisor = case.supervise().serving();
    freeze(&case, &case.name).exits(0);
    case.submit(&job(2));
    supervisor.shows("it was started while frozen by ana");
    case.nth(1);
    case.stays_held(&mut supervisor, 0, 1);
    case.command("gate").exits(5).said("its rollout is held");
    freeze(&case, &case.name).args(&["--until", "3s"]).exits(0).said("this replaces: frozen by ana");
    case.becomes("successful");
    assert_eq!(case.status(&[])["freezes"], json!([]));
    case.deploy(&job(3));
}

#[test]
fn the_api_freezes_everything_and_the_page_shows_it_as_text() -> anyhow::Result<()> {
    let case = Case::shared();
    let ours = |command: Sluicegate| command.env("SLUICEGATE_KV_PREFIX", &case.name);
    let supervisor = ours(case.supervise()).with_api_token().serving();
    let post = |path: &str, token: &str, body: Value| {
        supervisor
            .request(Method::POST, path)
            .bearer_auth(token)
            .json(&body)
            .send()
            .unwrap()
            .status()
            .as_u16()
    };
    let all = json!({"all": true, "reason": "<img src=x>", "actor": "bo"});
    assert_eq!(post("/v1/freeze", "wrong", all.clone()), 401);
    for bad in [json!({"all": true}), json!({"reason": "x"}), json!({"target": "k8s:x", "reason": "x"})] {
        assert_eq!(post("/v1/freeze", TOKEN, bad), 400);
    }
    assert_eq!(post("/v1/freeze", TOKEN, all), 200);
    ours(case.run(&case.job(1))).exits(5).said("by bo (API)");
    assert_eq!(each(&supervisor.json("/v1/freezes")["freezes"], "target"), ["everything"]);
    if let Ok(mut browser) = Browser::start().inspect_err(did_not_run) {
        browser.call("Page.navigate", json!({"url": supervisor.url}))?;
        browser.shows("everything is frozen by bo (API): <img src=x>")?;
    }
    assert_eq!(post("/v1/unfreeze", TOKEN, json!({"target": "web"})), 409);
    assert_eq!(post("/v1/unfreeze", TOKEN, json!({"all": true})), 200);
    ours(case.run(&case.job(1).count(1))).exits(0);
    Ok(())
}

//! Batches of a chosen size, in a chosen order.

use sluicegate_lab::{Browser, install::did_not_run};

use crate::support::{requests::*, *};

impl Case {
    /// Of each allocation that has been replaced, in that order.
    fn replaced(&self, field: &str) -> Vec<Value> {
        let before = |id: String| {
            let whole = self.lab.nomad.get(&format!("/v1/allocation/{id}")).unwrap();
            let old =
                self.lab.nomad.get(&format!("/v1/allocation/{}", whole["PreviousAllocation"].as_str()?));
            Some(old.unwrap()[field].clone())
        };
        self.allocations().into_iter().map(|new| new.id).filter_map(before).collect()
    }
}

#[test]
fn a_stepped_rollout_loses_no_request_and_goes_as_its_dry_run_says() {
    let Some((case, proxy)) = behind_traefik(OFTEN) else { return };
    let job = |version| case.job(version).count(4);
    let run =
        || case.run(&job(2)).args(&["--zero-downtime", "--shutdown-delay", "2s", "--steps", "1,50%,100%"]);
    case.deploy(&job(1));
    let plan = run().args(&["--dry-run", "--output=json"]).exits(0).events("plan").remove(0);
    assert_follows("events", &plan);
    assert_eq!(plan["groups"][0]["batches"], json!([1, 2, 3, 1]));
    run().args(&["--dry-run"]).exits(0).said("batch 3: 3 instances, at least 4 serving, 3s");

    let (witness, mut releases) = (case.witness(), Vec::new());
    let requests = during(&case, &proxy, 4, || releases = run().exits(0).releases());
    assert!(requests.lost() == 0 && requests.sent > 20, "{requests:?}");
    assert_eq!((releases, witness.fewest()), (vec![1, 2, 3, 1], 4));
    case.assert_is_its_file(&job(2));
}

#[test]
fn a_step_waits_for_a_person_across_a_kill_and_a_revert_waits_for_nobody() {
    let case = Case::shared();
    let job = |version| case.job(version).count(6);
    case.deploy(&job(1));
    let flags = ["--steps", "1:3s:promote,2:promote,100%", "--min-available", "50%"];
    let mut run = case.run(&job(2)).args(&flags).start();
    run.says("this step soaks for 3s").says("step 1 is complete and awaits promotion").kill();
    case.expire_lock();
    let mut supervisor = case.supervise().serving();
    supervisor.says("step 1 is complete and awaits promotion");
    case.command("resume").exits(0);
    case.command("promote").exits(0).never_said("paused");
    supervisor.says("step 2 is complete and awaits promotion");
    assert_eq!((case.allocations().len(), case.approved()), (3, 3));
    eventually("the hold to be on record", || case.status(&[])["groups"][0]["remedy"] == "promote");
    case.command("status").exits(0).said("steps: 1:3s:promote, 2:promote (now), 100%").said("batch 2 of 3");
    assert_follows("status", &case.status(&[]));
    if let Ok(mut browser) = Browser::start().inspect_err(did_not_run) {
        browser.call("Page.navigate", json!({"url": supervisor.url})).unwrap();
        browser.shows("step 2 of 1:3s:promote, 2:promote, 100%").unwrap();
    }

    supervisor.kill();
    case.expire_lock();
    let witness = case.witness();
    let reverted = case.command("abort").args(&["--revert"]).exits(0);
    assert_eq!((reverted.releases().len(), case.running_version()), (2, json!("1")));
    assert!(witness.fewest() >= 3);
}

#[test]
fn zones_go_one_after_another_and_the_leader_last_and_the_hook_is_told() {
    let case = Case::with_nodes(2);
    let job = |version| {
        let spread = json!([{"Attribute": "${node.unique.name}", "Weight": 100}]);
        case.job(version)
            .count(6)
            .set("Spreads", spread)
            .service("Tags", json!(["member-${NOMAD_ALLOC_INDEX}"]))
    };
    let order = ["--order-by", "node.unique.name", "--steps", "1,100%", "--min-available", "1"];
    case.deploy(&job(1));
    let run = |flags: &[&str]| case.run(&job(2)).args(flags);
    run(&["--order-by", "meta.zone"]).exits(64).said("has the attribute meta.zone");
    run(&["--last", "member-0", "--dry-run"])
        .exits(0)
        .said("Nomad chooses the first batch and replaces it first");
    run(&order).args(&["--dry-run"]).exits(0).said("instances in \"node-");
    assert_eq!(case.version(), 1);

    run(&order).args(&["--last", "member-1", "--before-release", "/bin/cat >>told; echo >>told"]).exits(0);
    let (mut nodes, names) = (case.replaced("NodeName"), case.replaced("Name"));
    assert!(names[5].as_str().unwrap().ends_with("[1]"), "{names:?}");
    nodes.pop();
    nodes.dedup();
    assert_eq!(nodes.len(), 2, "{nodes:?}");
    let told = std::fs::read_to_string(case.path("told")).unwrap();
    let events = Vec::from_iter(told.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()));
    events.iter().for_each(|event| assert_follows("events", event));
    let next = Vec::from_iter(events.iter().map(|event| each(&event["next"], "number")));
    assert_eq!((next.concat().len(), &next[next.len() - 2..]), (5, &[vec![json!(1)], vec![]][..]));

    let restart = case.command("restart").args(&["--steps", "1,2,100%", "--min-available", "50%"]);
    assert_eq!(restart.exits(0).releases(), [1, 2, 3]);
}

#[test]
fn an_adopted_deployment_takes_the_steps_of_its_meta() {
    let case = Case::shared();
    let meta =
        json!({"sluicegate_supervise": "true", "sluicegate_steps": "1,3", "sluicegate_min_available": "1"});
    let job =
        |version| case.job(version).count(4).set("Meta", meta.clone()).update("MinHealthyTime", 5 * SECOND);
    case.submit(&job(1));
    case.becomes("successful");
    let mut supervisor = case.supervise().serving();
    case.submit(&job(2));
    supervisor.says("batch 2 of 2").says("is rolled out");
    assert_eq!((case.version(), case.replaced("Name").len()), (1, 4));
}

#[test]
fn someone_who_resumes_it_in_nomad_gets_nomads_batches_through_the_gate() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    let mut run = case.run(&case.job(2)).args(&["--steps", "1:promote,100%", "--min-available", "1"]).start();
    run.says("awaits promotion");
    case.steer("pause", json!({"Pause": false}));
    assert_eq!(run.exits(0).said("Nomad chooses the other batches").releases(), [1, 1, 1]);
}

#[test]
fn what_cannot_be_had_is_refused_and_a_long_plain_rollout_gets_a_hint() {
    let case = Case::shared();
    let job = |version| case.job(version).count(8);
    case.run(&job(1)).args(&["--steps", "1,0"]).exits(64).said("expected sizes such as 1,10%,50%");
    case.run(&job(1)).args(&["--order-by", "zone"]).exits(64).said("expected meta.KEY");
    case.sluicegate(&["drain", "node-a", "--steps", "1"]).exits(64).said("do not apply to a drain");
    assert!(!case.exists());
    case.deploy(&job(1));
    let dry_run = |soak: &str| case.run(&job(2)).args(&["--dry-run", "--min-healthy-time", soak]).exits(0);
    dry_run("1m").said("takes at least 8m in batches of 1; with --steps 1,25% that would be 5m");
    dry_run("30s").never_said("--steps");
    let stepped = |steps: &str| case.run(&job(2)).args(&["--dry-run", "--steps", steps]).exits(0);
    stepped("1,100%").said("--min-available limits the size of these batches");
    stepped("1,25%").never_said("--min-available");

    let system = case.named(&format!("{}-system", case.name));
    let everywhere = |version| system.job(version).count(1).set("Type", "system");
    system.deploy(&everywhere(1));
    system.run(&everywhere(2)).args(&["--last", "leader"]).exits(64).said("system job");
}

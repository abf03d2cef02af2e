//! A new version is tried in a service of its own before the real one is touched.

use super::*;

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn the_real_service_is_untouched_until_the_trial_has_passed_and_keeps_a_scaling() {
    let web = Service::with_defaults(2, &[]);
    web.run(2).args(&["--dry-run"]).exits(0).said("one task would be tried in a service of its own");
    web.registrar(Registrar::OnlyVersion1);
    let mut run = web.run(2).start();
    run.says("is not in the catalog");
    web.update(&["--replicas=3", "--label-add=team=shop"]);
    web.stays(1, 3);
    assert_eq!((web.tasks(2).len(), web.trials().len()), (0, 1));
    web.command("status").exits(0).said("unregistered").said("batch 1 of 4");

    web.registrar(Registrar::ById);
    assert_eq!(run.exits(0).never_said("slip").releases(), [1, 1, 1, 1]);
    assert_eq!((web.tasks(2).len(), &web.spec()["Labels"]["team"]), (3, &json!("shop")));
    assert_eq!((web.trials(), web.configs()), (Vec::new(), String::new()));
    web.run(2).exits(0).said("no change");
    assert_eq!(web.command("rollback").exits(0).releases(), [1, 1, 1]);
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_version_that_fails_its_trial_stays_failed_and_has_changed_nothing() {
    let web = Service::with_defaults(2, &[]);
    let before = web.spec();
    let crashing = Job(before.clone())
        .set("TaskTemplate/ContainerSpec/Args", json!(["sh", "-c", "echo last words >&2; exit 3"]));
    let run = || web.command("run").args(&["--spec", &web.write("spec", crashing.0.to_string())]);
    run().exits(1).said("| last words").said("the real one is unchanged");
    assert_eq!((web.spec(), web.trials()), (before.clone(), Vec::new()));
    run().exits(1).said("was already rolled out");
    web.command("gate").exits(1);
    web.command("wait").exits(1).said("crashed");
    run().args(&["--redeploy", "--on-failure", "revert"]).exits(1).said("it was reverted");
    assert_eq!((web.spec(), web.trials(), web.configs()), (before, Vec::new(), String::new()));

    run().args(&["--redeploy"]).exits(1);
    assert_eq!(web.run(2).exits(0).releases(), [1, 1, 1]);
    run().exits(1).said("run: sluicegate rollback");
    let ids = || std::collections::BTreeSet::from_iter(web.tasks(2).into_iter().map(|task| task.id));
    let serving = ids();
    web.command("rollback").exits(0);
    web.command("rollback").exits(0).said("already been rolled back");
    assert_eq!((ids(), web.trials(), web.configs()), (serving, Vec::new(), String::new()));
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn after_a_kill_the_trial_is_resumed_or_removed() {
    let web = Service::with_defaults(2, &[]);
    let killed = |version| {
        web.registrar(Registrar::Lagging);
        web.run(version).start().says("is not in the catalog").kill();
        web.registrar(Registrar::ById);
        assert_eq!(web.trials().len(), 1);
    };
    killed(2);
    assert_eq!(web.run(2).exits(0).said("resuming").releases(), [1, 1, 1]);
    killed(1);
    web.command("abort").exits(0);
    assert_eq!((web.trials(), web.tasks(2).len()), (Vec::new(), 2));

    web.registrar(Registrar::Lagging);
    web.run(1).args(&["--redeploy", "--detach"]).exits(0);
    assert_eq!(web.trials().len(), 1);
    web.update(&["--constraint-add=node.role==manager"]);
    web.command("gate").start().ends();
    assert_eq!((web.trials(), web.configs()), (Vec::new(), String::new()));
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_service_whose_second_copy_could_do_harm_has_no_trial_and_is_told_so() {
    let web = Service::with_defaults(1, &[]);
    let plan =
        |spec: Job| web.command("run").args(&["--dry-run", "--spec", &web.write("spec", spec.0.to_string())]);
    let new = Job(web.spec()).set("TaskTemplate/ContainerSpec/Image", IMAGES[1]);
    plan(new.clone())
        .exits(0)
        .said("host's network")
        .said("its only task is replaced at once")
        .never_said("would be tried");
    plan(new.clone()).args(&["--surge"]).exits(0).said("would be tried").never_said("at once");
    let numbered = new.clone().set("TaskTemplate/ContainerSpec/Env", json!(["ID={{.Task.Slot}}"]));
    plan(numbered).exits(0).said("it reads {{.Task.Slot}}");
    plan(new.clone().set("Labels", json!({"sluicegate/services": ""}))).exits(0).said("may be a worker");
    let mounts = json!([{"Type": "volume", "Source": "data", "Target": "/data"}]);
    let stateful =
        new.set("TaskTemplate/ContainerSpec/Mounts", mounts).set("UpdateConfig/Order", "start-first");
    plan(stateful.clone()).args(&["--surge"]).exits(0).never_said("would be tried");
    plan(stateful).exits(0).said("it keeps state in \"data\"").said("at once").never_said("--surge");
}

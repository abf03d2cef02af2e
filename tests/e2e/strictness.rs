//! Jobs that Nomad alone rolls out. Each passes, or is told how it could.

use crate::support::*;

fn poststart(arguments: &[&str]) -> Value {
    let mut task = task("after", arguments);
    task["Lifecycle"] = json!({"Hook": "poststart"});
    task
}

#[test]
fn the_time_that_the_old_allocation_takes_to_stop_is_not_the_new_ones() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1).group("ShutdownDelay", 25 * SECOND));
    case.deploy(&case.job(2).count(1).deadline(20)).said("for the allocation that it replaces to stop");
}

#[test]
fn an_allocation_keeps_the_node_meta_that_it_started_with() {
    let case = Case::alone();
    let label = |value: &str| {
        let (nomad, node) = (&case.lab.nomad, &case.lab.workers[0].node_id);
        nomad.post("/v1/client/metadata", json!({"Meta": {"pool": value}})).unwrap();
        eventually("the meta", || nomad.get(&format!("/v1/node/{node}")).unwrap()["Meta"]["pool"] == value);
    };
    let job = |version, count| {
        let named = json!({"Name": format!("{}-${{meta.pool}}", case.name), "PortLabel": "http"});
        case.job(version)
            .count(count)
            .service("Tags", json!(["pool=${meta.pool}"]))
            .group("Services/1", named)
    };
    label("blue");
    case.deploy(&job(1, 1));
    label("green");
    case.deploy(&job(1, 2));

    let mut run = case.run(&job(2, 2).sick()).start();
    run.says("failing");
    label("red");
    (1..=2).for_each(|nth| case.nth(nth).answer(200));
    run.exits(0);
}

#[test]
fn a_check_of_nomads_own_is_found_after_a_renaming_and_when_two_services_share_it() {
    let case = Case::shared();
    let job = |name: &str| {
        case.job(1).count(1).service("Provider", "nomad").service("Name", format!("{}-{name}", case.name))
    };
    case.deploy(&job("old"));
    case.deploy(&job("new"));
    let twin = job("twin").0["TaskGroups"][0]["Services"][0].take();
    case.nth(1).answer(503);
    let mut run =
        case.run(&job("new").group("Services/1", twin).update("MinHealthyTime", 10 * SECOND)).start();
    case.stays_held(run.says("check \"alive\" of").says("is critical"), 0, 1);
    case.nth(1).answer(200);
    run.exits(0);
}

#[test]
fn task_states_is_overruled_with_a_warning_that_names_the_way_out() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick().update("HealthCheck", "task_states");
    case.run(&job)
        .args(&["--dry-run"])
        .exits(0)
        .said("says health_check = \"task_states\"")
        .said("--ignore-check alive");
    case.run(&job)
        .args(&["--ignore-check", "alive"])
        .exits(0)
        .never_said("task_states")
        .said("Consul still counts an ignored check");
}

#[test]
fn a_crash_that_nomad_would_reschedule_and_a_lack_of_room_name_the_way_out() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).crashing();
    case.run(&job(1))
        .exits(1)
        .said("hint: to gate the replacement of an instance that crashes, pass --on-failure continue");
    let once = job(2).group("ReschedulePolicy", json!({"Attempts": 0, "Unlimited": false}));
    case.run(&once).exits(1).never_said("--on-failure");
    case.run(&case.job(3).on_node("absent").deadline(2)).exits(2).said("raise --healthy-deadline");
}

#[test]
fn a_poststart_task_that_keeps_running_can_be_ignored() {
    let case = Case::shared();
    let job = case.job(1).count(1).group("Tasks/1", poststart(&["idle"]));
    let mut run = case.run(&job).args(&["--ignore-task", "web"]).start();
    case.stays_held(run.says("no poststart task \"web\" to ignore").says("pass --ignore-task after"), 0, 1);
    case.command("gate").args(&["--take-over", "--ignore-task", "after"]).exits(0).said("handed back");
    case.command("wait").args(&["--healthy-deadline", "3s"]).exits(1).said("pass --ignore-task after");
}

#[test]
fn min_available_refuses_a_change_in_place_that_could_break_it() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    let run = |job: Job| case.run(&job).args(&["--min-available", "2", "--dry-run"]);
    for job in [case.job(1).check("Path", "/typo"), case.job(1).service("Name", "other")] {
        run(job).exits(64).said("changes in place in 3 at once").said("change a task's env too");
    }
    run(case.job(1).service("Tags", json!(["new"])).service("Meta/a", "b")).exits(0);
    run(case.job(2).check("Path", "/typo")).exits(0);
}

//! What a client behind a real Traefik loses, with slow requests in flight and no retries.

use crate::support::{requests::*, *};

/// Returns once Nomad has rolled the job out, or has reverted it.
fn by_nomad_alone(case: &Case, job: &Job) {
    case.submit(job);
    case.becomes("successful");
}

#[test]
fn a_rollout_of_three_instances() {
    let Some((case, proxy)) = behind_traefik(OFTEN) else { return };
    case.deploy(&case.job(1));
    let alone = during(&case, &proxy, 3, || by_nomad_alone(&case, &case.job(2)));
    let witness = case.witness();
    let gated = during(&case, &proxy, 3, || {
        let ended = case.run(&case.job(3)).args(&["--zero-downtime"]).exits(0);
        let ended = ended.said("surges to 4 instances; it has a shutdown delay of 5s (the default)");
        assert_eq!(
            ended
                .said("serving 4 of 4 (3 wanted + 1 extra)")
                .never_said("serving 5")
                .said("extra instance: ")
                .releases(),
            [1; 4]
        );
    });
    compare("three instances", &alone, &gated);
    assert_eq!(witness.fewest(), 3);
    case.assert_is_its_file(&case.job(3));
    assert_eq!(case.history("outcome"), ["succeeded"; 2]);
    case.run(&case.job(3)).args(&["--zero-downtime"]).exits(0).said("no change");
}

#[test]
fn a_version_that_never_passes_and_a_mistyped_check() {
    let Some((case, proxy)) = behind_traefik(OFTEN) else { return };
    let job = |version| {
        case.job(version)
            .count(1)
            .deadline(12)
            .update("ProgressDeadline", 13 * SECOND)
            .update("AutoRevert", true)
    };
    case.deploy(&job(1));
    for (change, bad) in
        [("a bad version", job(2).sick()), ("a mistyped check", job(1).check("Path", "/missing"))]
    {
        // So Nomad reverts on its client's verdict. At a deadline it can be first, and the verdict then stops the revert.
        let no_deadline = bad.clone().update("ProgressDeadline", 0);
        let alone = during(&case, &proxy, 1, || by_nomad_alone(&case, &no_deadline));
        let (working, run) = (case.nth(1).id, || case.run(&bad).args(&["--zero-downtime", "--redeploy"]));
        let gated = during(&case, &proxy, 1, || drop(run().exits(1).said("it was reverted")));
        compare(change, &alone, &gated);
        case.assert_is_its_file(&job(1));
        assert_eq!(case.nth(1).id, working, "the working instance was replaced");
        case.run(&bad).args(&["--zero-downtime"]).exits(1).said("which failed");
    }
}

#[test]
fn a_new_check() {
    let Some((case, proxy)) = behind_traefik(OFTEN) else { return };
    // A new check is critical until it has passed once, which this one takes a while to do.
    let job = |path: &str| case.job(1).count(1).check("Path", path);
    case.deploy(&job("/"));
    let alone = during(&case, &proxy, 1, || by_nomad_alone(&case, &job("/slow/2000")));
    let gated = during(&case, &proxy, 1, || {
        let ended = case.run(&job("/slow/2001")).args(&["--zero-downtime", "--output=json"]).exits(0);
        let finished = ended.events("finished").remove(0);
        assert_eq!(
            (&finished["revert"], &finished["released_version"]),
            (&Value::Null, &json!(case.version()))
        );
        let events = ["group", "instance", "finished"].into_iter().flat_map(|kind| ended.events(kind));
        events.for_each(|event| assert_follows("events", &event));
        assert_eq!(ended.said("is replaced twice").events("started").len(), 2);
    });
    compare("a new check", &alone, &gated);
    case.assert_is_its_file(&job("/slow/2001"));
}

#[test]
fn a_tasks_service_with_traefiks_tags_at_traefiks_own_pace() {
    let Some((case, proxy)) = behind_traefik(None) else { return };
    let job = |version| {
        let job = case.job(version).count(1).service("Tags", json!(["traefik.enable=true"]));
        let services = job.0["TaskGroups"][0]["Services"].clone();
        job.group("Services", Value::Null).group("Tasks/0/Services", services)
    };
    case.deploy(&job(1));
    let alone = during(&case, &proxy, 1, || by_nomad_alone(&case, &job(2)));
    let gated = during(&case, &proxy, 1, || {
        case.run(&job(3)).args(&["--zero-downtime"]).exits(0).said("20s (the default with Traefik's tags)");
    });
    compare("one instance", &alone, &gated);
    case.assert_is_its_file(&job(3));
}

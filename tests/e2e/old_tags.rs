//! The version tags of stopped jobs. Each test has a cluster of its own, since an audit sees all of it.

use sluicegate_lab::Security;

use crate::support::*;

/// Nomad cannot be told that a day has passed, so a relay makes its jobs that much older. It cannot stand in front of
/// a cluster with ACLs, which has mutual TLS, so it also plays their refusal.
fn a_day_later(case: &Case, may_untag: bool) -> Relay {
    let address = case.lab.nomad.address.clone();
    let relay = Relay::start(move |request| {
        if request.method == "DELETE" && !may_untag {
            return Some(Reply::new(403, "Permission denied"));
        }
        let reply = request.forward(&address)?;
        let age = |jobs: &mut Value| {
            for job in jobs.as_array_mut().into_iter().flatten() {
                job["SubmitTime"] = json!(job["SubmitTime"].as_u64().unwrap() - 24 * 3600 * SECOND);
            }
        };
        Some(if request.target.starts_with("/v1/jobs/statuses") { reply.edit_json(age) } else { reply })
    });
    relay.unwrap()
}

fn release_twice(case: &Case) {
    for version in 1..=2 {
        case.run(&case.job(version).count(1)).args(&["--min-healthy-time", "0s"]).exits(0);
    }
    assert_eq!(case.tags(), ["sluicegate-0"]);
}

fn stop(case: &Case) {
    case.lab.nomad.delete(&format!("/v1/job/{}", case.name)).unwrap();
}

fn is_collected(case: &Case) -> bool {
    case.lab.nomad.put("/v1/system/gc", json!({})).unwrap();
    !case.exists()
}

#[test]
fn a_day_after_its_stop_an_audit_or_a_supervisor_lets_nomad_collect_a_job() {
    let case = Case::alone();
    if !case.takes_tags() {
        return drop(case.audit(&["--fix"]).exits(0).never_said("tags"));
    }
    let (other, relay) = (case.named("other"), a_day_later(&case, true));
    [&case, &other].into_iter().for_each(release_twice);
    let later = |command: Sluicegate| command.env("NOMAD_ADDR", &relay.address);
    later(case.audit(&["--fix"])).exits(0).never_said("tags");
    [&case, &other].into_iter().for_each(stop);
    eventually("their entries to go", || case.entries().is_empty() && other.entries().is_empty());
    case.audit(&["--fix"]).exits(0).never_said("tags");
    later(case.audit(&["--dry-run"])).exits(0).said("would remove the tags of job \"other\"");
    let refusing = a_day_later(&case, false);
    let said = case.audit(&["--fix"]).env("NOMAD_ADDR", &refusing.address).exits(0).printed();
    assert_eq!(said.matches("lacks submit-job").count(), 1, "{said}");
    assert!(!is_collected(&case) && case.tags() == ["sluicegate-0"]);

    later(case.supervise()).start().says(&format!("removed the tags of job \"{}\"", case.name));
    eventually("the job to be collected", || is_collected(&case));
    let report = later(case.audit(&["--fix"])).reports(0);
    assert_eq!(each(&report["untagged"], "key"), [json!(["nomad", "global", "default", "other"])]);
    eventually("the other job to be collected", || is_collected(&other));
}

#[test]
fn the_stopped_jobs_are_listed_with_the_right_to_read_them() {
    let case = Case::on(Lab::start_secured().unwrap());
    let rules = r#"namespace "*" { capabilities = ["read-job"] } node { policy = "read" }"#;
    case.lab.nomad.put("/v1/acl/policy/reader", json!({"Name": "reader", "Rules": rules})).unwrap();
    let token =
        case.lab.nomad.put("/v1/acl/token", json!({"Type": "client", "Policies": ["reader"]})).unwrap();
    let audit = case.audit(&["--fix"]).env("CONSUL_HTTP_TOKEN", Security::MANAGEMENT_TOKEN);
    audit.env("NOMAD_TOKEN", token["SecretID"].as_str().unwrap()).exits(0).never_said("tags");
}

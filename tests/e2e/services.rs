//! Finding what each allocation must register.

use crate::support::*;

fn service(name: &str) -> Value {
    json!({"Name": name, "PortLabel": "http", "Checks": [check("of-${NOMAD_GROUP_NAME}")]})
}

/// A relay in front of Consul, to see what is asked.
fn spy(case: &Case) -> Relay {
    let catalog = case.lab.catalog.address.clone();
    Relay::start(move |request| request.forward(&catalog)).unwrap()
}

#[test]
fn interpolated_default_repeated_and_portless_services_are_found_by_name() {
    let case = Case::shared();
    let names = [
        "",
        "${NOMAD_JOB_NAME}-a",
        "${NOMAD_META_app}-b",
        "${node.datacenter}-${meta.rack}-${attr.kernel.name}",
        "x${NOMAD_ALLOC_INDEX}",
        "${TASKGROUP}-d",
    ];
    let mut of_group: Vec<Value> = names.map(service).into();
    of_group.extend([
        json!({"Name": "${JOB}-portless"}),
        json!({"Name": "${TASKGROUP}-d", "PortLabel": "other"}),
    ]);
    let job = case.job(7).count(2).set("Meta/app", "blue").group("Networks/0/DynamicPorts/1/Label", "other");
    let job = job
        .group("Services", of_group)
        .group("Tasks/0/Services", ["", "${NOMAD_TASK_NAME}-v${VERSION}"].map(service).to_vec());
    let consul = spy(&case);
    case.run(&job).env("CONSUL_HTTP_ADDR", &consul.address).exits(0);

    let asked: String = consul.requests().iter().map(|request| request.target.clone()).collect();
    let name = &case.name;
    for expected in
        [&format!("{name}-g"), &format!("{name}-g-web"), "blue-b", "dc1-r1-linux", "x0", "x1", "web-v7"]
    {
        assert!(asked.contains(&format!("/health/service/{expected}?")), "{expected} in {asked}");
    }
    assert!(!asked.contains("/catalog/node/"));
}

#[test]
fn a_name_that_a_template_sets_is_found_on_the_node_and_still_judged() {
    let case = Case::shared();
    let template =
        json!([{"EmbeddedTmpl": "SECRET_NAME=from-template", "DestPath": "local/env", "Envvars": true}]);
    let job = case.job(1).count(1).sick().group("Services", json!([])).env("SECRET_NAME", "overridden");
    let job =
        job.group("Tasks/0/Templates", template).group("Tasks/0/Services", vec![service("${SECRET_NAME}")]);
    let mut run = case.run(&job).start();
    case.stays_held(run.says("of \"from-template\" is critical"), 0, 1);
    case.nth(1).answer(200);
    run.exits(0);
}

#[test]
fn one_shot_and_poststop_tasks_neither_block_nor_need_their_services() {
    let case = Case::shared();
    let mut job = case.job(1).count(1);
    for (index, hook) in ["prestart", "poststart", "poststop"].into_iter().enumerate() {
        let mut task = task(hook, &["exit", "0"]);
        task["Lifecycle"] = json!({"Hook": hook});
        task["Services"] = json!([{"Name": format!("${{JOB}}-{hook}")}]);
        job = job.group(&format!("Tasks/{}", index + 1), task);
    }
    case.deploy(&job);
    let endless = job.group("Tasks/2/Config/args", json!(["idle"]));
    case.stays_held(case.run(&endless).start().says("task \"poststart\" has not finished"), 0, 1);
}

/// Connect needs root and Envoy. So a relay adds the sidecar to the job that Nomad returns, and the test
/// registers the proxy in the real Consul as Nomad would.
#[test]
fn a_service_is_held_until_its_sidecar_proxy_passes_too() {
    let case = Case::shared();
    let nomad = case.lab.nomad.address.clone();
    let connected = Relay::start(move |request| {
        let reply = request.forward(&nomad)?;
        Some(reply.edit_json(|body| {
            if let Some(service) = body.pointer_mut("/Versions/0/TaskGroups/0/Services/0") {
                service["Connect"] = json!({"SidecarService": {}});
            }
        }))
    })
    .unwrap();
    let mut run = case.run(&case.job(1).count(1)).env("NOMAD_ADDR", &connected.address).start();
    case.stays_held(run.says("-sidecar-proxy\" is not in the catalog"), 0, 1);

    let id = format!("_nomad-task-{}-group-g-{}-http", case.nth(1).id, case.name);
    let proxy = format!("{id}-sidecar-proxy");
    let register = |listening: &str| {
        let check = |name: &str, status| json!({"CheckID": format!("{name}{id}"), "Name": name, "Status": status, "ServiceID": proxy});
        let checks = [
            check(&format!("Connect Sidecar Aliasing {id}"), "passing"),
            check("Connect Sidecar Listening", listening),
        ];
        let service = json!({"ID": proxy, "Service": format!("{}-sidecar-proxy", case.name)});
        let entry = json!({"Node": case.name, "Address": "127.0.0.1", "Service": service, "Checks": checks});
        case.lab.catalog.put("/v1/catalog/register", entry).unwrap();
    };
    register("critical");
    case.stays_held(run.says("check \"Connect Sidecar Listening\""), 0, 1);
    register("passing");
    run.exits(0);
}

#[test]
fn an_allocation_in_another_consul_datacenter_is_looked_up_there() {
    let mut lab = Lab::start().unwrap();
    lab.add_remote_worker().unwrap();
    let case = Case::on(lab);
    case.deploy(&case.job(1).count(1).on_node("node-b"));
    assert!(case.entries().is_empty(), "nothing is registered in dc1");
}

/// Only Consul Enterprise has namespaces, so a relay plays it, and then a community edition that refuses them.
#[test]
fn a_groups_consul_namespace_is_asked_for_where_consul_has_namespaces() {
    let case = Case::shared();
    let edition = |is_enterprise: bool| {
        let catalog = case.lab.catalog.address.clone();
        let relay = Relay::start(move |request| match (request.parameter("ns"), is_enterprise) {
            (Some(_), false) => Some(Reply::new(
                400,
                "Invalid query parameter: \"ns\" - Namespaces are a Consul Enterprise feature",
            )),
            (None, true) if request.target.contains("/health/") => Some(Reply::new(200, "[]")),
            _ => {
                let target = request.target.replace("ns=team", "");
                sluicegate_lab::relay::Request { target, ..request.clone() }.forward(&catalog)
            }
        });
        relay.unwrap()
    };
    for (version, is_enterprise) in [(1, true), (2, false)] {
        let job = case.job(version).count(1).group("Consul/Namespace", "team");
        case.run(&job).env("CONSUL_HTTP_ADDR", edition(is_enterprise).address).exits(0);
    }
}

/// A relay that drops the namespace plays Consul Enterprise.
#[test]
fn a_transaction_names_the_namespace_in_each_step() {
    let case = Case::shared();
    let catalog = case.lab.catalog.address.clone();
    let relay = Relay::start(move |request| {
        let body = String::from_utf8_lossy(&request.body).replace("\"Namespace\":\"team\",", "").into();
        Request { target: request.target.replace("ns=team", ""), body, ..request.clone() }.forward(&catalog)
    });
    let relay = relay.unwrap();
    case.run(&case.job(1).count(1))
        .env("CONSUL_HTTP_ADDR", &relay.address)
        .env("CONSUL_NAMESPACE", "team")
        .exits(0);
    let transactions = relay.requests().into_iter().filter(|request| request.target.starts_with("/v1/txn"));
    let steps: Vec<Value> = transactions
        .flat_map(|request| serde_json::from_slice::<Vec<Value>>(&request.body).unwrap())
        .collect();
    assert!(!steps.is_empty() && steps.iter().all(|step| step["KV"]["Namespace"] == "team"), "{steps:?}");
}

//! Waves over two federated Nomad regions, each with a Consul of its own.

use super::*;

#[test]
fn one_file_goes_to_a_second_region_only_after_its_bake_and_is_taken_back_from_both() {
    let home = Case::alone();
    let abroad = Case::on(home.lab.start_region("eu").unwrap());
    let stack = format!(
        "on_failure = 'revert'
        [connections.eu]
        consul_addr = '{}'
        [jobs.home]
        file = 'web.json'
        bake = '2s'
        [jobs.abroad]
        file = 'web.json'
        after = ['home']
        region = 'eu'
        connection = 'eu'
        healthy_deadline = '10s'",
        abroad.lab.catalog.address
    );
    home.write("stack.toml", stack);
    let apply = |version| {
        home.write("web.json", json!({"Job": home.job(version).count(1).0}).to_string());
        home.sluicegate(&["apply", "stack.toml"]).start()
    };
    let said = apply(1).exits(0).stdout;
    assert!(said.find("(--bake)").unwrap() < said.find("[abroad]  under way").unwrap(), "{said}");
    assert_eq!([&home, &abroad].map(|case| case.entries().len()), [1, 1]);
    assert_eq!(abroad.history("outcome"), ["succeeded"]);

    abroad.node_maintenance(true);
    let mut second = apply(2);
    second.says("[abroad]  reverting");
    abroad.node_maintenance(false);
    second.exits(1).said("reverted: home, abroad");
    assert_eq!([&home, &abroad].map(Case::running_version), ["1", "1"]);
    assert_eq!(abroad.lab.catalog.list("/v1/session/list").unwrap().len(), 0);

    // A supervisor that sees the other region's records must not roll back its own job of that name.
    let supervisor =
        home.supervise().env("CONSUL_HTTP_ADDR", &abroad.lab.catalog.address).with_api_token().serving();
    let (status, refusal) =
        supervisor.post(&json!({"id": abroad.history("rollout")[0]}), "rollback", json!({}));
    assert!(status == 409 && refusal["error"].as_str().unwrap().contains("in region \"eu\""), "{refusal}");
}

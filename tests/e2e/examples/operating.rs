//! The pages on being on call, maintaining and operating.

use super::*;

#[test]
fn on_call_and_rollback() {
    let mut page = Page::open("docs/rollback.md", Case::alone());
    let run = |page: &Page, flags| page.shell(&format!("sluicegate run fixtures/tutorial.nomad.hcl {flags}"));
    run(&page, "--label commit=3f2a").exits(0);
    run(&page, "--var version=2 --label commit=77b0").exits(0);
    let _broken = run(&page, "--var version=3 --var status=500").start();

    let mut on_call = Page::open("docs/on-call.md", page.named("reader"));
    on_call.varies(r"deadline is in \w+");
    on_call.look("sluicegate status", 0);

    page.run("sluicegate rollback", 0);
    run(&page, "--var version=4 --label commit=9c1e").exits(0);
    page.run("sluicegate status", 0);
    page.export("SLUICEGATE_ACTOR", "alice");
    page.run("sluicegate freeze", 0);
    run(&page, "--var version=5").exits(5);
}

#[test]
fn state() {
    let mut page = Page::open("docs/state.md", Case::alone().named("shop"));
    (1..=2).for_each(|version| drop(page.deploy(&page.job(version).count(1))));
    page.command("rollback").exits(0);
    assert_eq!(page.run("consul kv get", 0).stdout.lines().count(), 5);
}

#[test]
fn maintenance() {
    let mut page = Page::open("docs/maintenance.md", Case::with_nodes(2));
    let [node_a, node_b] = [0, 1].map(|worker| page.lab.workers[worker].node_id.clone());
    let spread = format!("spread {{ attribute = \"${{node.unique.name}}\" }}\n{GROUP}");
    let pair = (COUNT, "count = 2\nmigrate { min_healthy_time = \"1s\" }");
    page.running("web", &[pair, (DELAY, ""), (GROUP, &spread)]);
    // Nomad chooses which instance is on which node, and a busy machine may not see one while it stops.
    page.varies(r".*it is being \w+|\d  \w{8}  node-[ab]|serving \d");
    page.run("sluicegate restart", 0);
    page.run("sluicegate drain node-b", 0);

    page.running("api", &[pair, BRIEFLY]);
    let [web, api] = ["web", "api"].map(|name| page.named(name));
    page.shell(&format!("nomad node eligibility -enable {node_b}")).exits(0);
    page.run("sluicegate rebalance web --dry-run", 0).said("moving 1");
    web.await_clients_verdicts(2 * SECOND);
    page.run("sluicegate rebalance web", 0);
    page.run("sluicegate rebalance --all", 0).said("web is balanced");
    page.lab.purge("web").unwrap();

    for (node, zone) in [(node_a, "a"), (node_b, "b")] {
        page.shell(&format!("nomad node meta apply -node-id {node} zone={zone}")).exits(0);
        eventually("the zone", || {
            page.lab.nomad.get(&format!("/v1/node/{node}")).unwrap()["Meta"]["zone"] == zone
        });
    }
    page.run("sluicegate rebalance api", 0).said("has 2 in a, 0 in b");

    page.write_program("patch-and-reboot", "#!/bin/sh\necho $SLUICEGATE_NODE >>patched");
    api.await_clients_verdicts(SECOND);
    page.run("sluicegate drain --node-class", 0);
    assert_eq!(page.read("patched"), "node-b\n");
    assert!(
        api.allocations()
            .iter()
            .all(|it| it.stub["DesiredStatus"] != "run" || it.stub["NodeName"] == "node-a")
    );
}

#[test]
fn templates() {
    let mut page = Page::open("docs/templates.md", Case::alone());
    page.shell("sluicegate run fixtures/tutorial.nomad.hcl").exits(0);
    page.run("consul kv put hello", 0);
    page.run("sluicegate restart hello", 0);

    let (template, meta) = (page.take("template {").text + "resources {", page.take("meta {").text + GROUP);
    page.shell("consul kv put web/settings VERSION=old").exits(0);
    let changes =
        [(COUNT, "count = 1"), ("VERSION = var.version", ""), ("resources {", &template), (GROUP, &meta)];
    page.running("web", &changes);
    let web = page.named("web");
    let before = web.nth(1).id;
    page.write("settings.env", "VERSION=new\n");
    page.run("consul kv put web", 0);
    page.run("sluicegate restart web", 0).said("web is restarted");
    let after = web.allocations().into_iter().find(|it| it.stub["DesiredStatus"] == "run").unwrap();
    assert!(after.id != before && after.says().contains("version new"));
}

#[test]
fn audit() {
    let mut page = Page::open("docs/audit.md", Case::alone().named("api"));
    page.deploy(&page.job(1));
    let ended = page.nth(3).id;
    page.deploy(&page.job(1).count(2));
    eventually("the third instance to leave", || page.entries().len() == 2);
    // No agent has this node, so none takes the entry out again.
    let service = json!({"ID": format!("_nomad-task-{ended}-group-g-api-http"), "Service": "api"});
    let entry = json!({"Node": "worker", "Address": "127.0.0.1", "Service": service});
    page.lab.catalog.put("/v1/catalog/register", entry).unwrap();
    page.varies(r"is over in \w+");
    page.look("sluicegate audit", 1);
    eventually("the grace period to end", || {
        !page.shell("sluicegate audit --orphan-after 5s").exits(1).printed().contains("grace period")
    });
    page.run("sluicegate audit --fix", 0);
    assert_eq!(page.entries().len(), 2);
}

#[test]
fn operate_and_performance() {
    let Some(()) = installed("curl") else { return };
    let mut page = Page::open("docs/operate.md", Case::alone().named("web"));
    let others = Relay::start(|_| Some(Reply::new(200, ""))).unwrap();
    for host in
        ["https://hooks.example.com", "https://gate.example.com", "http://prometheus.example.com:9090"]
    {
        page.stand_in(host, &others.address);
    }
    page.stand_in("/etc/sluicegate/", &page.path(""));
    page.stand_in("/usr/local/bin/smoke-test", "true");
    let config = page.take("api_token_file").text;
    page.write("supervisor.toml", config);
    page.write("api-token", TOKEN);
    page.write("web.toml", ERRORS);
    let supervisor = page.serve("sluicegate supervise");

    page.lab.nomad.put("/v1/namespace/prod", json!({"Name": "prod"})).unwrap();
    page.submit(&page.job(1).count(1).manual().sick().set("Namespace", "prod"));
    supervisor.shows("is critical");
    page.stand_in("http://127.0.0.1:4650", &supervisor.url);
    page.run("TOKEN=", 0).never_said("\"error\"");
    eventually("Slack to be told", || others.requests().iter().any(|it| it.body_has("the probe is wrong")));

    let mut page = Page::open("docs/performance.md", page.named("reader"));
    page.stand_in("127.0.0.1:4651", "127.0.0.1:0");
    let _both = ["a", "b"].map(|team| page.serve(&format!("sluicegate supervise --namespace 'team-{team}")));
}

#[test]
fn adopt() {
    let mut page = Page::open("docs/adopt.md", Case::alone().named("cart"));
    let shop = page.named("shop-web");
    // An instance starts only once its version's file exists, so Nomad cannot be quicker than the supervisor.
    let flag = |case: &Case, version| format!("{}/{}-{version}", case.lab.folder().display(), case.name);
    let start = |case: &Case, version| fs::write(flag(case, version), "").unwrap();
    let job = |case: &Case, version| {
        let script = format!("until [ -e {} ]; do sleep 0.1; done; exec sample-service", flag(case, version));
        case.job(version)
            .count(2)
            .group("Tasks/0/Config", json!({"command": "/bin/sh", "args": ["-c", script]}))
    };
    for case in [&page, &shop] {
        start(case, 1);
        case.submit(&job(case, 1));
    }
    page.becomes("successful");
    shop.becomes("successful");

    let (command, log) = (page.take("sluicegate supervise --dry-run"), page.take("[...]"));
    let mut dry_run = page.shell(&command.text).start();
    dry_run.says("connected to nomad");
    page.lab.valve.cut();
    page.submit(&job(&page, 2));
    dry_run.says("which would be adopted");
    start(&page, 2);
    page.heal(dry_run.says("has called it successful"), "dry run: cart");
    page.compare(&Vec::from_iter(log.text.lines().map(String::from)), &dry_run).unwrap();

    let mut supervisor = page.serve("sluicegate supervise --adopt");
    shop.submit(&job(&shop, 2));
    shop.becomes("paused");
    start(&shop, 2);
    supervisor.says("shop-web version 1 is rolled out");
}

#[test]
fn watch() {
    let mut page = Page::open("docs/watch.md", Case::alone());
    let changes = [(COUNT, "count = 2"), ("max_parallel ", "auto_revert = true\nmax_parallel ")];
    page.running("shop", &changes);
    let shop = page.named("shop");
    page.run_while("sluicegate run", 1, |_, run| {
        run.says("watching shop");
        shop.allocations().iter().for_each(|allocation| allocation.answer(500));
    });
}

#[test]
fn security() {
    let mut page = Page::open("docs/security.md", Case::on(Lab::start_secured().unwrap()));
    let (rules, consul_rules) = (page.take("namespace").text, page.take("node_prefix").text);
    let (nomad, consul) = (page.lab.nomad.clone(), page.lab.catalog.clone());
    nomad.put("/v1/acl/policy/deploy", json!({"Name": "deploy", "Rules": rules})).unwrap();
    let token = nomad.put("/v1/acl/token", json!({"Type": "client", "Policies": ["deploy"]})).unwrap();
    page.export("NOMAD_TOKEN", token["SecretID"].as_str().unwrap());
    let grant = |page: &mut Page, name: &str, rules: &str| {
        consul.put("/v1/acl/policy", json!({"Name": name, "Rules": rules})).unwrap();
        let token = consul.put("/v1/acl/token", json!({"Policies": [{"Name": name}]})).unwrap();
        page.export("CONSUL_HTTP_TOKEN", token["SecretID"].as_str().unwrap());
    };
    page.job_file("web", &[]);
    grant(&mut page, "catalog", consul_rules.split_once("key_prefix").unwrap().0);
    page.run("sluicegate doctor", 69);
    grant(&mut page, "all", &consul_rules);
    page.shell("sluicegate doctor web.nomad.hcl").exits(0);
}

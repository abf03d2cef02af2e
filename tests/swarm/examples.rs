//! Runs the examples of the manual's page on Swarm, with the runner of the other pages.

#[allow(dead_code, reason = "this scene needs only a part of it")]
#[path = "../e2e/examples/page.rs"]
mod page;
#[path = "../e2e/examples/unrun.rs"]
mod unrun;

use page::{Page, examples_in};

use super::*;

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn the_page_holds() {
    let web = Service::to_come_as("web");
    let mut page = Page::open("docs/swarm.md", web.named("reader"));
    page.export("DOCKER_HOST", &format!("unix://{}", engine::SOCKET));
    ["web:1", "web:2", "web:3"].iter().for_each(|tag| drop(docker(&["tag", IMAGES[0], tag])));
    let create = "docker service create -d --no-resolve-image --network=host --stop-signal=KILL --replicas=2";
    page.shell(&format!("{create} --name=web web:1 sleep 1000")).exits(0);
    eventually("the first version", || web.entries().len() == 2);

    page.varies(r"version \d+|\d  \w{8}  |released \w+|\w+ missed");
    page.run("docker service update", 0);
    page.run("sluicegate doctor", 0).said("ready to gate");
    page.run("sluicegate run swarm:web", 0);
    let platforms = examples_in("docs/platforms.md");
    let status = platforms.iter().find(|it| it.text.starts_with("sluicegate status swarm:")).unwrap();
    page.shell(&status.text).exits(0).said("no rollout is under way");
    web.registrar(Registrar::Lagging);
    page.run("sluicegate run swarm:web", 1);

    let shop = Service::to_come_as("shop");
    page.export("CONSUL_HTTP_ADDR", &shop.lab.catalog.address);
    let labels = json!({"sluicegate/min-healthy-time": "1s", "sluicegate/services": "shop"});
    let api = json!({"image": "web:1", "command": ["sleep", "1000"], "networks": ["host"], "deploy": {"labels": labels}});
    let file = json!({"version": "3.8", "services": {"api": api}, "networks": {"host": {"external": true}}});
    page.write("compose.yaml", file.to_string());
    page.run("sluicegate run swarm:shop", 0);
    assert_eq!(shop.entries().len(), 1);
}

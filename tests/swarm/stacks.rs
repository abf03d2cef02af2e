//! Compose files, which the real docker CLI reads.

use super::*;

struct Stack(Service);

impl Stack {
    /// Two services that are gated, and a global one that cannot be.
    fn write(&self, api: usize, web: usize) -> String {
        let name = &self.0.name;
        let service = |version: usize| {
            let labels = json!({"sluicegate/min-healthy-time": "1s", "sluicegate/services": name});
            json!({
                "image": IMAGES[version - 1], "command": ["sleep", "1000"], "stop_signal": "KILL", "networks": ["host"],
                "environment": {"B": "2", "A": "1"}, "secrets": ["key"], "healthcheck": {"disable": true},
                "deploy": {"replicas": 2, "labels": labels, "update_config": {"delay": "1s"}, "restart_policy": {"delay": "1s"}},
            })
        };
        let agent = json!({"image": IMAGES[0], "command": ["sleep", "1000"], "networks": ["host"], "deploy": {"mode": "global"}});
        let file = json!({
            "version": "3.8",
            "services": {"api": service(api), "web": service(web), "agent": agent},
            "networks": {"host": {"external": true}},
            "secrets": {"key": {"file": self.0.write("key", "s3cr3t")}},
        });
        self.0.write("compose.yaml", file.to_string())
    }

    fn run(&self, file: &str) -> Sluicegate {
        self.0.command("run").args(&["--compose-file", file]).env("PATH", std::env::var("PATH").unwrap())
    }

    fn images(&self, service: &str) -> Vec<String> {
        service::running(&format!("{}_{service}", self.0.name)).into_iter().map(|task| task.image).collect()
    }

    fn ours(&self) -> String {
        let id = docker(&["service", "inspect", "--format={{.ID}}", &format!("{}_api", self.0.name)]);
        docker(&["config", "ls", "-q", &format!("--filter=label=status.sluicegate/service={id}")])
            + &self.0.trials().concat()
    }
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn each_service_that_changes_is_gated_and_a_failure_stops_the_rest() {
    let stack = Stack(Service::to_come());
    let first = stack.write(1, 1);
    stack.run(&first).args(&["--dry-run"]).exits(0).said("0 changed, 3 new");
    assert!(!docker(&["secret", "ls"]).contains(&stack.0.name));
    stack.run(&first).exits(0).said("is created without the gate").never_said("s3cr3t");
    eventually("the first version", || stack.0.entries().len() == 5);
    stack.run(&first).exits(0).said("no change");

    stack.0.registrar(Registrar::OnlyVersion1);
    let second = stack.write(2, 2);
    let failed = stack.run(&second).args(&["--healthy-deadline", "8s"]).exits(1);
    failed.said(&format!("these services were not updated: {}_web", stack.0.name));
    assert_eq!([stack.images("api"), stack.images("web")], [[IMAGES[0]; 2]; 2]);
    stack.0.registrar(Registrar::ById);
    stack.run(&second).exits(1).said("--redeploy");
    stack
        .run(&second)
        .args(&["--redeploy", "--with-registry-auth"])
        .exits(0)
        .said("2 changed, 0 new, 1 unchanged");
    assert_eq!([stack.images("api"), stack.images("web")], [[IMAGES[1]; 2]; 2]);
    stack.run(&second).exits(0).said("no change");

    let global = fs::read_to_string(stack.write(1, 2)).unwrap().replace("\"1000\"", "\"999\"");
    stack.run(&stack.0.write("global.yaml", global)).exits(64).said("it is global");
    stack.run(&stack.0.write("bad.yaml", "services: [")).exits(64).said("the docker CLI failed: yaml");
    assert_eq!((stack.images("api"), stack.ours()), (vec![IMAGES[1].to_owned(); 2], String::new()));
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_stack_deploy_that_takes_the_hold_off_leaves_nothing_of_ours() {
    let stack = Stack(Service::to_come());
    let deploy =
        || docker(&["stack", "deploy", "--resolve-image=never", "-c", &stack.write(1, 1), &stack.0.name]);
    deploy();
    eventually("the first version", || stack.0.entries().len() == 5);
    let hook = ["--before-release", "[ ! -e once ] && :>once"];
    let mut run = stack.run(&stack.write(2, 1)).args(&hook).start();
    run.says("the before-release hook failed");
    assert_ne!(stack.ours(), "");
    deploy();
    run.exits(3);
    assert_eq!(stack.ours(), "");
    let api = format!("{}_api", stack.0.name);
    eventually("Swarm's own update", || docker(&["service", "inspect", &api]).contains("update completed"));
    stack.0.sluicegate(&["gate", &format!("swarm:{api}")]).exits(0);
    assert!(!docker(&["service", "inspect", &api]).contains("status.sluicegate"));
}

#[test]
#[ignore = "needs `cargo test-nodes`"]
fn a_new_unchanged_or_relabelled_service_that_does_not_serve_is_no_success() {
    let stack = Stack(Service::to_come());
    stack.0.registrar(Registrar::OnlyVersion1);
    let file = stack.write(1, 2);
    for _ in 0..2 {
        stack.run(&file).args(&["--healthy-deadline", "15s"]).exits(1).said("_web is not healthy");
    }
    let mut relabelled: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    relabelled["services"]["web"]["deploy"]["labels"]["team"] = json!("shop");
    let file = stack.0.write("compose.yaml", relabelled.to_string());
    stack.run(&file).args(&["--healthy-deadline", "15s"]).exits(1).said("_web is not healthy");
}

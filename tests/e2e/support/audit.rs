use serde_json::{Value, json};

use super::{Case, Sluicegate, assert_follows};

impl Case {
    /// With short waits, and the address of each worker's agent.
    pub fn audit(&self, flags: &[&str]) -> Sluicegate {
        let mut command = self.sluicegate(&["audit"]).args(flags);
        for (flag, value) in [
            ("--orphan-after", "0s"),
            ("--join-timeout", "2s"),
            ("--node-down-after", "2s"),
            ("--interval", "300ms"),
        ] {
            if !flags.contains(&flag) {
                command = command.args(&[flag, value]);
            }
        }
        for (letter, worker) in ('a'..).zip(&self.lab.workers) {
            command = command.args(&["--agent-addr", &format!("node-{letter}={}", worker.agent.address)]);
        }
        command
    }

    /// Registers an entry with the first worker's agent, as Nomad would for this allocation.
    pub fn plant(&self, allocation: &str, service: &str) -> String {
        let id = format!("_nomad-task-{allocation}-group-g-{service}-http");
        let entry = json!({"ID": id, "Name": service, "Port": 9, "Tags": ["kept-in-the-log"]});
        self.lab.workers[0].agent.put("/v1/agent/service/register", entry).unwrap();
        super::eventually("the entry", || self.has_entry(service, &id));
        id
    }

    pub fn has_entry(&self, service: &str, id: &str) -> bool {
        self.lab
            .catalog
            .list(&format!("/v1/catalog/service/{service}"))
            .unwrap()
            .iter()
            .any(|entry| entry["ServiceID"] == id)
    }
}

impl Sluicegate {
    /// The document of an audit, checked against its schema.
    #[track_caller]
    pub fn reports(self, code: i32) -> Value {
        let report = self.args(&["--output", "json"]).exits(code).document();
        assert_follows("audit", &report);
        report
    }
}

//! `restart` and `drain` on Nomad.

mod drains;
mod fleets;
mod neighbours;
mod rebalances;
mod restarts;
mod templates;

use crate::support::*;

/// A `--before-release` hook that holds each batch until there is a file `go`.
const UNTIL_GO: &[&str] = &["--before-release", "[ -e go ]"];
const IS_HELD: &str = "the before-release hook failed";

impl Case {
    /// The allocations of this job that run and are wanted, by name.
    fn live(&self, job: &str) -> Vec<Value> {
        let mut all = self.lab.nomad.list(&format!("/v1/job/{job}/allocations")).unwrap();
        all.retain(|it| it["DesiredStatus"] == "run" && it["ClientStatus"] == "running");
        all.sort_by_key(|it| it["Name"].to_string());
        all
    }

    pub fn restarts(&self, task: &str) -> Vec<u64> {
        let times = |it: &Value| it["TaskStates"][task]["Restarts"].as_u64();
        self.live(&self.name).iter().filter_map(times).collect()
    }

    /// The node of each allocation of this job, in order.
    fn nodes_of(&self, job: &str) -> Vec<String> {
        let mut names: Vec<String> =
            self.live(job).iter().map(|it| it["NodeName"].as_str().unwrap().into()).collect();
        names.sort();
        names
    }

    fn node(&self, worker: usize) -> Value {
        self.lab.nomad.get(&format!("/v1/node/{}", self.lab.workers[worker].node_id)).unwrap()
    }

    fn is_eligible(&self, worker: usize) -> bool {
        self.node(worker)["SchedulingEligibility"] == "eligible"
    }

    /// Makes these workers eligible, and no other.
    fn allow(&self, workers: &[usize]) {
        for (number, worker) in self.lab.workers.iter().enumerate() {
            let state = if workers.contains(&number) { "eligible" } else { "ineligible" };
            let path = format!("/v1/node/{}/eligibility", worker.node_id);
            self.lab.nomad.put(&path, json!({"Eligibility": state})).unwrap();
        }
    }

    fn drain(&self, arguments: &[&str]) -> Sluicegate {
        // Nomad gives every job a `migrate` block with a soak of 10 s.
        self.sluicegate(&["drain"]).args(arguments).env("SLUICEGATE_MIN_HEALTHY_TIME", "1s")
    }

    /// Kills both agents of a worker.
    fn cut_power(&self, worker: usize) {
        self.lab.workers[worker].nomad.kill().unwrap();
        self.lab.workers[worker].consul.kill().unwrap();
    }
}

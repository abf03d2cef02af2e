//! `--surge`, `--shutdown-delay` and `--zero-downtime` on Nomad.

mod interruptions;
mod refusals;
mod requests;
mod shapes;

use crate::support::*;

/// For a test that has no proxy to wait for.
const QUICKLY: &[&str] = &["--zero-downtime", "--shutdown-delay", "1s"];

impl Case {
    /// Nomad has the file as it is, at rest, with an allocation for each index and no more.
    #[track_caller]
    fn assert_is_its_file(&self, job: &Job) {
        let path = format!("/v1/job/{}/plan", self.name);
        let plan = self.lab.nomad.put(&path, json!({"Job": job.0, "Diff": true})).unwrap();
        assert_eq!(plan["Diff"]["Type"], "None", "{:#}", plan["Diff"]);
        self.assert_has_its_counts(job);
    }

    #[track_caller]
    fn assert_has_its_counts(&self, job: &Job) {
        assert_eq!(self.deployment()["Status"], "successful");
        let names = job.0["TaskGroups"].as_array().unwrap().iter().flat_map(|group| {
            let name = format!("{}.{}", self.name, group["Name"].as_str().unwrap());
            (0..group["Count"].as_u64().unwrap()).map(move |index| format!("{name}[{index}]"))
        });
        let mut wanted = self.lab.nomad.list(&format!("/v1/job/{}/allocations", self.name)).unwrap();
        wanted.retain(|allocation| {
            allocation["DesiredStatus"] == "run" && allocation["ClientStatus"] == "running"
        });
        let mut found: Vec<&str> =
            wanted.iter().map(|allocation| allocation["Name"].as_str().unwrap()).collect();
        found.sort_unstable();
        assert_eq!(found, names.collect::<Vec<String>>());
    }

    fn stored_count(&self) -> Value {
        self.stored()["TaskGroups"][0]["Count"].clone()
    }

    fn witness(&self) -> Witness {
        Witness::watch(&self.lab.catalog, &self.name)
    }
}

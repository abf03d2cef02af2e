//! Temporary values, and whether they were given back.

use super::{Case, Job, Value, Witness, json};

/// For a test that has no proxy to wait for.
pub const QUICKLY: &[&str] = &["--zero-downtime", "--shutdown-delay", "1s"];

impl Case {
    /// Nomad has the file as it is, at rest, with an allocation for each index and no more.
    #[track_caller]
    pub fn assert_is_its_file(&self, job: &Job) {
        let path = format!("/v1/job/{}/plan", self.name);
        let plan = self.lab.nomad.put(&path, json!({"Job": job.0, "Diff": true})).unwrap();
        assert_eq!(plan["Diff"]["Type"], "None", "{:#}", plan["Diff"]);
        self.assert_has_its_counts(job);
    }

    #[track_caller]
    pub fn assert_has_its_counts(&self, job: &Job) {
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

    pub fn stored_count(&self) -> Value {
        self.stored()["TaskGroups"][0]["Count"].clone()
    }

    pub fn witness(&self) -> Witness {
        Witness::watch(&self.lab.catalog, &self.name)
    }
}

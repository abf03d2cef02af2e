//! `sluicegate apply`.

mod connections;
mod files;
mod regions;
mod releases;

use crate::support::*;

/// A migration, then an API, then its front end.
struct Shop {
    /// It has the files.
    case: Case,
    migrate: Case,
    api: Case,
    web: Case,
}

const JOBS: &str = r#"
[jobs.migrate]
file = "migrate.json"

[jobs.api]
file  = "api.json"
after = ["migrate"]

[jobs.web]
file  = "web.json"
after = ["api"]
"#;

impl Shop {
    /// With the files of version 1.
    fn new(on_failure: &str) -> Self {
        let part = |name: &str| {
            let mut case = Case::shared();
            case.name += name;
            case
        };
        let shop = Self { case: part(""), migrate: part("-migrate"), api: part("-api"), web: part("-web") };
        shop.case.write("stack.toml", format!("on_failure = \"{on_failure}\"\n{JOBS}"));
        shop.write_version(1);
        shop
    }

    fn write_version(&self, version: u32) {
        self.write("migrate", self.migration(version, &["exit", "0"]));
        self.write("api", self.api.job(version).count(1));
        self.write("web", self.web.job(version).count(1));
    }

    fn migration(&self, version: u32, arguments: &[&str]) -> Job {
        let job = self.migrate.job(version).count(1).set("Type", "batch").arguments(arguments);
        job.group("Update", Value::Null)
            .group("Services", Value::Null)
            .group("ReschedulePolicy", json!({"Attempts": 0}))
    }

    fn write(&self, name: &str, job: Job) {
        self.case.write(&format!("{name}.json"), json!({"Job": job.0}).to_string());
    }

    fn apply(&self) -> Sluicegate {
        self.case.sluicegate(&["apply", "stack.toml"])
    }

    fn versions(&self) -> [Value; 3] {
        [&self.migrate, &self.api, &self.web].map(Case::running_version)
    }

    /// And ends its session, which its time to live would take many seconds to do.
    fn kill(&self, apply: &mut Running) {
        apply.kill();
        self.api.expire(&(self.api.key("control").replace("/nomad/", "/nomad.stack/") + "/lock"));
    }
}

/// Each state that a job was told to be in, other than waiting.
fn story(ended: &Ended) -> Vec<String> {
    ended.stdout.lines().for_each(|line| assert_follows("events", &serde_json::from_str(line).unwrap()));
    let told = ended.events("job").into_iter().filter(|event| event["state"] != "waiting");
    told.map(|event| format!("{} {}", event["job"].as_str().unwrap(), event["state"].as_str().unwrap()))
        .collect()
}

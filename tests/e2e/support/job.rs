use serde_json::{Value, json};

pub const SECOND: u64 = 1_000_000_000;

/// A job in the API's JSON: three web servers in group `g`, replaced one at a time after a 1 s soak.
#[derive(Clone)]
pub struct Job(pub Value);

pub fn check(name: &str) -> Value {
    json!({"Name": name, "Type": "http", "Path": "/", "Interval": SECOND, "Timeout": 5 * SECOND})
}

pub fn task(name: &str, arguments: &[&str]) -> Value {
    json!({
        "Name": name, "Driver": "raw_exec", "Config": {"command": "sample-service", "args": arguments},
        "Env": {"PORT": "${NOMAD_PORT_http}"}, "Constraints": old_consul(),
        "Resources": {"CPU": 20, "MemoryMB": 32},
        // Nomad would start one more process for each task, to keep its log.
        "LogConfig": {"Disabled": true, "MaxFiles": 1, "MaxFileSizeMB": 1},
    })
}

/// Without it, Nomad 1.11 asks for Consul 1.8.
fn old_consul() -> Value {
    json!([{"LTarget": "${attr.consul.version}", "Operand": "semver", "RTarget": ">= 1.7.0"}])
}

impl Job {
    pub fn new(name: &str, version: u32) -> Self {
        let group = json!({
            "Name": "g", "Count": 3, "Constraints": old_consul(), "EphemeralDisk": {"SizeMB": 10},
            "Update": {"MaxParallel": 1, "MinHealthyTime": SECOND},
            "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
            "Services": [{"Name": name, "PortLabel": "http", "Checks": [check("alive")]}],
            "Tasks": [task("web", &[])],
        });
        Self(json!({"ID": name, "Datacenters": ["dc1"], "TaskGroups": [group]}))
            .env("VERSION", &version.to_string())
    }

    /// Sets the field at a path such as `TaskGroups/0/Count`. An index one past the end appends.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        let field = path.split('/').fold(&mut self.0, |parent, step| match (step.parse::<usize>(), parent) {
            (Ok(index), Value::Array(items)) => {
                items.resize(items.len().max(index + 1), Value::Null);
                &mut items[index]
            }
            (_, parent) => &mut parent[step],
        });
        *field = value.into();
        self
    }

    pub fn group(self, path: &str, value: impl Into<Value>) -> Self {
        self.set(&format!("TaskGroups/0/{path}"), value)
    }

    pub fn count(self, count: u32) -> Self {
        self.group("Count", count)
    }

    pub fn update(self, field: &str, value: impl Into<Value>) -> Self {
        self.group(&format!("Update/{field}"), value)
    }

    pub fn service(self, path: &str, value: impl Into<Value>) -> Self {
        self.group(&format!("Services/0/{path}"), value)
    }

    pub fn check(self, field: &str, value: impl Into<Value>) -> Self {
        self.service(&format!("Checks/0/{field}"), value)
    }

    pub fn env(self, name: &str, value: &str) -> Self {
        self.group(&format!("Tasks/0/Env/{name}"), value)
    }

    pub fn manual(self) -> Self {
        self.update("HealthCheck", "manual")
    }

    /// Its check is critical until the test says otherwise.
    pub fn sick(self) -> Self {
        self.env("STATUS", "503")
    }

    pub fn crashing(self) -> Self {
        self.arguments(&["exit", "3", "first line", "last \u{1b}[31mwords"])
    }

    /// For `sample-service`, whose output is then kept.
    pub fn arguments(self, arguments: &[&str]) -> Self {
        self.group("Tasks/0/Config/args", arguments).logged()
    }

    pub fn logged(self) -> Self {
        self.group("Tasks/0/LogConfig/Disabled", false)
    }

    pub fn restarting(self) -> Self {
        self.group(
            "RestartPolicy",
            json!({"Attempts": 100, "Delay": SECOND, "Interval": 600 * SECOND, "Mode": "delay"}),
        )
    }

    pub fn deadline(self, seconds: u64) -> Self {
        self.update("HealthyDeadline", seconds * SECOND)
    }

    pub fn on_node(self, name: &str) -> Self {
        self.group(
            "Constraints/1",
            json!({"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": name}),
        )
    }

    /// Adds the first group of `other` under this name, with a service of its own.
    pub fn with_group(mut self, name: &str, other: Self) -> Self {
        let service = format!("{}-{name}", self.0["ID"].as_str().unwrap());
        let mut other = other.group("Name", name).service("Name", service);
        self.0["TaskGroups"].as_array_mut().unwrap().push(other.0["TaskGroups"][0].take());
        self
    }
}

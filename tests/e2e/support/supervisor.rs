use std::ops::{Deref, DerefMut};

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
};
use serde_json::Value;

use super::{Case, Running, Sluicegate, eventually};

pub const TOKEN: &str = "an-api-token";

pub struct Supervisor {
    running: Running,
    /// Without the last slash.
    pub url: String,
}

impl Case {
    /// A supervisor of the jobs whose names begin with this case's.
    pub fn supervise(&self) -> Sluicegate {
        self.sluicegate(&["supervise", "--job", &format!("{}*", self.name)])
    }
}

impl Sluicegate {
    pub fn with_api_token(self) -> Self {
        self.env("SLUICEGATE_API_TOKEN", TOKEN)
    }

    /// Starts a supervisor on a free port.
    #[track_caller]
    pub fn serving(self) -> Supervisor {
        let mut running = self.start();
        let printed = running.says("the status page is at").printed();
        let url = printed.split_once("the status page is at ").unwrap().1.split(['\n', '"']).next().unwrap();
        Supervisor { url: url.trim_end_matches('/').into(), running }
    }
}

impl Supervisor {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap()
            .request(method, format!("{}{path}", self.url))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let reply = self.request(Method::GET, path).send().unwrap();
        (reply.status().as_u16(), reply.text().unwrap())
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        let (status, text) = self.get(path);
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }

    /// Waits until the latest rollout is shown with this in its reason.
    #[track_caller]
    pub fn shows(&self, reason: &str) -> Value {
        let mut rollout = Value::Null;
        eventually(reason, || {
            rollout = self.json("/v1/rollouts")["rollouts"][0].clone();
            rollout["reason"].as_str().is_some_and(|text| text.contains(reason))
        });
        rollout
    }

    pub fn post(&self, rollout: &Value, verb: &str, body: Value) -> (u16, Value) {
        let path = format!("/v1/rollouts/{}/{verb}", rollout["id"].as_str().unwrap());
        let reply = self.request(Method::POST, &path).bearer_auth(TOKEN).json(&body).send().unwrap();
        (reply.status().as_u16(), reply.json().unwrap())
    }

    /// The value of a series, such as `rollouts_total{outcome="failed"}`.
    pub fn metric(&self, series: &str) -> f64 {
        let (text, prefix) = (self.get("/metrics").1, format!("sluicegate_{series} "));
        text.lines().find_map(|line| line.strip_prefix(&prefix)).map_or(0.0, |value| value.parse().unwrap())
    }
}

impl Deref for Supervisor {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

impl DerefMut for Supervisor {
    fn deref_mut(&mut self) -> &mut Running {
        &mut self.running
    }
}

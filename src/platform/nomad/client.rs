//! The calls to Nomad that more than one part of this module makes.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{Mutex, OnceCell, watch};

use super::{
    events::Feeds,
    history::History,
    inventory::Cache,
    register::JobTokens,
    spec::Job,
    wire::{Deployment, Members, Versions},
};
use crate::{
    http::{Client, Connection, HttpError, NOMAD, Request, patiently},
    model::{Error, Key, Result},
};

/// A connection to Nomad, in one region and namespace.
#[derive(Clone)]
pub struct Nomad {
    pub(super) http: Client,
    pub(super) namespace: Option<String>,
    pub(super) region: Option<String>,
    /// The region of the agent that we talk to.
    pub(super) home: Arc<OnceCell<String>>,
    pub(super) cache: Arc<Mutex<Cache>>,
    pub(super) feeds: Arc<Feeds>,
    pub(super) tokens: Arc<JobTokens>,
    /// The servers of every region, as they were last listed.
    pub(super) members: watch::Sender<Option<Arc<Members>>>,
}

impl Nomad {
    pub fn new(
        connection: &Connection,
        namespace: Option<String>,
        region: Option<String>,
        tokens: JobTokens,
    ) -> Result<Self> {
        Ok(Self {
            http: Client::new(&NOMAD, connection)?,
            namespace,
            region,
            home: Arc::default(),
            cache: Arc::default(),
            feeds: Arc::default(),
            tokens: tokens.into(),
            members: watch::Sender::new(None),
        })
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    /// The region, if one was named. Without one, requests go to the agent's own region.
    pub fn region(&self) -> Option<&str> {
        self.region.as_deref()
    }

    /// The connection for this job. As with `nomad job run`, a namespace or region in the job overrides the
    /// connection's. The region `global` counts as none.
    pub(super) fn for_job(&self, job: &Job) -> Self {
        let given = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        Self {
            namespace: given(&job.spec.namespace).or(self.namespace.clone()),
            region: given(&job.spec.region).filter(|region| region != "global").or(self.region.clone()),
            ..self.clone()
        }
    }

    /// A copy of the connection with this namespace and region, where they are given.
    pub fn at(&self, namespace: Option<&str>, region: Option<&str>) -> Self {
        let (namespace, region) = (namespace.map(String::from), region.map(String::from));
        Self {
            namespace: namespace.or(self.namespace.clone()),
            region: region.or(self.region.clone()),
            ..self.clone()
        }
    }

    /// The connection for a job that must go to this namespace and region, and the job's key.
    pub async fn place(
        &self,
        job: &Job,
        namespace: Option<&str>,
        region: Option<&str>,
    ) -> Result<(Self, Key)> {
        let nomad = self.at(namespace, region).for_job(job);
        let key: Key =
            ["nomad".into(), nomad.region_name().await?, nomad.namespace().into(), job.spec.id.clone()];
        for (what, wanted, found) in [("region", region, &key[1]), ("namespace", namespace, &key[2])] {
            if wanted.is_some_and(|wanted| wanted != found) {
                return Err(Error::usage(format!(
                    "the job's file sets {what} \"{found}\", but the stack sets another {what}"
                ))
                .hint(format!("take the {what} out of the job's file")));
            }
        }
        Ok((nomad, key))
    }

    pub(super) fn get(&self, path: &[&str]) -> Request {
        self.scoped(Request::get(path))
    }

    pub(super) fn put(&self, path: &[&str], body: Value) -> Request {
        self.scoped(Request::put(path, body))
    }

    pub(super) fn scoped(&self, request: Request) -> Request {
        request.with("namespace", self.namespace.as_ref()).with("region", self.region.as_ref())
    }

    /// Lists the servers. That also proves that the token may read nodes, which it must to find an allocation's Consul
    /// agent.
    pub(super) async fn servers(&self) -> Result<Arc<Members>> {
        let members =
            patiently(|| self.http.read::<Members>(self.get(&["agent", "members"]))).await.map(Arc::new);
        members.iter().for_each(|members| _ = self.members.send_replace(Some(members.clone())));
        members.map_err(|error| match error {
            _ if error.body().contains("Permission denied") => {
                Error::unavailable("the Nomad token may not read nodes")
                    .hint("check NOMAD_TOKEN, and add to its policy: node { policy = \"read\" }")
            }
            _ => error.into(),
        })
    }

    /// The oldest Nomad release among the servers of this region. `None` until `servers` has listed them.
    pub(super) fn oldest_release(&self) -> Option<(u32, u32)> {
        self.members.borrow().as_ref()?.oldest_release(self.region())
    }

    pub(super) async fn history(&self, job: &str) -> Result<History> {
        let deployments =
            async { patiently(|| self.deployments(job)).await.map_err(|e| self.lacks(e, "read-job")) };
        let (versions, deployments) = tokio::try_join!(self.versions(job), deployments)?;
        Ok(History { versions, deployments })
    }

    /// The versions of a job that Nomad still keeps, newest first.
    pub(super) async fn versions(&self, job: &str) -> Result<Vec<Job>> {
        let found = patiently(|| self.http.find::<Versions>(self.get(&["job", job, "versions"]))).await;
        found
            .map_err(|e| self.lacks(e, "read-job"))?
            .into_iter()
            .flat_map(|found| found.versions)
            .map(stored)
            .collect()
    }

    async fn deployments(&self, job: &str) -> Result<Vec<Deployment>, HttpError> {
        self.http.read(self.get(&["job", job, "deployments"])).await
    }

    /// Converts an error. If Nomad has denied permission, the result says that the token lacks `capability`.
    pub(super) fn lacks(&self, error: HttpError, capability: &str) -> Error {
        if !error.says("Permission denied") {
            return error.into();
        }
        let namespace = self.namespace();
        Error::unavailable(format!("the Nomad token lacks {capability} in namespace \"{namespace}\"")).hint(format!(
            "check NOMAD_TOKEN, and add to its policy: namespace \"{namespace}\" {{ capabilities = [\"{capability}\"] }}"
        ))
    }
}

/// Reads a job that Nomad has returned.
pub fn stored(raw: Value) -> Result<Job> {
    Job::new(raw)
        .map_err(|cause| Error::unavailable(format!("Nomad returned a job that cannot be read: {cause}")))
}

/// Nomad's nested lists of errors or warnings, on one line.
pub fn tidy(text: &str) -> String {
    let lines =
        text.lines().map(|line| line.trim().trim_start_matches("* ").trim_start_matches("rpc error: "));
    let without_count = |line: &str| match line.strip_suffix(" occurred:") {
        Some(heading) => heading.rsplitn(3, ' ').nth(2).unwrap_or_default().to_owned(),
        None if line.ends_with(" warning:") || line.ends_with(" warnings:") => String::new(),
        None => line.to_owned(),
    };
    let lines: Vec<String> = lines.map(without_count).filter(|line| !line.is_empty()).collect();
    lines.join("; ").replace(":; ", ": ")
}

/// The major and minor number of a Nomad version such as `1.9.3`.
pub fn release_of(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

impl Members {
    /// The oldest release among the live servers of a region, by default the agent's. Servers of other regions do not
    /// count, since they never see its jobs.
    fn oldest_release(&self, region: Option<&str>) -> Option<(u32, u32)> {
        let region = region.unwrap_or(self.region());
        self.members
            .iter()
            .filter(|member| {
                member.status == "alive" && member.tags.get("region").is_some_and(|it| it == region)
            })
            .filter_map(|m| release_of(m.tags.get("build")?))
            .min()
    }

    /// The region of the agent that we talk to.
    pub fn region(&self) -> &str {
        if self.server_region.is_empty() { "global" } else { &self.server_region }
    }
}

#[test]
fn only_the_live_servers_of_the_jobs_region_decide_what_nomad_can_do() {
    use serde_json::json;
    let server =
        |region, build, status| json!({"Status": status, "Tags": {"region": region, "build": build}});
    let servers = [
        server("us", "1.11.3", "alive"),
        server("us", "1.10.0", "alive"),
        server("us", "1.6.3", "left"),
        server("eu", "1.8.4", "alive"),
    ];
    let members = serde_json::from_value(json!({"ServerRegion": "us", "Members": servers})).unwrap();
    let nomad = Nomad::new(&Connection::default(), None, None, JobTokens::default()).unwrap();
    nomad.members.send_replace(Some(Arc::new(members)));
    let releases = [None, Some("us"), Some("eu"), Some("mars")].map(|it| nomad.at(None, it).oldest_release());
    assert_eq!(releases, [Some((1, 10)), Some((1, 10)), Some((1, 8)), None]);
}

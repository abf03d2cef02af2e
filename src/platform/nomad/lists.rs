//! Reads and follows the three lists that a snapshot is made of: a job's deployments, allocations and evaluations.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::timeout;

use super::{
    observer::{Observer, uses_registry},
    wire::{Allocation, Deployment, Evaluation},
};
use crate::{
    http::{Backoff, HttpError, Request},
    model::{Instances, Observed, Snapshot},
    platform::Rollout,
};

/// How often the results of Nomad's own checks are read. Nomad has no blocking query for them.
const CHECK_POLL: Duration = Duration::from_millis(500);
const SLOW_CHECK_POLL: Duration = Duration::from_secs(10);

enum List {
    Deployments(Result<Box<[Deployment]>, HttpError>),
    Allocations(Result<Box<[Allocation]>, HttpError>),
    Evaluations(Result<Box<[Evaluation]>, HttpError>),
}

struct Watching {
    observer: Arc<Observer>,
    lists: BoxStream<'static, List>,
    deployments: Option<Result<Box<[Deployment]>, HttpError>>,
    allocations: Option<Result<Box<[Allocation]>, HttpError>>,
    evaluations: Option<Result<Box<[Evaluation]>, HttpError>>,
    backoff: Backoff,
    /// How long to wait before taking another snapshot if no list changes. `None` waits for a change.
    again_after: Option<Duration>,
}

impl Watching {
    async fn next(&mut self) -> Option<Observed<Snapshot>> {
        loop {
            match timeout(self.again_after.unwrap_or(Duration::MAX), self.lists.next()).await {
                Ok(Some(List::Deployments(list))) => self.deployments = Some(list),
                Ok(Some(List::Allocations(list))) => self.allocations = Some(list),
                Ok(Some(List::Evaluations(list))) => self.evaluations = Some(list),
                Ok(None) => return None,
                Err(_) => {}
            }
            match (&self.deployments, &self.allocations, &self.evaluations) {
                (Some(Ok(deployments)), Some(Ok(allocations)), Some(Ok(evaluations))) => {
                    let sight = Box::pin(self.observer.snapshot(deployments, allocations, evaluations)).await;
                    self.again_after = match sight {
                        Ok(_) => {
                            self.backoff.reset();
                            self.observer.check_poll()
                        }
                        Err(_) => Some(self.backoff.next_delay()),
                    };
                    return Some(sight);
                }
                (Some(Err(error)), _, _) | (_, Some(Err(error)), _) | (_, _, Some(Err(error))) => {
                    self.again_after = None;
                    return Some(Err(error.clone().into()));
                }
                _ => {}
            }
        }
    }
}

#[async_trait]
impl Rollout for Observer {
    fn watch(self: Arc<Self>) -> BoxStream<'static, Observed<Snapshot>> {
        let (nomad, job) = (&self.nomad, &self.spec.id);
        let lists = stream::select_all([
            nomad.watch_list(job, "deployments").map(List::Deployments).boxed(),
            nomad.watch_list(job, "allocations").map(List::Allocations).boxed(),
            nomad.watch_list(job, "evaluations").map(List::Evaluations).boxed(),
        ]);
        let watching = Watching {
            observer: self.clone(),
            lists: lists.boxed(),
            deployments: None,
            allocations: None,
            evaluations: None,
            backoff: Backoff::default(),
            again_after: None,
        };
        stream::unfold(watching, |mut watching| async { Some((watching.next().await?, watching)) }).boxed()
    }

    async fn read(&self) -> Observed<Snapshot> {
        let http = &self.nomad.http;
        let (deployments, allocations, evaluations): (Vec<Deployment>, Vec<Allocation>, Vec<Evaluation>) = tokio::try_join!(
            http.read(self.list("deployments")),
            http.read(self.list("allocations")),
            http.read(self.list("evaluations"))
        )?;
        self.snapshot(&deployments, &allocations, &evaluations).await
    }
}

impl Observer {
    fn check_poll(&self) -> Option<Duration> {
        let pause = if self.instances == Instances::Watched { SLOW_CHECK_POLL } else { CHECK_POLL };
        self.spec.task_groups.iter().any(uses_registry).then_some(pause)
    }

    fn list(&self, of: &str) -> Request {
        self.nomad.get(&["job", &self.spec.id, of])
    }
}

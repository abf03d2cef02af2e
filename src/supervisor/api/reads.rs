//! The routes that change nothing.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, timeout},
};

use super::{Refusal, Supervisor};
use crate::{
    audit::Report,
    lint,
    model::{Error, Progress, StoreError, prose},
    report,
    supervisor::{
        CONSUL,
        progress_cache::{FRESH, ProgressCache},
    },
};

/// How long a scrape waits for Consul. It then answers without the held and bad rollouts, since the other metrics
/// matter most during an outage.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(2);
/// Limits the open event streams, since each keeps a watch on Consul.
static STREAMS: Semaphore = Semaphore::const_new(16);
/// Limits concurrent lookups of a single rollout, since each may list all the keys of the history.
static LOOKUPS: Semaphore = Semaphore::const_new(2);
static ROLLOUTS: Kept = Mutex::const_new(None);
static HISTORY: Kept = Mutex::const_new(None);
static FREEZES: Kept = Mutex::const_new(None);
static AUDIT: Kept = Mutex::const_new(None);
static LINT: Kept = Mutex::const_new(None);
/// How long a lint report is reused. Making one reads every job.
const LINT_FRESH: Duration = Duration::from_secs(60);

type Ours = State<Arc<Supervisor>>;
type Answer = Result<Response, Refusal>;
/// A route's cached response or error, with the time at which it was made.
type Kept = Mutex<Option<(Instant, Result<Bytes, StoreError>)>>;

/// The readiness probe. It names a server that cannot be reached but not the cause, because this route needs no token.
pub async fn readiness(State(supervisor): Ours) -> (StatusCode, String) {
    let targets = supervisor.targets();
    match targets.sights.iter().find(|(_, trouble)| trouble.is_some()) {
        Some((server, _)) => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("cannot see {server}; the log says why\n"))
        }
        None => (StatusCode::OK, "ok\n".into()),
    }
}

pub async fn metrics(State(supervisor): Ours) -> impl IntoResponse {
    let mut troubles = Vec::new();
    if supervisor.targets().sees(CONSUL)
        && let Ok(Ok(read)) = timeout(SCRAPE_PATIENCE, supervisor.progress_cache.troubles()).await
    {
        troubles = read;
    }
    troubles.extend(supervisor.targets().wants.troubles());
    let text = supervisor.metrics.render(&supervisor.targets().sights, &troubles);
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

pub async fn rollouts(State(supervisor): Ours) -> Answer {
    let cache = &supervisor.progress_cache;
    shared(&supervisor, &ROLLOUTS, async { Ok(list(cache, &cache.latest().await?)) }).await
}

pub async fn history(State(supervisor): Ours) -> Answer {
    let cache = &supervisor.progress_cache;
    let past = async {
        let (mut all, latest) = (list(cache, &cache.history().await?), cache.latest().await?);
        let latest = BTreeSet::from_iter(latest.iter().map(|progress| progress.rollout.as_str()));
        // Only a target's latest rollout keeps its suggested commands, since a command always acts on the latest.
        for rollout in all["rollouts"].as_array_mut().into_iter().flatten() {
            if !rollout["id"].as_str().is_some_and(|id| latest.contains(id)) {
                rollout["commands"] = json!([]);
            }
        }
        Ok(all)
    };
    shared(&supervisor, &HISTORY, past).await
}

pub async fn rollout(State(supervisor): Ours, Path(id): Path<String>) -> Result<Json<Value>, Refusal> {
    let _turn = LOOKUPS.acquire().await;
    Ok(Json(supervisor.progress_cache.document(&supervisor.find_rollout(&id).await?)))
}

impl Supervisor {
    /// Finds a rollout by its ID, or a target's latest rollout by the target's name.
    pub(super) async fn find_rollout(&self, name: &str) -> Result<Progress, Refusal> {
        let cache = &self.progress_cache;
        let mut named = cache.named(name).await.map_err(|error| self.refusal(error))?;
        if named.len() > 1 {
            let each: Vec<String> =
                named.iter().map(|it| format!("{} in {}", it.rollout, it.key[2])).collect();
            let error = Error::conflict(format!("{} targets have this name", named.len()));
            return Err(self.refusal(error.hint(format!("give a rollout's ID: {}", each.join(", ")))));
        }
        match named.pop() {
            Some(progress) => Ok(progress),
            None => {
                cache.find(name).await.map_err(|error| self.refusal(error))?.ok_or_else(Refusal::no_rollout)
            }
        }
    }
}

pub async fn audit(State(supervisor): Ours) -> Answer {
    let read = async { Ok(json!({"audit": supervisor.audit_keys().report::<Report>().await?})) };
    shared(&supervisor, &AUDIT, read).await
}

pub async fn lint(State(supervisor): Ours) -> Answer {
    let read = async {
        let mut jobs = Vec::new();
        for platform in &supervisor.platforms {
            jobs.extend(
                platform
                    .facts(&|key| supervisor.selection.has(key))
                    .await
                    .map_err(StoreError::Unavailable)?,
            );
        }
        let settings = supervisor.keeper.settings.resolve().unwrap_or_default();
        let supervisors = supervisor.keeper.store.supervisors().await.ok();
        Ok(json!(lint::Report::of(
            &jobs,
            settings.policy.zero_downtime.shutdown_delay,
            supervisors.as_deref()
        )))
    };
    shared_for(LINT_FRESH, &supervisor, &LINT, read).await
}

pub async fn freezes(State(supervisor): Ours) -> Answer {
    let read = async {
        Ok(
            json!({"freezes": Value::from_iter(supervisor.keeper.freezes().await?.iter().map(report::json::freeze))}),
        )
    };
    shared(&supervisor, &FREEZES, read).await
}

pub async fn events(State(supervisor): Ours) -> Result<impl IntoResponse, Refusal> {
    let permit = STREAMS.try_acquire().map_err(|_| {
        Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too many event streams are open",
            "close one, or poll /v1/rollouts",
        )
    })?;
    let events = supervisor.progress_cache.changes().map(move |change| {
        let _kept = &permit;
        let (kind, data) = match change {
            Ok(progress) => ("rollout", supervisor.progress_cache.document(&progress)),
            Err(error) => ("blind", json!({"error": prose(&error.to_string(), &supervisor.keeper.secrets)})),
        };
        Ok::<Event, Infallible>(Event::default().event(kind).data(data.to_string()))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

/// Answers from `kept`, and runs `read` only if that is older than `FRESH`. All clients share the result, so that no
/// number of requests can crowd out the gating.
async fn shared(
    supervisor: &Supervisor,
    kept: &Kept,
    read: impl Future<Output = Result<Value, StoreError>>,
) -> Answer {
    shared_for(FRESH, supervisor, kept, read).await
}

async fn shared_for(
    time: Duration,
    supervisor: &Supervisor,
    kept: &Kept,
    read: impl Future<Output = Result<Value, StoreError>>,
) -> Answer {
    let mut kept = kept.lock().await;
    let (_, body) = match kept.take().filter(|(made_at, _)| made_at.elapsed() < time) {
        Some(fresh) => kept.insert(fresh),
        None => {
            let body = read.await.map(|document| document.to_string().into());
            kept.insert((Instant::now(), body))
        }
    };
    Ok(([(CONTENT_TYPE, "application/json")], body.clone().map_err(|error| supervisor.refusal(error))?)
        .into_response())
}

fn list(cache: &ProgressCache, progresses: &[Progress]) -> Value {
    let rollouts: Vec<Value> = progresses.iter().map(|progress| cache.document(progress)).collect();
    json!({"time": Timestamp::now(), "rollouts": rollouts})
}

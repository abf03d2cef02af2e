//! The routes that change nothing.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json,
    extract::{Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{
        IntoResponse,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Refusal, Supervisor};
use crate::{
    audit::Report,
    model::{Progress, prose},
};

/// Each stream is a watch on Consul.
static STREAMS: Semaphore = Semaphore::const_new(16);

type Ours = State<Arc<Supervisor>>;

/// Says which server is out of sight, and not why: this route needs no token.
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
    let text = supervisor.metrics.render(&supervisor.targets().sights);
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

pub async fn rollouts(State(supervisor): Ours) -> Result<Json<Value>, Refusal> {
    Ok(list(
        &supervisor,
        &supervisor.progress_cache.latest().await.map_err(|error| supervisor.refusal(error))?,
    ))
}

pub async fn history(State(supervisor): Ours) -> Result<Json<Value>, Refusal> {
    Ok(list(
        &supervisor,
        &supervisor.progress_cache.history().await.map_err(|error| supervisor.refusal(error))?,
    ))
}

pub async fn rollout(State(supervisor): Ours, Path(id): Path<String>) -> Result<Json<Value>, Refusal> {
    let progress = supervisor.progress_cache.find(&id).await.map_err(|error| supervisor.refusal(error))?;
    Ok(Json(supervisor.progress_cache.document(&progress.ok_or_else(Refusal::no_rollout)?)))
}

pub async fn audit(State(supervisor): Ours) -> Result<Json<Value>, Refusal> {
    let report =
        supervisor.audit_keys().report::<Report>().await.map_err(|error| supervisor.refusal(error))?;
    Ok(Json(json!({"audit": report})))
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

fn list(supervisor: &Supervisor, progresses: &[Progress]) -> Json<Value> {
    let rollouts: Vec<Value> =
        progresses.iter().map(|progress| supervisor.progress_cache.document(progress)).collect();
    Json(json!({"time": Timestamp::now(), "rollouts": rollouts}))
}

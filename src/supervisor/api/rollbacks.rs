//! The route that rolls a target back. It submits the earlier version, and leaves the rollout for a supervisor to gate.

use std::sync::Arc;

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State, rejection::BytesRejection},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Refusal, Supervisor,
    orders::{actor_on_record, given, read_body},
};
use crate::{
    lifecycle::Back,
    model::{Error, Occasion, Outcome, prose},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Body {
    to: Option<u64>,
    reason: Option<String>,
    actor: Option<String>,
}

pub async fn roll_back(
    State(supervisor): State<Arc<Supervisor>>,
    Path(id): Path<String>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Value>, Refusal> {
    let Body { to, reason, actor } = read_body(body)?;
    let progress = supervisor.find_rollout(&id).await?;
    // Check that this supervisor can reach the target: a record from another region may name a job that also exists
    // here.
    supervisor.locate(&progress.key).await.map_err(|error| supervisor.refusal(error))?;
    // A request that comes late must not undo a rollout that its sender has not seen.
    let latest = supervisor.keeper.store.keys(&progress.key).progress().await;
    if latest.map_err(|error| supervisor.refusal(error))?.is_some_and(|it| it.rollout != progress.rollout) {
        let error = Error::conflict(format!("{} has had a later rollout", progress.target));
        return Err(supervisor.refusal(error.hint("nothing was changed; look at that one first")));
    }
    let occasion = Occasion::new(&actor_on_record(actor), given(reason).as_deref());
    let submitted =
        supervisor.submit_rollback(progress.name(), to.map_or(Back::ToPrevious, Back::To), occasion);
    let summary = submitted.await.map_err(|error| supervisor.refusal(error))?;
    let next = if summary.outcome == Outcome::Detached { ", and a supervisor now gates it" } else { "" };
    let message = prose(&summary.message, &supervisor.keeper.secrets) + next;
    let refusal = match summary.outcome {
        Outcome::Unchanged if to.is_none() => {
            let hint = summary.hint.map(|hint| format!("{hint}, or give that version here as \"to\""));
            return Err(supervisor.refusal(Error { hint, ..Error::conflict(message) }));
        }
        outcome if outcome.exit_code() == 0 => {
            return Ok(Json(json!({"message": message, "recorded": true})));
        }
        Outcome::Unavailable => Error::unavailable(message),
        _ => Error::conflict(message),
    };
    Err(supervisor.refusal(Error { hint: summary.hint, ..refusal }))
}

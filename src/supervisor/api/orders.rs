//! The routes that steer a rollout. They do what the commands of the same names do.

use std::sync::Arc;

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State, rejection::BytesRejection},
    http::StatusCode,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Refusal, Supervisor};
use crate::{
    engine::Executor,
    lifecycle::{Conduct, Goal, Onward, OverrideRequest},
    model::{Error, Key, Summary, Verb, prose},
};

/// The body of a request. Unknown keys are refused, so that a misspelt `instances` cannot approve the whole batch.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Body {
    reason: Option<String>,
    instances: Vec<String>,
    revert: bool,
    actor: Option<String>,
}

pub async fn steer(
    verb: Verb,
    State(supervisor): State<Arc<Supervisor>>,
    Path(id): Path<String>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Value>, Refusal> {
    let order = order(verb, read_body(body)?).map_err(bad_request)?;
    let active = supervisor.targets().key_of_rollout(&id);
    let (key, id) = match active {
        Some(key) => (key, id),
        None => supervisor.find_rollout(&id).await.map(|progress| (progress.key, progress.rollout))?,
    };
    // The override runs in its own task, so that a client that hangs up cannot leave it recorded but not carried out.
    let ours = supervisor.clone();
    let steered = tokio::spawn(async move { ours.carry_out(key, id, order).await }).await;
    let summary = steered
        .unwrap_or_else(|_| Err(Error::unavailable("the override was cut short")))
        .map_err(|error| supervisor.refusal(error))?;
    let message = prose(&summary.message, &supervisor.keeper.secrets);
    Ok(Json(json!({"message": message, "recorded": !summary.is_unrecorded})))
}

impl Supervisor {
    async fn carry_out(&self, key: Key, id: String, order: OverrideRequest) -> Result<Summary, Error> {
        let revert = order.revert.then(|| id.clone());
        let goal = Goal::Override(OverrideRequest { rollout: Some(id), ..order }, Onward::Nothing);
        let mut executor = Executor::new(self.keeper.clone(), self.locate(&key).await?);
        let steered = executor.run(goal, Conduct::SUPERVISOR).await?;
        self.targets().look_at(key, revert);
        self.wake.notify_one();
        Ok(steered)
    }
}

pub fn read_body<T: Default + DeserializeOwned>(body: Result<Bytes, BytesRejection>) -> Result<T, Refusal> {
    let body = body.map_err(|rejection| {
        Refusal::new(rejection.status(), rejection.body_text(), "send at most 64 KiB")
    })?;
    match body.trim_ascii() {
        [] => Ok(T::default()),
        body => serde_json::from_slice(body)
            .map_err(|error| bad_request(format!("the body cannot be read: {error}"))),
    }
}

pub fn actor_on_record(actor: Option<String>) -> String {
    given(actor).map_or_else(|| "the API".into(), |actor| format!("{actor} (API)"))
}

fn bad_request(why: String) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, why, "nothing was changed; see /openapi.json")
}

pub fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

fn order(verb: Verb, Body { reason, instances, revert, actor }: Body) -> Result<OverrideRequest, String> {
    let (reason, is_verdict) = (given(reason), matches!(verb, Verb::Approve | Verb::Reject));
    match () {
        () if is_verdict && reason.is_none() => Err("approve and reject need a reason".into()),
        () if !is_verdict && !instances.is_empty() => Err("only approve and reject take instances".into()),
        () if revert && verb != Verb::Abort => Err("only abort takes revert".into()),
        () => {
            Ok(OverrideRequest { verb, instances, revert, by: actor_on_record(actor), reason, rollout: None })
        }
    }
}

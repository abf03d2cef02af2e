//! The routes of freezes. They do what the commands of the same names do.

use std::sync::Arc;

use axum::{
    Json,
    body::Bytes,
    extract::{State, rejection::BytesRejection},
    http::StatusCode,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Refusal, Supervisor,
    orders::{actor_on_record, read_body},
};
use crate::model::{Error, Freeze, FreezeScope, Result, Summary, prose};

type Answer = Result<Json<Value>, Refusal>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Body {
    target: Option<String>,
    all: bool,
    namespace: Option<String>,
    region: Option<String>,
    reason: Option<String>,
    until: Option<String>,
    actor: Option<String>,
}

impl Body {
    fn scope(&self) -> Result<FreezeScope> {
        match (&self.target, self.all) {
            (Some(target), false) => {
                FreezeScope::of(target, self.namespace.as_deref(), self.region.as_deref())
            }
            (None, true) if self.namespace.is_none() && self.region.is_none() => Ok(FreezeScope::all()),
            _ => Err(Error::usage("give either \"target\", or \"all\" alone")),
        }
    }

    fn freeze(self) -> Result<Freeze> {
        let reason = self.reason.as_ref().filter(|reason| !reason.trim().is_empty());
        let reason = reason.ok_or_else(|| Error::usage("a freeze needs a reason"))?;
        Freeze::new(
            self.scope()?,
            &actor_on_record(self.actor.clone()),
            reason,
            self.until.as_deref(),
            Timestamp::now(),
        )
    }
}

pub async fn freeze(
    State(supervisor): State<Arc<Supervisor>>,
    body: Result<Bytes, BytesRejection>,
) -> Answer {
    let freeze = read_body::<Body>(body)?.freeze().map_err(bad_body)?;
    supervisor.answer(supervisor.keeper.freeze(freeze).await)
}

pub async fn unfreeze(
    State(supervisor): State<Arc<Supervisor>>,
    body: Result<Bytes, BytesRejection>,
) -> Answer {
    let scope = read_body::<Body>(body)?.scope().map_err(bad_body)?;
    supervisor.answer(supervisor.keeper.unfreeze(&scope).await)
}

impl Supervisor {
    fn answer(&self, result: Result<Summary>) -> Answer {
        let (summary, secrets) = (result.map_err(|error| self.refusal(error))?, &self.keeper.secrets);
        let hint = summary.hint.map(|hint| prose(&hint, secrets));
        Ok(Json(json!({"message": prose(&summary.message, secrets), "hint": hint})))
    }
}

fn bad_body(error: Error) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, error.message, error.hint.as_deref().unwrap_or("see /openapi.json"))
}

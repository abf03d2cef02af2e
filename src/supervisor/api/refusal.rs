//! An error as the API gives it: a status, the cause and the next step.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;

use super::Supervisor;
use crate::model::{Error, ErrorKind, prose};

pub struct Refusal {
    status: StatusCode,
    message: String,
    hint: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>, hint: &str) -> Self {
        Self { status, message: message.into(), hint: Some(hint.into()) }
    }

    pub fn no_rollout() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is no such rollout", "GET /v1/rollouts lists them")
    }
}

impl Supervisor {
    /// Turns an error into a 503 if a server is unavailable, and otherwise into a 409. The request was already found
    /// valid, so even a usage error is about the state of the rollout.
    pub(super) fn refusal(&self, error: impl Into<Error>) -> Refusal {
        let (Error { kind, message, hint }, secrets) = (error.into(), &self.keeper.secrets);
        let status = if kind == ErrorKind::Unavailable {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::CONFLICT
        };
        Refusal { status, message: prose(&message, secrets), hint: hint.map(|hint| prose(&hint, secrets)) }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.message, "hint": self.hint}))).into_response()
    }
}

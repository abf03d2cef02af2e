//! Consul KV: reads, watches and transactions.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Consul;
use crate::{
    http::{HttpError, Request, Watch, or_default},
    model::Scope,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Pair {
    pub key: String,
    #[serde(deserialize_with = "or_default")]
    value: String,
    /// The session that has locked it.
    #[serde(default)]
    pub session: Option<String>,
    pub modify_index: u64,
}

/// One step of a transaction.
pub struct Operation(Value);

/// Whether a transaction's conditions held. If not, Consul's words say which did not.
pub type Committed = Result<(), String>;

impl Pair {
    pub fn json(&self) -> Option<Value> {
        serde_json::from_slice(&BASE64_STANDARD.decode(&self.value).ok()?).ok()
    }
}

impl Operation {
    /// `verb` is one of Consul's, such as `set` or `check-session`.
    pub fn new(verb: &str, key: &str) -> Self {
        Self(json!({"Verb": verb, "Key": key}))
    }

    pub fn value(self, value: &Value) -> Self {
        self.with("Value", BASE64_STANDARD.encode(value.to_string()))
    }

    pub fn index(self, index: u64) -> Self {
        self.with("Index", index)
    }

    pub fn session(self, session: &str) -> Self {
        self.with("Session", session)
    }

    fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0[field] = value.into();
        self
    }
}

impl Consul {
    /// Unlike the reads of a prefix, this one fails for lack of rights.
    pub async fn pair(&self, key: &str) -> Result<Option<Pair>, HttpError> {
        Ok(self.client.read::<Option<Vec<Pair>>>(self.kv(key)).await?.unwrap_or_default().pop())
    }

    pub async fn pairs(&self, prefix: &str) -> Result<Vec<Pair>, HttpError> {
        self.client.read(self.kv(prefix).with("recurse", Some(""))).await.map(Option::unwrap_or_default)
    }

    pub async fn keys(&self, prefix: &str) -> Result<Vec<String>, HttpError> {
        self.client.read(self.kv(prefix).with("keys", Some(""))).await.map(Option::unwrap_or_default)
    }

    pub fn watch_pairs(&self, prefix: &str) -> Watch<Vec<Pair>> {
        let watch = self.client.watch(self.kv(prefix).with("recurse", Some("")).bulky().shrinking());
        watch.map(|reply| reply.map(Option::unwrap_or_default)).boxed()
    }

    pub async fn transact(&self, operations: &[Operation]) -> Result<Committed, HttpError> {
        let body =
            operations.iter().map(|operation| json!({"KV": self.placed(operation.0.clone())})).collect();
        match self.client.send(self.scoped(Request::put(&["txn"], body), &Scope::default())).await {
            Ok(_) => Ok(Ok(())),
            Err(error) if error.status() == Some(409) && !error.is_denied() => Ok(Err(error.body().into())),
            Err(error) => Err(error),
        }
    }

    fn kv(&self, key: &str) -> Request {
        let path: Vec<&str> = ["kv"].into_iter().chain(key.split('/')).collect();
        self.scoped(Request::get(&path).or_null(), &Scope::default())
    }
}

//! Consul KV: reads, watches and transactions.
//!
//! Consul 1.21.5 refuses most punctuation in the path of a request, and other releases refuse `..`. A transaction names
//! its keys in its body, where any character is accepted. So all writes are transactions, and so are the reads of keys
//! that a path cannot hold.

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
    /// The session that has locked the key.
    #[serde(default)]
    pub session: Option<String>,
    pub modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Transaction {
    #[serde(default, deserialize_with = "or_default")]
    results: Vec<Found>,
}

#[derive(Deserialize)]
struct Found {
    #[serde(rename = "KV")]
    pair: Pair,
}

/// One step of a transaction.
pub struct Operation(Value);

/// Whether a transaction's conditions held. The error is Consul's text, which says which condition failed.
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

    pub fn value(self, value: &str) -> Self {
        self.with("Value", BASE64_STANDARD.encode(value))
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
    /// Reads one key. It fails if the token may not read the key, whereas the read of a prefix would just come back
    /// empty.
    pub async fn pair(&self, key: &str) -> Result<Option<Pair>, HttpError> {
        if fits_a_path(key) {
            return Ok(self.client.read::<Option<Vec<Pair>>>(self.kv(key)).await?.unwrap_or_default().pop());
        }
        let found = self.pairs(key).await?.into_iter().find(|pair| pair.key == key);
        if found.is_none() {
            // This only tests the token: Consul denies the check if the key may not be read. Its result does not
            // matter.
            let _ = self.transact(&[Operation::new("check-index", key)]).await?;
        }
        Ok(found)
    }

    pub async fn pairs(&self, prefix: &str) -> Result<Vec<Pair>, HttpError> {
        if fits_a_path(prefix) {
            return self
                .client
                .read(self.kv(prefix).with("recurse", Some("")))
                .await
                .map(Option::unwrap_or_default);
        }
        let Transaction { results } =
            self.client.read(self.txn(&[Operation::new("get-tree", prefix)])).await?;
        Ok(results.into_iter().map(|found| found.pair).collect())
    }

    pub async fn keys(&self, prefix: &str) -> Result<Vec<String>, HttpError> {
        let request = self.kv(start_for_a_path(prefix)).with("keys", Some(""));
        let keys = self.client.read::<Option<Vec<String>>>(request).await?;
        Ok(keys.into_iter().flatten().filter(|key| key.starts_with(prefix)).collect())
    }

    /// Watches the keys under a prefix. A transaction cannot block, so if the prefix does not fit in a path, this
    /// watches a shorter prefix and filters the result.
    pub fn watch_pairs(&self, prefix: &str) -> Watch<Vec<Pair>> {
        let request = self.kv(start_for_a_path(prefix)).with("recurse", Some("")).bulky().shrinking();
        let prefix = prefix.to_owned();
        let ours = move |pairs: Option<Vec<Pair>>| {
            pairs.into_iter().flatten().filter(|pair| pair.key.starts_with(&prefix)).collect()
        };
        self.client.watch(request).map(move |reply| reply.map(&ours)).boxed()
    }

    pub async fn transact(&self, operations: &[Operation]) -> Result<Committed, HttpError> {
        match self.client.send(self.txn(operations)).await {
            Ok(_) => Ok(Ok(())),
            Err(error) if error.status() == Some(409) && !error.is_denied() => Ok(Err(error.body().into())),
            Err(error) => Err(error),
        }
    }

    fn txn(&self, operations: &[Operation]) -> Request {
        let body =
            operations.iter().map(|operation| json!({"KV": self.placed(operation.0.clone())})).collect();
        self.scoped(Request::put(&["txn"], body), &Scope::default())
    }

    fn kv(&self, key: &str) -> Request {
        let path: Vec<&str> = ["kv"].into_iter().chain(key.split('/')).collect();
        self.scoped(Request::get(&path).or_null(), &Scope::default())
    }
}

fn fits_a_path(key: &str) -> bool {
    start_for_a_path(key) == key
}

/// The longest start of the key that every Consul release accepts in a path.
fn start_for_a_path(key: &str) -> &str {
    let odd = key.find(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c));
    &key[..odd.into_iter().chain(key.find("..")).min().unwrap_or(key.len())]
}

#[test]
fn a_path_ends_before_the_first_thing_that_a_consul_refuses() {
    let keys = ["a/web-1.b_c/", "a/%2A/web", "a/b%2F..%2Fc", "a/b..c%2F"];
    assert_eq!(keys.map(start_for_a_path), ["a/web-1.b_c/", "a/", "a/b", "a/b"]);
}

//! One Consul session for all of a process's locks, made when it is first needed and again when it is lost.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use super::Consul;
use crate::{
    http::{HttpError, Request, urgently},
    model::{Lock, Scope},
};

const RENEWAL: Duration = Duration::from_secs(3);
/// How long `close` waits for Consul. It is short, since the session expires anyway.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Session {
    consul: Consul,
    id: Arc<Mutex<Option<String>>>,
    ttl: watch::Sender<Duration>,
}

#[derive(Deserialize)]
struct Created {
    #[serde(rename = "ID")]
    id: String,
}

impl Session {
    pub fn new(consul: &Consul) -> Self {
        Self { consul: consul.clone(), id: Arc::default(), ttl: watch::Sender::new(Lock::USUAL_TTL) }
    }

    pub async fn id(&self) -> Result<String, HttpError> {
        let mut known = self.id.lock().await;
        if let Some(id) = &*known {
            return Ok(id.clone());
        }
        let mut created = self.create().await;
        if let Some(least) = created.as_ref().err().and_then(|error| least_ttl(error.body())) {
            self.ttl.send_replace(least);
            created = self.create().await;
        }
        let Created { id } = created?;
        tokio::spawn(urgently(self.clone().renew(id.clone())));
        Ok(known.insert(id).clone())
    }

    /// The session's TTL: the usual one, or Consul's minimum if it has refused that. Other gatekeepers' sessions have
    /// the same TTL.
    pub fn ttl(&self) -> Duration {
        *self.ttl.borrow()
    }

    async fn create(&self) -> Result<Created, HttpError> {
        // No lock delay is needed, since every verdict is checked against the lock first. The session has no node
        // checks, or trouble on the agent's node would end it. Consul knows that list as both `Checks` and
        // `NodeChecks`.
        let body = json!({
            "Name": "sluicegate", "TTL": format!("{}s", self.ttl().as_secs_f64()), "LockDelay": "0s",
            "Behavior": "delete", "Checks": [], "NodeChecks": [],
        });
        self.consul.client.call(self.request(&["create"], body)).await
    }

    /// The ID of the current session, without creating one.
    pub async fn known(&self) -> Option<String> {
        self.id.lock().await.clone()
    }

    /// Forgets a session that Consul has said is gone, so that `id` creates a new one.
    pub async fn forget(&self, id: &str) {
        self.id.lock().await.take_if(|known| known == id);
    }

    /// Destroys the session, which gives up every lock at once.
    pub async fn close(&self) {
        let destroy = async {
            let id = self.id.lock().await.take()?;
            self.consul.client.send(self.request(&["destroy", &id], Value::Null)).await.ok()
        };
        let _ = timeout(FAREWELL, destroy).await;
    }

    async fn renew(self, id: String) {
        sleep(RENEWAL).await;
        while self.id.lock().await.as_ref() == Some(&id) {
            let renewal =
                timeout(RENEWAL, self.consul.client.send(self.request(&["renew", &id], Value::Null)));
            if let (Ok(Err(error)), ()) = tokio::join!(renewal, sleep(RENEWAL))
                && error.status() == Some(404)
            {
                self.forget(&id).await;
            }
        }
    }

    fn request(&self, path: &[&str], body: Value) -> Request {
        self.consul.scoped(Request::put(&[&["session"], path].concat(), body), &Scope::default())
    }
}

/// Reads the servers' `session_ttl_min` from their refusal of a shorter TTL, which is the only place that shows it.
fn least_ttl(refusal: &str) -> Option<Duration> {
    let (_, range) = refusal.split_once("Invalid Session TTL")?.1.split_once('[')?;
    humantime::parse_duration(range.split_once('=')?.0).ok()
}

#[test]
fn the_least_ttl_is_read_from_a_refusal_that_an_agent_passes_on() {
    let refusal = |least| {
        least_ttl(&format!(
            "rpc error making call: Invalid Session TTL '10000000000', must be between [{least}=24h0m0s]"
        ))
    };
    let millis = ["30s", "12.5s", "1h0m0s"].map(|least| refusal(least).unwrap().as_millis());
    assert_eq!(millis, [30_000, 12_500, 3_600_000]);
    assert_eq!(least_ttl("Permission denied"), None);
}

//! One Consul session for all of a process's locks, made when it is first needed and again when it is lost.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use super::Consul;
use crate::{
    http::{HttpError, Request, urgently},
    model::Scope,
};

/// Consul's shortest. It may wait twice this before it ends a session.
const TTL: &str = "10s";
const RENEWAL: Duration = Duration::from_secs(3);
/// A process that is ending does not wait long, since the session expires anyway.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Session {
    consul: Consul,
    id: Arc<Mutex<Option<String>>>,
}

#[derive(Deserialize)]
struct Created {
    #[serde(rename = "ID")]
    id: String,
}

impl Session {
    pub fn new(consul: &Consul) -> Self {
        Self { consul: consul.clone(), id: Arc::default() }
    }

    pub async fn id(&self) -> Result<String, HttpError> {
        let mut known = self.id.lock().await;
        if let Some(id) = &*known {
            return Ok(id.clone());
        }
        // No delay is needed, since every verdict is checked against the lock first. No node checks, or
        // trouble on the agent's node would end it. Consul knows that list by two names.
        let body = json!({
            "Name": "sluicegate", "TTL": TTL, "LockDelay": "0s", "Behavior": "delete",
            "Checks": [], "NodeChecks": [],
        });
        let Created { id } = self.consul.client.call(self.request(&["create"], body)).await?;
        tokio::spawn(urgently(self.clone().renew(id.clone())));
        Ok(known.insert(id).clone())
    }

    /// The session, if there is one.
    pub async fn known(&self) -> Option<String> {
        self.id.lock().await.clone()
    }

    /// Consul has said that this session is gone.
    pub async fn forget(&self, id: &str) {
        self.id.lock().await.take_if(|known| known == id);
    }

    /// Gives up every lock at once.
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

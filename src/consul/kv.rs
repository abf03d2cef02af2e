//! JSON values in Consul KV. Keys are lists of segments.

use serde_json::Value;

use super::Consul;
use crate::{
    gate::Scope,
    http::{HttpError, Request},
};

impl Consul {
    pub async fn get_value(&self, key: &[&str]) -> Result<Option<Vec<u8>>, HttpError> {
        let request =
            Request::get(&[&["kv"], key].concat()).with("raw", Some("")).with("consistent", Some(""));
        match self.client.send(self.scoped(request, &Scope::default())).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            reply => Ok(Some(reply?.body)),
        }
    }

    pub async fn put_value(&self, key: &[&str], value: Value) -> Result<(), HttpError> {
        let request = Request::put(&[&["kv"], key].concat(), value);
        self.client.send(self.scoped(request, &Scope::default())).await.map(drop)
    }
}

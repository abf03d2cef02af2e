//! A reply that never ends, with one JSON value a line.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{
    Client, HttpError, Request,
    client::{LARGEST_REPLY, Reply, transport_problem},
    error::Problem,
};

/// Nomad sends a heartbeat at least every 30 s.
const LONGEST_SILENCE: Duration = Duration::from_secs(35);

pub struct Lines {
    client: Client,
    response: reqwest::Response,
    buffer: Vec<u8>,
}

impl Client {
    pub async fn lines(&self, request: Request) -> Result<Lines, HttpError> {
        let response = self.open_stream(request).await?;
        Ok(Lines { client: self.clone(), response, buffer: Vec::new() })
    }
}

impl Lines {
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T, HttpError> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                let rest = self.buffer.split_off(searched + end + 1);
                return self
                    .client
                    .decode(&Reply { body: std::mem::replace(&mut self.buffer, rest), index: 0 });
            }
            searched = self.buffer.len();
            let problem = match timeout(LONGEST_SILENCE, self.response.chunk()).await {
                Ok(Ok(Some(chunk))) if searched <= LARGEST_REPLY => {
                    self.buffer.extend_from_slice(&chunk);
                    continue;
                }
                Ok(Ok(Some(_))) => Problem::Garbled("a line of the stream is too long".into()),
                Ok(Ok(None)) => Problem::Broken("the stream has ended".into()),
                Ok(Err(error)) => transport_problem(&error),
                Err(_) => Problem::Broken("the stream has stalled".into()),
            };
            return Err(self.client.error(problem));
        }
    }
}

//! A hook that is a URL.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jiff::{Timestamp, fmt::rfc2822};
use reqwest::{Response, StatusCode, Url, header::RETRY_AFTER, redirect};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::hook::{Failure, KEPT, quote};
use crate::{
    http::{is_loopback, root_cause},
    model::span,
};

/// The longest `Retry-After` that is honoured. A longer one is cut to this.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Webhook {
    url: Url,
    client: reqwest::Client,
    /// The earliest time for the next request, as the server's last `Retry-After` has set it.
    not_before: Arc<Mutex<Instant>>,
}

impl Webhook {
    pub fn new(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).map_err(|error| error.to_string())?;
        let mut client = reqwest::Client::builder().redirect(redirect::Policy::none());
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        if url.host_str().is_some_and(is_loopback) {
            client = client.no_proxy();
        }
        let client = client.build().map_err(|error| root_cause(&error))?;
        Ok(Self { url, client, not_before: Arc::new(Mutex::new(Instant::now())) })
    }

    /// Waits until the server's last `Retry-After` has passed. Fails at once if that would take longer than `limit`.
    pub async fn wait_as_asked(&self, limit: Duration) -> Result<(), String> {
        let wait = *self.not_before.lock().unwrap_or_else(PoisonError::into_inner) - Instant::now();
        if wait > limit {
            return Err(format!("{} has asked not to be called for more than {}", self.host(), span(limit)));
        }
        if !wait.is_zero() {
            sleep(wait).await;
        }
        Ok(())
    }

    pub async fn post(&self, event: &Value) -> Result<(), Failure> {
        let (url, host) = (&self.url, self.host());
        let reply = self.client.post(url.clone()).json(event).send().await;
        let mut reply =
            reply.map_err(|error| format!("cannot reach {host}: {}", root_cause(&error.without_url())))?;
        if reply.status().is_success() {
            return Ok(());
        }
        let wait = retry_after(&reply);
        if let Some(wait) = wait {
            *self.not_before.lock().unwrap_or_else(PoisonError::into_inner) =
                Instant::now() + wait.min(LONGEST_WAIT);
        }
        let start = reply.chunk().await.ok().flatten().unwrap_or_default();
        // Error pages often quote the request's path and query. Those may be secret, so they are cut from the message.
        let body = String::from_utf8_lossy(&start[..start.len().min(KEPT)]).into_owned();
        let private = [url.path(), url.query().unwrap_or_default()].into_iter().filter(|part| part.len() > 1);
        let why = format!(
            "{host} answered {}{}",
            reply.status().as_u16(),
            quote(&private.fold(body, |body, part| body.replace(part, "…")))
        );
        Err(Failure { why, is_refusal: wait.is_none() && !may_pass(reply.status()) })
    }

    fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }
}

/// Whether a failure with this status may be temporary.
fn may_pass(status: StatusCode) -> bool {
    status.is_server_error()
        || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_EARLY, StatusCode::TOO_MANY_REQUESTS]
            .contains(&status)
}

/// The wait that the `Retry-After` header asks for, which is given as a number of seconds or as a date.
fn retry_after(reply: &Response) -> Option<Duration> {
    let text = reply.headers().get(RETRY_AFTER)?.to_str().ok()?;
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let time = rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        time.duration_since(Timestamp::now()).try_into().ok()
    })
}

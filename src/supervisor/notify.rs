//! Notifications. Each webhook has a queue of its own, so that a slow one delays neither the gate nor another.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::{
    http::Backoff,
    model::{Key, Secrets, prose},
    report::hooks::{Failure, Hook},
    report::{Log, News, json},
};

const QUEUE: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a message is retried before it is given up.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Channel {
    pub hook: Hook,
    pub is_slack: bool,
}

pub struct Notifier {
    /// Each webhook's queue, and whether it takes Slack's format.
    queues: Vec<(mpsc::Sender<Value>, bool)>,
    pub(super) held_after: Duration,
    /// The address of the status page, ending in a slash.
    public_url: Option<String>,
    secrets: Secrets,
    log: Log,
}

impl Notifier {
    /// Starts a delivery task for each channel. `held_after` is how long a rollout must be in trouble before that is
    /// announced.
    pub fn start(
        channels: Vec<Channel>,
        held_after: Duration,
        public_url: Option<&str>,
        secrets: &Secrets,
        log: &Log,
    ) -> Self {
        let queues = channels.into_iter().map(|Channel { hook, is_slack }| {
            let (sender, queue) = mpsc::channel(QUEUE);
            tokio::spawn(deliver(hook, queue, log.clone()));
            (sender, is_slack)
        });
        Self {
            queues: queues.collect(),
            held_after,
            public_url: public_url.map(String::from),
            secrets: secrets.clone(),
            log: log.clone(),
        }
    }

    pub(super) fn has_channels(&self) -> bool {
        !self.queues.is_empty()
    }

    pub(super) fn send(&self, key: &Key, news: &News, is_on_page: bool) {
        let url =
            self.public_url.as_ref().filter(|_| is_on_page).map(|page| format!("{page}#{}", news.rollout));
        let text = prose(&news.sentence, &self.secrets)
            + &url.as_ref().map(|url| format!(" {url}")).unwrap_or_default();
        let event =
            || json::stamped(json::with(news.event.clone(), json!({"text": text, "key": key, "url": url})));
        for (queue, is_slack) in &self.queues {
            if queue.try_send(if *is_slack { slack(&text) } else { event() }).is_err() {
                self.log.warn("a notification was dropped, because its webhook is too far behind");
            }
        }
    }
}

/// A message for Slack, with its text escaped. Slack turns `<…>` into mentions and links, and compatible services do
/// that with `@name`.
fn slack(text: &str) -> Value {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}");
    json!({"text": text, "mrkdwn": false, "unfurl_links": false})
}

async fn deliver(hook: Hook, mut queue: mpsc::Receiver<Value>, log: Log) {
    while let Some(message) = queue.recv().await {
        let (start, mut backoff, mut has_warned) = (Instant::now(), Backoff::default(), false);
        while let Err(Failure { why, is_refusal }) = hook.attempt(&message, TIMEOUT).await {
            if is_refusal {
                log.warn(format!(
                    "a notification was refused, and is not sent again: {why}; check the webhook's URL"
                ));
                break;
            }
            if start.elapsed() >= PATIENCE {
                log.warn(format!("a notification could not be delivered, and is not sent again: {why}"));
                break;
            }
            if !std::mem::replace(&mut has_warned, true) {
                log.warn(format!("a notification failed, and will be tried again: {why}"));
            }
            sleep(backoff.next_delay()).await;
        }
    }
}

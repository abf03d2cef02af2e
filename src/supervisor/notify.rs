//! Notifications. Each webhook has a queue of its own, so that a slow one delays neither the gate nor another.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::{
    http::Backoff,
    model::{Event, Hold, RolloutName, Secrets, Summary, View, prose},
    report::hooks::Hook,
    report::{Chapter, Log, json},
};

const QUEUE: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(10);
/// For how long one message is tried.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Channel {
    pub hook: Hook,
    pub is_slack: bool,
}

#[derive(Clone)]
pub struct Notifier {
    queues: Arc<[(mpsc::Sender<Value>, bool)]>,
    held_after: Duration,
    /// Of the status page, with its last slash.
    public_url: Option<Arc<str>>,
    secrets: Secrets,
    log: Log,
}

/// Tells of one gatekeeper's rollouts.
pub struct RolloutNotifier {
    notifier: Notifier,
    title: RolloutName,
    is_revert: bool,
    advanced_at: Instant,
    /// A hold is told once, until the rollout has advanced.
    has_told_hold: bool,
}

impl Notifier {
    /// `held_after` is how long a rollout must be in trouble before that is news.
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
            public_url: public_url.map(Arc::from),
            secrets: secrets.clone(),
            log: log.clone(),
        }
    }

    pub(super) fn for_a_rollout(&self) -> RolloutNotifier {
        RolloutNotifier {
            notifier: self.clone(),
            title: RolloutName::default(),
            is_revert: false,
            advanced_at: Instant::now(),
            has_told_hold: false,
        }
    }
}

impl RolloutNotifier {
    pub fn hear(&mut self, event: &Event) {
        let sentence = match event {
            _ if self.notifier.queues.is_empty() => return,
            Event::Started { title, is_revert } => {
                (self.title, self.is_revert) = (title.clone(), *is_revert);
                let occasion =
                    if title.occasion.is_known() { format!(", {}", title.occasion) } else { String::new() };
                format!("gating {}{}{occasion}", if *is_revert { "the revert to " } else { "" }, title.name())
            }
            Event::Override(done) => format!("{}: {done}", self.title.name()),
            Event::Released(..) => String::new(),
            Event::Progress(view) => return self.tell_hold(view),
            _ => return,
        };
        if !matches!(event, Event::Override(_)) {
            (self.advanced_at, self.has_told_hold) = (Instant::now(), false);
        }
        if let Some(value) = json::event(event, &self.notifier.secrets)
            .filter(|_| !sentence.is_empty() && !self.title.id.is_empty())
        {
            self.send(json::with(json::rollout(&self.title, self.is_revert), value), &sentence);
        }
    }

    pub fn finish(&self, summary: &Summary, chapters: &[Chapter]) {
        self.send(json::finished(summary, chapters, &self.notifier.secrets), &summary.message);
    }

    fn tell_hold(&mut self, view: &View) {
        let holds = || view.groups.iter().filter_map(|group| group.hold.as_ref());
        let for_person = holds()
            .find(|hold| hold.remedy().is_some() || matches!(hold, Hold::Unfit(_) | Hold::HookMissing));
        let trouble = || {
            let mut waiting = view.instances.iter().filter(|instance| !instance.is_approved);
            let instance =
                waiting.find_map(|instance| Some(format!("{}: {}", instance.id, instance.reason.as_ref()?)));
            let hold = holds().find(|hold| !matches!(hold, Hold::Bake(_))).map(Hold::to_string);
            view.blind.as_ref().map(|why| format!("cannot see: {why}")).or(hold).or(instance)
        };
        let is_overdue = self.advanced_at.elapsed() >= self.notifier.held_after;
        let why = for_person.map(Hold::to_string).or_else(|| is_overdue.then(trouble).flatten());
        if let Some(why) = why.filter(|_| !self.has_told_hold) {
            self.has_told_hold = true;
            let event = json!({"event": "held", "reason": prose(&why, &self.notifier.secrets)});
            let sentence =
                format!("{} is held: {why}; see: {}", self.title.name(), self.title.command("status"));
            self.send(json::with(json::rollout(&self.title, self.is_revert), event), &sentence);
        }
    }

    fn send(&self, event: Value, sentence: &str) {
        let url = self.notifier.public_url.as_ref().map(|page| format!("{page}#{}", self.title.id));
        let text = prose(sentence, &self.notifier.secrets)
            + &url.as_ref().map(|url| format!(" {url}")).unwrap_or_default();
        let event =
            json::stamped(json::with(event, json!({"text": text, "key": self.title.key, "url": url})));
        for (queue, is_slack) in self.notifier.queues.iter() {
            if queue.try_send(if *is_slack { slack(&text) } else { event.clone() }).is_err() {
                self.notifier.log.warn("a notification was dropped, because its webhook is too far behind");
            }
        }
    }
}

/// Slack makes mentions and links of `<…>`, and its imitators of `@name`.
fn slack(text: &str) -> Value {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}");
    json!({"text": text, "mrkdwn": false, "unfurl_links": false})
}

async fn deliver(hook: Hook, mut queue: mpsc::Receiver<Value>, log: Log) {
    while let Some(message) = queue.recv().await {
        let (start, mut backoff, mut has_warned) = (Instant::now(), Backoff::default(), false);
        while let Err(why) = hook.call(&message, TIMEOUT).await {
            if start.elapsed() >= PATIENCE {
                log.warn(format!("a notification was given up: {why}"));
                break;
            }
            if !std::mem::replace(&mut has_warned, true) {
                log.warn(format!("a notification failed, and will be tried again: {why}"));
            }
            sleep(backoff.next_delay()).await;
        }
    }
}

//! What a supervisor announces about a rollout: its start, a hold, an override, its end, and its version going bad.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Chapter, json, text};
use crate::model::{
    GoneBad, InstanceState, Outcome, Override, Progress, RolloutName, Secrets, Summary, Verb,
};

/// One announcement, both as a JSON event and as a sentence.
#[derive(Clone)]
pub struct News {
    pub rollout: String,
    /// Identifies this announcement among those of its rollout. Every replica derives the same name, which lets them
    /// send it only once.
    pub name: String,
    pub event: Value,
    pub sentence: String,
    pub count: Option<Count>,
}

/// The counter in the metrics that an announcement increases.
#[derive(Clone, Copy)]
pub enum Count {
    Override(Verb),
    End(Outcome),
    GoneBad,
}

impl News {
    fn new(title: &RolloutName, is_revert: bool, name: String, event: Value, sentence: String) -> Self {
        let event = json::with(json::rollout(title, is_revert), event);
        Self { rollout: title.id.clone(), name, event, sentence, count: None }
    }

    pub fn started(title: &RolloutName, is_revert: bool) -> Self {
        let occasion =
            if title.occasion.is_known() { format!(", {}", title.occasion) } else { String::new() };
        let sentence =
            format!("gating {}{}{occasion}", if is_revert { "the revert to " } else { "" }, title.name());
        Self::new(title, is_revert, "started".into(), json!({"event": "started"}), sentence)
    }

    pub fn overridden(title: &RolloutName, is_revert: bool, done: &Override) -> Self {
        let (name, event) = (
            format!("override {}", done.at),
            json::with(json::overridden(done), json!({"event": "override"})),
        );
        let news = Self::new(title, is_revert, name, event, format!("{}: {done}", title.name()));
        let is_take_over = matches!(done.verb, Verb::SkipHook | Verb::IgnoreFreeze);
        Self { count: Some(Count::Override(if is_take_over { Verb::TakeOver } else { done.verb })), ..news }
    }

    /// The announcement of a hold, if one is due. It is due at once if the rollout waits for a person, and otherwise
    /// once the rollout has not advanced for `patience`. Its name includes the batch, so each batch can have its own.
    pub fn held(progress: &Progress, is_revert: bool, patience: Duration, now: Timestamp) -> Option<Self> {
        let approvals = progress.instances.iter().filter_map(|instance| {
            Some(instance.timeline.iter().find(|period| period.state == InstanceState::Approved)?.since)
        });
        // A shutdown delay is an intended wait, so the time that an instance is queued behind one counts as advancing.
        let queues =
            progress.instances.iter().filter_map(|it| if it.queued { Some(now) } else { it.queued_until });
        let advanced_at = approvals.chain(queues).max().unwrap_or(progress.started_at);
        let is_overdue = advanced_at.checked_add(patience).is_ok_and(|due| due <= now);
        let needs_person = progress.groups.iter().any(|group| group.remedy.is_some())
            || progress.hold.as_deref() == Some("settings");
        let why = match progress.hold {
            _ if !progress.is_open() || !needs_person && !is_overdue => None,
            Some(_) => progress.why(),
            // Without a hold, only an instance in trouble is announced. An intended wait, such as a bake, is not.
            None => progress.instance_in_trouble(),
        }?;
        let batch: usize = progress.groups.iter().map(|group| group.batch).sum();
        let (title, name) = (progress.name(), format!("held {batch} {needs_person}"));
        let by = started_by(progress.occasion.started_by.as_deref());
        let sentence = format!("{}{by} is held: {why}; see: {}", title.name(), title.command("status"));
        Some(Self::new(&title, is_revert, name, json!({"event": "held", "reason": why}), sentence))
    }

    /// The announcement that a watched version has gone bad, or has recovered.
    pub fn watched(name: &RolloutName, gone_bad: &GoneBad) -> Self {
        let (word, sentence, count) = match gone_bad.until {
            Some(_) => ("recovered", text::recovered(name), None),
            None => {
                let sentence =
                    format!("{}; see: {}", gone_bad.sentence(&name.target), name.command("status"));
                ("gone bad", sentence, Some(Count::GoneBad))
            }
        };
        let (rollout, event) = (gone_bad.rollout.clone(), json::watched(name, gone_bad));
        Self { rollout, name: format!("{word} {}", gone_bad.since), event, sentence, count }
    }

    /// The announcement of the end of a rollout that this process has gated, including any revert of it.
    pub fn finished(summary: &Summary, chapters: &[Chapter], secrets: &Secrets) -> Option<Self> {
        Some(Self::ended(&chapters.last()?.title, summary, json::finished(summary, chapters, secrets)))
    }

    /// The announcement of a rollout's end, built from its stored progress. If the rollout is a revert, `failed` is the
    /// rollout that it undoes.
    pub fn finished_on_record(progress: &Progress, failed: Option<&Progress>) -> Option<Self> {
        let (outcome, reason) =
            progress.outcome.zip(progress.reason.clone()).filter(|_| !progress.first_pass)?;
        let cause = failed.and_then(|failed| failed.reason.as_ref());
        let summary = match (cause, outcome) {
            (Some(cause), Outcome::Succeeded) => {
                Summary::new(Outcome::Reverted, format!("{cause}; it was reverted"))
            }
            (Some(cause), _) => {
                Summary::new(Outcome::Failed, format!("{cause}; the revert did not finish either: {reason}"))
            }
            (None, _) => Summary::new(outcome, reason),
        };
        let end = json!({
            "event": "finished", "outcome": summary.outcome, "exit_code": summary.outcome.exit_code(),
            "message": summary.message, "hint": null, "released_version": progress.released_version,
            "revert": failed.map(|_| as_in_an_event(progress)),
        });
        Some(Self::ended(
            &progress.name(),
            &summary,
            json::with(as_in_an_event(failed.unwrap_or(progress)), end),
        ))
    }

    fn ended(title: &RolloutName, summary: &Summary, event: Value) -> Self {
        let by = started_by(event["started_by"].as_str());
        Self {
            rollout: title.id.clone(),
            name: "finished".into(),
            sentence: format!("{}{by}", summary.message),
            event,
            count: Some(Count::End(summary.outcome)),
        }
    }

    /// Every announcement that a stored progress calls for, except that of its end.
    pub fn so_far(progress: &Progress, patience: Duration, now: Timestamp) -> Vec<Self> {
        let (title, is_revert) = (progress.name(), progress.reverts.is_some());
        let recorded = progress.overrides.iter().filter(|done| done.number > 0);
        let overrides = recorded.map(|done| Self::overridden(&title, is_revert, done));
        let held = Self::held(progress, is_revert, patience, now);
        [Self::started(&title, is_revert)].into_iter().chain(overrides).chain(held).collect()
    }
}

fn started_by(actor: Option<&str>) -> String {
    actor.map(|actor| format!(" (started by {actor})")).unwrap_or_default()
}

/// A stored progress in the shape of a `finished` event. Each `services` is empty, since the records do not keep them.
fn as_in_an_event(progress: &Progress) -> Value {
    let mut stored = json::progress(progress);
    for (shown, instance) in stored["instances"].as_array_mut().into_iter().flatten().zip(&progress.instances)
    {
        *shown = json::with(shown.take(), json!({"name": instance.id.short(), "services": []}));
    }
    let details = json!({"instances": stored["instances"].take(), "metrics": progress.metrics});
    json::with(json::rollout(&progress.name(), false), details)
}

#[test]
fn the_wait_for_a_shutdown_delay_is_no_hold_and_uses_up_no_patience() {
    use crate::model::{InstanceView, Reason, View};
    let mut progress = Progress { rollout: "d1".into(), ..Progress::default() };
    let mut is_held_at = |seconds: i64, state: InstanceState, is_queued: bool| {
        let (now, reason) =
            (Timestamp::from_second(seconds).unwrap(), Some(Reason::NotRunning("not yet".into())));
        let instances = vec![InstanceView { state, is_queued, reason, ..InstanceView::default() }];
        progress.absorb(&View { instances, ..View::default() }, now, &Secrets::default());
        News::held(&progress, false, Duration::from_secs(10), now).is_some()
    };
    assert!(!is_held_at(0, InstanceState::Starting, true) && !is_held_at(19, InstanceState::Starting, true));
    assert!(
        !is_held_at(20, InstanceState::Starting, false) && !is_held_at(29, InstanceState::Failing, false)
    );
    assert!(is_held_at(30, InstanceState::Failing, false));
}

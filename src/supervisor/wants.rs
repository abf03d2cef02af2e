//! Tracks the targets whose instances want a restart, and when to check next whether each restart is due.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::metrics::{Trouble, TroubleKind};
use crate::model::{Key, Sequel, Summary, Want};

/// The delay before a check. Instances ask for a restart one by one, and a short wait lets one check cover several.
const SOON: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Wants(BTreeMap<Key, Wanted>);

struct Wanted {
    wants: Vec<Want>,
    noticed: Timestamp,
    /// When to check the target next. `None` means that no check is planned until its wants change.
    next_look: Option<Instant>,
    /// The message of the last check, so that the same one is not logged twice in a row.
    said: String,
}

impl Wants {
    pub fn set(&mut self, wants: impl Iterator<Item = (Key, Want)>, now: Instant) {
        let mut by_key: BTreeMap<Key, Vec<Want>> = BTreeMap::new();
        wants.for_each(|(key, want)| by_key.entry(key).or_default().push(want));
        self.0.retain(|key, _| by_key.contains_key(key));
        for (key, wants) in by_key {
            let wanted = self.0.entry(key).or_insert_with(|| Wanted {
                wants: Vec::new(),
                noticed: Timestamp::now(),
                next_look: None,
                said: String::new(),
            });
            if wanted.wants != wants {
                wanted.wants = wants;
                wanted.next_look.get_or_insert(now + SOON);
            }
        }
    }

    /// The targets to look at now, and when to ask again.
    pub fn take_due(&mut self, now: Instant) -> (Vec<Key>, Option<Instant>) {
        let due =
            self.0.iter_mut().filter_map(|(key, it)| it.next_look.take_if(|at| *at <= now).and(Some(key)));
        (due.cloned().collect(), self.0.values().filter_map(|it| it.next_look).min())
    }

    pub fn noticed(&self, key: &Key) -> Option<Timestamp> {
        self.0.get(key).map(|wanted| wanted.noticed)
    }

    /// Records how a check of this target has ended, and plans the next. Returns whether the summary gives a new reason
    /// why the restart waits.
    pub fn looked(&mut self, key: &Key, end: &Summary, now: Instant) -> bool {
        let Some(wanted) = self.0.get_mut(key) else { return false };
        let Some(Sequel::AskAgain(after)) = end.sequel.as_deref() else {
            wanted.next_look = Some(now + SOON);
            return false;
        };
        wanted.next_look = after.and_then(|after| now.checked_add(after)).or(wanted.next_look);
        let is_news = !end.message.is_empty() && wanted.said != end.message;
        wanted.said.clone_from(&end.message);
        is_news
    }

    pub fn troubles(&self) -> impl Iterator<Item = Trouble> {
        self.0.iter().map(|([_, _, namespace, job], wanted)| Trouble {
            target: job.clone(),
            namespace: namespace.clone(),
            kind: TroubleKind::RestartWanted,
            since: wanted.wants.iter().map(|want| want.since).min().unwrap_or(wanted.noticed),
        })
    }
}

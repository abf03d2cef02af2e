//! Decides which stopped targets lose sluicegate's version tags. Nomad never garbage-collects a job that has a tag.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::model::{Key, Tag, TargetState};

/// For how long a stopped job keeps its tags. If it is started again within this time, it still has its releases.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

/// What is remembered from one round to the next, so that nothing is read or told twice.
#[derive(Default)]
pub struct TagLedger {
    /// The targets that have none of sluicegate's tags left, each with when it was stopped.
    done: BTreeMap<Key, Timestamp>,
    /// For each namespace: the last error of this round, and whether it came twice in a row.
    troubles: BTreeMap<String, (String, bool)>,
    /// The errors that were seen in the previous round, and those seen in this one.
    told: [BTreeSet<String>; 2],
}

impl TagLedger {
    pub fn begin_round(&mut self) {
        self.troubles.clear();
        self.told = [std::mem::take(&mut self.told[1]), BTreeSet::new()];
    }

    /// Those of a platform's stopped targets that are to be looked at.
    pub fn due(
        &mut self,
        platform: &str,
        stopped: Vec<(Key, Timestamp)>,
        now: Timestamp,
    ) -> Vec<(Key, Timestamp)> {
        let mut stopped: BTreeMap<Key, Timestamp> = stopped.into_iter().collect();
        self.done.retain(|key, since| key[0] != platform || stopped.get(key) == Some(since));
        stopped.retain(|key, since| now.duration_since(*since) >= KEPT_FOR && !self.done.contains_key(key));
        stopped.into_iter().collect()
    }

    /// Whether to try this target in this round. The same error for two targets in a row points to a problem with their
    /// whole namespace, such as a right that the token lacks.
    pub fn is_worth_trying(&self, key: &Key) -> bool {
        self.troubles.get(&key[2]).is_none_or(|(_, is_repeated)| !is_repeated)
    }

    pub fn settle(&mut self, key: Key, since: Timestamp) {
        self.done.insert(key, since);
    }

    /// Records an error, and returns whether it is new and should be reported. `key` is `None` if the targets could not
    /// be listed.
    pub fn fail(&mut self, key: Option<&Key>, why: &str) -> bool {
        if let Some(key) = key {
            let is_repeated = self.troubles.get(&key[2]).is_some_and(|(last, _)| last == why);
            self.troubles.insert(key[2].clone(), (why.into(), is_repeated));
        }
        self.told[1].insert(why.into()) && !self.told[0].contains(why)
    }
}

/// The releases whose tags are to be removed. The list is empty if the target has been started again since it was
/// listed.
pub fn stale_tags(target: &TargetState) -> Vec<u64> {
    let tags = target.versions.iter().filter(|_| target.is_stopped).filter_map(|version| version.tag);
    tags.filter_map(|tag| if let Tag::Ours(release) = tag { Some(release) } else { None }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Version;

    fn key(namespace: &str, job: &str) -> Key {
        ["nomad", "global", namespace, job].map(String::from)
    }

    fn hour(hour: i64) -> Timestamp {
        Timestamp::from_second(hour * 3600).unwrap()
    }

    #[test]
    fn a_job_is_looked_at_once_a_day_after_each_stop() {
        let (mut ledger, web) = (TagLedger::default(), key("default", "web"));
        let due = |ledger: &mut TagLedger, since, now| {
            ledger.due("nomad", vec![(web.clone(), hour(since))], hour(now)).len()
        };
        assert_eq!([23, 24, 25].map(|now| due(&mut ledger, 0, now)), [0, 1, 1]);
        ledger.settle(web.clone(), hour(0));
        ledger.due("kubernetes", Vec::new(), hour(26));
        assert_eq!(due(&mut ledger, 0, 99), 0);
        assert_eq!([100, 124].map(|now| due(&mut ledger, 100, now)), [0, 1]);
    }

    #[test]
    fn a_token_that_may_not_is_told_once_and_costs_two_tries_a_round() {
        let mut ledger = TagLedger::default();
        let mut round = || {
            ledger.begin_round();
            let jobs = (0..1000).map(|number| key("shop", &number.to_string()));
            let news = jobs
                .filter_map(|job| ledger.is_worth_trying(&job).then(|| ledger.fail(Some(&job), "denied")));
            (Vec::from_iter(news), ledger.is_worth_trying(&key("default", "web")))
        };
        assert_eq!(round(), (vec![true, false], true));
        assert_eq!([round(), round()], [(vec![false, false], true), (vec![false, false], true)]);
    }

    #[test]
    fn only_our_own_tags_go_and_only_while_it_is_stopped() {
        let versions = [None, Some(Tag::Ours(4)), Some(Tag::Other), Some(Tag::Ours(0))];
        let versions = versions.map(|tag| Version { tag, ..Version::default() }).into();
        let running = TargetState { versions, ..TargetState::default() };
        assert_eq!(stale_tags(&running), [0; 0]);
        assert_eq!(stale_tags(&TargetState { is_stopped: true, ..running }), [4, 0]);
    }
}

//! The reads and watches behind `status`.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    Gatekeeper,
    calls::recall,
    watches::{Attachment, Watches, read_once},
};
use crate::{
    lifecycle::{Input, Past, Status, StatusSources, Waiting},
    model::{Instances, Observation, Progress, Query, Result},
    platform::Looked,
};

const TICK: Duration = Duration::from_secs(1);

impl Gatekeeper {
    pub async fn status(&self, looked: &Looked) -> Status {
        let (sources, attachment) = self.sources(looked).await;
        let seen = read_once(&attachment, &self.store.consul, Some(&sources.policy)).await;
        Status {
            waiting: self.waiting(looked).await,
            ..sources.compose(&seen, Timestamp::now(), &self.secrets)
        }
    }

    /// The instances that await a verdict outside a rollout. It is also `None` if the platform cannot be read, which
    /// the rest of the status reports.
    pub async fn waiting(&self, (state, target): &Looked) -> Option<Waiting> {
        let keys = self.store.keys(&state.outside_rollout.as_ref()?.key);
        let outside =
            target.observe(Instances::OutsideRollout { lasts: false }).await.ok()?.read().await.ok()?;
        Waiting::among(&outside, keys.control().await)
    }

    /// Calls `show` on every change and every second, until the rollout has ended.
    pub async fn follow(&self, looked: &Looked, mut show: impl FnMut(&Status)) {
        let ((mut sources, attachment), keys) =
            (self.sources(looked).await, self.store.keys(&looked.0.name.key));
        let (mut progresses, mut controls) = (keys.watch_progress(), keys.watch_control());
        let mut records = keys.watch_record();
        let (mut watches, mut seen) = (Watches::start(Some(attachment)), Observation::default());
        loop {
            tokio::select! {
                input = watches.next() => match input {
                    Input::Platform(platform) => {
                        if let Ok(snapshot) = &platform {
                            let wanted: BTreeSet<Query> = snapshot.queries(&sources.policy).cloned().collect();
                            watches.follow(&self.store.consul, &wanted);
                            seen.catalog.retain(|query, _| wanted.contains(query));
                        }
                        seen.platform = Some(platform);
                    }
                    Input::Catalog(query, entries) => drop(seen.catalog.insert(query, entries)),
                    _ => {}
                },
                Some(progress) = progresses.next() => sources.progress = progress,
                Some(record) = records.next() => sources.saw_record(record.ok().flatten()),
                Some(control) = controls.next() => sources.control = control,
                () = sleep(TICK) => {}
            }
            if seen.is_whole(&sources.policy) {
                let status = sources.compose(&seen, Timestamp::now(), &self.secrets);
                if status.is_idle || status.progress.outcome.is_some() {
                    return show(&Status { waiting: self.waiting(looked).await, ..status });
                }
                show(&status);
            }
        }
    }

    /// The target's earlier versions and ended rollouts. Records that the token may not read, or that cannot be
    /// decoded, are left out.
    pub async fn past(&self, (state, target): &Looked) -> Result<Past> {
        let (mut state, keys) = (state.clone(), self.store.keys(&state.name.key).patient());
        let (record, history, earlier) =
            tokio::join!(keys.record(), keys.history(), target.earlier_versions());
        if let Some(error) =
            record.as_ref().err().or(history.as_ref().err()).filter(|error| !error.is_lasting())
        {
            return Err(error.clone().into());
        }
        state.versions.extend(earlier?);
        let mut history: Vec<Progress> = history.into_iter().flatten().flatten().collect();
        history.sort_by_key(|past| Reverse(past.started_at));
        Ok(Past { target: state, record: record.ok().flatten().unwrap_or_default(), history })
    }

    async fn sources(&self, (state, target): &Looked) -> (StatusSources, Arc<Attachment>) {
        let stored = recall(&self.store.keys(&state.name.key), Duration::MAX).await;
        let sources = StatusSources::new(state, stored);
        let attachment = Attachment::new(target.clone(), sources.instances);
        (sources, attachment)
    }
}

//! Follows a whole region for jobs whose instances want a restart. It lists the allocations once, and then follows
//! their events.

use std::{collections::BTreeMap, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::Deserialize;
use tokio::time::sleep;

use super::{Nomad, events::EventStream, wire::Allocation};
use crate::{
    http::Backoff,
    model::{Key, Result, Want},
};

/// How often the allocations are listed if the token may not read the event stream.
const POLL_EVERY: Duration = Duration::from_secs(30);
/// A filter for the allocations that are meant to run. It only spares the server some work.
const RUNNING: &str = r#"DesiredStatus == "run""#;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    payload: Payload,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Payload {
    allocation: Option<Allocation>,
}

struct Follower {
    nomad: Nomad,
    region: String,
    /// By the allocation's ID.
    wants: BTreeMap<String, (Key, Want)>,
    /// The latest `modify_index` in the list. A new stream replays events from before that.
    listed_at: u64,
    events: Option<EventStream>,
    backoff: Backoff,
    /// How long to wait before the allocations are listed again.
    pause: Duration,
}

impl Nomad {
    pub(super) fn follow_wants(&self) -> BoxStream<'static, Vec<(Key, Want)>> {
        let follower = Follower {
            nomad: self.in_namespace("*"),
            region: String::new(),
            wants: BTreeMap::new(),
            listed_at: 0,
            events: None,
            backoff: Backoff::default(),
            pause: Duration::ZERO,
        };
        let next = |mut follower: Box<Follower>| async {
            while !follower.has_news().await {}
            Some((follower.wants.values().cloned().collect(), follower))
        };
        stream::unfold(Box::new(follower), next).boxed()
    }
}

impl Follower {
    /// Waits for one list or one set of events, and returns whether `wants` may have changed. Errors are dropped, since
    /// the watch on the deployments reports any trouble with the server.
    async fn has_news(&mut self) -> bool {
        let Some(events) = &mut self.events else {
            sleep(self.pause).await;
            self.pause = self.backoff.next_delay();
            return self.begin().await.is_ok();
        };
        let Ok(Some(events)) = events.next::<Event>().await else {
            self.events = None;
            return false;
        };
        let mut has_news = false;
        for allocation in events.into_iter().filter_map(|event| event.payload.allocation) {
            if allocation.modify_index > self.listed_at {
                self.backoff.reset();
                has_news |= self.take_in(&allocation);
            }
        }
        has_news
    }

    /// Opens the event stream and lists the allocations. The stream comes first, so that no change falls between the
    /// two.
    async fn begin(&mut self) -> Result<()> {
        self.region = self.nomad.region_name().await?;
        let events = match self.nomad.open_events(&["Allocation"]).await {
            Err(error) if !error.is_transient() => None,
            events => Some(events?),
        };
        if events.is_none() {
            self.pause = POLL_EVERY;
        }
        let request = self.nomad.get(&["allocations"]).with("filter", Some(RUNNING)).bulky();
        let listed: Vec<Allocation> = self.nomad.http.read(request).await?;
        self.listed_at = listed.iter().map(|allocation| allocation.modify_index).max().unwrap_or(0);
        (self.wants, self.events) = (BTreeMap::new(), events);
        for allocation in &listed {
            self.take_in(allocation);
        }
        Ok(())
    }

    /// Records what this allocation wants, and returns whether that has changed `wants`.
    fn take_in(&mut self, allocation: &Allocation) -> bool {
        let Allocation { id, namespace, job_id, .. } = allocation;
        let key = || ["nomad".into(), self.region.clone(), namespace.clone(), job_id.clone()];
        match allocation.want().map(|want| (key(), want)) {
            Some(now) => self.wants.insert(id.clone(), now.clone()) != Some(now),
            None => self.wants.remove(id).is_some(),
        }
    }
}

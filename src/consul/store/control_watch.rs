//! One watch on every target's lock and overrides, for a process that gates many.

use std::{
    collections::BTreeMap,
    future::ready,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::{StreamExt, stream::BoxStream};
use percent_encoding::percent_decode_str;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

use super::{Store, decode};
use crate::{
    consul::Pair,
    model::{Holder, Key, StoreError},
};

/// The mark of every target, by the name that the target has in its keys.
pub type Marks = Arc<BTreeMap<String, Mark>>;
/// The latest result of the shared watch, or `None` until its first read is back.
pub type ControlWatch = watch::Receiver<Option<Result<Marks, StoreError>>>;

/// The same for each target that is followed: its mark, if it has any keys.
type ByTarget = BTreeMap<String, watch::Sender<Option<Result<Option<Mark>, StoreError>>>>;

/// The shared watch, divided by target. Otherwise every change of any lock would wake every rollout.
#[derive(Clone)]
pub(super) struct SharedControl {
    all: ControlWatch,
    by_target: Arc<Mutex<ByTarget>>,
}

/// A summary of one target's control keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    /// The session that holds the lock.
    pub session: Option<String>,
    /// The lock's holder is not a supervisor.
    pub is_command: bool,
    /// The modify index of each key, so that any change to a key changes the mark.
    indexes: Vec<u64>,
}

impl Store {
    /// Starts one watch of all control keys, which later calls of `watch_control` share. It lasts as long as the
    /// runtime.
    pub fn share_control_watch(&mut self) -> ControlWatch {
        let (sender, control_watch) = watch::channel(None);
        let folder = format!("{}/control/", self.prefix);
        let mut watch = self.consul.watch_pairs(&folder);
        let shared = SharedControl { all: control_watch.clone(), by_target: Arc::default() };
        self.shared_control = Some(shared.clone());
        tokio::spawn(async move {
            while let Some(reply) = watch.next().await {
                let marks = reply.map(|pairs| marks(&folder, pairs)).map_err(StoreError::from);
                shared.pass_on(&marks);
                sender.send_replace(Some(marks));
            }
        });
        control_watch
    }
}

/// Turns the name that a target has in its Consul keys back into its `Key`.
pub fn key_of(name: &str) -> Option<Key> {
    let parts = name.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
    parts.collect::<Vec<String>>().try_into().ok()
}

impl SharedControl {
    /// Yields at once, and whenever this target's keys have changed or cannot be seen.
    pub(super) fn changes(&self, name: &str) -> BoxStream<'static, Result<(), StoreError>> {
        let latest = || self.all.borrow().as_ref().map(|marks| mark_of(marks, name));
        let receiver =
            self.by_target().entry(name.into()).or_insert_with(|| watch::Sender::new(latest())).subscribe();
        WatchStream::new(receiver).filter_map(|mark| ready(mark.map(|mark| mark.map(drop)))).boxed()
    }

    /// Wakes only the targets whose mark has changed, and forgets those that nobody follows any more.
    fn pass_on(&self, marks: &Result<Marks, StoreError>) {
        self.by_target().retain(|name, sender| {
            sender.send_if_modified(|known| {
                let is_same = matches!((&*known, marks), (Some(Ok(mark)), Ok(marks)) if mark.as_ref() == marks.get(name));
                if !is_same {
                    *known = Some(mark_of(marks, name));
                }
                !is_same
            });
            !sender.is_closed()
        });
    }

    fn by_target(&self) -> MutexGuard<'_, ByTarget> {
        self.by_target.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn mark_of(marks: &Result<Marks, StoreError>, name: &str) -> Result<Option<Mark>, StoreError> {
    marks.as_ref().map(|marks| marks.get(name).cloned()).map_err(StoreError::clone)
}

fn marks(folder: &str, pairs: Vec<Pair>) -> Marks {
    let mut marks: BTreeMap<String, Mark> = BTreeMap::new();
    let mut commands: BTreeMap<String, bool> = BTreeMap::new();
    for pair in pairs {
        if let Some((name, leaf)) = pair.key.strip_prefix(folder).and_then(|rest| rest.rsplit_once('/')) {
            let mark = marks.entry(name.into()).or_default();
            mark.indexes.push(pair.modify_index);
            if let Some(session) = pair.session.clone().filter(|_| leaf == "lock") {
                let is_command = || !decode::<Holder>(&pair).is_ok_and(|holder| holder.is_supervisor());
                mark.is_command = *commands.entry(session.clone()).or_insert_with(is_command);
                mark.session = Some(session);
            }
        }
    }
    Arc::new(marks)
}

#[test]
fn a_change_wakes_only_its_own_target_and_an_error_wakes_all() {
    use futures::FutureExt;
    let marks =
        |index: u64| Ok(Arc::new([("a".into(), Mark { indexes: vec![index], ..Mark::default() })].into()));
    let shared = SharedControl { all: watch::channel(Some(marks(1))).1, by_target: Arc::default() };
    let mut streams = ["a", "b"].map(|name| shared.changes(name));
    let mut woken = || streams.each_mut().map(|stream| Some(stream.next().now_or_never()??.is_ok()));
    assert_eq!(woken(), [Some(true), Some(true)]);
    for (next, expected) in [
        (marks(1), [None, None]),
        (marks(2), [Some(true), None]),
        (Err(StoreError::silent()), [Some(false), Some(false)]),
        (marks(2), [Some(true), Some(true)]),
    ] {
        shared.pass_on(&next);
        assert_eq!(woken(), expected);
    }
    drop(streams);
    shared.pass_on(&marks(2));
    assert!(shared.by_target().is_empty());
}

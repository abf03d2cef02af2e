//! One watch on every target's lock and overrides, for a process that gates many.

use std::{collections::BTreeMap, future::ready, sync::Arc};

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
        tokio::spawn(async move {
            while let Some(reply) = watch.next().await {
                sender.send_replace(Some(reply.map(|pairs| marks(&folder, pairs)).map_err(StoreError::from)));
            }
        });
        self.control_watch.insert(control_watch).clone()
    }
}

/// Turns the name that a target has in its Consul keys back into its `Key`.
pub fn key_of(name: &str) -> Option<Key> {
    let parts = name.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
    parts.collect::<Vec<String>>().try_into().ok()
}

/// Yields at once, and whenever this target's keys have changed or cannot be seen.
pub(super) fn changes(
    control_watch: &ControlWatch,
    name: String,
) -> BoxStream<'static, Result<(), StoreError>> {
    let mut last: Option<Option<Mark>> = None;
    let changes = WatchStream::new(control_watch.clone()).filter_map(move |sight| {
        ready(match sight {
            Some(Ok(marks)) => {
                let mark = marks.get(&name).cloned();
                (last.replace(mark.clone()) != Some(mark)).then_some(Ok(()))
            }
            Some(Err(error)) => {
                last = None;
                Some(Err(error))
            }
            None => None,
        })
    });
    changes.boxed()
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

//! Keeping a lock: answering knocks, taking it again when it is lost, and passing on overrides.

use std::time::Duration;

use futures::StreamExt;
use tokio::{sync::watch, task::JoinHandle, time::sleep};

use super::{StoreError, TargetKeys, lock::Control};
use crate::model::{Holder, Overrides};

const RETRY: Duration = Duration::from_millis(500);

pub struct Lease {
    pub news: watch::Receiver<News>,
    task: JoinHandle<()>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct News {
    pub grip: Grip,
    /// The session that last held it.
    pub session: String,
    /// Counts the times it was taken again. Someone else may have gated in between.
    pub term: u64,
    pub overrides: Overrides,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grip {
    Held,
    /// It is lost or cannot be seen, for this cause.
    Unsure(String),
    Displaced(Holder),
}

impl Lease {
    pub(super) fn keep(keys: &TargetKeys, us: &Holder, session: String) -> Self {
        let (sender, news) =
            watch::channel(News { grip: Grip::Held, session, term: 0, overrides: Overrides::default() });
        Self { news, task: tokio::spawn(keep(keys.clone(), us.clone(), sender)) }
    }

    pub fn session(&self) -> String {
        self.news.borrow().session.clone()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn keep(keys: TargetKeys, us: Holder, sender: watch::Sender<News>) {
    let (mut watch, mut is_pending) = (keys.watch_control(), false);
    while !matches!(sender.borrow().grip, Grip::Displaced(_)) {
        let sight = tokio::select! {
            Some(sight) = watch.next() => sight,
            () = sleep(RETRY), if is_pending => Box::pin(keys.control()).await,
        };
        let mut news = sender.borrow().clone();
        // A shared watch does not repeat a look that failed.
        let looks_again = keys
            .store
            .control_watch
            .as_ref()
            .is_some_and(|control_watch| matches!(*control_watch.borrow(), Some(Ok(_))));
        is_pending = sight.as_ref().map_or(looks_again, |control| control.lock.is_none());
        let result = match sight {
            Ok(control) => Box::pin(tend(&keys, &us, control, &mut news, &sender)).await,
            Err(error) => Err(error),
        };
        news.grip = result.unwrap_or_else(|error| Grip::Unsure(error.to_string()));
        sender.send_if_modified(|old| std::mem::replace(old, news) != *old);
    }
}

async fn tend(
    keys: &TargetKeys,
    us: &Holder,
    control: Control,
    news: &mut News,
    sender: &watch::Sender<News>,
) -> Result<Grip, StoreError> {
    news.overrides = control.overrides.unwrap_or_default();
    match (control.lock, control.knock) {
        (Some(lock), _) if lock.session != news.session && lock.holder.since != us.since => {
            return Ok(Grip::Displaced(lock.holder));
        }
        // Taking it again worked, though its reply was lost.
        (Some(lock), _) if lock.session != news.session => {
            (news.session, news.term) = (lock.session, news.term + 1)
        }
        (Some(_), Some(answered)) => drop(keys.try_lock(&Holder { answered, ..us.clone() }, None).await?),
        (Some(_), None) => {}
        (None, _) => {
            sender.send_modify(|news| news.grip = Grip::Unsure(StoreError::LockLost.to_string()));
            news.session = keys.try_lock(us, None).await?.map_err(|_| StoreError::LockLost)?;
            news.term += 1;
        }
    }
    Ok(Grip::Held)
}

//! Runs a stack: its locks and records one at a time, and beside them the lifecycle of each job.

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::Gatekeeper;
use crate::{
    consul::store::{Store, TargetKeys},
    lifecycle::stack::{Command, Input, Request, Stack, Work},
    model::{Event, Holder, StackRecord, StoreError, Summary},
};

/// What a stack leaves to its caller. A job is given by its place in the request.
pub trait StackWork {
    /// In the Consul that the job is gated by.
    fn store(&self, job: usize) -> &Store;

    fn start(&self, job: usize, work: Work) -> BoxFuture<'_, Summary>;

    fn tell(&self, job: usize, event: Event);
}

impl Gatekeeper {
    /// Dropping it is safe at any point, as dying is.
    pub async fn apply(&self, request: Request, work: &dyn StackWork) -> Summary {
        let keys = |job: usize| {
            let mut key = request.jobs[job].key.clone();
            key[0] += ".stack";
            work.store(job).keys(&key).patient()
        };
        let holder = Holder { since: Timestamp::now(), ..self.identity.clone() };
        let (mut stack, origin, mut input) = (Stack::new(request.clone()), Instant::now(), Input::Start);
        let mut running: FuturesUnordered<BoxFuture<'_, Input>> = FuturesUnordered::new();
        loop {
            let (commands, wake) = stack.step(input, origin.elapsed());
            for command in commands {
                match command {
                    Command::Lock(job) => running.push(
                        lock(keys(job), &holder).map(move |result| Input::Recalled(job, result)).boxed(),
                    ),
                    Command::Recall(job) => {
                        let keys = keys(job);
                        running.push(
                            async move { Input::Recalled(job, keys.own_record().await.map(Ok)) }.boxed(),
                        );
                    }
                    Command::Store(job, record) => {
                        let keys = keys(job);
                        running.push(
                            async move { Input::Stored(job, keys.save_under_lock(&record).await) }.boxed(),
                        );
                    }
                    Command::Start(job, what) => running
                        .push(work.start(job, what).map(move |summary| Input::Ended(job, summary)).boxed()),
                    Command::Tell(Some(job), event) => work.tell(job, event),
                    Command::Tell(None, event) => (self.events)(event),
                    Command::LeaveBehind(what) => self.leave_behind(what),
                    Command::Finish(summary) => return summary,
                }
            }
            input = tokio::select! {
                Some(input) = running.next() => input,
                Some(()) = OptionFuture::from(wake.map(|wake| sleep_until(origin + wake))) => Input::Time,
            };
        }
    }
}

async fn lock(keys: TargetKeys, holder: &Holder) -> Result<Result<StackRecord, Holder>, StoreError> {
    // The first attempt can find that our session has ended, or the lock can be freed just after it.
    for _ in 0..3 {
        match keys.take_lock(holder, None).await {
            Ok(_) => return keys.own_record().await.map(Ok),
            Err(StoreError::LockLost) => {}
            Err(error) => return Err(error),
        }
        if let Some(lock) = keys.control().await?.lock {
            return Ok(Err(lock.holder));
        }
    }
    Err(StoreError::LockLost)
}

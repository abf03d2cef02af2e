//! Runs a stack: its locks and records one at a time, and beside them the lifecycle of each job.

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;

use super::{
    Gatekeeper,
    drive::{Started, Tasks, drive},
};
use crate::{
    consul::store::{Store, TargetKeys},
    lifecycle::stack::{Command, Input, Request, Stack, Work},
    model::{Event, Holder, StackRecord, StoreError, Summary},
};

/// What a stack leaves to its caller. A job is given by its place in the request.
pub trait StackWork {
    /// The store in the Consul that gates this job.
    fn store(&self, job: usize) -> &Store;

    fn start(&self, job: usize, work: Work) -> BoxFuture<'_, Summary>;

    fn tell(&self, job: usize, event: Event);
}

impl Gatekeeper {
    /// Runs a stack to its end. The future can be dropped at any point, just as the process can die at any point.
    pub async fn apply(&self, request: Request, work: &dyn StackWork) -> Summary {
        let keys = |job: usize| {
            let mut key = request.jobs[job].key.clone();
            key[0] += ".stack";
            work.store(job).keys(&key).patient()
        };
        let holder = Holder { since: Timestamp::now(), ..self.identity.clone() };
        let start = |command: Command| {
            match command {
                Command::Lock(job) => {
                    return Started::Task(
                        lock(keys(job), &holder).map(move |result| Input::Recalled(job, result)).boxed(),
                    );
                }
                Command::Recall(job) => {
                    let keys = keys(job);
                    return Started::Task(
                        async move { Input::Recalled(job, keys.own_record().await.map(Ok)) }.boxed(),
                    );
                }
                Command::Store(job, record) => {
                    let keys = keys(job);
                    return Started::Task(
                        async move { Input::Stored(job, keys.save_under_lock(&record).await) }.boxed(),
                    );
                }
                Command::Start(job, what) => {
                    return Started::Task(
                        work.start(job, what).map(move |summary| Input::Ended(job, summary)).boxed(),
                    );
                }
                Command::Tell(Some(job), event) => work.tell(job, event),
                Command::Tell(None, event) => (self.events)(event),
                Command::LeaveBehind(what) => self.leave_behind(what),
                Command::Finish(summary) => return Started::Finished(summary.into()),
            }
            Started::Done
        };
        drive(Stack::new(request.clone()), &mut Tasks::new(start)).await
    }
}

async fn lock(keys: TargetKeys, holder: &Holder) -> Result<Result<StackRecord, Holder>, StoreError> {
    // An attempt can fail with nobody holding the lock: the session may have ended, or the lock been freed just after.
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

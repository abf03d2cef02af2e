//! The requests behind each call and write of a lifecycle.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture, join_all},
};
use tokio::time::timeout;

use super::{
    Executor,
    watches::{Attachment, read_once, read_queries},
};
use crate::{
    consul::store::TargetKeys,
    http::urgently,
    lifecycle::{Call, LockWrite, Reply, Stored, Write},
    model::{Blind, Error, InstanceId, Observation, StoreError},
    platform::Target,
};

/// The reply to a call, and the target if the call has read it anew.
pub type Answer = (Reply, Option<Arc<dyn Target>>);

impl Executor {
    pub(super) fn answer(&self, call: Call, keys: TargetKeys) -> BoxFuture<'static, Answer> {
        let consul = self.keeper.store.consul.clone();
        let target = self.target.clone().ok_or_else(|| Error::usage("there is no such target"));
        let change = self.change.clone().ok_or_else(|| Error::usage("there is nothing to submit"));
        let reply: BoxFuture<'static, Reply> = match call {
            Call::Look { identify, awaits_rollout } => {
                let locator = self.locator.clone();
                return Box::pin(async move {
                    match locator.look(identify, awaits_rollout).await {
                        Ok((state, target)) => (Reply::Looked(Ok(state.into())), Some(target)),
                        Err(error) => (Reply::Looked(Err(error)), None),
                    }
                });
            }
            Call::Prove { queries, writes } => Box::pin(async move {
                let may_write = async { if writes { target?.prove_writable().await } else { Ok(()) } };
                Reply::Proved(tokio::try_join!(may_write, consul.prove_readable(&queries)).map(drop))
            }),
            Call::Recall(limit) => {
                Box::pin(async move { Reply::Recalled(recall(&keys.patient(), limit).await.into()) })
            }
            Call::Read(instances, policy) => Box::pin(async move {
                Reply::Read(match target {
                    Ok(target) => {
                        read_once(&Attachment::new(target, instances), &consul, policy.as_ref()).await
                    }
                    Err(error) => {
                        Observation { platform: Some(Err(Blind(error.message))), ..Observation::default() }
                    }
                })
            }),
            Call::Confirm(queries, fence) => {
                let attachment = self.attachment.clone();
                Box::pin(urgently(async move {
                    let platform = OptionFuture::from(attachment.as_deref().map(Attachment::read));
                    let fence =
                        OptionFuture::from(fence.map(|(record, session)| write(keys, record, session)));
                    let (platform, catalog, fence) =
                        tokio::join!(platform, read_queries(&consul, queries), fence);
                    Reply::Confirmed(
                        Observation { platform, catalog, standby: None },
                        fence.unwrap_or(Ok(())),
                    )
                }))
            }
            Call::Forecast(None, temporary) => {
                async move { change?.forecast(&temporary).await }.map(Reply::Forecast).boxed()
            }
            Call::Forecast(Some(version), temporary) => {
                async move { target?.forecast(version, &temporary).await }.map(Reply::Forecast).boxed()
            }
            Call::ForecastMove(nodes, temporary) => {
                async move { target?.forecast_move(&nodes, &temporary).await }.map(Reply::Forecast).boxed()
            }
            Call::Zones(attribute) => {
                async move { target?.zones(&attribute).await }.map(Reply::Zones).boxed()
            }
            Call::Submit { temporary, follows_delay_step } => {
                async move { change?.submit(&temporary, follows_delay_step).await }
                    .map(Reply::Submitted)
                    .boxed()
            }
            Call::Apply(command) => {
                urgently(async move { target?.apply(&command).await }).map(Reply::Applied).boxed()
            }
            Call::Tails(ids, lines) => Box::pin(async move {
                let tail = |id: &InstanceId| {
                    let (target, id) = (target.as_ref().ok(), id.clone());
                    async move { Some((id.clone(), target?.stderr_tail(&id, lines).await?)) }
                };
                Reply::Tails(join_all(ids.iter().map(tail)).await.into_iter().flatten().collect())
            }),
            Call::AddOverride(rollout, done, limit) => Box::pin(async move {
                Reply::OverrideStored(within(limit, keys.add_override(&rollout, &done)).await)
            }),
            Call::WithdrawOverride(rollout, done, limit) => Box::pin(async move {
                Reply::OverrideStored(within(limit, keys.withdraw_override(&rollout, &done)).await)
            }),
            Call::SwapWatch(known, watch) => {
                Box::pin(async move { Reply::WatchSwapped(keys.swap_watch(&known, watch).await) })
            }
        };
        reply.map(|reply| (reply, None)).boxed()
    }
}

pub async fn recall(keys: &TargetKeys, limit: Duration) -> Stored {
    let (record, progress, control, freezes) = tokio::join!(
        within(limit, keys.record()),
        within(limit, keys.progress()),
        within(limit, keys.control()),
        within(limit, keys.freezes())
    );
    Stored { record, progress, control, freezes }
}

pub async fn write_lock(keys: TargetKeys, write: LockWrite) -> Result<String, StoreError> {
    match write {
        LockWrite::Take { holder, displacing, limit } => {
            within(limit, keys.patient().take_lock(&holder, displacing)).await
        }
        LockWrite::Rewrite(holder, session) => {
            urgently(keys.rewrite_lock(&holder, &session)).await.map(|()| session)
        }
        LockWrite::Knock(holder) => keys.patient().knock(&holder.who).await.map(|()| String::new()),
    }
}

/// Makes a lifecycle's write. A progress is encoded at once, so that no copy of it is kept while the request queues.
pub fn write(keys: TargetKeys, write: Write, session: String) -> BoxFuture<'static, Result<(), StoreError>> {
    let steps = match write {
        Write::Nothing => Vec::new(),
        Write::Record(record) => vec![keys.set_record(&record)],
        Write::Progress(progress) => vec![keys.set_progress(&progress)],
        Write::History(progress) => return Box::pin(async move { keys.archive(&progress, &session).await }),
        Write::MissingHistory(progress) => {
            return Box::pin(async move { keys.archive_if_missing(&progress, &session).await });
        }
        Write::Override(rollout, done) => {
            return Box::pin(async move { keys.add_override(&rollout, &done).await });
        }
    };
    Box::pin(async move { keys.write(steps, Some(&session)).await })
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(StoreError::silent()))
}

//! Carries out the commands of one lifecycle: its calls, writes, hooks and watches.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::{BoxStream, FuturesUnordered},
};
use tokio::time::sleep;

use super::{
    Gatekeeper,
    calls::Answer,
    drive::{Host, drive},
    watches::{Attachment, Watches},
};
use crate::{
    consul::store::TargetKeys,
    lifecycle::{Command, Conduct, Goal, Input, Lifecycle, Reply},
    model::{Control, Event, Key, PlatformCommand, Result, Secrets, Settings, StoreError, Summary},
    platform::{Locator, Submitter, Target},
};

/// How often a command tries for the lock on the instances outside its rollout.
const OUTSIDE_RETRY: Duration = Duration::from_secs(5);

pub struct Executor {
    pub(super) keeper: Gatekeeper,
    pub(super) locator: Arc<dyn Locator>,
    /// What `Call::Submit` submits.
    pub(super) change: Option<Arc<dyn Submitter>>,
    /// The target as the latest `Call::Look` found it.
    pub(super) target: Option<Arc<dyn Target>>,
    pub(super) attachment: Option<Arc<Attachment>>,
    /// The keys whose lock this executor has tried to take.
    pub locked: Option<TargetKeys>,
    key: Key,
    call: Option<BoxFuture<'static, Answer>>,
    writes: FuturesUnordered<BoxFuture<'static, Input>>,
    /// Hooks, measurements and other background work. They are cancelled when the watches stop.
    hooks: FuturesUnordered<BoxFuture<'static, Input>>,
    control: Option<BoxStream<'static, Result<Control, StoreError>>>,
    watches: Watches,
}

impl Executor {
    pub fn new(keeper: Gatekeeper, locator: Arc<dyn Locator>) -> Self {
        Self {
            keeper,
            locator,
            change: None,
            target: None,
            attachment: None,
            locked: None,
            key: Key::default(),
            call: None,
            writes: FuturesUnordered::new(),
            hooks: FuturesUnordered::new(),
            control: None,
            watches: Watches::default(),
        }
    }

    pub fn submitting(self, change: Arc<dyn Submitter>) -> Self {
        Self { change: Some(change), ..self }
    }

    /// Runs a lifecycle to its end. The future can be dropped at any point, just as the process can die at any point.
    pub async fn run(&mut self, goal: Goal, conduct: Conduct) -> Result<Summary> {
        drive(Lifecycle::new(self.keeper.request(goal, conduct)), self).await
    }

    /// Gives up the lock, for a process that goes on. If that fails, the lock is freed when the session ends.
    pub async fn unlock(self) {
        if let Some(keys) = self.locked {
            let _ = keys.patient().unlock().await;
        }
    }

    /// Gates the target's instances that are not part of the rollout, in a second lifecycle. The future never ends. It
    /// reports only the instances that it lets through, since the rollout's own lifecycle reports any trouble that both
    /// have.
    fn gate_outside_rollout(&self, settings: Settings) -> BoxFuture<'static, Input> {
        let (loud, locator) = (self.keeper.clone(), self.locator.clone());
        let events = Arc::new(move |event: Event| {
            if let Event::Released(ids, _) = event {
                ids.iter().for_each(|id| {
                    loud.note(format!("{id} is good and not part of the rollout, so it was let through"))
                });
            }
        });
        let quiet = Gatekeeper {
            events,
            settings,
            identity: self.keeper.identity.clone(),
            ..Gatekeeper::new(self.keeper.store.clone(), self.keeper.secrets.clone())
        };
        Box::pin(async move {
            loop {
                let _ = Self::new(quiet.clone(), locator.clone())
                    .run(Goal::OutsideRollout, Conduct::COMMAND)
                    .await;
                sleep(OUTSIDE_RETRY).await;
            }
        })
    }
}

impl Host<Input, Command> for Executor {
    type Output = Result<Summary>;

    /// The watches come before a reply, so that a confirming read is compared with the latest that they show.
    async fn next(&mut self) -> Input {
        let mut input = tokio::select! {
            biased;
            Some(Some(control)) = OptionFuture::from(self.control.as_mut().map(StreamExt::next)) => Input::Control(control),
            input = self.watches.next() => input,
            Some((reply, target)) = OptionFuture::from(self.call.as_mut()) => {
                self.call = None;
                self.target = target.or(self.target.take());
                Input::Reply(reply)
            }
            Some(input) = self.writes.next() => input,
            Some(input) = self.hooks.next() => input,
        };
        hide_secrets(&mut input, &self.keeper.secrets);
        input
    }

    fn start(&mut self, command: Command) -> Option<Result<Summary>> {
        let keys = || self.keeper.store.keys(&self.key);
        match command {
            Command::UseKey(key) => self.key = key,
            Command::Call(call) => self.call = Some(self.answer(call, keys())),
            Command::Lock(write) => {
                self.writes.push(super::calls::write_lock(keys(), write).map(Input::Locked).boxed());
                self.locked = Some(keys());
            }
            Command::Write(write, session) => {
                self.writes.push(super::calls::write(keys(), write, session).map(Input::Written).boxed());
            }
            Command::WatchControl => self.control = Some(keys().watch_control()),
            Command::Watch(instances) => {
                self.attachment = self.target.clone().map(|target| Attachment::new(target, instances));
                self.watches = Watches::start(self.attachment.clone());
            }
            Command::WatchAgain => self.watches.start_again(self.attachment.clone()),
            Command::Await(awaited) => self.watches.set_awaited(awaited),
            Command::WatchCatalog(queries) => self.watches.follow(&self.keeper.store.consul, &queries),
            Command::RunHook(group, batch, name) => {
                let run = self.keeper.before_release.as_ref().map(|hooks| (hooks.run)(batch, name));
                self.hooks.extend(run.map(|run| run.map(|result| Input::Hook(group, result)).boxed()));
            }
            Command::Measure(queries) => {
                self.hooks.push(self.keeper.measure(queries).map(Input::Measured).boxed())
            }
            Command::GateOutsideRollout(settings) => self.hooks.push(self.gate_outside_rollout(settings)),
            Command::Explain(reasons) => self.hooks.extend(self.target.clone().map(|target| {
                async move { target.apply(&PlatformCommand::Explain(reasons)).await }
                    .map(|_| Input::Time)
                    .boxed()
            })),
            Command::StopWatching => (self.watches, self.hooks) = Default::default(),
            Command::Tell(event) => (self.keeper.events)(event),
            Command::LeaveBehind(what) => self.keeper.leave_behind(what),
            Command::Finish(result) => {
                (self.watches, self.hooks, self.writes, self.call, self.control) = Default::default();
                return Some(result);
            }
        }
        None
    }
}

fn hide_secrets(input: &mut Input, secrets: &Secrets) {
    match input {
        Input::Platform(Ok(snapshot)) => snapshot.hide_secrets(secrets),
        Input::Catalog(_, Ok(entries)) => entries.hide_secrets(secrets),
        Input::Reply(Reply::Read(seen) | Reply::Confirmed(seen, _)) => seen.hide_secrets(secrets),
        Input::Hook(_, Err(output)) => *output = secrets.hide(output),
        _ => {}
    }
}

//! The loop that runs every routine: it starts each command that the routine gives, and feeds it whatever comes back.

use futures::{
    StreamExt,
    future::{BoxFuture, OptionFuture, pending},
    stream::FuturesUnordered,
};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::pulse::FrozenTime;
use crate::{
    lifecycle::{Now, Routine, Turn},
    model::Summary,
};

/// Carries out the commands of one kind of routine.
pub trait Host<I, C> {
    type Output;

    /// Starts a command. Returns the routine's result if the command is the one that ends the routine.
    fn start(&mut self, command: C) -> Option<Self::Output>;

    /// Waits for the next input. The future may be dropped before it is ready, and must then lose no input.
    async fn next(&mut self) -> I;
}

/// Runs a routine to its end. The routine is given `I::default()` when only time has passed. This future may be dropped
/// at any point, since a routine must survive the death of its process anyway.
pub async fn drive<I: Default, C, H: Host<I, C>>(mut routine: Routine<I, C>, host: &mut H) -> H::Output {
    let (origin, mut input) = (Instant::now(), I::default());
    let mut frozen = FrozenTime::from_now_on();
    loop {
        let now = Instant::now();
        let now = Now { moment: now - origin, time: Timestamp::now(), frozen: frozen.take(now) };
        let Turn { commands, wake } = routine.step(input, now);
        if let Some(result) = commands.into_iter().find_map(|command| host.start(command)) {
            return result;
        }
        let wake = wake.and_then(|wake| origin.checked_add(wake));
        input = tokio::select! {
            biased;
            input = host.next() => input,
            Some(()) = OptionFuture::from(wake.map(sleep_until)) => I::default(),
            Some(()) = frozen.thawed() => I::default(),
        };
    }
}

/// What has come of starting a command.
pub enum Started<'a, I> {
    Task(BoxFuture<'a, I>),
    Done,
    Finished(Box<Summary>),
}

/// A host whose commands all run side by side, each to its end.
pub struct Tasks<'a, I, F> {
    start: F,
    running: FuturesUnordered<BoxFuture<'a, I>>,
}

impl<I, F> Tasks<'_, I, F> {
    pub fn new(start: F) -> Self {
        Self { start, running: FuturesUnordered::new() }
    }
}

impl<'a, I, C, F: FnMut(C) -> Started<'a, I>> Host<I, C> for Tasks<'a, I, F> {
    type Output = Summary;

    fn start(&mut self, command: C) -> Option<Summary> {
        match (self.start)(command) {
            Started::Task(task) => self.running.push(task),
            Started::Done => {}
            Started::Finished(summary) => return Some(*summary),
        }
        None
    }

    async fn next(&mut self) -> I {
        match self.running.next().await {
            Some(input) => input,
            None => pending().await,
        }
    }
}

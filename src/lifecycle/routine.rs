//! Runs an `async` function without a runtime: one input and the time go in, and commands come out.
//!
//! The function can only await its next input. So it reads from top to bottom, yet does no I/O and reads no clock, and
//! the simulation can run it as the executor does.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
    time::Duration,
};

use jiff::Timestamp;

use crate::model::Moment;

/// A function that takes the value out of this kind of reply.
macro_rules! reply_of {
    ($kind:path) => {
        |reply| if let $kind(value) = reply { Some(value) } else { None }
    };
}
pub(super) use reply_of;

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// All that is decided goes by this.
    pub moment: Moment,
    /// For the record.
    pub time: Timestamp,
    /// For how long the process has been frozen since the input before this one. See `Pulse`.
    pub frozen: Duration,
}

/// What has come of one input.
pub struct Turn<C> {
    /// In the order in which to start them.
    pub commands: Vec<C>,
    /// When to tell it the time, if nothing else has come.
    pub wake: Option<Moment>,
}

/// It takes inputs of type `I`, and gives commands of type `C`.
pub struct Routine<I, C> {
    port: Port<I, C>,
    /// `None` once it has ended.
    work: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

/// All that the function has of the world.
pub struct Port<I, C>(Arc<Mutex<Exchange<I, C>>>);

struct Exchange<I, C> {
    now: Now,
    input: Option<I>,
    commands: Vec<C>,
    wake: Option<Moment>,
}

impl<I, C> Routine<I, C> {
    /// Nothing is run until the first input.
    pub(super) fn of<F: Future<Output = ()> + Send + 'static>(work: impl FnOnce(Port<I, C>) -> F) -> Self {
        let port = Port::default();
        Self { work: Some(Box::pin(work(port.clone()))), port }
    }

    pub fn step(&mut self, input: I, now: Now) -> Turn<C> {
        {
            let mut exchange = self.port.exchange();
            (exchange.now, exchange.input) = (now, Some(input));
        }
        self.work.take_if(|work| work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
        let mut exchange = self.port.exchange();
        Turn { commands: std::mem::take(&mut exchange.commands), wake: exchange.wake.take() }
    }
}

impl<I, C> Port<I, C> {
    pub(super) fn now(&self) -> Now {
        self.exchange().now
    }

    pub(super) fn send(&self, command: C) {
        self.exchange().commands.push(command);
    }

    /// Whether `time` has come. If it has not, an input comes when it does. `Moment::MAX` never comes.
    pub(super) fn has_come(&self, time: Moment) -> bool {
        let mut exchange = self.exchange();
        let has_come = time <= exchange.now.moment;
        if !has_come && time != Moment::MAX {
            exchange.wake = Some(exchange.wake.map_or(time, |wake| wake.min(time)));
        }
        has_come
    }

    pub(super) async fn next(&self) -> I {
        poll_fn(|_| self.exchange().input.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    fn exchange(&self) -> MutexGuard<'_, Exchange<I, C>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<I, C> Default for Port<I, C> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Exchange {
            now: Now::default(),
            input: None,
            commands: Vec::new(),
            wake: None,
        })))
    }
}

impl<I, C> Clone for Port<I, C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

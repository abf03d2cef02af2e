//! What ends a command from outside: a signal, or `--timeout`.

use std::{io, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, sleep},
};

use crate::model::{Error, Outcome, Result, span};

pub struct Limits {
    interrupt: Signal,
    terminate: Signal,
    start: Instant,
    timeout: Duration,
    was_signalled: bool,
}

/// The outcome of work that was cut short, and a phrase that says why.
pub type Stop = (Outcome, String);

impl Limits {
    pub fn start(timeout: Option<Duration>) -> Result<Self> {
        let listen = |kind: SignalKind| signal(kind).map_err(no_resources);
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            start: Instant::now(),
            timeout: timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(Duration::MAX),
            was_signalled: false,
        })
    }

    /// Runs `work` until it ends, `--timeout` passes or a signal comes. The work gets at least `grace`, even if the
    /// time is already up or a signal came earlier. A new signal ends it at once.
    pub async fn within<T>(&mut self, grace: Duration, work: impl Future<Output = T>) -> Result<T, Stop> {
        let left = if self.was_signalled {
            Duration::ZERO
        } else {
            self.timeout.saturating_sub(self.start.elapsed())
        };
        let outcome = tokio::select! {
            result = work => return Ok(result),
            () = sleep(left.max(grace)) => return Err((Outcome::TimedOut, format!("timed out after {}", span(self.timeout)))),
            _ = self.interrupt.recv() => Outcome::Interrupted,
            _ = self.terminate.recv() => Outcome::Terminated,
        };
        self.was_signalled = true;
        Err((outcome, outcome.to_string()))
    }

    pub fn was_signalled(&self) -> bool {
        self.was_signalled
    }
}

pub fn no_resources(error: io::Error) -> Error {
    Error::unavailable(format!("cannot start: {error}"))
        .hint("check this process's limits on files and threads")
}

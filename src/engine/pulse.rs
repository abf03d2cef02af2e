//! Keeps the one pulse of this process beating, and tells each routine for how long the process has been frozen.

use std::{sync::LazyLock, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::gate::Pulse;

/// The instant from which the pulse counts, and the pulse. Its task shares the thread on which the watches run, so it
/// stops whenever they do. Receivers are only woken after a freeze. The task ends with the runtime that first drives a
/// routine, so a process drives all of its routines in one runtime.
static PULSE: LazyLock<(Instant, watch::Receiver<Pulse>)> = LazyLock::new(|| {
    let (origin, (sender, receiver)) = (Instant::now(), watch::channel(Pulse::since(Duration::ZERO)));
    tokio::spawn(async move {
        loop {
            sleep(Pulse::INTERVAL).await;
            sender.send_if_modified(|pulse| pulse.beat(origin.elapsed()));
        }
    });
    (origin, receiver)
});

/// One routine's view of the pulse.
pub struct FrozenTime {
    pulse: watch::Receiver<Pulse>,
    /// The frozen time that `take` has handed out, or that came before the routine began.
    taken: Duration,
}

impl FrozenTime {
    pub fn from_now_on() -> Self {
        let mut time = Self { pulse: PULSE.1.clone(), taken: Duration::ZERO };
        time.take(Instant::now());
        time
    }

    /// For how long the process has been frozen since the last call.
    pub fn take(&mut self, now: Instant) -> Duration {
        let total = self.pulse.borrow_and_update().frozen_until(now - PULSE.0);
        total.saturating_sub(std::mem::replace(&mut self.taken, total))
    }

    /// Waits until the process runs again after a freeze. `None` if the runtime is shutting down.
    pub async fn thawed(&mut self) -> Option<()> {
        self.pulse.changed().await.ok()
    }
}

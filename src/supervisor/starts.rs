//! Lets a few gatekeepers start at a time.
//!
//! If all started together, their reads would take turns, and every soak would begin late and end at once.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, task::JoinSet, time::sleep};

const AT_ONCE: usize = 8;
/// The longest that one start may take a turn. A gatekeeper that waits for a slow server must not hold up those that do
/// not need that server.
const LONGEST_TURN: Duration = Duration::from_secs(1);

pub struct Starts(Arc<Semaphore>);

/// Permission for one gatekeeper to start. The turn ends when it is dropped, or after `LONGEST_TURN`.
pub struct Turn {
    _holder: JoinSet<()>,
}

impl Starts {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(AT_ONCE)))
    }

    pub async fn turn(&self) -> Turn {
        let (permit, mut holder) = (self.0.clone().acquire_owned().await, JoinSet::new());
        holder.spawn(async move {
            sleep(LONGEST_TURN).await;
            drop(permit);
        });
        Turn { _holder: holder }
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_passes_on_when_it_ends_or_takes_too_long() {
    let (starts, begun) = (Starts::new(), tokio::time::Instant::now());
    let mut turns = futures::future::join_all((0..AT_ONCE).map(|_| starts.turn())).await;
    turns.pop();
    turns.push(starts.turn().await);
    assert_eq!(begun.elapsed(), Duration::ZERO);
    starts.turn().await;
    assert_eq!(begun.elapsed(), LONGEST_TURN);
}

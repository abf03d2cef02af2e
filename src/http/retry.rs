//! Delays between attempts. This is the only file that may use the unmaintained `backoff` crate.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};
use tokio::time::{Instant, sleep};

use super::HttpError;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(3);
/// How long `patiently` keeps trying, which is long enough for a leader election.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long it keeps trying if it cannot connect. That usually means a wrong address, which should be reported
/// promptly.
const PATIENCE_UNREACHABLE: Duration = Duration::from_secs(2);

/// Growing delays with jitter, without end. It takes no room until something has failed.
#[derive(Default)]
pub struct Backoff(Option<Box<ExponentialBackoff>>);

impl Backoff {
    pub fn next_delay(&mut self) -> Duration {
        self.0.get_or_insert_with(|| growing_delays().into()).next_backoff().unwrap_or(LONGEST_DELAY)
    }

    pub fn reset(&mut self) {
        self.0 = None;
    }
}

fn growing_delays() -> ExponentialBackoff {
    let mut builder = ExponentialBackoffBuilder::new();
    builder.with_initial_interval(FIRST_DELAY).with_max_interval(LONGEST_DELAY).with_multiplier(2.0);
    // Jitter would keep a seeded simulation from replaying.
    #[cfg(test)]
    builder.with_randomization_factor(0.0);
    builder.with_max_elapsed_time(None).build()
}

/// Repeats an attempt, for a while, as long as it fails in a way that may pass.
pub async fn patiently<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, HttpError>
where
    F: Future<Output = Result<T, HttpError>>,
{
    let (start, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        match attempt().await {
            Err(error) if error.is_transient() && start.elapsed() < patience(&error) => {
                sleep(backoff.next_delay()).await;
            }
            result => return result,
        }
    }
}

fn patience(error: &HttpError) -> Duration {
    if error.is_unreachable() { PATIENCE_UNREACHABLE } else { PATIENCE }
}

//! Tells for how long a process has been frozen, as by SIGSTOP, a paused virtual machine or a lack of CPU.
//!
//! A frozen process sees nothing, so that time must not count towards a soak or a deadline. The process has one pulse,
//! which all of its rollouts go by.

use std::time::Duration;

use crate::model::Moment;

/// After a longer silence, a check may have failed and recovered unseen.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
pub struct Pulse {
    last_beat: Moment,
    /// The sum of the gaps between beats that were too long.
    frozen: Duration,
}

impl Pulse {
    /// How often a process that runs calls `beat`.
    pub const INTERVAL: Duration = Duration::from_millis(500);

    pub fn since(now: Moment) -> Self {
        Self { last_beat: now, frozen: Duration::ZERO }
    }

    /// Returns whether the process has been frozen since the last beat.
    pub fn beat(&mut self, now: Moment) -> bool {
        let before = self.frozen;
        *self = Self { last_beat: now, frozen: self.frozen_until(now) };
        self.frozen > before
    }

    /// All the time for which the process has been frozen so far. A beat that is overdue counts already, since after a
    /// freeze a rollout may get its turn before the beat does.
    pub fn frozen_until(&self, now: Moment) -> Duration {
        let silence = now.saturating_sub(self.last_beat);
        self.frozen + if silence > LONGEST_SILENCE { silence } else { Duration::ZERO }
    }
}

//! Asks Prometheus for the analysis's series, again and again.

use std::time::Duration;

use super::Gating;
use crate::{
    analysis::HISTORY,
    lifecycle::{Command, context::Context},
    model::{Moment, Readings, Result},
};

/// A slow Prometheus is asked less often.
const PAUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));
/// For samples that reach Prometheus late.
const OVERLAP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Measuring {
    asked: Option<Moment>,
    next: Moment,
    /// When the last readings that the gate has taken in were asked for.
    covered: Option<Moment>,
}

impl Context {
    pub(super) fn measure(&mut self, Gating { policy, measuring, seen, .. }: &mut Gating) {
        let Some(analysis) = policy.analysis.as_ref().filter(|_| seen.is_whole(policy)) else { return };
        if measuring.asked.is_none() && self.has_come(measuring.next) {
            let now = *measuring.asked.insert(self.now.moment);
            let window = measuring.covered.map_or(HISTORY, |covered| (now - covered + OVERLAP).min(HISTORY));
            self.commands.push(Command::Measure(analysis.queries(window)));
        }
    }
}

impl Gating {
    pub fn measured(&mut self, readings: Result<Readings>, now: Moment) {
        let Some(asked) = self.measuring.asked.take() else { return };
        self.measuring.next = now + (5 * (now - asked)).clamp(PAUSE.0, PAUSE.1);
        if self.gate.measured(readings.map_err(|error| error.message), &self.seen, now) {
            self.measuring.covered = Some(asked);
        }
    }
}

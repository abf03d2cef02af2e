//! Asks Prometheus for the analysis's series, again and again.

use std::time::Duration;

use crate::{
    analysis::HISTORY,
    gate::Gate,
    lifecycle::{case::Case, messages::Command},
    model::{Moment, Observation, Policy, Readings, Result},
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

impl Measuring {
    pub fn ask(&mut self, case: &Case, policy: &Policy, seen: &Observation) {
        let Some(analysis) = policy.analysis.as_ref().filter(|_| seen.is_whole(policy)) else { return };
        if self.asked.is_none() && case.port.has_come(self.next) {
            let now = *self.asked.insert(case.now().moment);
            let window = self.covered.map_or(HISTORY, |covered| (now - covered + OVERLAP).min(HISTORY));
            case.port.send(Command::Measure(analysis.queries(window)));
        }
    }

    pub fn answered(&mut self, gate: &mut Gate, readings: Result<Readings>, seen: &Observation, now: Moment) {
        let Some(asked) = self.asked.take() else { return };
        self.next = now + (5 * (now - asked)).clamp(PAUSE.0, PAUSE.1);
        if gate.measured(readings.map_err(|error| error.message), seen, now) {
            self.covered = Some(asked);
        }
    }
}

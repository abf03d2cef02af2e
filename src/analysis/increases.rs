//! The increases of a counter between scrapes, which can be consumed up to any time. Times are in seconds on
//! Prometheus' clock.
//!
//! The benchmark includes this file, so it uses nothing else of the crate.

use std::collections::VecDeque;

#[derive(Clone, Debug, Default)]
pub struct Increases(VecDeque<Increase>);

#[derive(Clone, Copy, Debug)]
struct Increase {
    from: f64,
    to: f64,
    amount: f64,
}

impl Increases {
    pub fn push(&mut self, from: f64, to: f64, amount: f64) {
        self.0.push_back(Increase { from, to, amount });
    }

    /// Removes and returns the increase up to `time`. Instances are not scraped at the same moments, so an increase is
    /// taken to be spread evenly between its two scrapes.
    pub fn take_until(&mut self, time: f64) -> f64 {
        let mut taken = 0.0;
        while let Some(whole) = self.0.pop_front_if(|increase| increase.to <= time) {
            taken += whole.amount;
        }
        if let Some(rest) = self.0.front_mut().filter(|rest| rest.from < time) {
            let part = rest.amount * (time - rest.from) / (rest.to - rest.from);
            (rest.from, rest.amount) = (time, rest.amount - part);
            taken += part;
        }
        taken
    }
}

//! Growing delays between attempts.

use std::time::Duration;

use crate::model::Moment;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Retry {
    delay: Duration,
    pub not_before: Moment,
}

impl Retry {
    pub fn failed(&mut self, now: Moment) {
        self.delay = (self.delay * 2).clamp(FIRST, LONGEST);
        self.not_before = now + self.delay;
    }

    pub fn succeeded(&mut self) {
        *self = Self::default();
    }
}

//! The rule said a second time, as simply as possible and with none of the gate's code. Times are in
//! milliseconds.

pub struct Oracle {
    pub soak: u64,
    /// For each started instance, since when it has been seen to be good without a break.
    since: Vec<Option<u64>>,
}

impl Oracle {
    pub fn new(soak: u64) -> Self {
        Self { soak, since: Vec::new() }
    }

    /// `good` says of each started instance whether it is good and can be seen to be.
    pub fn look(&mut self, now: u64, good: &[bool]) {
        self.since.resize(good.len(), None);
        for (since, good) in self.since.iter_mut().zip(good) {
            *since = if *good { since.or(Some(now)) } else { None };
        }
    }

    pub fn interrupt(&mut self, instance: usize) {
        self.since.get_mut(instance).map(Option::take);
    }

    /// When the batch must be released, if nothing changes: once every instance so far has soaked.
    pub fn due(&self) -> Option<u64> {
        self.since.iter().try_fold(0, |due, since| Some(due.max((*since)? + self.soak)))
    }
}

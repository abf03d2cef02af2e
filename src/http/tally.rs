//! How many requests of this process have failed, for each kind of server.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

static FAILURES: Mutex<BTreeMap<&'static str, u64>> = Mutex::new(BTreeMap::new());

pub fn count_failure(server: &'static str) {
    *FAILURES.lock().unwrap_or_else(PoisonError::into_inner).entry(server).or_default() += 1;
}

pub fn failures() -> BTreeMap<&'static str, u64> {
    FAILURES.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

//! Whether an instance's series have the labels that tell its failures from its other requests. Without them every
//! request counts the same way, so that a version that fails them all looks like one that fails none.

use std::collections::BTreeSet;

use crate::model::{Rate, Series, promql::Matcher};

/// Those of `Rate::telling_matchers` whose label none of these series has.
pub fn unmatched<'a>(rate: &'a Rate, series: &[&Series]) -> impl Iterator<Item = &'a Matcher> {
    let is_missing = |matcher: &&Matcher| series.iter().all(|one| !one.labels.contains_key(&matcher.label));
    rate.telling_matchers.iter().filter(is_missing)
}

/// The labels that some of these series have and others lack, as with one that is set only for an error.
pub fn optional<'a>(rate: &'a Rate, series: &[&Series]) -> impl Iterator<Item = &'a String> {
    let labels = rate.telling_matchers.iter().map(|matcher| &matcher.label);
    labels.filter(|label| {
        let with_label = series.iter().filter(|one| one.labels.contains_key(*label)).count();
        (1..series.len()).contains(&with_label)
    })
}

pub fn names(series: &[&Series]) -> Vec<String> {
    let all: BTreeSet<&String> = series.iter().flat_map(|one| one.labels.keys()).collect();
    all.into_iter().filter(|name| *name != "__name__").cloned().collect()
}

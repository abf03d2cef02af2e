//! Asks when the samples behind a limit's value were taken. The value itself does not tell, because Prometheus
//! stamps it with the time of the query, even if its samples are minutes old.

use std::time::Duration;

use super::{Series, promql::Selector};

/// The label that tells the parts of the reply apart. Its values contain a space, so that none of them is mistaken for
/// the name of an instance.
const ROLE: &str = "sluicegate_role";
const CLOCK: &str = "the clock";
const SCRAPE: &str = "a scrape";
const SAMPLE: &str = "a sample of selector ";

/// What one series of the reply stands for. Its value is a time on Prometheus' clock, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The time that queries are evaluated at. VictoriaMetrics keeps that 30 s behind the time of its reply.
    Clock,
    /// The latest sample of a series that the selector with this number finds.
    Sample(usize),
    /// The latest successful scrape of a target that is in the same scrape job as such a series.
    Scrape,
}

/// Keeps the selectors that read the present. A selector with a larger offset than the others, or with a fixed time, is
/// only there to compare with the past.
pub fn of_the_present(mut selectors: Vec<Selector>) -> Vec<Selector> {
    selectors.retain(|selector| !selector.is_pinned);
    let nearest = selectors.iter().map(|selector| selector.offset).min();
    selectors.retain(|selector| Some(selector.offset) == nearest);
    selectors
}

pub fn query(selectors: &[Selector]) -> String {
    let shifted = |text: &str, offset: Duration| match offset.as_millis() {
        0 => text.to_owned(),
        offset => format!("{text} offset {offset}ms"),
    };
    let mut sources: Vec<String> = selectors.iter().map(|it| shifted(&it.text, it.offset)).collect();
    sources.sort();
    sources.dedup();
    let mut parts = vec![(Role::Clock, "vector(time())".to_owned())];
    // Without `and`, VictoriaMetrics would also list the series that have ended.
    let samples = sources.iter().map(|source| format!("timestamp({source}) and {source}"));
    parts.extend(samples.enumerate().map(|(number, query)| (Role::Sample(number), query)));
    if let Some(Selector { offset, .. }) = selectors.first() {
        let (up, any) = (shifted("up", *offset), sources.join(" or "));
        parts.push((Role::Scrape, format!("timestamp({up}) and {up} == 1 and on (job) ({any})")));
    }
    let labelled = |(role, query): (Role, String)| {
        let (label, value) = role.label();
        format!(r#"label_replace({query}, "{label}", "{value}", "{label}", ".*")"#)
    };
    Vec::from_iter(parts.into_iter().map(labelled)).join(" or ")
}

impl Role {
    pub fn of(series: &Series) -> Option<Self> {
        match series.labels.get(ROLE)?.as_str() {
            CLOCK => Some(Self::Clock),
            SCRAPE => Some(Self::Scrape),
            other => other.strip_prefix(SAMPLE)?.parse().ok().map(Self::Sample),
        }
    }

    pub fn label(self) -> (String, String) {
        let value = match self {
            Self::Clock => CLOCK.into(),
            Self::Scrape => SCRAPE.into(),
            Self::Sample(number) => format!("{SAMPLE}{number}"),
        };
        (ROLE.into(), value)
    }
}

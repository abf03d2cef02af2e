//! Prometheus metrics. Names and labels are only ever added, and only a target that is in trouble has a series of its own.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
};

use jiff::Timestamp;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    audit::{Class, Report},
    http::failures,
    model::{Event, InstanceId, InstanceState, View, plain},
    report::Count,
};

const WAITS: [f64; 11] = [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0];
const LAGS: [f64; 10] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

/// A family of metrics with one label.
type By<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    registry: Registry,
    series: Arc<Series>,
}

struct Series {
    rollouts: By<Counter>,
    gating: Gauge,
    held: Family<[(&'static str, String); 3], Gauge>,
    gone_bad: Family<[(&'static str, String); 2], Gauge>,
    versions_gone_bad: Counter,
    restart_wanted: Family<[(&'static str, String); 2], Gauge>,
    instances: By<Gauge>,
    time_to_register: Histogram,
    time_to_pass: Histogram,
    release_lag: Histogram,
    overrides: By<Counter>,
    upstream_errors: By<Counter>,
    upstream_up: By<Gauge>,
    audit_findings: By<Gauge>,
    audit_removals: Counter,
    audit_time: Gauge,
}

/// A target that has a series of its own for as long as something is wrong with it.
pub struct Trouble {
    pub target: String,
    pub namespace: String,
    pub kind: TroubleKind,
    pub since: Timestamp,
}

pub enum TroubleKind {
    /// The rollout is held. The text is the reason in one word, which becomes a label.
    Held(String),
    GoneBad,
    RestartWanted,
}

/// Updates the metrics from one gatekeeper's events. Dropping it subtracts what it has added to the gauges.
pub struct Meter {
    series: Arc<Series>,
    is_gating: bool,
    /// For each instance, the state under which it is counted, and the furthest stage that it has reached.
    instances: BTreeMap<InstanceId, (InstanceState, Stage)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Started,
    Registered,
    Passed,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("sluicegate");
        let to = &mut registry;
        let series = Series {
            rollouts: add(
                to,
                "rollouts",
                "Rollouts that have ended, by outcome; each is counted by one replica",
                By::default(),
            ),
            gating: add(to, "rollouts_gating", "Rollouts that this supervisor is gating", Gauge::default()),
            held: add(
                to,
                "held_seconds",
                "How long each rollout on record has been held, whoever gates it",
                Family::default(),
            ),
            gone_bad: add(
                to,
                "gone_bad_seconds",
                "How long each watched version has been bad",
                Family::default(),
            ),
            versions_gone_bad: add(
                to,
                "versions_gone_bad",
                "Versions that went bad after their rollout; each is counted by one replica",
                Counter::default(),
            ),
            restart_wanted: add(
                to,
                "restart_wanted_seconds",
                "How long instances of each job have wanted a restart for a template's new value",
                Family::default(),
            ),
            instances: add(
                to,
                "instances",
                "Instances of the rollouts that this supervisor is gating, by state",
                By::default(),
            ),
            time_to_register: add(
                to,
                "time_to_register_seconds",
                "Time from when an instance runs until all its services and checks are in the catalog",
                Histogram::new(WAITS),
            ),
            time_to_pass: add(
                to,
                "time_to_pass_seconds",
                "Time from when an instance runs until it is first good",
                Histogram::new(WAITS),
            ),
            release_lag: add(
                to,
                "release_lag_seconds",
                "Time from when a batch was ready for release until the platform accepted the verdict",
                Histogram::new(LAGS),
            ),
            overrides: add(
                to,
                "overrides",
                "Overrides, by verb; each is counted by one replica",
                By::default(),
            ),
            upstream_errors: add(to, "upstream_errors", "Requests that failed, by server", By::default()),
            upstream_up: add(
                to,
                "upstream_up",
                "Whether this supervisor can read each server",
                By::default(),
            ),
            audit_findings: add(
                to,
                "audit_findings",
                "Findings of this supervisor's latest audit, by class",
                By::default(),
            ),
            audit_removals: add(
                to,
                "audit_removals",
                "Catalog entries and nodes that this supervisor's audit has removed",
                Counter::default(),
            ),
            audit_time: add(
                to,
                "audit_timestamp_seconds",
                "When this supervisor's audit last read the platforms and the catalog in full",
                Gauge::default(),
            ),
        };
        // Start the counters at zero, since Prometheus sees no increase in a counter that first appears as 1.
        let zero = |family: &By<Counter>, label: &'static str, values: &str| {
            values.split(' ').for_each(|value| drop(family.get_or_create(&[(label, value.into())])));
        };
        zero(&series.rollouts, "outcome", "succeeded failed reverted unplaced superseded");
        zero(&series.overrides, "verb", "approve reject pause resume promote abort force take_over");
        Self { registry, series: Arc::new(series) }
    }

    pub fn meter(&self) -> Meter {
        Meter { series: self.series.clone(), is_gating: false, instances: BTreeMap::new() }
    }

    pub fn count(&self, count: Count) {
        match count {
            Count::Override(verb) => self.series.overrides.get_or_create(&label("verb", verb)).inc(),
            Count::End(outcome) => self.series.rollouts.get_or_create(&label("outcome", outcome)).inc(),
            Count::GoneBad => self.series.versions_gone_bad.inc(),
        };
    }

    /// Records a round of the audit. A `report` of `None` zeroes the findings, for when this replica has stopped
    /// auditing.
    pub fn audited(&self, report: Option<&Report>, removed: u64) {
        for class in Class::FINDINGS {
            let count =
                report.iter().flat_map(|report| &report.findings).filter(|item| item.class == class).count();
            self.series.audit_findings.get_or_create(&label("class", class)).set(count as i64);
        }
        self.series.audit_removals.inc_by(removed);
        if let Some(report) = report {
            self.series.audit_time.set(report.time.as_second());
        }
    }

    /// The text of a scrape. `sights` has an entry for each server, with the reason if it cannot be reached.
    pub fn render(&self, sights: &BTreeMap<&'static str, Option<String>>, troubles: &[Trouble]) -> String {
        self.series.held.clear();
        self.series.gone_bad.clear();
        self.series.restart_wanted.clear();
        for Trouble { target, namespace, kind, since } in troubles {
            let [target, namespace] = [text_label("target", target), text_label("namespace", namespace)];
            let seconds = Timestamp::now().duration_since(*since).as_secs().max(0);
            match kind {
                TroubleKind::Held(reason) => self
                    .series
                    .held
                    .get_or_create(&[target, namespace, text_label("reason", reason)])
                    .set(seconds),
                TroubleKind::GoneBad => self.series.gone_bad.get_or_create(&[target, namespace]).set(seconds),
                TroubleKind::RestartWanted => {
                    self.series.restart_wanted.get_or_create(&[target, namespace]).set(seconds)
                }
            };
        }
        let failures = failures();
        for (server, trouble) in sights {
            let label = [("upstream", (*server).to_owned())];
            let failed = failures
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(server))
                .map_or(0, |(_, count)| *count);
            self.series.upstream_errors.get_or_create(&label).inner().store(failed, Ordering::Relaxed);
            self.series.upstream_up.get_or_create(&label).set(trouble.is_none().into());
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}

impl Meter {
    pub fn hear(&mut self, event: &Event) {
        match event {
            Event::Started { .. } => {
                self.clear();
                self.is_gating = true;
                self.series.gating.inc();
            }
            Event::Progress(view) => self.count(view),
            Event::Released(_, lag) => self.series.release_lag.observe(lag.as_secs_f64()),
            _ => {}
        }
    }

    fn count(&mut self, view: &View) {
        for instance in &view.instances {
            let stage = match instance.state {
                InstanceState::Soaking | InstanceState::Ready => Stage::Passed,
                InstanceState::Failing => Stage::Registered,
                _ => Stage::Started,
            };
            let known = self.instances.get(&instance.id).copied();
            let reached = known.map_or(Stage::Started, |(_, reached)| reached);
            let running = instance.running_for.filter(|_| !instance.is_approved);
            for (step, histogram) in [
                (Stage::Registered, &self.series.time_to_register),
                (Stage::Passed, &self.series.time_to_pass),
            ] {
                running
                    .filter(|_| reached < step && step <= stage)
                    .inspect(|time| histogram.observe(time.as_secs_f64()));
            }
            if known.is_none_or(|(state, _)| state != instance.state) {
                known.inspect(|(state, _)| self.adjust(*state, -1));
                self.adjust(instance.state, 1);
                self.instances.insert(instance.id.clone(), (instance.state, reached.max(stage)));
            }
        }
    }

    fn adjust(&self, state: InstanceState, change: i64) {
        self.series.instances.get_or_create(&label("state", state)).inc_by(change);
    }

    pub fn clear(&mut self) {
        std::mem::take(&mut self.instances).into_values().for_each(|(state, _)| self.adjust(state, -1));
        self.series.gating.dec_by(std::mem::take(&mut self.is_gating).into());
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.clear();
    }
}

/// A label with free text, escaped here because the encoder does not escape values.
fn text_label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, plain(value).replace('\\', "\\\\").replace('"', "\\\""))
}

/// A label whose value is spelled as in the JSON output.
fn label(name: &'static str, value: impl Serialize) -> [(&'static str, String); 1] {
    [(name, json!(value).as_str().unwrap_or_default().into())]
}

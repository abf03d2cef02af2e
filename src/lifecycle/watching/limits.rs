//! The limits of a watched version's analysis. Its rates are left out, since no old instance is left to compare with.

use std::sync::Arc;

use super::health::Health;
use crate::{
    analysis::{Analyst, Finding, HISTORY, Member, Records},
    gate::member,
    model::{
        Analysis, Baselines, MetricQuery, MetricState, Moment, Observation, Policy, Readings, Result, Rule,
    },
};

pub struct Limits {
    analysis: Arc<Analysis>,
    analyst: Analyst,
    /// As of the last readings.
    pub health: Health,
}

impl Limits {
    /// `None` if it has no limit.
    pub fn of(analysis: &Analysis) -> Option<Self> {
        let limits = analysis.metrics.iter().filter(|metric| matches!(metric.rule, Rule::Limit(_)));
        let analysis = Arc::new(Analysis { metrics: limits.cloned().collect() });
        let analyst = Analyst::new(analysis.clone());
        (!analysis.metrics.is_empty()).then_some(Self { analysis, analyst, health: Health::Unsure })
    }

    pub fn queries(&self) -> Vec<MetricQuery> {
        self.analysis.queries(HISTORY)
    }

    pub fn take(&mut self, readings: &Result<Readings>, seen: &Observation, policy: &Policy, now: Moment) {
        let snapshot = seen.snapshot().filter(|_| seen.is_whole(policy) && seen.blindness().is_none());
        let (Ok(readings), Some(snapshot)) = (readings, snapshot) else {
            self.analyst.lose_sight();
            self.health = Health::Unsure;
            return;
        };
        let all = snapshot.instances.iter().chain(&snapshot.old);
        let members: Vec<Member> = all.map(|instance| member(instance, true, seen, policy)).collect();
        let groups: Vec<&str> = snapshot.groups.iter().map(|group| group.name.as_str()).collect();
        let none = &Baselines::default();
        self.analyst.take(&groups, &members, readings, Records { own: none, earlier: none }, now);
        let health = |Finding { view, .. }: Finding| match view.state {
            MetricState::Failed => Health::BeyondLimit(view.to_string()),
            MetricState::Waiting => Health::Unsure,
            MetricState::Passed | MetricState::Skipped => Health::Good,
        };
        let findings = groups.iter().flat_map(|group| self.analyst.findings(group, &[], now));
        self.health = findings.map(health).max().unwrap_or(Health::Good);
    }
}

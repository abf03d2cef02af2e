//! The analysis as one more condition of a release.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Gate,
    judge::{is_serving, own_entries},
    track::{Standing, Track},
};
use crate::{
    analysis::{Analyst, Finding, Member, Records, Wait},
    model::{
        Action, Ending, Failure, Hold, Instance, InstanceId, MetricState, MetricView, Moment, Observation,
        Policy, Readings, Reason, span,
    },
};

/// Readings that are older than this cannot release a batch.
const FRESH: Duration = Duration::from_secs(15);

pub struct Metrics {
    pub analyst: Analyst,
    /// When the last readings came, or why they did not.
    read: Option<Result<Moment, String>>,
    /// Why each group is proven worse, if it is.
    failures: BTreeMap<String, String>,
}

impl Metrics {
    pub fn of(policy: &Policy) -> Option<Box<Self>> {
        let analyst = Analyst::new(policy.analysis.clone()?);
        Some(Box::new(Self { analyst, read: None, failures: BTreeMap::new() }))
    }

    /// Starts the analysis again if it has failed the version, and otherwise does nothing.
    pub fn afresh(&mut self) {
        if !std::mem::take(&mut self.failures).is_empty() {
            self.analyst.afresh();
        }
    }
}

pub fn member(instance: &Instance, is_new: bool, seen: &Observation, policy: &Policy) -> Member {
    let entries = own_entries(instance, seen, policy).unwrap_or_default();
    Member {
        id: instance.id.clone(),
        group: instance.group.clone(),
        endpoints: entries.iter().map(|entry| entry.endpoint()).collect(),
        is_new,
        is_unproven: false,
        is_live: instance.is_live(),
        is_serving: is_serving(instance, seen, policy),
    }
}

impl Gate {
    /// Gives the readings to the analysis, and returns whether it took them. It only does so while the instances and
    /// their entries can be seen.
    pub fn measured(&mut self, readings: Result<Readings, String>, seen: &Observation, now: Moment) -> bool {
        let can_see = seen.is_whole(&self.policy) && seen.blindness().is_none();
        let Some(metrics) = &mut self.metrics else { return false };
        let (readings, snapshot) = match (readings, seen.snapshot().filter(|_| can_see)) {
            (Ok(readings), Some(snapshot)) => (readings, snapshot),
            (result, _) => {
                metrics.analyst.lose_sight();
                metrics.read = result.err().map(Err).or(metrics.read.take());
                return false;
            }
        };
        let new = snapshot.instances.iter().map(|instance| member(instance, true, seen, &self.policy));
        let old = snapshot.old.iter().map(|instance| Member {
            is_unproven: self.memory.unproven.contains(&instance.id),
            ..member(instance, false, seen, &self.policy)
        });
        let (members, groups): (Vec<Member>, Vec<&str>) =
            (new.chain(old).collect(), snapshot.groups.iter().map(|group| group.name.as_str()).collect());
        let records = Records { own: &self.memory.baselines, earlier: &self.memory.earlier_baselines };
        metrics.analyst.take(&groups, &members, &readings, records, now);
        metrics.read = Some(Ok(now));
        for group in groups {
            let findings = metrics.analyst.findings(group, &[], now);
            match findings.iter().find(|finding| finding.view.state == MetricState::Failed) {
                Some(failed) => drop(metrics.failures.entry(group.into()).or_insert(failed.view.to_string())),
                None => drop(metrics.failures.remove(group)),
            }
        }
        for Instance { id, group, .. } in &snapshot.instances {
            self.memory.analysed.insert(id.clone());
            if metrics.failures.contains_key(group) {
                self.memory.unproven.insert(id.clone());
            }
        }
        if self.memory.baselines.is_empty() {
            metrics.analyst.update(&mut self.memory.baselines);
        }
        true
    }

    /// Whether this instance's metrics have yet to pass the analysis. An instance that gets no requests until it is
    /// approved is judged after its approval.
    fn awaits_analysis(&self, track: &Track) -> bool {
        let is_open = match track.standing {
            Standing::Pending | Standing::Posted => !track.instance.is_withheld,
            Standing::Approved => self.policy.analyses_after_release && !track.is_analysed,
            Standing::Exempt => false,
        };
        is_open && track.instance.is_live() && !track.waived
    }

    fn analysed<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Track> {
        self.tracks.values().filter(move |track| track.instance.group == group && self.awaits_analysis(track))
    }

    /// What keeps these instances of a group from being released, or the rollout from ending.
    pub(super) fn analysis_hold(&self, group: &str, ready: &[InstanceId]) -> Option<Hold> {
        let tracks = self
            .analysed(group)
            .filter(|track| !track.awaits_verdict() || ready.contains(&track.instance.id));
        let batch: Vec<&InstanceId> = tracks.map(|track| &track.instance.id).collect();
        let is_waived = ready.iter().all(|id| self.tracks.get(id).is_none_or(|track| track.waived));
        let (why, wait) = match (&self.policy.cannot_analyse, self.metrics.as_deref()) {
            _ if batch.is_empty() && is_waived => return None,
            (Some(why), _) => (why.clone(), Wait::Blind),
            (None, None) => return None,
            (None, Some(Metrics { read: Some(Err(why)), .. })) => {
                (format!("cannot see the metrics: {why}"), Wait::Blind)
            }
            (None, Some(Metrics { read: Some(Ok(time)), analyst, .. }))
                if self.now.saturating_sub(*time) <= FRESH =>
            {
                let hold = |Finding { view, wait }: Finding| {
                    let failure =
                        (view.state == MetricState::Failed).then_some((view.message, Wait::Counted));
                    wait.filter(|_| !batch.is_empty())
                        .or(failure)
                        .map(|(why, wait)| (format!("metric \"{}\": {why}", view.metric), wait))
                };
                analyst
                    .findings(group, &batch, self.now)
                    .into_iter()
                    .filter_map(hold)
                    .rev()
                    .max_by_key(|(_, wait)| *wait)?
            }
            _ => ("waiting for Prometheus".into(), Wait::Blind),
        };
        let late = if wait == Wait::Counted { batch.into_iter().cloned().collect() } else { Vec::new() };
        Some(Hold::Analysis { why, late, is_blind: wait == Wait::Blind })
    }

    /// Notes that the groups of the released instances have passed the analysis. A group that is held is left out,
    /// since its release did not wait for the analysis.
    pub(super) fn analysis_passed(&mut self, released: &[InstanceId]) {
        let Some(metrics) = &self.metrics else { return };
        metrics.analyst.update(&mut self.memory.baselines);
        let is_held = |track: &Track| self.holds.contains_key(&track.instance.group);
        let judged: Vec<InstanceId> =
            released.iter().filter(|id| !self.tracks.get(id).is_some_and(is_held)).cloned().collect();
        self.excuse_from_analysis(&judged);
    }

    /// Marks every approved instance in the groups of `ids` as needing no further analysis.
    pub(super) fn excuse_from_analysis(&mut self, ids: &[InstanceId]) {
        let groups: BTreeSet<String> =
            ids.iter().filter_map(|id| Some(self.tracks.get(id)?.instance.group.clone())).collect();
        for track in self.tracks.values_mut().filter(|track| groups.contains(&track.instance.group)) {
            track.is_analysed |= track.standing == Standing::Approved;
        }
    }

    /// Why the analysis fails this instance, if it does. A worse version is blamed on the instances that await the
    /// analysis, or on the approved ones if none does.
    pub(super) fn analysis_fault(&self, track: &Track) -> Option<String> {
        let (metrics, group) = (self.metrics.as_ref()?, &track.instance.group);
        let is_awaited = self.awaits_analysis(track);
        if let Some(why) = metrics.failures.get(group).filter(|_| !track.failed) {
            let stands_in = track.standing == Standing::Approved
                && track.instance.is_live()
                && self.analysed(group).next().is_none();
            return (is_awaited || stands_in).then(|| format!("failed its analysis: {why}"));
        }
        let Some(Hold::Analysis { late, why, .. }) = self.holds.get(group) else { return None };
        let deadline = self.timing(group).healthy_deadline;
        let is_late =
            track.waited + track.waited_for_metrics >= deadline && late.contains(&track.instance.id);
        (is_awaited && is_late).then(|| {
            let waiting =
                self.metric_views(group).into_iter().find(|view| view.state == MetricState::Waiting);
            let why = waiting.map_or_else(|| why.clone(), |view| view.to_string());
            format!("missed its healthy deadline of {}: {why}", span(deadline))
        })
    }

    /// Makes the analysis the last error of the instances that it has failed. Otherwise they would be shown with
    /// an earlier error, such as a check that was critical while they started.
    pub(super) fn note_analysis_faults(&mut self, action: &Action) {
        let (Action::Fail(failure)
        | Action::End(Ending::Failed(failure))
        | Action::Pause(failure)
        | Action::Waive(failure)
        | Action::Restart(failure)) = action
        else {
            return;
        };
        for id in &failure.instances {
            let fault = self.tracks.get(id).and_then(|track| self.analysis_fault(track));
            if let Some((track, fault)) = self.tracks.get_mut(id).zip(fault) {
                track.error = Some(Reason::Analysis(format!("it {fault}")));
            }
        }
    }

    /// Starts the analysis again once its failure has led to a restart or a waiver, so that the failure is not held
    /// against the next batch.
    pub(super) fn forgive_metrics(&mut self, failure: &Failure) {
        let mut groups = failure.instances.iter().filter_map(|id| Some(&self.tracks.get(id)?.instance.group));
        if let Some(metrics) =
            self.metrics.as_mut().filter(|it| groups.any(|group| it.failures.contains_key(group)))
        {
            metrics.afresh();
        }
    }

    pub(super) fn metric_views(&self, group: &str) -> Vec<MetricView> {
        let Some(metrics) = self.metrics.as_ref().filter(|metrics| metrics.analyst.has_read()) else {
            return Vec::new();
        };
        let batch: Vec<&InstanceId> = self.analysed(group).map(|track| &track.instance.id).collect();
        metrics.analyst.findings(group, &batch, self.now).into_iter().map(|finding| finding.view).collect()
    }
}

//! Which analysis a rollout has, and its survey before anything is changed.

use super::{Call, Command, Goal, State, context::Context, lock::IfTaken, locker::Claim, settings::Chosen};
use crate::{
    analysis::{Earlier, GroupPlan, HISTORY, Member, Survey, survey},
    gate::member,
    model::{
        ANALYSIS, ANALYSIS_METRICS, Analysis, Blind, Error, GroupNeeds, Instances, Observation, Policy,
        Readings, Record, Resolved, Result, TargetState, Version,
    },
};

/// What a command does once it has passed its checks.
pub enum Start {
    DryRun(String),
    Lock(Claim),
}

pub struct Surveying {
    /// With the analysis.
    policy: Policy,
    groups: Vec<GroupNeeds>,
    seen: Observation,
    start: Start,
}

/// `seen` shows the running instances, if there are any. `stored` is the target's record.
pub fn survey_running(
    analysis: &Analysis,
    policy: &Policy,
    groups: &[GroupNeeds],
    (target, stored): (&TargetState, &Record),
    seen: &Observation,
    readings: &Readings,
) -> Result<Survey> {
    if let Some(Blind(why)) = seen.blindness() {
        return Err(Error::unavailable(format!("cannot tell which instances run: {why}")).hint("try again"));
    }
    let snapshot = seen.snapshot();
    let mut left = target.leftovers(stored);
    // The record may be lost, or the platform may have judged this version by itself.
    if target.current().is_some_and(|current| !target.is_proven(current)) {
        left.unproven
            .extend(snapshot.iter().flat_map(|it| &it.instances).map(|instance| instance.id.clone()));
    }
    let running = snapshot.into_iter().flat_map(|snapshot| snapshot.instances.iter().chain(&snapshot.old));
    let members: Vec<Member> = running
        .filter(|instance| instance.is_live())
        .map(|instance| Member {
            is_unproven: left.unproven.contains(&instance.id),
            ..member(instance, false, seen, policy)
        })
        .collect();
    let plan = |group: &GroupNeeds| GroupPlan {
        name: group.name.clone(),
        batch_size: snapshot
            .and_then(|it| it.groups.iter().find(|now| now.name == group.name))
            .map_or(1, |now| now.batch_size),
        soak: policy.soak(group.timing, &group.services),
        healthy_deadline: policy.timing(group.timing).healthy_deadline,
    };
    let earlier = Earlier {
        baselines: left.baselines,
        rollback: target.has_proven_version().then(|| target.name.command("rollback")),
    };
    survey(analysis, &Vec::from_iter(groups.iter().map(plan)), &members, readings, &earlier)
}

impl Context {
    /// Adds the analysis that the job names, unless the rollout has one already.
    pub(super) fn with_named_analysis(&self, mut chosen: Chosen) -> Chosen {
        let values = chosen.values().0;
        let named = values.get(ANALYSIS).and_then(|name| self.request.analyses.get(name.trim()));
        if let Some(text) = named.filter(|_| !values.contains_key(ANALYSIS_METRICS)) {
            chosen.add(ANALYSIS_METRICS, text);
        }
        chosen
    }

    /// Gives a rollout's policy its analysis, or says why it cannot have it. What goes back to a version that has
    /// served, or changes none, must not wait for traffic or for Prometheus.
    pub(super) fn add_analysis(&mut self, resolved: &Resolved, version: &Version, policy: &mut Policy) {
        let record = &self.records.record;
        let is_drain = record.maintenance.as_ref().is_some_and(|it| it.purpose.is_drain());
        let goes_back = record.reverts.or(record.rolls_back_to).is_some();
        let is_over = record.outcome.is_some() || record.hands_back || self.target.is_second_pass(version);
        if is_drain || goes_back || is_over || policy.ungated || policy.watch_only {
            return;
        }
        let memory = &mut self.records.record.memory;
        memory.unproven.extend(self.unproven.iter().cloned());
        // After a first version that failed, the next is a first version too.
        let is_first = !memory.unproven.is_empty() && !self.target.has_proven_version();
        if is_first && memory.baselines.is_empty() {
            memory.baselines.extend(version.groups.iter().map(|it| (it.name.clone(), Default::default())));
        }
        let gate = self.name.command("gate");
        policy.analyses_after_release = self.target.capabilities.withholds_requests;
        let mut groups =
            resolved.analysis.iter().flat_map(|it| &it.metrics).filter_map(|metric| metric.group.as_ref());
        let unknown = groups.find(|name| version.groups.iter().all(|group| group.name != **name));
        match (&resolved.analysis, &resolved.analysis_name) {
            (Some(_), _) if unknown.is_some() => {
                policy.cannot_analyse = unknown.map(|name| format!("its analysis is for group \"{name}\", and there is none; run `{gate}` with a corrected --analysis FILE"));
            }
            (Some(analysis), _) if self.request.has_prometheus => policy.analysis = Some(analysis.clone()),
            (Some(_), _) => {
                policy.cannot_analyse = Some(format!(
                    "this rollout has an analysis, and its gatekeeper has no Prometheus; run `{gate}` with --prometheus-addr"
                ));
            }
            (None, Some(name)) => {
                policy.cannot_analyse = Some(format!(
                    "the job asks for the analysis \"{name}\", which its gatekeeper lacks; give a supervisor --analysis {name}=FILE, or run `{gate}` with --analysis FILE"
                ));
            }
            (None, None) => {}
        }
    }

    /// Runs every query of the analysis first, if there is one.
    pub(super) fn survey_and_start(
        &mut self,
        resolved: Resolved,
        groups: &[GroupNeeds],
        start: Start,
    ) -> State {
        let (is_exempt, detaches) = match &self.request.goal {
            Goal::Submit(submit) => (submit.force || submit.rolls_back_to.is_some(), submit.detach),
            Goal::Maintain(ask) => (ask.purpose.is_drain(), false),
            _ => (true, false),
        };
        let is_left_to_others = detaches || self.request.is_forced();
        if let Some(refusal) =
            self.refusal_for_hook(resolved.hook_name.as_deref().filter(|_| !is_left_to_others))
        {
            return self.finish(Err(refusal));
        }
        let refusal = match (resolved.analysis, resolved.analysis_name) {
            _ if is_exempt => return self.start(start),
            (analysis @ Some(_), _) if self.request.has_prometheus => {
                let (policy, groups) = (Policy { analysis, ..resolved.policy }, groups.to_vec());
                let surveying = Box::new(Surveying { policy, groups, seen: Observation::default(), start });
                if self.target.versions.is_empty() || self.target.not_running.is_some() {
                    return self.survey_saw(surveying, Observation::default());
                }
                self.call(Call::Read(Instances::Running, Some(surveying.policy.clone())));
                return State::Survey(surveying);
            }
            (Some(_), _) => Error::lacks_prometheus(),
            (None, Some(name)) if !detaches => {
                Error::usage(format!("the job asks for the analysis \"{name}\""))
                    .hint("pass its file with --analysis, or leave the rollout to a supervisor with --detach")
            }
            (None, _) => return self.start(start),
        };
        self.finish(Err(refusal))
    }

    pub(super) fn survey_saw(&mut self, mut surveying: Box<Surveying>, seen: Observation) -> State {
        surveying.seen = seen;
        self.commands
            .extend(surveying.policy.analysis.iter().map(|it| Command::Measure(it.queries(HISTORY))));
        State::Survey(surveying)
    }

    pub(super) fn surveyed(&mut self, surveying: Surveying, readings: Result<Readings>) -> State {
        let Surveying { policy, groups, seen, start } = surveying;
        let Some(analysis) = &policy.analysis else { return self.start(start) };
        let past = (&*self.target, &self.records.record);
        match readings.and_then(|readings| survey_running(analysis, &policy, &groups, past, &seen, &readings))
        {
            Err(error) => return self.finish(Err(error)),
            Ok(Survey { baselines, unproven, forecasts, warnings }) => {
                forecasts.into_iter().for_each(|forecast| self.note(forecast));
                warnings.into_iter().for_each(|warning| self.warn(warning));
                (self.baselines, self.unproven) = (baselines, unproven);
            }
        }
        self.start(start)
    }

    fn start(&mut self, start: Start) -> State {
        match start {
            Start::DryRun(intention) => self.dry_run(&intention),
            Start::Lock(claim) => self.lock(claim, IfTaken::Refuse),
        }
    }
}

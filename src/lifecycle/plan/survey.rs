//! Gives a plan its settings, once its hook is known to be at hand and its analysis to work.

use crate::{
    analysis::{Earlier, GroupPlan, HISTORY, Member, Survey, survey},
    gate::member,
    lifecycle::{
        case::{Case, Flow},
        hooks,
        request::{Goal, HookChoice},
        settings::Chosen,
    },
    model::{
        Analysis, Blind, Change, Error, GroupNeeds, Instances, Memory, Observation, Policy, Readings, Record,
        Resolved, Result, Step, TargetState,
    },
};

pub async fn new_change(
    case: &mut Case,
    steps: Vec<Step>,
    chosen: &Chosen,
    groups: &[GroupNeeds],
) -> Flow<Change> {
    let memory = survey_first(case, chosen.resolve()?, groups).await?;
    let had_hook = case.request.before_release == HookChoice::Given;
    Ok(Change { steps, settings: chosen.values(), had_hook, memory, ..Change::default() })
}

/// Runs every query of the analysis, if there is one. Returns what the gate is to begin with.
async fn survey_first(case: &mut Case, resolved: Resolved, groups: &[GroupNeeds]) -> Flow<Memory> {
    let (is_exempt, detaches) = match &case.request.goal {
        Goal::Submit(submit) => (submit.force || submit.rolls_back_to.is_some(), submit.detach),
        Goal::Maintain(ask) => (ask.purpose.is_move(), false),
        Goal::RestartWanted(_) => (false, false),
        _ => (true, false),
    };
    let is_left_to_others = detaches || case.request.is_forced();

    hooks::refusal(case, resolved.hook_name.as_deref().filter(|_| !is_left_to_others)).map_or(Ok(()), Err)?;
    let analysis = match (resolved.analysis, resolved.analysis_name) {
        _ if is_exempt => return Ok(Memory::default()),
        (Some(analysis), _) if case.request.has_prometheus => analysis,
        (Some(_), _) => return Err(Error::lacks_prometheus().into()),
        (None, Some(name)) if !detaches => {
            let refusal = Error::usage(format!("the target asks for the analysis \"{name}\""));
            return Err(refusal
                .hint("pass its file with --analysis, or leave the rollout to a supervisor with --detach")
                .into());
        }
        (None, _) => return Ok(Memory::default()),
    };
    let policy = Policy { analysis: Some(analysis.clone()), ..resolved.policy };
    let seen = match case.target.versions.is_empty() || case.target.not_running.is_some() {
        true => Observation::default(),
        false => case.read(Instances::Running, Some(policy.clone())).await?,
    };
    let readings = case.measure(analysis.queries(HISTORY)).await??;
    let Survey { baselines, unproven, forecasts, warnings } =
        survey_running(&analysis, &policy, groups, (&case.target, &case.records.record), &seen, &readings)?;
    forecasts.into_iter().for_each(|forecast| case.note(forecast));
    warnings.into_iter().for_each(|warning| case.warn(warning));
    Ok(Memory { baselines, unproven, ..Memory::default() })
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
            .map_or(1, |now| policy.first_batch(now.own_count()).unwrap_or(now.batch_size)),
        soak: policy.soak(group.timing, &group.services),
        healthy_deadline: policy.timing(group.timing).healthy_deadline,
    };
    let earlier = Earlier {
        baselines: left.baselines,
        rollback: target.has_proven_version().then(|| target.name.command("rollback")),
    };
    survey(analysis, &Vec::from_iter(groups.iter().map(plan)), &members, readings, &earlier)
}

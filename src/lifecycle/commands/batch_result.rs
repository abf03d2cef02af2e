//! Waits for a job that runs to its end, and ends with its result.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    lifecycle::{
        case::{Case, Flow, Writes},
        messages::{Command, Input},
    },
    model::{
        Blind, Error, Event, Group, Instance, InstanceId, Instances, Moment, Outcome, Phase, Resolved, Run,
        Snapshot, Summary, Timing, Verdict, span,
    },
};

const QUIET_INTERVAL: Duration = Duration::from_secs(1);

pub async fn await_result(case: &mut Case, settings: &Resolved, version: u64) -> Flow<Summary> {
    if case.name.version != version {
        return Ok(Summary::new(
            Outcome::Superseded,
            format!("someone has replaced {} version {version}", case.name.target),
        ));
    }
    case.tell(Event::Started { title: case.name.clone(), is_revert: false });
    case.port.send(Command::Watch(Instances::OfBatchJob));
    let timing = settings.policy.timing(Timing::default());
    let (mut seen, mut told, mut blind_since, mut unplaced_since) = (None, BTreeMap::new(), None, None);
    loop {
        if let Some(Input::Platform(latest)) = case.next_input(Writes::Flow).await? {
            seen = Some(latest);
        }
        let is_blind = matches!(seen, Some(Err(_))) && !timing.progress_deadline.is_zero();
        let has_lost_patience = has_lasted(case, is_blind, &mut blind_since, timing.progress_deadline);
        let snapshot = match &seen {
            Some(Ok(snapshot)) => snapshot,
            Some(Err(Blind(why))) if has_lost_patience => {
                return Ok(case.left_behind.summary(Outcome::Unavailable, why));
            }
            _ => continue,
        };
        tell_news(case, snapshot, &mut told);
        let unplaced = snapshot.groups.iter().find_map(|group| unplaced(group, snapshot));
        let is_overdue = has_lasted(case, unplaced.is_some(), &mut unplaced_since, timing.healthy_deadline);
        let Some(result) =
            result(&case.name.name(), snapshot, unplaced, is_overdue.then_some(timing.healthy_deadline))
        else {
            continue;
        };
        case.port.send(Command::StopWatching);
        if snapshot.phase == Phase::Succeeded {
            let has_failed = snapshot.instances.iter().any(is_unfinished);
            let shown = snapshot.instances.iter().filter(|instance| !has_failed || is_unfinished(instance));
            case.show_tails(shown.map(|instance| instance.id.clone()).collect(), settings.log_lines).await?;
        }
        return Ok(result);
    }
}

/// Waits until no instance of the current version runs, whatever its result.
pub async fn await_quiet(case: &mut Case) -> Flow<()> {
    let is_running = |snapshot: &Snapshot| {
        snapshot.phase == Phase::Running && snapshot.instances.iter().any(Instance::is_live)
    };
    for round in 0.. {
        let seen = case.read(Instances::OfBatchJob, None).await?;
        if let Some(Blind(why)) = seen.blindness() {
            let error =
                Error::unavailable(format!("cannot tell whether {} still runs: {why}", case.name.name()));
            return Err(error.hint("try again; nothing was submitted").into());
        }
        if !seen.snapshot().is_some_and(is_running) {
            break;
        }
        if round == 0 {
            case.note(format!("{} still runs, and a new version would cut it short; waiting for it to end, unless you stop it", case.name.name()));
        }
        case.sleep(QUIET_INTERVAL).await?;
    }
    Ok(())
}

/// Whether something that `is_so` now has been so for this long. It keeps `since` up to date.
fn has_lasted(case: &Case, is_so: bool, since: &mut Option<Moment>, limit: Duration) -> bool {
    *since = is_so.then(|| since.unwrap_or(case.now().moment));
    since.is_some_and(|since| case.port.has_come(since + limit))
}

/// `told` is what was last said of each instance.
fn tell_news(case: &Case, snapshot: &Snapshot, told: &mut BTreeMap<InstanceId, String>) {
    for instance in &snapshot.instances {
        let news = format!("{} {} ({}) {}", instance.group, instance.number, instance.id, state_of(instance));
        if told.insert(instance.id.clone(), news.clone()).as_ref() != Some(&news) {
            case.note(news);
        }
    }
}

fn is_unfinished(instance: &Instance) -> bool {
    instance.verdict != Some(Verdict::Healthy)
}

/// `None` while it goes on. `overdue` is for how long it has lacked a place, once that is too long.
fn result(
    name: &str,
    snapshot: &Snapshot,
    unplaced: Option<String>,
    overdue: Option<Duration>,
) -> Option<Summary> {
    let is_over = snapshot.phase == Phase::Succeeded;
    Some(match (&snapshot.phase, snapshot.instances.iter().find(|it| is_unfinished(it)), unplaced) {
        (Phase::Superseded(why), ..) => {
            Summary::new(Outcome::Superseded, format!("stopped watching {name}: {why}"))
        }
        (_, Some(first), _) if is_over => {
            Summary::new(Outcome::Failed, format!("{name} failed: {} {}", first.id, state_of(first)))
                .hint("fix the job, or pass --redeploy to run it again as it is")
        }
        (_, _, Some(why)) if is_over => {
            Summary::new(Outcome::Unplaced, format!("{name} has ended, and {why}"))
        }
        (_, _, Some(why)) if let Some(time) = overdue => {
            Summary::new(Outcome::Unplaced, format!("{name} has waited for {}, and {why}", span(time))).hint(
                "it starts once there is room, unless you stop it; to wait longer, raise --healthy-deadline",
            )
        }
        _ if is_over => Summary::new(Outcome::Succeeded, format!("{name} has run to its end")),
        _ => return None,
    })
}

/// A group that is larger than the cluster runs in turns, so it lacks a place only while none of it runs.
fn unplaced(group: &Group, snapshot: &Snapshot) -> Option<String> {
    let own = || snapshot.instances.iter().filter(|instance| instance.group == group.name);
    let is_short = own().count() < group.desired && !own().any(Instance::is_live);
    let why = group.unplaced.as_deref().or((snapshot.phase == Phase::Succeeded).then_some("no node fits"));
    Some(format!("group \"{}\" could not be placed: {}", group.name, why.filter(|_| is_short)?))
}

fn state_of(instance: &Instance) -> String {
    match &instance.run {
        _ if instance.verdict == Some(Verdict::Healthy) => "has finished".into(),
        Run::Starting(why) => format!("is starting: {why}"),
        Run::Running => "is running".into(),
        Run::Crashed(why) => format!("crashed: {why}"),
        Run::Stopping(why) | Run::Stopped(why) => format!("was stopped: {why}"),
    }
}

//! The restart of the instances that want one: by a supervisor, and by `restart --wanted`.

use std::time::Duration;

use jiff::Timestamp;

use super::maintain::{maintain, plan_maintenance};
use crate::{
    lifecycle::{
        case::{BRIEFLY, Case, Claim, Flow, Halt, PATIENTLY},
        endings, freeze,
        request::{Maintain, RestartWanted},
        runner::{self, IfTaken, Task},
        unfinished::under_way,
        wants::{Wanting, later},
    },
    model::{
        Blind, Error, ErrorKind, Instances, Outcome, Purpose, RESTART_MARKER, Round, Sequel, Snapshot,
        Summary,
    },
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How often a supervisor looks whether an obstacle has gone.
const RETRY_EVERY: Duration = Duration::from_secs(10);
/// A pipeline changes the value just before it runs the command.
const JUST_BEFORE: Duration = Duration::from_secs(10);

fn request(dry_run: bool) -> Maintain {
    Maintain::new(Purpose::restart(true), dry_run)
}

/// For a supervisor, which has found nothing to gate. It waits for nothing, since a deployment could come meanwhile.
pub async fn restart_if_due(case: &mut Case, noticed: Timestamp) -> Flow<Summary> {
    let task = match plan_if_due(case, noticed).await {
        Ok(task) => task,
        Err(Halt::End(end)) => {
            let end = end.unwrap_or_else(Summary::from);
            let why = [Some(end.message.clone()), end.hint.clone()].into_iter().flatten();
            return Ok(match end.sequel {
                Some(_) => end,
                None => not_now(case, Some(Vec::from_iter(why).join("; ")), Some(RETRY_EVERY)),
            });
        }
        Err(halt) => return Err(halt),
    };
    runner::run(case, task, Claim::IfFree, IfTaken::Leave).await
}

async fn plan_if_due(case: &mut Case, noticed: Timestamp) -> Flow<Task> {
    let is_running = case.target.current().is_some() && case.target.not_running.is_none();
    let wanting = if is_running { wanting_now(case).await?.1 } else { None };
    let wanting = wanting.ok_or_else(|| not_now(case, None, None))?;
    let now = case.now().time;
    let obstacle = match case.target.current().is_some_and(|current| current.settings.opts_out()) {
        true => Some("the job has opted out of supervision".into()),
        false => under_way(case)
            .map(|error| error.message)
            .or_else(|| freeze::in_force(case).map(|freeze| format!("it is {}", freeze.state()))),
    };
    if obstacle.is_some() {
        return Err(not_now(case, obstacle, Some(RETRY_EVERY)).into());
    }
    if let Some(delay) = wanting.delay(noticed, now) {
        let after = delay.until().map(|until| until.duration_since(now).unsigned_abs());
        // An instance that has restarted with the corrected value asks for nothing when it begins to serve.
        let after = after.or(wanting.is_newest_bad.then_some(RETRY_EVERY));
        return Err(not_now(case, delay.in_words(), after).into());
    }
    case.prove_readable(case.target.queries.clone()).await??;
    Ok(Task::begin(plan_maintenance(case, &request(false), noticed).await?))
}

/// Its message is empty unless there is something to tell.
fn not_now(case: &Case, why: Option<String>, again_after: Option<Duration>) -> Summary {
    let message = why.map(|why| format!("{} wants a restart, but {why}", case.name.target));
    asking_again(Summary::new(Outcome::Unchanged, message.unwrap_or_default()), again_after)
}

fn asking_again(summary: Summary, after: Option<Duration>) -> Summary {
    Summary { sequel: Some(Sequel::AskAgain(after).into()), ..summary }
}

async fn wanting_now(case: &mut Case) -> Flow<(Snapshot, Option<Wanting>)> {
    let own = case.target.current().map(|current| current.settings.clone()).unwrap_or_default();
    let (policy, last) = (case.settings_over(&own).resolve()?.policy, case.records.progress.round.clone());
    // Only after a failure does it matter which instances serve.
    let has_failed = last.as_ref().is_some_and(|last| last.failure.is_some());
    let seen = case.read(Instances::OfJob, has_failed.then(|| policy.clone())).await?;
    if let Some(Blind(why)) = seen.blindness() {
        return Err(Error::unavailable(why.clone()).into());
    }
    Ok((seen.snapshot().cloned().unwrap_or_default(), Wanting::among(&seen, &policy, last.as_deref())))
}

/// For a pipeline. It follows a supervisor that has begun the restart first.
pub async fn restart_wanted(case: &mut Case, ask: RestartWanted) -> Flow<Summary> {
    if case.target.not_running.is_none() {
        await_templates(case, &ask).await?;
    }
    let end = match maintain(case, request(ask.dry_run), ask.began_at).await {
        Err(Halt::End(end)) => *end,
        end => Ok(end?),
    };
    let end = match end {
        // A supervisor finds it due at the same moment.
        Err(error) if error.kind == ErrorKind::Conflict && ask.repeats > 0 && !ask.dry_run => {
            return Ok(asking_again(error.into(), Some(BRIEFLY)));
        }
        end => end?,
    };
    if end.outcome != Outcome::Succeeded {
        return Ok(end);
    }
    let (snapshot, wanting) = wanting_now(case).await?;
    if wanting.is_none() {
        let round = case.records.progress.round.as_deref();
        let has_come = round.is_some_and(|round| is_about_our_value(round, &ask));
        let may_come = !has_come && case.now().time < rendered_by(&ask, &snapshot) && ask.repeats > 0;
        return Ok(if may_come { asking_again(end, Some(Duration::ZERO)) } else { end });
    }
    if ask.repeats > 0 {
        case.note("a template's value has changed meanwhile, so the instances that have the older value are restarted again");
        return Ok(asking_again(end, Some(Duration::ZERO)));
    }
    let message =
        format!("{}, but a template keeps changing, and instances want a restart again", end.message);
    Ok(Summary::new(Outcome::Superseded, message).hint(format!("see: {}", case.name.command("status"))))
}

/// A value that was rendered before this is not the one that the command is run for.
fn recently(ask: &RestartWanted) -> Timestamp {
    ask.began_at.checked_sub(JUST_BEFORE).unwrap_or(ask.began_at)
}

fn is_about_our_value(round: &Round, ask: &RestartWanted) -> bool {
    round.wants.values().any(|want| want.latest >= recently(ask))
}

/// `None` if no template of a live instance can ask for a restart.
fn longest_splay(snapshot: &Snapshot) -> Option<Duration> {
    snapshot.live().filter_map(|it| Some(it.templates.as_ref()?.splay)).max()
}

fn rendered_by(ask: &RestartWanted, snapshot: &Snapshot) -> Timestamp {
    later(ask.began_at, ask.patience.saturating_add(longest_splay(snapshot).unwrap_or_default()))
}

/// Returns once a new value has reached every instance, or can no longer be expected to.
async fn await_templates(case: &mut Case, ask: &RestartWanted) -> Flow<()> {
    let mut has_told = false;
    loop {
        case.peek(PATIENTLY).await?.map_err(|error| case.without_store(error))?;
        let (snapshot, wanting) = wanting_now(case).await?;
        if longest_splay(&snapshot).is_none() && snapshot.live().next().is_some() {
            return Err(without_marker(case).into());
        }
        let (progress, now) = (&case.records.progress, case.now().time);
        let ended = progress.round.as_ref().filter(|round| round.ended_at >= Some(ask.began_at));
        if let Some(failure) = ended.and_then(|round| round.failure.clone()) {
            return Err(Summary::new(Outcome::Failed, failure)
                .hint(endings::after_bad_value(&case.name))
                .into());
        }
        let has_come = ended.is_some_and(|round| is_about_our_value(round, ask))
            || wanting.as_ref().and_then(Wanting::latest_news).is_some_and(|latest| latest >= recently(ask))
            || now >= rendered_by(ask, &snapshot);
        let has_settled = wanting.is_none_or(|wanting| wanting.settles_at(ask.began_at) <= now);
        if ask.dry_run || progress.is_open() || has_come && has_settled {
            return Ok(());
        }
        if !std::mem::replace(&mut has_told, true) {
            case.note(format!("waiting for the templates of {} to be rendered", case.name.target));
        }
        case.sleep(LOOK_EVERY).await?;
        case.look_again().await??;
    }
}

fn without_marker(case: &Case) -> Error {
    Error::usage(format!("no template of {} can ask for a restart", case.name.target)).hint(format!(
        "give the template change_mode = \"script\" and a change_script with args = [\"{RESTART_MARKER}\"], as `{}` shows; or leave --wanted out to restart every instance",
        case.name.command("lint")
    ))
}

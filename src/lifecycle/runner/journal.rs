//! Keeps the record, the progress and the history in step with the version in hand.

use std::{sync::Arc, time::Duration};

use super::state::Runner;
use crate::{
    lifecycle::{
        adopt::{Origin, adopt},
        case::Case,
        endings, hooks,
        reconcile::Attempt,
        request::HookChoice,
        watching,
    },
    model::{
        BEFORE_RELEASE, Change, Event, Failure, NO_HOOK, Occasion, Outcome, Override, Phase, Progress,
        Proposal, Record, RolloutName, Settings, Summary, Verb, Version, prose,
    },
};

/// Makes this version's record the one in hand.
pub fn take_on(runner: &mut Runner<'_>, version: &Version, mut record: Record, origin: Origin) {
    let name = runner.case.target.name_of(version);
    // The record keeps the ID of a rollout that the platform has forgotten.
    if (&runner.case.name.id, runner.case.name.version) != (&record.change.rollout, name.version) {
        runner.attempt = Attempt::default();
    }
    if runner.case.records.progress.rollout != record.change.rollout {
        close_earlier(runner);
    }
    let (case, change) = (&mut *runner.case, &mut record.change);
    let is_ours = runner.task.subject.as_ref().is_some_and(|ours| ours.version == version.number);
    let file = case.request.submit().filter(|_| is_ours);
    if let Some(Proposal { borrowed, own_values, .. }) = file.map(|submit| &submit.proposal) {
        change.borrowed = borrowed.clone().or(own_values.clone().filter(|_| version.is_borrowed));
    }
    // Without the lock there is never a record, and the command has said so.
    let is_excused = file.is_some() || case.holder().is_none();
    let is_unreadable = case.records.unreadable.is_some() && origin == Origin::New;
    change.settings_unknown =
        (change.settings_unknown && !is_excused || is_unreadable) && !case.request.take_over;
    // A person has resumed a rollout whose failure was only a pause.
    if change.outcome.is_some()
        && case.target.capabilities.fails_by_pausing
        && version.phase() == Some(&Phase::Running)
    {
        (change.outcome, change.failure, case.records.progress.outcome) = (None, None, None);
    }
    change.made_at.get_or_insert(case.now().time);
    if case.adopts(version, change) {
        change.pacing.get_or_insert_default();
    }
    // The failure of a version that only scales a failed one is that of the version before it.
    let scaled = case
        .target
        .before(version.number)
        .next()
        .filter(|_| matches!(origin, Origin::Scaled | Origin::Inherited));
    scaled.into_iter().for_each(|earlier| explain_failure(case, earlier.rollout_id(), &mut change.failure));
    explain_failure(case, &change.rollout, &mut change.failure);
    let purpose = change.maintenance.as_ref().map(|maintenance| Arc::new(maintenance.purpose.clone()));
    case.name = RolloutName { id: change.rollout.clone(), purpose, ..name };
    (case.records.record, runner.origin) = (record, origin);
}

/// A person's abort or rejection says more than the platform does, and an abort says whether to revert.
fn explain_failure(case: &Case, rollout: &str, failure: &mut Option<Failure>) {
    let Some(failure) = failure else { return };
    if let Some(Err(_)) = case.records.overrides() {
        // It may have been aborted without a revert.
        failure.revert = false;
    } else if let Some(stop) = Override::last_stop(case.records.overrides_of(rollout)) {
        let revert = if stop.verb == Verb::Abort { stop.revert } else { failure.revert };
        // What would have let the instances through is no way out of a person's decision.
        let way_out = failure.way_out.take().filter(|_| failure.instances.is_empty());
        *failure = Failure {
            cause: stop.to_string(),
            revert,
            way_out,
            unplaced: false,
            instances: failure.instances.clone(),
        };
    }
}

/// A version can be replaced before any gatekeeper has put it on record. Its settings may be needed for what follows
/// it, and it belongs in the history. Without a subject, it is about to be replaced.
pub fn record_unseen(runner: &mut Runner<'_>, subject: Option<u64>) {
    let case = &*runner.case;
    let (target, stored, now) = (case.target.clone(), &case.records.record, case.now().time);
    let latest = target.latest(stored).map(|latest| latest.number).filter(|_| subject.is_some());
    let is_unseen = |version: &&Version| {
        let is_reverted = version.rollout.as_ref().is_some_and(|rollout| rollout.reverted_to.is_some());
        let is_unrecorded = stored.change.version < version.number || stored.change.rollout.is_empty();
        stored.announcement_of(version).is_some()
            || is_reverted && is_unrecorded && subject == Some(version.number)
    };
    // A verdict stores the record, and can overtake the first write of the progress.
    let lacks_progress = |version: &&Version| {
        let is_open =
            stored.change.is_about(version) && stored.change.outcome.is_none() && !version.is_delay_step;
        is_open && case.records.progress.version < version.number
    };
    let unseen =
        target.versions.iter().rfind(is_unseen).or_else(|| target.versions.iter().find(lacks_progress));
    let Some(version) = unseen else { return };
    if Some(version.number) == latest || version.rollout.is_none() || case.is_following() {
        return;
    }

    let mut record = adopt(&target, stored, version).0;
    record.change.made_at = Some(now);
    if version.is_delay_step {
        close_earlier(runner);
    } else if case.records.progress.rollout != record.change.rollout {
        // The history goes by this time. A gatekeeper that is cut off may have started on its successor already.
        let (earlier, moment) = (&case.records.progress, Duration::from_millis(1));
        let follows_at_once = earlier.is_open() && target.is_second_pass(version);
        let started_at = match follows_at_once {
            true => earlier.started_at.checked_add(moment).unwrap_or(now),
            false => now.checked_sub(moment).unwrap_or(now),
        };
        close_earlier(runner);
        runner.case.records.progress =
            Progress { started_at, ..new_progress(runner.case, &target.name_of(version), &record.change) };
        runner.case.records.save_progress();
    }
    runner.case.records.record = record;
    runner.case.records.save_record();
}

fn new_progress(case: &Case, name: &RolloutName, change: &Change) -> Progress {
    let (reverts, watch) = (change.reverts(), case.records.progress.watch.clone());
    let own = change.maintenance.as_ref().and_then(|maintenance| maintenance.round.clone());
    let round = own.map(Box::new).or_else(|| case.records.progress.round.clone());
    Progress { reverts, rolls_back_to: change.rolls_back_to, watch, round, ..Progress::new(name) }
}

/// Tells of the rollout in hand, and starts its progress or goes on with it.
pub fn open(runner: &mut Runner<'_>) {
    let is_first = !runner.has_started(&runner.case.name.id);
    let case = &mut *runner.case;
    case.name.occasion = occasion(case).into();
    if is_first {
        if is_second_pass(case) {
            case.note("second pass: replacing each instance once more, to remove the temporary meta key sluicegate_replace");
        } else if let Some(reverting) = endings::reverting(case) {
            case.warn(reverting);
        }
        runner.started = Some(case.name.id.clone());
        case.tell(Event::Started { title: case.name.clone(), is_revert: case.change().revert.is_some() });
    }
    if case.is_following() {
        // The same command would only say that its job has failed.
        if case.change().revert.is_some() {
            case.leave_rollout("the revert is still held", &format!("run: {}", case.name.command("gate")));
        }
        return;
    }
    record_hook(case);
    for done in std::mem::take(&mut case.records.unfiled) {
        case.records.save_override(&case.name.id, done);
    }
    open_progress(case);
    // Last, since it replaces the announcement, from which a successor could make up for the progress.
    case.records.save_record();
    // Without a record, only the job file knows the settings and what to hand back.
    let change = case.change();
    if case.records.keeps_record() || change.borrowed.is_none() || change.revert.is_some() {
        let has_hook = change.had_hook || change.settings.named_hook().is_some();
        let hook = if has_hook { ", with the same hooks" } else { "" };
        let what = case.name.purpose.as_ref().map_or_else(|| "rollout".into(), ToString::to_string);
        case.leave_rollout(
            &format!("the {what} is still held"),
            &format!("run{hook}: {}", case.name.command("gate")),
        );
    }
}

fn is_second_pass(case: &Case) -> bool {
    case.target.version(case.name.version).is_some_and(|version| case.target.is_second_pass(version))
}

/// What is on record stands, and a second pass has that of its first. A revert is nobody's own.
fn occasion(case: &Case) -> Occasion {
    let progress = &case.records.progress;
    if progress.occasion.is_known() && (progress.rollout == case.name.id || is_second_pass(case)) {
        return progress.occasion.clone();
    }
    let is_wanted = case.name.purpose.as_ref().is_some_and(|purpose| purpose.is_wanted());
    match case.own_occasion() {
        _ if case.change().revert.is_some() => Occasion::default(),
        own if is_wanted && !own.is_known() => {
            Occasion::new(&case.request.identity.who, Some("a template has a new value"))
        }
        own => own,
    }
}

/// A hook binds every successor, until a person skips it.
fn record_hook(case: &mut Case) {
    let (had_hook, has_named_hook) = (case.change().had_hook, case.change().settings.named_hook().is_some());
    match &case.request.before_release {
        HookChoice::Skipped(reason) if had_hook || has_named_hook => {
            case.records.unfiled.insert(0, case.own_override(Verb::SkipHook, Some(reason)));
            let change = case.change_mut();
            change.had_hook = false;
            if has_named_hook {
                change.settings = Settings::one(BEFORE_RELEASE, NO_HOOK).over(change.settings.clone());
            }
        }
        _ => case.change_mut().had_hook = had_hook || hooks::runs_own(case),
    }
}

fn open_progress(case: &mut Case) {
    if case.records.progress.rollout != case.name.id {
        case.records.progress =
            Progress { started_at: case.now().time, ..new_progress(case, &case.name, case.change()) };
    }
    if !case.records.progress.is_open() {
        return;
    }
    // Only the record says that such a rollout is ours, so a progress that has none could not be resumed.
    if case.is_steered_by_record() {
        case.records.save_record();
    }
    let version = case.target.version(case.name.version);
    case.records.progress = Progress {
        occasion: Occasion::clone(&case.name.occasion),
        way_back: version.and_then(|version| case.target.way_back(version, case.change())),
        has_named_hook: case.change().settings.named_hook().is_some(),
        has_given_hook: case.change().had_hook,
        gatekeeper: case.holder().map(ToString::to_string),
        ..std::mem::take(&mut case.records.progress)
    };
    case.records.save_progress();
}

/// A successor puts into the history only what it finds open.
pub fn save_open_progress(case: &mut Case) {
    if case.records.progress.is_open() && case.records.progress.rollout == case.name.id {
        case.records.save_progress();
    }
}

/// Puts a progress that was left open into the history, before the next rollout's replaces it.
fn close_earlier(runner: &mut Runner<'_>) {
    let case = &mut *runner.case;
    let progress = &case.records.progress;
    if !progress.is_open() {
        return;
    }
    let name = RolloutName { id: progress.rollout.clone(), version: progress.version, ..case.name.clone() };
    case.records.list_overrides(case.now().time);
    let mut summary = endings::past_end(case, &name).unwrap_or_else(|| case.records.progress.apparent_end());
    let has_marker = case.target.version(name.version).is_some_and(|it| it.temporary.has_marker());
    if has_marker && summary.outcome == Outcome::Succeeded {
        summary.message = format!("{} has passed as the first of two passes", name.name());
        case.records.progress.first_pass = true;
    }
    end_progress(runner, &summary);
    runner.case.records.save_progress();
}

pub fn end_progress(runner: &mut Runner<'_>, summary: &Summary) {
    let has_gated = runner.has_started(&runner.case.records.progress.rollout);
    let (now, Case { records, request, .. }) = (runner.case.now().time, &mut *runner.case);
    records.list_overrides(now);
    records.progress.end(summary.outcome, prose(&summary.message, &request.secrets), now);
    records.progress.released_version = summary.released_version;
    records.progress.ended_by_supervisor = request.identity.is_supervisor() && has_gated;
    if summary.outcome == Outcome::Succeeded && !records.progress.first_pass {
        runner.case.records.progress.watch = watching::after_success(runner.case);
    }
    runner.case.records.save_history();
}

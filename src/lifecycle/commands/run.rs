//! `run` and `rollback`: plan a new version, or go on with the one that the same job has made already.

use super::{
    dry_run,
    first_batch::{check_dead_instances, displaced_pause},
    preconditions::{claim_to_resume, may_start, obey_freezes, policy_of},
    serving::check_serving,
    unchanged::unchanged,
    ungated::submit_ungated,
};
use crate::{
    lifecycle::{
        case::{Case, Claim, Flow},
        endings,
        plan::{self, steps},
        request::Submit,
        rerun::{Rerun, rerun},
        runner::{self, IfTaken, Task},
        unfinished::{is_unfinished, subject_of},
        watching::refuse_if_replaced,
        zero_downtime::{Choice, outline},
    },
    model::{Change, Forecast, Maintenance, Outcome, Policy, Proposal, Summary, Version},
};

pub async fn run(case: &mut Case, submit: Submit) -> Flow<Summary> {
    if submit.force || submit.proposal.ungated.is_some() {
        obey_freezes(case).await?;
    }
    if let Some(ungated) = &submit.proposal.ungated {
        return submit_ungated(case, &submit, ungated).await;
    }
    let policy = policy_of(case, &submit)?;
    match submit.force {
        true => case.warn("--force: THE GATE IS OFF. Nothing checks that clients can find the new instances"),
        false => may_start(case, submit.proposal.queries.clone()).await?,
    }
    if let Some(release) = &submit.leaves_release {
        refuse_if_replaced(case, release)?;
    }
    let target = case.target.clone();
    match (
        rerun(&submit, &target, &case.records.record, &case.records.progress),
        target.latest(&case.records.record),
    ) {
        (Rerun::Submit, _) | (_, None) => deploy(case, submit, policy).await,
        (rerun, Some(latest)) => run_again(case, &submit, policy, rerun, latest).await,
    }
}

async fn deploy(case: &mut Case, mut submit: Submit, policy: Policy) -> Flow<Summary> {
    submit.proposal.refusal.clone().map_or(Ok(()), Err)?;
    let revives = check_dead_instances(case, &submit)?;
    submit
        .proposal
        .warnings
        .iter()
        .cloned()
        .chain(displaced_pause(case))
        .for_each(|warning| case.warn(warning));
    let wanted = policy.zero_downtime;
    if submit.force && wanted.is_asked_for() {
        case.warn("with --force, nothing protects clients from losing requests");
    }

    let can_have_values = case.target.capabilities.takes_temporary_values && !submit.force;
    let has_extra = case.target.current().is_some_and(|current| current.temporary.extra() > 0);
    let (mut choice, mut groups) = (Choice::default(), None);
    if can_have_values && (wanted.allows_values() || revives || has_extra) {
        let values = plan::values_for_deploy(case, &submit, wanted).await?;
        (choice, groups) = (values.choice, Some(values.groups));
        if let Some(Forecast { first_batches, fingerprint }) = values.forecast {
            let proposal = &mut submit.proposal;
            (proposal.first_batches, proposal.fingerprint) = (first_batches, fingerprint);
            proposal.borrowed = proposal.borrowed.take().or(proposal.own_values.clone());
        }
    }
    let proposal = &submit.proposal;
    if choice.new.is_empty() {
        proposal.warnings_as_it_is.iter().for_each(|warning| case.warn(warning));
    }
    check_serving(case, &submit, &policy).await?;

    let courses = plan::batches_of_deploy(case, proposal, &policy, &choice.new).await?;
    let (steps, settings) =
        (steps::deploy(&case.target, proposal, &choice), case.settings_over(&proposal.settings));
    let change = Change {
        rolls_back_to: submit.rolls_back_to,
        maintenance: proposal
            .name
            .purpose
            .as_deref()
            .map(|purpose| Maintenance::by_platform(purpose.clone()).into()),
        ..plan::new_change(case, steps, &settings, &proposal.groups).await?
    };
    if submit.dry_run {
        let words = proposal.outline.as_deref().unwrap_or("nothing was submitted");
        let groups = groups.or_else(|| (!courses.is_empty()).then(|| proposal.first_batches.clone()));
        let steps =
            groups.map(|groups| outline(&change.steps, &groups, &choice.new).with_courses(courses).into());
        return Ok(Summary { steps, ..dry_run::of_job(case, &submit, Outcome::Planned, words) });
    }
    let claim =
        if submit.leaves_release.is_some() { Claim::OutwaitDead } else { Claim::Submit(proposal.over) };
    runner::run(case, Task::begin(change), claim, IfTaken::Refuse).await
}

/// `latest` is this same job, or its revert.
async fn run_again(
    case: &mut Case,
    submit: &Submit,
    policy: Policy,
    rerun: Rerun,
    latest: &Version,
) -> Flow<Summary> {
    let is_unfinished = is_unfinished(case, latest);
    let is_due = is_unfinished || is_hand_back_due(case, latest, &submit.proposal);
    let claim = if submit.follows { Claim::Follow } else { claim_to_resume(case) };
    let (subject, claim, if_taken) = match rerun {
        Rerun::Succeeded if !is_due || submit.dry_run => return unchanged(case, submit, policy).await,
        Rerun::Succeeded => (case.target.name_of(latest), Claim::Follow, IfTaken::Refuse),
        Rerun::Failed { version, cause } => {
            let failed = failed_before(case, version, &cause, latest, is_unfinished);
            if submit.dry_run && submit.proposal.outline.is_none() {
                let words = "this spec has failed before, and would be refused without --redeploy";
                return Ok(dry_run::of_job(case, submit, Outcome::Planned, words));
            }
            let subject = subject_of(case, latest);
            if submit.dry_run || submit.detach || !is_unfinished || subject.version != version {
                return Ok(failed);
            }
            (subject, claim, IfTaken::Say(failed.into()))
        }
        Rerun::Resume | Rerun::Submit => {
            if submit.dry_run {
                let words = "this spec is already submitted, and its rollout would be resumed";
                return Ok(dry_run::of_job(case, submit, Outcome::Planned, words));
            }
            if !latest.is_delay_step {
                case.note("this spec is already submitted and held; resuming");
            }
            (case.target.name_of(latest), claim, IfTaken::Refuse)
        }
    };
    case.leave_rollout("the rollout is still held", "run the same command again");
    runner::run(case, Task::resume(subject), claim, if_taken).await
}

fn failed_before(case: &Case, version: u64, cause: &str, latest: &Version, is_unfinished: bool) -> Summary {
    let hint = if latest.number != version && (latest.is_rolling_out() || is_unfinished) {
        format!("its revert is under way; if nobody gates that, run: {}", case.name.command("gate"))
    } else {
        let way_back = endings::way_back(case).filter(|_| latest.number == version);
        let left: String =
            case.target.left_over().into_iter().chain(way_back).map(|it| format!("; {it}")).collect();
        format!("fix the cause, or pass --redeploy to roll it out again as it is{left}")
    };
    let name = &case.name.target;
    let message =
        format!("this spec was already rolled out as {name} version {version}, which failed: {cause}");
    Summary::new(Outcome::Failed, message).hint(hint)
}

/// For when there is no record to say so.
fn is_hand_back_due(case: &Case, version: &Version, proposal: &Proposal) -> bool {
    let record = &case.records.record;
    match case.target.hand_back_of(version, record) {
        Some(own) => own.is_rolling_out() && !record.change.is_about(version),
        None if !version.temporary.is_empty() => true,
        None => {
            version.is_borrowed
                && proposal.borrowed.is_some()
                && !(record.change.is_about(version) && record.change.overridden)
        }
    }
}

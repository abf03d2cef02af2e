//! The temporary values with which a deploy loses no request.

use super::room::{Room, lacks_room, ways_to_room};
use crate::{
    lifecycle::{
        case::{Case, Flow},
        request::Submit,
        zero_downtime::{
            Choice, Marking, choose, explain, keep_extra_instances, lost_services, obstacle, obstacle_in,
            outages, refuse_second_copies, without_heirs,
        },
    },
    model::{
        Error, ErrorKind, Forecast, GroupForecast, Outcome, Protection, Result, Summary, Temporary,
        ZeroDowntime, span,
    },
};

pub struct Values {
    pub choice: Choice,
    /// The forecast without temporary values.
    pub groups: Vec<GroupForecast>,
    /// The forecast with the chosen values. `None` if none were chosen.
    pub forecast: Option<Forecast>,
}

pub async fn values_for_deploy(case: &mut Case, submit: &Submit, wanted: ZeroDowntime) -> Flow<Values> {
    let target = case.target.clone();
    let mut groups = case.forecast(None, &Temporary::default()).await??.first_batches;
    if wanted.protection == Protection::Off {
        groups = without_heirs(groups);
    } else {
        lost_services(&groups).into_iter().for_each(|warning| case.warn(warning));
        let all = groups.clone();
        give_up_keeping(case, wanted, &mut groups, |old| obstacle(wanted, &target.capabilities, old, &all))?;
    }
    let (mut choice, mut room) = (choose_values(case, submit, wanted, &groups).await?, Room::default());
    let forecast = loop {
        if choice.new.is_empty() {
            break None;
        }
        let forecast = case.forecast(None, &choice.new).await??;
        if give_up_keeping(case, wanted, &mut groups, |old| obstacle_in(&forecast, &choice.new, old))? {
            choice = choose_values(case, submit, wanted, &groups).await?;
            continue;
        }
        let Some(why) = lacks_room(&choice.new, &forecast) else { break Some(forecast) };
        if !room.wait(case, &why, &forecast, &choice.new).await? {
            return Err(unplaced(case, why, &choice.new).into());
        }
    };
    tell_choice(case, wanted, &groups, &choice);
    Ok(Values { choice, groups, forecast })
}

async fn choose_values(
    case: &mut Case,
    submit: &Submit,
    wanted: ZeroDowntime,
    groups: &[GroupForecast],
) -> Flow<Choice> {
    let target = case.target.clone();
    if let Some(why) = target.capabilities.no_surge.as_ref().filter(|_| wanted.surges()) {
        case.warn(format!(
            "{why}, so it gets a shutdown delay only, and each batch stops before its replacement starts"
        ));
    }
    let marking = Marking { marker: Some(submit.proposal.version), replaces_dead: submit.redeploy };

    let mut choice = choose(wanted, &target.capabilities, groups, marking);
    if let Some(steps) = case.settings_over(&submit.proposal.settings).resolve()?.policy.batching.steps {
        // Its canaries are the first step, and the other extra instances the second.
        for group in groups.iter().filter(|group| group.canaries > 0) {
            let values = choice.new.0.get_mut(&group.group).filter(|values| values.extra > 0);
            let more = steps.surge_size(group.wanted).saturating_sub(group.canaries);
            values.into_iter().for_each(|values| values.extra += more);
        }
    }
    refuse_second_copies(wanted, groups, &choice.new)?;
    let Some(running) = target.current() else { return Ok(choice) };
    keep_extra_instances(&mut choice.new, &running.temporary, groups);
    if choice.old.is_empty() {
        return Ok(choice);
    }
    let obstacle = if target.bears_delay_step(running, &case.records.record) {
        // A delay step that an earlier run left behind may have served other groups.
        choice.old = running.temporary.0.clone().into_iter().chain(choice.old.0).collect();
        match case.forecast(Some(running.number), &choice.old).await? {
            Err(error) if error.kind == ErrorKind::Usage => Some(error.message),
            forecast => {
                let replaces = forecast?.first_batches.iter().any(|step| step.replaces || step.stopped > 0);
                replaces.then(|| "the platform would replace some of them to add it".into())
            }
        }
    } else {
        Some("their own rollout has not finished".into())
    };
    if let Some(why) = obstacle {
        let delay = span(std::mem::take(&mut choice.old).shutdown_delay());
        case.warn(format!(
            "the running instances cannot be given a shutdown delay of {delay}, because {why}; requests can be lost as they stop"
        ));
    }
    Ok(choice)
}

/// A renamed group normally runs until its replacement has passed. Where `obstacle` says why it cannot, this warns, or
/// refuses under `--zero-downtime`. Returns whether it gave up on any group.
fn give_up_keeping(
    case: &Case,
    wanted: ZeroDowntime,
    steps: &mut [GroupForecast],
    obstacle: impl Fn(&GroupForecast) -> Option<String>,
) -> Result<bool> {
    let mut has_given_up = false;
    for step in steps {
        let Some((why, heir)) = obstacle(step).zip(step.heir.clone()) else { continue };
        let outage = format!(
            "group \"{}\" stops before group \"{heir}\" has passed, and cannot be kept until then: {why}",
            step.group
        );
        if wanted.is_on() {
            return Err(Error::usage(outage)
                .hint("choose a time at which the group may be down, and leave out --zero-downtime; nothing was changed"));
        }
        case.warn(outage);
        (step.heir, has_given_up) = (None, true);
    }
    Ok(has_given_up)
}

fn unplaced(case: &Case, why: String, values: &Temporary) -> Summary {
    let has_extra = case.target.current().is_some_and(|current| current.temporary.extra() > 0);
    let abort = case.name.command("abort");
    let left = has_extra
        .then(|| format!("remove the extra instances of the last rollout with `{abort} --revert`, "));
    let hint = format!("{}{}; nothing was changed", left.unwrap_or_default(), ways_to_room(values));
    Summary::new(Outcome::Unplaced, why).hint(hint)
}

pub fn tell_choice(case: &Case, wanted: ZeroDowntime, groups: &[GroupForecast], choice: &Choice) {
    let can = &case.target.capabilities;
    explain(wanted, can, groups, choice).into_iter().for_each(|event| case.tell(event));
    outages(wanted, can, groups, &choice.new).into_iter().for_each(|outage| case.warn(outage));
}

//! A group that the new version lacks, or has with no instance. The platform would stop it before any verdict, so it is
//! kept until the version has passed if another group takes over its service.

use super::choice::harm_of_second_copy;
use crate::model::{Capabilities, Forecast, GroupForecast, Temporary, ZeroDowntime};

/// Why this group cannot run beside its heir, as far as that is known without a forecast.
pub fn obstacle(
    wanted: ZeroDowntime,
    can: &Capabilities,
    old: &GroupForecast,
    steps: &[GroupForecast],
) -> Option<String> {
    let heir = steps.iter().find(|step| old.heir.as_ref() == Some(&step.group))?;
    // An heir that runs already has been beside it all along.
    let is_second_copy =
        heir.present == 0 && wanted.surge != Some(true) && harm_of_second_copy(heir).is_some();
    can.no_surge.clone().or(harm_of_second_copy(old).filter(|_| is_second_copy))
}

/// The same from the forecast of a version with these values.
pub fn obstacle_in(forecast: &Forecast, new: &Temporary, old: &GroupForecast) -> Option<String> {
    let of = |group: &String| forecast.first_batches.iter().find(|step| step.group == *group);
    let heir = old.heir.as_ref().filter(|_| new.of(&old.group).kept > 0)?;
    match of(&old.group)?.stopped {
        0 => Some(format!("there is no room for both groups: {}", of(heir)?.unplaced.as_ref()?)),
        _ => Some("this version would replace its instances".into()),
    }
}

/// These steps with no group to be kept.
pub fn without_heirs(steps: Vec<GroupForecast>) -> Vec<GroupForecast> {
    steps.into_iter().map(|step| GroupForecast { heir: None, ..step }).collect()
}

/// A service that is named after its group gets a new name with it, which is easy to miss.
pub fn lost_services(steps: &[GroupForecast]) -> Vec<String> {
    let has_newcomer = steps.iter().any(|step| step.present == 0 && step.wanted > 0);
    let is_lost =
        |step: &&GroupForecast| step.wanted == 0 && step.heir.is_none() && step.shutdown_delays.0.is_some();
    let warning = |GroupForecast { group, .. }: &GroupForecast| {
        format!(
            "group \"{group}\" stops before any verdict, and no other group has its services, so their clients will find nothing"
        )
    };
    steps.iter().filter(|_| has_newcomer).filter(is_lost).map(warning).collect()
}

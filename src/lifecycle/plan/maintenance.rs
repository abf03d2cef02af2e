//! The temporary values of a restart that replaces instances, or of a drain, and whether they have somewhere to go.

use super::{
    deploy::tell_choice,
    room::{Room, lacks_room, ways_to_room},
};
use crate::{
    lifecycle::{
        case::{Case, Flow},
        zero_downtime::{Marking, choose, refuse_second_copies},
    },
    model::{Forecast, Maintenance, Outcome, Policy, Snapshot, Summary, Temporary, ZeroDowntime},
};

/// `avoids` are the IDs of the nodes that a moved instance cannot count on.
pub async fn values_for_maintenance(
    case: &mut Case,
    maintenance: &Maintenance,
    (policy, wanted): (&Policy, ZeroDowntime),
    snapshot: &Snapshot,
    avoids: &[String],
) -> Flow<Temporary> {
    if maintenance.in_place || maintenance.instances.is_empty() {
        maintenance.breaks_min_available(policy, &Temporary::default()).map_or(Ok(()), Err)?;
        return Ok(Temporary::default());
    }
    let mut room = Room::default();
    let nowhere_to_go = |forecast: &Forecast| {
        let why = maintenance.nowhere_to_go(forecast).filter(|_| maintenance.purpose.is_drain())?;
        Some((why, "add a node that it can run on".into()))
    };
    let as_it_is = forecast_with_room(case, &mut room, avoids, &Temporary::default(), nowhere_to_go).await?;
    let groups = maintenance.as_steps(as_it_is.first_batches);
    let mut choice = choose(wanted, &case.target.capabilities, &groups, Marking::default());
    refuse_second_copies(wanted, &groups, &choice.new)?;
    if !choice.new.is_empty() {
        // With their own `update` values, these groups would get no rollout.
        for group in snapshot.groups.iter().filter(|group| group.batch_size == 0) {
            choice.new.0.entry(group.name.clone()).or_default().batch_size = Some(1);
        }
        let no_room =
            |forecast: &Forecast| Some((lacks_room(&choice.new, forecast)?, ways_to_room(&choice.new)));
        forecast_with_room(case, &mut room, avoids, &choice.new, no_room).await?;
    }
    maintenance.breaks_min_available(policy, &choice.new).map_or(Ok(()), Err)?;
    tell_choice(case, wanted, &groups, &choice);
    Ok(choice.new)
}

/// `lack` says what is lacking in a forecast, and the way out.
async fn forecast_with_room(
    case: &mut Case,
    room: &mut Room,
    avoids: &[String],
    values: &Temporary,
    lack: impl Fn(&Forecast) -> Option<(String, String)>,
) -> Flow<Forecast> {
    loop {
        let forecast = case.forecast_move(avoids, values).await??;
        let Some((why, way_out)) = lack(&forecast) else { return Ok(forecast) };
        // A supervisor tries again later, since it must be free for a deployment.
        if case.request.conduct.stays || !room.wait(case, &why, &forecast, values).await? {
            return Err(Summary::new(Outcome::Unplaced, why).hint(way_out).into());
        }
    }
}

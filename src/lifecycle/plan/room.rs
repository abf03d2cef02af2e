//! Whether the extra instances have a place, and the wait for one.

use std::time::Duration;

use crate::{
    lifecycle::{
        case::{Case, Flow},
        zero_downtime::smaller_batch_or,
    },
    model::{Forecast, Moment, Temporary},
};

/// The extra instances of the last rollout keep their places through their shutdown delay.
const PATIENCE: Duration = Duration::from_secs(60);
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Room {
    lacks_since: Option<Moment>,
}

pub fn lacks_room(temporary: &Temporary, forecast: &Forecast) -> Option<String> {
    forecast.first_batches.iter().filter(|step| temporary.of(&step.group).extra > 0).find_map(|step| {
        Some(format!("group \"{}\" has no room to surge: {}", step.group, step.unplaced.as_ref()?))
    })
}

pub fn ways_to_room(temporary: &Temporary) -> String {
    let most = temporary.0.values().map(|values| values.extra).max().unwrap_or(0);
    smaller_batch_or(most, "make room, or pass --surge=false to stop each batch first")
}

impl Room {
    /// Waits a while, if instances that are being stopped may still make the room that is lacking. Returns whether it did.
    pub async fn wait(
        &mut self,
        case: &mut Case,
        why: &str,
        forecast: &Forecast,
        temporary: &Temporary,
    ) -> Flow<bool> {
        let (now, is_news) = (case.now().moment, self.lacks_since.is_none());
        let may_come = forecast.first_batches.iter().any(|step| step.is_stopping)
            && now - *self.lacks_since.get_or_insert(now) < PATIENCE + temporary.shutdown_delay();
        if !may_come {
            return Ok(false);
        }
        if is_news {
            case.note(format!("{why}; waiting for the instances that are being stopped"));
        }
        case.sleep(INTERVAL).await.map(|()| true)
    }
}

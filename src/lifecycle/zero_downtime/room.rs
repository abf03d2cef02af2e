//! Whether the extra instances have a place, and the wait for one.

use std::time::Duration;

use super::smaller_batch_or;
use crate::{
    lifecycle::context::Context,
    model::{Forecast, Moment, Temporary},
};

/// The extra instances of the last rollout keep their places through their shutdown delay.
const PATIENCE: Duration = Duration::from_secs(60);
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Room {
    lacks_since: Option<Moment>,
    /// When to ask for another forecast.
    look_at: Option<Moment>,
}

pub fn lacks_room(temporary: &Temporary, forecast: &Forecast) -> Option<String> {
    forecast.first_steps.iter().filter(|step| temporary.of(&step.group).extra > 0).find_map(|step| {
        Some(format!("group \"{}\" has no room to surge: {}", step.group, step.unplaced.as_ref()?))
    })
}

pub fn ways_to_room(temporary: &Temporary) -> String {
    let most = temporary.0.values().map(|values| values.extra).max().unwrap_or(0);
    smaller_batch_or(most, "make room, or pass --surge=false to stop each batch first")
}

impl Context {
    /// Whether instances that are being stopped may still make the room that is lacking.
    pub(in crate::lifecycle) fn waits_for_room(
        &mut self,
        room: &mut Room,
        why: &str,
        forecast: &Forecast,
        temporary: &Temporary,
    ) -> bool {
        let (now, is_news) = (self.now.moment, room.lacks_since.is_none());
        let waits = forecast.first_steps.iter().any(|step| step.is_stopping)
            && now - *room.lacks_since.get_or_insert(now) < PATIENCE + temporary.shutdown_delay();
        if waits && is_news {
            self.note(format!("{why}; waiting for the instances that are being stopped"));
        }
        room.look_at = waits.then_some(now + INTERVAL);
        waits
    }

    pub(in crate::lifecycle) fn may_look_for_room(&mut self, room: &mut Room) -> bool {
        room.look_at.take_if(|time| self.has_come(*time)).is_some()
    }
}

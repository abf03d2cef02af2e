//! Every instance that the gate has seen, by its ID.

use std::collections::BTreeMap;

use super::track::Track;
use crate::model::InstanceId;

/// Each track is boxed, because a `BTreeMap` takes the room of eleven values however few it has. Without that, this map
/// is the largest part of a small rollout's memory.
#[derive(Default)]
pub struct Tracks(BTreeMap<InstanceId, Box<Track>>);

impl Tracks {
    pub fn add(&mut self, track: Track) {
        self.0.insert(track.instance.id.clone(), track.into());
    }

    pub fn get(&self, id: &InstanceId) -> Option<&Track> {
        self.0.get(id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: &InstanceId) -> Option<&mut Track> {
        self.0.get_mut(id).map(Box::as_mut)
    }

    pub fn values(&self) -> impl Iterator<Item = &Track> + Clone {
        self.0.values().map(Box::as_ref)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Track> {
        self.0.values_mut().map(Box::as_mut)
    }
}

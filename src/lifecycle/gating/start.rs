//! What gating a restart or a drain adds: starting its batches, and keeping its verdicts if the platform cannot.

use super::{Gating, Stage};
use crate::{
    lifecycle::{
        Call, State,
        context::{BRIEFLY, Context},
        maintenance::recast,
    },
    model::{Action, Control, InstanceId, PlatformCommand, Snapshot, StoreError},
};

impl Context {
    pub(super) fn recast(&self, gating: &Gating, snapshot: &mut Snapshot) {
        recast(snapshot, &self.records.record, self.overrides(), &gating.sent);
    }

    pub(super) fn recast_watched(&self, gating: &mut Gating) {
        if let Some(mut snapshot) = gating.uncast.as_deref().cloned() {
            self.recast(gating, &mut snapshot);
            gating.seen.platform = Some(Ok(snapshot));
        }
    }

    pub(super) fn start_batch(&mut self, mut gating: Box<Gating>, action: Action) -> State {
        if !self.lacks_version() || self.locker.is_none() {
            return self.send_start(gating, action);
        }
        self.call(Call::Recall(BRIEFLY));
        gating.stage = Stage::ReadingOverrides(action, self.now.moment);
        State::Gate(gating)
    }

    pub(super) fn overrides_read(
        &mut self,
        mut gating: Box<Gating>,
        control: Result<Control, StoreError>,
    ) -> State {
        let Stage::ReadingOverrides(action, since) = std::mem::replace(&mut gating.stage, Stage::Watching)
        else {
            return State::Gate(gating);
        };
        match control {
            Ok(control) => self.take_overrides(control),
            Err(error) => {
                return self.try_again(gating, "the overrides could not be read", &error.to_string());
            }
        }
        self.hear(&mut gating);
        self.recast_watched(&mut gating);
        let intent = gating.gate.step(&gating.seen, self.now.moment).intent;
        // After a freeze, the lock must be proven again.
        if intent.is_some_and(|still| still.agrees_with(&action)) && self.now.moment - since <= BRIEFLY {
            self.send_start(gating, action)
        } else {
            State::Gate(gating)
        }
    }

    fn send_start(&mut self, mut gating: Box<Gating>, action: Action) -> State {
        let (Action::Start(batch), Some(maintenance)) = (&action, &self.records.record.maintenance) else {
            return State::Gate(gating);
        };
        let ids: Vec<InstanceId> = batch.keys().cloned().collect();
        gating.sent.extend(ids.clone());
        self.call(Call::Apply(match maintenance.in_place {
            true => PlatformCommand::RestartTasks(ids, maintenance.purpose.tasks()),
            false => PlatformCommand::Stop(ids),
        }));
        gating.stage = Stage::Sending(action);
        State::Gate(gating)
    }

    /// If it is lost before it is stored, a successor only judges those instances again.
    pub(super) fn keep_verdict(&mut self, action: &Action) {
        let last = self.overrides().last().map_or(0, |last| last.number);
        let Some(verdicts) = self.records.record.maintenance.as_mut().and_then(|it| it.verdicts.as_mut())
        else {
            return;
        };
        match action {
            Action::Release(batch) => verdicts.approved.extend(batch.iter().cloned()),
            _ => verdicts.paused_after = Some(last),
        }
        self.records.save_record();
    }
}

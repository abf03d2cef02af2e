//! The writes that follow a rollout's end, and the deployment that a hand-back starts.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Call, Command, State,
    context::{Context, PATIENTLY},
    recall::{for_revert, for_second_pass},
    retry::Retry,
};
use crate::model::{
    Blind, Error, InstanceId, Instances, Moment, Observed, Phase, PlatformCommand, Result, Revert, Snapshot,
    Version,
};

/// It usually ends within a tenth of a second.
const SLOW: Duration = Duration::from_secs(5);

/// A hand-back updates every instance in place, which the platform would judge all over again. Meanwhile the job
/// could not be scaled, and a blip would revert it to the version that we held.
#[derive(Default)]
pub struct Approving {
    snapshot: Option<Snapshot>,
    approved: BTreeSet<InstanceId>,
    sending: Option<Vec<InstanceId>>,
    /// What has gone wrong, and since when.
    trouble: Option<(Error, Moment)>,
    retry: Retry,
    slow_at: Option<Moment>,
}

impl Approving {
    pub fn saw(&mut self, seen: Observed<Snapshot>, now: Moment) {
        match seen {
            Ok(snapshot) => (self.snapshot, self.trouble) = (Some(snapshot), None),
            Err(Blind(why)) => self.failed(Error::unavailable(why), now),
        }
    }

    fn failed(&mut self, error: Error, now: Moment) {
        self.trouble = Some((error, self.trouble.take().map_or(now, |(_, since)| since)));
    }
}

impl Context {
    /// The record says what is about to be done, so that a successor knows the result for what it is.
    pub(super) fn write(&mut self, version: &Version, command: PlatformCommand) -> State {
        let record = &mut self.records.record;
        match &command {
            PlatformCommand::HandBack(_) => {
                (record.hands_back, record.outcome) = (true, None);
                // The version that it prepared for is not coming, and this one takes its number.
                record.next.take_if(|_| version.is_delay_step);
            }
            PlatformCommand::RemoveMarker => {
                (record.next, record.outcome) = (Some(for_second_pass(record, version)), None);
                self.save_open_progress();
            }
            PlatformCommand::Revert { to, own, .. } => {
                let digest = self
                    .target
                    .before(version.number)
                    .find(|stable| stable.number == *to)
                    .map(|stable| stable.content.digest.clone());
                let failure = record.failure.clone().unwrap_or_default();
                let revert =
                    Revert { from: version.number, failure, to: *to, digest: digest.unwrap_or_default() };
                record.next = Some(for_revert(record, revert, own.clone()));
                self.subject = Some(self.name.clone());
                self.save_open_progress();
            }
            _ => {}
        }
        self.records.save_record();
        self.await_records(PATIENTLY);
        State::Write(command)
    }

    pub(super) fn send_write(&mut self, command: PlatformCommand) -> State {
        self.call(Call::Apply(command.clone()));
        State::Write(command)
    }

    pub(super) fn wrote(&mut self, command: PlatformCommand, result: Result<()>) -> State {
        self.sent.push((command, result));
        self.prepare()
    }

    pub(super) fn begin_hand_back(&mut self) -> State {
        self.open();
        let resume = format!("run: {}", self.name.command("gate"));
        self.leave_behind("it is rolled out, and its hand-back has not finished", &resume);
        self.commands.push(Command::Watch(Instances::OfRollout));
        State::HandBack(Box::new(Approving { slow_at: Some(self.now.moment + SLOW), ..Approving::default() }))
    }

    pub(super) fn approve_hand_back(&mut self, mut approving: Box<Approving>) -> State {
        if let Some((error, _)) = approving.trouble.take_if(|(_, since)| self.has_come(*since + PATIENTLY)) {
            return self.give_up(error);
        }
        if approving.slow_at.take_if(|time| self.has_come(*time)).is_some() {
            self.note("it is rolled out; waiting for the deployment that hands the job back");
        }
        let Some(snapshot) = &approving.snapshot else { return State::HandBack(approving) };
        if snapshot.phase != Phase::Running {
            self.commands.push(Command::StopWatching);
            return self.prepare();
        }
        // These have just passed the gate. Any other is new, and is left for the platform to judge.
        let proven =
            snapshot.instances.iter().filter(|instance| instance.is_in_place && instance.awaits_verdict());
        let ids: Vec<InstanceId> =
            proven.map(|i| i.id.clone()).filter(|id| !approving.approved.contains(id)).collect();
        if !ids.is_empty() && approving.sending.is_none() && self.has_come(approving.retry.not_before) {
            self.call(Call::Apply(PlatformCommand::Approve(ids.clone())));
            approving.sending = Some(ids);
        }
        State::HandBack(approving)
    }

    pub(super) fn approved_hand_back(&mut self, mut approving: Box<Approving>, result: Result<()>) -> State {
        match (approving.sending.take(), result) {
            (Some(ids), Ok(())) => approving.approved.extend(ids),
            (Some(_), Err(error)) => {
                approving.retry.failed(self.now.moment);
                approving.failed(error, self.now.moment);
            }
            (None, _) => {}
        }
        State::HandBack(approving)
    }
}

//! The `ApproveInPlace` step.
//!
//! A hand-back updates every instance in place, which the platform would judge all over again. Meanwhile the job could
//! not be scaled, and a blip would revert it to the version that we held.

use std::{collections::BTreeSet, time::Duration};

use super::{
    closing::give_up,
    journal::open,
    state::{Reread, Runner},
};
use crate::{
    lifecycle::{
        case::{Flow, PATIENTLY, Writes},
        messages::{Call, Command, Input, Reply},
        retry::Retry,
    },
    model::{Blind, Error, InstanceId, Instances, Moment, Phase, PlatformCommand, Snapshot},
};

/// It usually ends within a tenth of a second.
const SLOW: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Approving {
    snapshot: Option<Snapshot>,
    approved: BTreeSet<InstanceId>,
    sending: Option<Vec<InstanceId>>,
    /// What has gone wrong, and since when.
    trouble: Option<(Error, Moment)>,
    retry: Retry,
}

pub async fn approve_in_place(runner: &mut Runner<'_>) -> Flow<Reread> {
    open(runner);
    let resume = format!("run: {}", runner.case.name.command("gate"));
    runner.case.leave_rollout("it is rolled out, and its hand-back has not finished", &resume);
    let port = runner.case.port.clone();
    port.send(Command::Watch(Instances::OfRollout));
    let (mut approving, mut slow_at) = (Approving::default(), Some(port.now().moment + SLOW));
    while approving.snapshot.as_ref().is_none_or(|snapshot| snapshot.phase == Phase::Running) {
        if let Some((error, _)) = approving.trouble.take_if(|(_, since)| port.has_come(*since + PATIENTLY)) {
            return Err(give_up(runner, error));
        }
        if slow_at.take_if(|time| port.has_come(*time)).is_some() {
            runner.case.note("it is rolled out; waiting for the deployment that hands the job back");
        }
        let due = approving.due();
        if !due.is_empty() && approving.sending.is_none() && port.has_come(approving.retry.not_before) {
            port.send(Command::Call(Call::Apply(PlatformCommand::Approve(due.clone()))));
            approving.sending = Some(due);
        }
        if let Some(input) = runner.case.next_input(Writes::Flow).await? {
            approving.take(input, port.now().moment);
        }
    }
    port.send(Command::StopWatching);
    Ok(Reread::Target)
}

impl Approving {
    /// An instance that was not updated in place is new, and is left for the platform to judge.
    fn due(&self) -> Vec<InstanceId> {
        let instances = self.snapshot.iter().flat_map(|snapshot| &snapshot.instances);
        let proven = instances.filter(|instance| instance.is_in_place && instance.awaits_verdict());
        proven.map(|instance| instance.id.clone()).filter(|id| !self.approved.contains(id)).collect()
    }

    fn take(&mut self, input: Input, now: Moment) {
        match input {
            Input::Platform(Ok(snapshot)) => (self.snapshot, self.trouble) = (Some(snapshot), None),
            Input::Platform(Err(Blind(why))) => self.failed(Error::unavailable(why), now),
            Input::Reply(Reply::Applied(result)) => match (self.sending.take(), result) {
                (Some(ids), Ok(())) => self.approved.extend(ids),
                (Some(_), Err(error)) => {
                    self.retry.failed(now);
                    self.failed(error, now);
                }
                (None, _) => {}
            },
            _ => {}
        }
    }

    fn failed(&mut self, error: Error, now: Moment) {
        self.trouble = Some((error, self.trouble.take().map_or(now, |(_, since)| since)));
    }
}

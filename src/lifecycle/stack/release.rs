//! Releasing: each job starts once those before it are done, and none after a failure.

use jiff::Timestamp;

use super::{
    messages::Work,
    state::{Applying, Member, Stage},
};
use crate::model::{BatchRun, EarlierRun, FailedRelease, JobState, Outcome, Standing, Summary};

impl Member {
    fn earlier_run(&self) -> EarlierRun {
        self.standing.as_ref().map_or(EarlierRun::None, |standing| standing.earlier_run)
    }

    /// Keeps what Nomad will forget. `None` stands for a start.
    fn remember(&mut self, outcome: Option<Outcome>, now: Timestamp) {
        let Some(Standing { fingerprint: Some(fingerprint), is_batch, earlier_run, .. }) =
            self.standing.clone()
        else {
            return;
        };
        let (record, has_failed) = (&mut self.record, outcome.is_some_and(|it| it != Outcome::Succeeded));
        match outcome {
            None if earlier_run != EarlierRun::None => {}
            None | Some(Outcome::Succeeded | Outcome::Failed) if is_batch => {
                record.batch =
                    Some(BatchRun { fingerprint, started_at: outcome.is_none().then_some(now), has_failed });
            }
            None | Some(Outcome::Succeeded) => record.failed = None,
            Some(Outcome::Failed | Outcome::Reverted | Outcome::Unplaced) => {
                let over = record.before.as_ref().map(|before| before.content.digest.clone());
                record.failed = over.map(|over| FailedRelease { fingerprint, over }).or(record.failed.take());
            }
            Some(_) => {}
        }
    }
}

impl Applying {
    pub(super) fn release_next(&mut self) -> bool {
        let due: Vec<usize> = (0..self.members.len()).filter(|job| self.may_start(*job)).collect();
        for &job in &due {
            let member = &mut self.members[job];
            if !member.record.is_begun
                && matches!(member.earlier_run(), EarlierRun::None | EarlierRun::UnderWay)
            {
                member.record.is_begun = true;
                member.record.before = member.standing.as_ref().and_then(|standing| standing.release.clone());
            }
            member.remember(None, self.request.time);
            member.due = Some(Work::Release { redeploy: member.redeploys });
            self.set_state(job, JobState::UnderWay, "");
            self.leave_behind("the stack is not finished, and its rollouts are still held");
        }
        if due.is_empty() && !self.is_busy() {
            self.end_release();
            return true;
        }
        !due.is_empty()
    }

    fn may_start(&self, job: usize) -> bool {
        let member = &self.members[job];
        // One that has failed before goes first, to say so before anything else is changed.
        let is_in_doubt =
            |other: &Member| other.earlier_run() == EarlierRun::Failed && !other.state.is_done();
        let mut before = self
            .request
            .jobs
            .iter()
            .zip(&self.members)
            .filter(|(other, _)| self.request.jobs[job].after.contains(&other.name));
        member.state == JobState::Waiting
            && (member.record.is_begun
                || is_in_doubt(member)
                || self.failure.is_none()
                    && !self.members.iter().any(is_in_doubt)
                    && before.all(|(_, other)| other.state.is_done()))
    }

    pub(super) fn released(&mut self, job: usize, summary: Summary) {
        let member = &mut self.members[job];
        member.remember(Some(summary.outcome), self.request.time);
        let unchanged = member.standing.as_ref().and_then(|standing| standing.release.as_ref());
        let unchanged =
            unchanged.map(|release| release.version).filter(|_| summary.outcome == Outcome::Unchanged);
        member.version_to_confirm = summary.released_version.or(unchanged);
        let state = match summary.outcome {
            Outcome::Succeeded => JobState::Succeeded,
            Outcome::Unchanged => JobState::Unchanged,
            Outcome::AwaitingPromotion => JobState::AwaitingPromotion,
            Outcome::Failed | Outcome::Reverted | Outcome::Unplaced | Outcome::Invalid => JobState::Failed,
            _ => JobState::Stopped,
        };
        let next = summary
            .hint
            .as_ref()
            .filter(|_| state == JobState::AwaitingPromotion)
            .map(|hint| format!("; {hint}"));
        self.set_state(job, state, summary.message.clone() + &next.unwrap_or_default());
        let summary = self.about(job, summary);
        match state {
            JobState::Failed => {
                // Exit 64 would say that nothing was submitted.
                let outcome =
                    if summary.outcome == Outcome::Unplaced { summary.outcome } else { Outcome::Failed };
                self.failure.get_or_insert(Summary { outcome, ..summary });
                let waiting: Vec<usize> =
                    (0..self.members.len()).filter(|other| self.is_yet_to_begin(*other)).collect();
                for other in waiting {
                    let member = &mut self.members[other];
                    member.due = None;
                    member.record.leave_release();
                    member.record.batch.take_if(|run| run.started_at.is_some());
                    self.set_state(other, JobState::NotStarted, "");
                }
            }
            JobState::Stopped => drop(self.obstacle.get_or_insert(summary)),
            _ => {}
        }
    }

    /// It only waits for its record to be stored.
    fn is_yet_to_begin(&self, job: usize) -> bool {
        self.members[job].due.is_some() && self.members[job].earlier_run() == EarlierRun::None
    }

    pub(super) fn end_release(&mut self) {
        self.pass_over_the_rest();
        let (released, awaiting) =
            (self.names(&[JobState::Succeeded]), self.names(&[JobState::AwaitingPromotion]));
        let summary = match self.failure.clone() {
            Some(failure) if self.request.reverts => return self.begin_revert(&failure),
            Some(failure) => {
                let parts = [("released", released), ("not started", self.names(&[JobState::NotStarted]))];
                let rest = parts
                    .into_iter()
                    .filter(|(_, names)| !names.is_empty())
                    .map(|(what, names)| format!("; {what}: {names}"));
                Summary { message: failure.message.clone() + &String::from_iter(rest), ..failure }
            }
            None if !awaiting.is_empty() => {
                // There may never be a second run.
                if self.names(&[JobState::NotStarted]).is_empty() {
                    self.members
                        .iter_mut()
                        .filter(|it| it.state.is_done())
                        .for_each(|member| member.record.leave_release());
                }
                Summary::new(
                    Outcome::AwaitingPromotion,
                    format!("the stack waits for the promotion of: {awaiting}"),
                )
                .hint("promote that, and then run the same command again")
            }
            None if matches!(self.stage, Stage::Releasing)
                && self.members.len() > 1
                && !released.is_empty() =>
            {
                return self.stage = Stage::Confirming;
            }
            None => {
                let has_begun = self.members.iter().any(|member| member.record.is_begun);
                self.members.iter_mut().for_each(|member| member.record.leave_release());
                match self.overtaken.take() {
                    Some(overtaken) => overtaken,
                    None if has_begun || !released.is_empty() => Summary::new(
                        Outcome::Succeeded,
                        format!(
                            "the stack is rolled out: {}",
                            self.names(&[JobState::Succeeded, JobState::Unchanged])
                        ),
                    ),
                    None => Summary::new(Outcome::Unchanged, "no change to the stack"),
                }
            }
        };
        self.stage = Stage::Closing(summary);
    }
}

//! Checking: every job is planned before the first is submitted.

use super::{Stack, Stage, Work};
use crate::model::{EarlierRun, JobState, Outcome, Standing, Summary};

impl Stack {
    pub(super) fn check_next(&mut self) -> bool {
        if self.is_busy() {
            return false;
        }
        match self.members.iter_mut().find(|member| member.standing.is_none()) {
            Some(member) => member.due = Some(Work::Check { redeploy: member.redeploys }),
            None => self.begin_release(),
        }
        true
    }

    pub(super) fn checked(&mut self, job: usize, mut summary: Summary) {
        let Some(mut standing) = summary.standing.take() else {
            self.obstacle = Some(self.about(job, summary));
            return;
        };
        if let Some(refusal) = standing.frozen.take().filter(|_| !self.request.dry_run) {
            self.obstacle = Some(self.about(job, refusal));
            return;
        }
        let member = &mut self.members[job];
        let is_last = standing.earlier_run != EarlierRun::None || !standing.exists;
        let result = member
            .record
            .batch
            .as_ref()
            .filter(|it| is_last && standing.batch.as_ref() == Some(&it.fingerprint));
        match result.map(|result| result.has_failed) {
            _ if member.redeploys => standing.earlier_run = EarlierRun::None,
            Some(true) => standing.earlier_run = EarlierRun::Failed,
            Some(false) => member.state = JobState::Unchanged,
            None => {}
        }
        member.redeploys |= self.request.redeploy && standing.earlier_run == EarlierRun::Failed;
        // As a redeploy it is checked once more.
        member.standing =
            Some(*standing).filter(|it| !member.redeploys || it.earlier_run == EarlierRun::None);
    }

    fn begin_release(&mut self) {
        for job in 0..self.members.len() {
            let (after, member) = (self.directly_after(job).join(", "), &mut self.members[job]);
            let Standing { earlier_run, exists, .. } = member.standing.clone().unwrap_or_default();
            // What an earlier release did to the job has nothing to do with this file.
            if earlier_run == EarlierRun::None {
                (member.record.is_begun, member.record.before) = (false, None);
            }
            let when = if after.is_empty() { "at once".into() } else { format!("after {after}") };
            let (state, message) = match earlier_run {
                _ if member.state.is_done() => (member.state, "it has run to its end before".into()),
                EarlierRun::Failed if !exists => (JobState::Failed, "it has failed before".into()),
                _ if !self.request.dry_run => (JobState::Waiting, when),
                EarlierRun::None => (JobState::Waiting, format!("would be submitted {when}")),
                EarlierRun::UnderWay => (JobState::Waiting, format!("would be resumed {when}")),
                EarlierRun::Submitted => (JobState::Unchanged, when),
                EarlierRun::Failed => {
                    (JobState::Failed, "it has failed before, and needs a fix or --redeploy".into())
                }
            };
            if state == JobState::Failed && self.failure.is_none() {
                let failure = Summary::new(Outcome::Failed, &message)
                    .hint("fix the job, or pass --redeploy to run it again as it is");
                self.failure = Some(self.about(job, failure));
            }
            self.set_state(job, state, message);
        }
        self.stage = match self.request.dry_run {
            true => Stage::Closing(Summary::new(Outcome::Unchanged, "dry run: nothing was submitted")),
            false => Stage::Releasing,
        };
    }
}

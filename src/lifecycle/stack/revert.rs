//! Reverting: each job that the release has changed goes back, once those after it have.

use super::{
    messages::Work,
    state::{Applying, Stage},
};
use crate::model::{Event, JobState, Outcome, Summary, prose, shorten};

const LONGEST_CAUSE: usize = 800;

impl Applying {
    pub(super) fn begin_revert(&mut self, failure: &Summary) {
        let cause = shorten(&prose(&failure.message, &self.request.secrets), LONGEST_CAUSE);
        let changed = self.members.iter_mut().filter(|member| member.record.before.is_some());
        changed.for_each(|member| member.record.reverts_for = Some(cause.clone()));
        self.stage = Stage::Reverting;
    }

    pub(super) fn resume_revert(&mut self, cause: String) {
        if self.request.dry_run {
            let message = format!(
                "dry run: an earlier apply is being reverted, which would be finished first; {cause}"
            );
            self.stage = Stage::Closing(Summary::new(Outcome::Planned, message));
            return;
        }
        self.tell(None, Event::Note("an earlier apply has failed, and is being reverted; resuming".into()));
        for job in 0..self.members.len() {
            let state =
                if self.members[job].record.is_begun { JobState::Stopped } else { JobState::NotStarted };
            self.set_state(job, state, "");
        }
        let failure = Summary::new(Outcome::Failed, cause).hint("apply the stack again once that is fixed");
        self.begin_revert(&failure);
        self.failure = Some(failure);
    }

    pub(super) fn revert_next(&mut self) -> bool {
        let due: Vec<usize> = (0..self.members.len()).filter(|job| self.may_go_back(*job)).collect();
        for &job in &due {
            self.members[job].due = self.members[job].record.before.clone().map(Work::TakeBack);
            self.set_state(job, JobState::TakingBack, "");
            self.leave_behind("the stack has failed, and is not reverted in full");
        }
        if due.is_empty() && !self.is_busy() {
            self.end_revert();
            return true;
        }
        !due.is_empty()
    }

    fn may_go_back(&self, job: usize) -> bool {
        let (name, member) = (&self.request.jobs[job].name, &self.members[job]);
        let mut later =
            self.request.jobs.iter().zip(&self.members).filter(|(other, _)| other.after.contains(name));
        member.record.reverts_for.is_some()
            && !member.state.is_active()
            && later.all(|(_, other)| other.record.before.is_none())
    }

    pub(super) fn taken_back(&mut self, job: usize, summary: Summary) {
        let record = &mut self.members[job].record;
        match summary.outcome {
            Outcome::Succeeded | Outcome::Unchanged => {
                record.leave_release();
                record.reverts_for = None;
                let message = if summary.outcome == Outcome::Unchanged {
                    "it is already at its earlier version".into()
                } else {
                    summary.message
                };
                self.set_state(job, JobState::TakenBack, message);
            }
            Outcome::Unavailable => {
                self.set_state(job, JobState::Stopped, &summary.message);
                self.obstacle = self.obstacle.take().or(Some(self.about(job, summary)));
            }
            // The jobs before it stay too, since it may need them as they are.
            _ => {
                record.reverts_for = None;
                self.set_state(
                    job,
                    JobState::Failed,
                    format!("it could not be reverted: {}", summary.message),
                );
                let summary = self.about(job, summary);
                if let Some(failure) = &mut self.failure {
                    failure.message += &format!("; and the revert failed at {}", summary.message);
                    failure.hint = summary.hint;
                }
            }
        }
    }

    fn end_revert(&mut self) {
        let mut summary =
            self.failure.take().unwrap_or_else(|| Summary::new(Outcome::Failed, "the stack has failed"));
        let (mut left, mut kept) = (Vec::new(), Vec::new());
        for (job, member) in self.request.jobs.iter().zip(&mut self.members) {
            member.record.reverts_for = None;
            let was_begun = std::mem::replace(&mut member.record.is_begun, member.record.before.is_some());
            match member.record.before {
                Some(_) => left.push(job.name.as_str()),
                None => kept
                    .extend((was_begun && member.state != JobState::NotStarted).then_some(job.name.as_str())),
            }
        }
        let taken = self.names(&[JobState::TakenBack]);
        if !taken.is_empty() && left.is_empty() {
            summary.outcome =
                if summary.outcome == Outcome::Unplaced { summary.outcome } else { Outcome::Reverted };
            summary.hint = Some("fix that job, or pass --redeploy to try it again as it is".into());
        }
        let parts = [
            ("reverted", taken),
            ("not reverted", left.join(", ")),
            ("left as they are, because they are new or are batch jobs", kept.join(", ")),
        ];
        summary.message.extend(
            parts
                .iter()
                .filter(|(_, names)| !names.is_empty())
                .map(|(what, names)| format!("; {what}: {names}")),
        );
        self.stage = Stage::Closing(summary);
    }
}

//! Checking: every job is planned before the first is submitted.

use jiff::SignedDuration;

use super::{
    messages::Work,
    state::{Applying, Member, Stage},
};
use crate::model::{EarlierRun, JobState, Outcome, Standing, Summary};

const RUN_AGAIN: &str = "pass --redeploy to run it again, or leave it out with --only";
/// For a batch job that has no record of its own. Nomad keeps one for four hours by default, so if it is absent sooner
/// than this, it was never submitted.
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(1);

impl Member {
    /// The release on record has submitted another file for it.
    fn is_of_a_later_release(&self) -> bool {
        let now = self.standing.as_ref().filter(|standing| standing.earlier_run == EarlierRun::None);
        let both = now.and_then(|now| now.release.as_ref()).zip(self.record.before.as_ref());
        both.is_some_and(|(now, before)| now.content.digest != before.content.digest)
    }
}

impl Applying {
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
        if standing.earlier_run == EarlierRun::Unknown && !self.request.redeploy {
            let message = summary.message.trim_start_matches("dry run: ");
            self.obstacle = Some(self.about(job, Summary::new(Outcome::Failed, message).hint(RUN_AGAIN)));
            return;
        }
        let member = &mut self.members[job];
        let is_last = standing.earlier_run != EarlierRun::None || !standing.exists;
        let is_same = |fingerprint: &String| standing.fingerprint.as_ref() == Some(fingerprint);
        let batch = member.record.batch.as_ref().filter(|run| is_last && is_same(&run.fingerprint));
        let over = standing.release.as_ref().map(|release| &release.content.digest);
        let has_failed = member
            .record
            .failed
            .as_ref()
            .is_some_and(|it| is_same(&it.fingerprint) && over == Some(&it.over));
        match batch.map(|run| (run.started_at, run.has_failed)) {
            _ if member.redeploys => standing.earlier_run = EarlierRun::None,
            Some((Some(since), _))
                if !standing.exists
                    && standing.earlier_run == EarlierRun::None
                    && !self.request.redeploy
                    && self.request.time.duration_since(since) > FORGOTTEN_AFTER =>
            {
                let message = format!("it was started at {since:.0}, and Nomad has forgotten how that ended");
                self.obstacle = Some(self.about(job, Summary::new(Outcome::Failed, message).hint(RUN_AGAIN)));
                return;
            }
            Some((None, true)) => {
                (standing.earlier_run, member.has_forgotten_failure) = (EarlierRun::Failed, !standing.exists)
            }
            Some((None, false)) => member.state = JobState::Unchanged,
            None if has_failed && standing.earlier_run == EarlierRun::None => {
                (standing.earlier_run, member.has_forgotten_failure) = (EarlierRun::Failed, true);
            }
            _ => {}
        }
        member.redeploys |=
            self.request.redeploy && matches!(standing.earlier_run, EarlierRun::Failed | EarlierRun::Unknown);
        // As a redeploy it is checked once more.
        member.standing =
            Some(*standing).filter(|it| !member.redeploys || it.earlier_run == EarlierRun::None);
    }

    fn begin_release(&mut self) {
        // A supervisor or a person has finished the earlier one, which no failure of this one undoes.
        let is_later = self.members.iter().any(Member::is_of_a_later_release);
        for job in 0..self.members.len() {
            let (after, member) = (self.directly_after(job).join(", "), &mut self.members[job]);
            let Standing { earlier_run, .. } = member.standing.clone().unwrap_or_default();
            // What an earlier release did to the job has nothing to do with this file.
            if earlier_run == EarlierRun::None || is_later && earlier_run == EarlierRun::Submitted {
                member.record.leave_release();
            }
            let when = if after.is_empty() { "first".into() } else { format!("after {after}") };
            let (state, message) = match earlier_run {
                _ if member.state.is_done() => (member.state, "it has run to its end before".into()),
                EarlierRun::Failed if member.has_forgotten_failure => {
                    (JobState::Failed, "it has failed before".into())
                }
                _ if !self.request.dry_run => (JobState::Waiting, format!("starts {when}")),
                EarlierRun::None => (JobState::Waiting, format!("would be submitted {when}")),
                EarlierRun::UnderWay => (JobState::Waiting, format!("would be resumed {when}")),
                EarlierRun::Submitted => (JobState::Unchanged, format!("comes {when}")),
                EarlierRun::Failed | EarlierRun::Unknown => {
                    (JobState::Failed, "it has failed, and needs a fix or --redeploy".into())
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
            true if self.members.iter().all(|member| member.state.is_done()) => {
                Stage::Closing(Summary::new(Outcome::Unchanged, "dry run: no change"))
            }
            true => Stage::Closing(Summary::new(Outcome::Planned, "dry run: nothing was submitted")),
            false => Stage::Releasing,
        };
    }
}

//! Confirming: a job that was done early may have been rolled back or replaced while the others were released.

use super::{messages::Work, state::Applying};
use crate::model::{Outcome, Summary};

impl Applying {
    pub(super) fn confirm_next(&mut self) -> bool {
        if self.is_busy() {
            return false;
        }
        match self.members.iter_mut().find(|member| member.version_to_confirm.is_some()) {
            Some(member) => member.due = Some(Work::Check { redeploy: false }),
            None => self.end_release(),
        }
        true
    }

    pub(super) fn confirmed(&mut self, job: usize, summary: Summary) {
        let released = self.members[job].version_to_confirm.take();
        let Some(standing) = &summary.standing else {
            self.obstacle = Some(self.about(job, summary));
            return;
        };
        if released.is_some_and(|released| standing.last_change > released) {
            let message = format!(
                "someone else changed it to version {} while the rest of the stack was rolled out",
                standing.last_change
            );
            let hint = "find out why with `sluicegate status JOB --history`; the same command would undo that change";
            let summary = self.about(job, Summary::new(Outcome::Superseded, message).hint(hint));
            self.overtaken.get_or_insert(summary);
        }
    }
}

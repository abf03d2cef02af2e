//! Takes a stack through its stages. Its jobs end in any order, so each input may call for more.

use super::{
    messages::{Command, Input, Request},
    state::{Applying, Stage},
};
use crate::{
    lifecycle::routine::Routine,
    model::{Event, Summary},
};

pub type Stack = Routine<Input, Command>;

impl Stack {
    pub fn new(request: Request) -> Self {
        Self::of(|port| async move {
            let mut stack = Applying::new(port, request);
            while !matches!(stack.stage, Stage::Finished) {
                let input = stack.port.next().await;
                stack.take(input);
                while !stack.is_calling && stack.are_records_stored() && stack.advance() {}
            }
        })
    }
}

impl Applying {
    fn take(&mut self, input: Input) {
        match input {
            Input::Time => {}
            Input::Recalled(job, result) => self.recalled(job, result),
            Input::Stored(job, result) => self.stored(job, result),
            Input::Ended(job, summary) => {
                self.members[job].is_running = false;
                match self.stage {
                    Stage::Checking => self.checked(job, summary),
                    Stage::Releasing => self.released(job, summary),
                    Stage::Confirming => self.confirmed(job, summary),
                    _ => self.taken_back(job, summary),
                }
            }
        }
    }

    /// Returns whether it has changed anything that may call for more.
    fn advance(&mut self) -> bool {
        for (job, member) in self.members.iter_mut().enumerate().filter(|_| self.obstacle.is_none()) {
            if let Some(work) = member.due.take() {
                member.is_running = true;
                self.port.send(Command::Start(job, work));
            }
        }
        match &self.stage {
            Stage::Finished => false,
            Stage::Closing(summary) => self.finish(summary.clone()),
            _ if self.obstacle.is_some() && self.is_busy() => false,
            _ if self.obstacle.is_some() => self.give_up(),
            Stage::Locking => self.begin(),
            Stage::Checking => self.check_next(),
            Stage::Releasing => self.release_next(),
            Stage::Confirming => self.confirm_next(),
            Stage::Reverting => self.revert_next(),
        }
    }

    fn begin(&mut self) -> bool {
        match self.members.iter().find_map(|member| member.record.reverts_for.clone()) {
            Some(cause) => self.resume_revert(cause),
            None => self.stage = Stage::Checking,
        }
        true
    }

    fn give_up(&mut self) -> bool {
        let Some(obstacle) = self.obstacle.clone() else { return false };
        if matches!(self.stage, Stage::Locking | Stage::Checking) {
            return self.finish(obstacle);
        }
        self.pass_over_the_rest();
        // Whatever else went wrong, a failure must not pass for something milder.
        let summary = match self.failure.take() {
            Some(failure) => {
                Summary { message: format!("{}; and then {}", failure.message, obstacle.message), ..failure }
            }
            None => obstacle.clone(),
        };
        let what = if matches!(self.stage, Stage::Reverting) { "revert" } else { "apply" };
        let cause = obstacle.hint.map(|hint| format!("{hint}; ")).unwrap_or_default();
        self.finish(
            summary.hint(format!("{cause}the {what} is not finished, and the same command goes on with it")),
        )
    }

    fn finish(&mut self, summary: Summary) -> bool {
        if let (Stage::Closing(_), Some(obstacle)) = (&self.stage, self.obstacle.take()) {
            self.tell(
                None,
                Event::Warning(format!("the end is not on record in full: {}", obstacle.message)),
            );
        }
        (self.stage, self.waiting) = (Stage::Finished, None);
        self.port.send(Command::Finish(summary));
        false
    }
}

//! What happens next to the jobs of a stack. Each is checked, released and taken back by a lifecycle of its own.
//!
//! How far a job has come is asked of the platform, so a second run repeats nothing. The records only add what the
//! platform cannot tell: that this release changed the job, what it was before, and that the release is being undone.
//! Nothing starts while a record has yet to be stored.

mod check;
mod confirm;
mod messages;
mod order;
mod release;
mod revert;

use std::time::Duration;

pub use self::{
    messages::{Command, Input, Job, Request, Work},
    order::order,
};
use crate::model::{
    Error, Event, Holder, JobState, JobStatus, LeftBehind, Moment, StackRecord, Standing, StoreError, Summary,
};

/// How often a lock that is taken is tried for.
const INTERVAL: Duration = Duration::from_secs(1);

pub struct Stack {
    request: Request,
    members: Vec<Member>,
    stage: Stage,
    now: Moment,
    commands: Vec<Command>,
    /// A lock or a record is on its way. There is one at a time.
    is_calling: bool,
    /// While another has a lock: who, and when to try again.
    waiting: Option<(Holder, Moment)>,
    /// The first failure of a job.
    failure: Option<Summary>,
    /// The first job that someone else has changed since it was released.
    overtaken: Option<Summary>,
    /// Why it cannot go on, though nothing has failed. The records are left for a second run.
    obstacle: Option<Summary>,
    /// That obstacle is about a lock or a record.
    cannot_store: bool,
}

#[derive(Default)]
struct Member {
    state: JobState,
    standing: Option<Standing>,
    redeploys: bool,
    /// Only the record tells that this same job has failed.
    has_forgotten_failure: bool,
    /// The version that it was done at, until that is known to have lasted.
    version_to_confirm: Option<u64>,
    is_locked: bool,
    /// As it should be, and as it was last read or stored.
    record: StackRecord,
    stored: Option<StackRecord>,
    sending: Option<StackRecord>,
    /// It starts once its record is stored.
    due: Option<Work>,
    is_running: bool,
}

enum Stage {
    /// Takes every lock, and reads every record.
    Locking,
    /// Has each job planned in turn. Nothing has been changed.
    Checking,
    Releasing,
    /// Every job is done, and is looked at once more.
    Confirming,
    Reverting,
    /// Ends with this once the records are stored.
    Closing(Summary),
    Finished,
}

impl Stack {
    /// Its first input is `Input::Start`.
    pub fn new(request: Request) -> Self {
        Self {
            members: request.jobs.iter().map(|_| Member::default()).collect(),
            request,
            stage: Stage::Locking,
            now: Moment::ZERO,
            commands: Vec::new(),
            is_calling: false,
            waiting: None,
            failure: None,
            overtaken: None,
            obstacle: None,
            cannot_store: false,
        }
    }

    /// Returns what to start, and when to give it `Input::Time` if nothing else has come.
    pub fn step(&mut self, input: Input, now: Moment) -> (Vec<Command>, Option<Moment>) {
        self.now = now;
        match input {
            Input::Start | Input::Time => {}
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
        while !self.is_calling && self.are_records_stored() && self.advance() {}
        let wake = self.waiting.as_ref().map(|(_, time)| *time).filter(|time| *time > now);
        (std::mem::take(&mut self.commands), wake)
    }

    /// Returns whether it has changed anything that may call for more.
    fn advance(&mut self) -> bool {
        for (job, member) in self.members.iter_mut().enumerate().filter(|_| self.obstacle.is_none()) {
            if let Some(work) = member.due.take() {
                member.is_running = true;
                self.commands.push(Command::Start(job, work));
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

    /// If not, it asks for the next lock or write. Locks are taken in one order, so two stacks cannot each wait for
    /// the other.
    fn are_records_stored(&mut self) -> bool {
        if self.cannot_store || matches!(self.stage, Stage::Finished) {
            return true;
        }
        let jobs = 0..self.members.len();
        let unlocked = jobs
            .clone()
            .filter(|job| !self.members[*job].is_locked)
            .min_by_key(|job| &self.request.jobs[*job].key);
        let unstored =
            jobs.clone().find(|job| self.members[*job].stored.as_ref() != Some(&self.members[*job].record));
        let command = match (unlocked, unstored.filter(|_| !self.request.dry_run)) {
            (Some(_), _) if self.waiting.as_ref().is_some_and(|(_, time)| *time > self.now) => return false,
            (Some(job), _) if self.request.dry_run => Command::Recall(job),
            (Some(job), _) => Command::Lock(job),
            (None, Some(job)) => {
                let member = &mut self.members[job];
                Command::Store(job, member.sending.insert(member.record.clone()).clone())
            }
            (None, None) => return true,
        };
        self.is_calling = true;
        self.commands.push(command);
        false
    }

    fn recalled(&mut self, job: usize, result: Result<Result<StackRecord, Holder>, StoreError>) {
        let (is_first, member) = (matches!(self.stage, Stage::Locking), &mut self.members[job]);
        self.is_calling = false;
        match result {
            Ok(Ok(record)) if is_first => {
                (member.record, member.stored, member.is_locked) = (record.clone(), Some(record), true);
                self.waiting = None;
            }
            Ok(Ok(record)) if [&member.stored, &member.sending].contains(&&Some(record.clone())) => {
                (member.stored, member.is_locked) = (Some(record), true);
            }
            Ok(Err(holder)) if is_first => {
                if !self.waiting.as_ref().is_some_and(|(earlier, _)| earlier.is(&holder)) {
                    self.tell(
                        Some(job),
                        Event::Note(format!("waiting for {holder}, which applies a stack with this job")),
                    );
                }
                self.waiting = Some((holder, self.now + INTERVAL));
            }
            Ok(_) => self
                .lose_store(job, Error::conflict("its lock was lost, and another apply has come in between")),
            Err(error) => self.lose_store(job, error.into()),
        }
    }

    fn stored(&mut self, job: usize, result: Result<(), StoreError>) {
        self.is_calling = false;
        match result {
            Ok(()) => self.members[job].stored = self.members[job].sending.take(),
            Err(StoreError::LockLost) => self.members.iter_mut().for_each(|member| member.is_locked = false),
            Err(error) => self.lose_store(job, error.into()),
        }
    }

    fn lose_store(&mut self, job: usize, error: Error) {
        self.obstacle = self.obstacle.take().or(Some(self.about(job, error.into())));
        self.cannot_store = true;
    }

    fn begin(&mut self) -> bool {
        match self.members.iter().find_map(|member| member.record.reverts_for.clone()) {
            Some(cause) => self.resume_revert(cause),
            None => self.stage = Stage::Checking,
        }
        true
    }

    fn is_busy(&self) -> bool {
        self.members.iter().any(|member| member.is_running)
    }

    fn tell(&mut self, job: Option<usize>, event: Event) {
        self.commands.push(Command::Tell(job, event));
    }

    fn set_state(&mut self, job: usize, state: JobState, message: impl Into<String>) {
        self.members[job].state = state;
        let Job { name, key, .. } = self.request.jobs[job].clone();
        let status =
            JobStatus { job: name, key, after: self.directly_after(job), state, message: message.into() };
        self.tell(None, Event::Job(status.into()));
    }

    fn directly_after(&self, job: usize) -> Vec<String> {
        let (jobs, after) = (&self.request.jobs, &self.request.jobs[job].after);
        let is_implied = |name: &String| {
            jobs.iter().any(|other| after.contains(&other.name) && other.after.contains(name))
        };
        after.iter().filter(|name| !is_implied(name)).cloned().collect()
    }

    /// Of the jobs in these states.
    fn names(&self, states: &[JobState]) -> String {
        let jobs =
            self.request.jobs.iter().zip(&self.members).filter(|(_, member)| states.contains(&member.state));
        jobs.map(|(job, _)| job.name.as_str()).collect::<Vec<&str>>().join(", ")
    }

    fn about(&self, job: usize, summary: Summary) -> Summary {
        Summary {
            message: format!("{}: {}", self.request.jobs[job].name, summary.message),
            released_version: None,
            ..summary
        }
    }

    fn leave_behind(&mut self, what: &str) {
        let hint = Some("to finish it, run the same command again".into());
        self.commands.push(Command::LeaveBehind(LeftBehind { what: what.into(), hint }));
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
        let what = if matches!(self.stage, Stage::Reverting) { "revert" } else { "release" };
        let cause = obstacle.hint.map(|hint| format!("{hint}; ")).unwrap_or_default();
        self.finish(
            summary.hint(format!("{cause}the {what} is not finished, and the same command goes on with it")),
        )
    }

    fn pass_over_the_rest(&mut self) {
        for job in 0..self.members.len() {
            match (self.members[job].state, self.members[job].due.take()) {
                (JobState::Waiting, _) | (JobState::UnderWay, Some(_)) => {
                    self.set_state(job, JobState::NotStarted, "")
                }
                (_, Some(_)) => self.set_state(job, JobState::Stopped, "it is not taken back yet"),
                _ => {}
            }
        }
    }

    fn finish(&mut self, summary: Summary) -> bool {
        if let (Stage::Closing(_), Some(obstacle)) = (&self.stage, self.obstacle.take()) {
            self.tell(
                None,
                Event::Warning(format!("the end is not on record in full: {}", obstacle.message)),
            );
        }
        (self.stage, self.waiting) = (Stage::Finished, None);
        self.commands.push(Command::Finish(summary));
        false
    }
}

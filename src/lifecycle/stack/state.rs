//! What a stack knows of its jobs, and what it says of them.

use super::messages::{Command, Input, Job, Request, Work};
use crate::{
    lifecycle::routine::Port,
    model::{Event, Holder, JobState, JobStatus, LeftBehind, Moment, StackRecord, Standing, Summary},
};

pub struct Applying {
    pub request: Request,
    pub members: Vec<Member>,
    pub stage: Stage,
    pub port: Port<Input, Command>,
    /// A lock or a record is on its way. There is one at a time.
    pub is_calling: bool,
    /// While another has a lock: who, and when to try again.
    pub waiting: Option<(Holder, Moment)>,
    /// The first failure of a job.
    pub failure: Option<Summary>,
    /// The first job that someone else has changed since it was released.
    pub overtaken: Option<Summary>,
    /// Why it cannot go on, though nothing has failed. The records are left for a second run.
    pub obstacle: Option<Summary>,
    /// That obstacle is about a lock or a record.
    pub cannot_store: bool,
}

#[derive(Default)]
pub struct Member {
    pub state: JobState,
    pub standing: Option<Standing>,
    pub redeploys: bool,
    /// Only the record tells that this same job has failed.
    pub has_forgotten_failure: bool,
    /// The version that it was done at, until that is known to have lasted.
    pub version_to_confirm: Option<u64>,
    pub is_locked: bool,
    /// As it should be, and as it was last read or stored.
    pub record: StackRecord,
    pub stored: Option<StackRecord>,
    pub sending: Option<StackRecord>,
    /// It starts once its record is stored.
    pub due: Option<Work>,
    pub is_running: bool,
}

pub enum Stage {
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

impl Applying {
    pub fn new(port: Port<Input, Command>, request: Request) -> Self {
        Self {
            members: request.jobs.iter().map(|_| Member::default()).collect(),
            request,
            stage: Stage::Locking,
            port,
            is_calling: false,
            waiting: None,
            failure: None,
            overtaken: None,
            obstacle: None,
            cannot_store: false,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.members.iter().any(|member| member.is_running)
    }

    pub fn tell(&self, job: Option<usize>, event: Event) {
        self.port.send(Command::Tell(job, event));
    }

    pub fn set_state(&mut self, job: usize, state: JobState, message: impl Into<String>) {
        self.members[job].state = state;
        let Job { name, key, .. } = self.request.jobs[job].clone();
        let status =
            JobStatus { job: name, key, after: self.directly_after(job), state, message: message.into() };
        self.tell(None, Event::Job(status.into()));
    }

    pub fn directly_after(&self, job: usize) -> Vec<String> {
        let (jobs, after) = (&self.request.jobs, &self.request.jobs[job].after);
        let is_implied = |name: &String| {
            jobs.iter().any(|other| after.contains(&other.name) && other.after.contains(name))
        };
        after.iter().filter(|name| !is_implied(name)).cloned().collect()
    }

    /// Of the jobs in these states.
    pub fn names(&self, states: &[JobState]) -> String {
        let jobs =
            self.request.jobs.iter().zip(&self.members).filter(|(_, member)| states.contains(&member.state));
        jobs.map(|(job, _)| job.name.as_str()).collect::<Vec<&str>>().join(", ")
    }

    pub fn about(&self, job: usize, summary: Summary) -> Summary {
        Summary {
            message: format!("{}: {}", self.request.jobs[job].name, summary.message),
            released_version: None,
            ..summary
        }
    }

    pub fn leave_behind(&self, what: &str) {
        let hint = Some("to finish it, run the same command again".into());
        self.port.send(Command::LeaveBehind(LeftBehind { what: what.into(), hint }));
    }

    pub fn pass_over_the_rest(&mut self) {
        for job in 0..self.members.len() {
            match (self.members[job].state, self.members[job].due.take()) {
                (JobState::Waiting, _) | (JobState::UnderWay, Some(_)) => {
                    self.set_state(job, JobState::NotStarted, "")
                }
                (_, Some(_)) => self.set_state(job, JobState::Stopped, "it is not reverted yet"),
                _ => {}
            }
        }
    }
}

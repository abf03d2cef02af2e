//! Runs a command against fixed answers. A call that has none waits for the test to give one.

use std::collections::VecDeque;

use super::samples::*;
use crate::{lifecycle::*, model::*};

pub struct Bench {
    pub request: Request,
    pub target: TargetState,
    /// What the next looks show instead.
    pub looks: VecDeque<Result<TargetState>>,
    pub record: Result<Option<Record>, StoreError>,
    pub progress: Result<Option<Progress>, StoreError>,
    pub control: Result<Control, StoreError>,
    pub freezes: Result<Vec<Freeze>, StoreError>,
    /// What comes of taking the lock, and of a write. `None` leaves a write unanswered.
    pub taking: Result<String, StoreError>,
    pub writing: Option<Result<(), StoreError>>,
    /// All that it has given since the last input from the test.
    pub commands: Vec<Command>,
    lifecycle: Option<Lifecycle>,
    millis: u64,
}

pub fn bench(goal: Goal, oldest_first: &[Version]) -> Bench {
    let request = Request {
        conduct: if matches!(goal, Goal::Adopt { .. }) { Conduct::SUPERVISOR } else { Conduct::COMMAND },
        goal,
        identity: holder("us"),
        flags: Settings::default(),
        before_release: HookChoice::None,
        take_over: false,
        analyses: Default::default(),
        occasion: Default::default(),
        named_hooks: Default::default(),
        has_prometheus: false,
        ignores_freeze: None,
        secrets: Secrets::default(),
    };
    Bench {
        request,
        target: target(oldest_first),
        looks: VecDeque::new(),
        record: Ok(None),
        progress: Ok(None),
        control: Ok(control(None)),
        freezes: Ok(Vec::new()),
        taking: Ok("s".into()),
        writing: Some(Ok(())),
        commands: Vec::new(),
        lifecycle: None,
        millis: 0,
    }
}

impl Bench {
    pub fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }

    pub fn with_record(self, record: impl Into<Record>) -> Self {
        Self { record: Ok(Some(record.into())), ..self }
    }

    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress: Ok(Some(progress)), ..self }
    }

    pub fn unreadable(self, error: StoreError) -> Self {
        let (record, progress) = (Err(error.clone()), Err(error.clone()));
        Self { record, progress, control: Err(error.clone()), freezes: Err(error), ..self }
    }

    /// The first look shows the target, and every later one these versions.
    pub fn then(mut self, oldest_first: &[Version]) -> Self {
        self.looks.push_back(Ok(std::mem::replace(&mut self.target, target(oldest_first))));
        self
    }

    /// Someone else has the lock.
    pub fn locked_by(self, holder: Holder) -> Self {
        Self { taking: Err(StoreError::LockLost), control: Ok(control(lock_of(holder))), ..self }
    }

    pub fn start(mut self) -> Self {
        self.give(Input::Time, 0);
        self.let_retries_pass();
        self
    }

    /// A lock that was refused is read only after a while.
    pub fn let_retries_pass(&mut self) -> &mut Self {
        if self.taking.is_err() {
            (0..4).for_each(|_| self.add(Input::Time, self.millis + 100));
        }
        self
    }

    pub fn give(&mut self, input: Input, millis: u64) -> &mut Self {
        self.commands.clear();
        self.add(input, millis);
        self
    }

    pub fn reply(&mut self, reply: Reply) -> &mut Self {
        self.give(Input::Reply(reply), self.millis)
    }

    pub fn show(&mut self, seen: Observation, millis: u64) -> &mut Self {
        self.give(Input::Platform(seen.platform.unwrap()), millis);
        seen.catalog
            .into_iter()
            .for_each(|(query, entries)| self.add(Input::Catalog(query, entries), millis));
        self
    }

    #[track_caller]
    pub fn confirm(&mut self, fresh: Observation, fence: Result<(), StoreError>) -> &mut Self {
        assert!(matches!(self.last_call(), Some(Call::Confirm(..))), "{:?}", self.commands);
        self.reply(Reply::Confirmed(fresh, fence))
    }

    /// Shows and confirms that its rollout has ended so.
    pub fn ends_as(&mut self, phase: Phase) -> &mut Self {
        let seen = seen(snapshot(phase, Some(Verdict::Healthy)));
        self.show(seen.clone(), self.millis).confirm(seen, Ok(()))
    }

    fn add(&mut self, input: Input, millis: u64) {
        self.millis = millis;
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            let lifecycle = self.lifecycle.get_or_insert_with(|| Lifecycle::new(self.request.clone()));
            for command in lifecycle.step(input, at(millis)).commands {
                inputs.extend(self.answer(&command));
                self.commands.push(command);
            }
        }
    }

    fn answer(&mut self, command: &Command) -> Option<Input> {
        Some(match command {
            Command::Call(Call::Look { .. }) => {
                let target = self.looks.pop_front().unwrap_or_else(|| Ok(self.target.clone()));
                Input::Reply(Reply::Looked(target.map(Into::into)))
            }
            Command::Call(Call::Prove { .. }) => Input::Reply(Reply::Proved(Ok(()))),
            Command::Call(Call::Recall(_)) => {
                let (record, progress) = (self.record.clone(), self.progress.clone());
                let stored =
                    Stored { record, progress, control: self.control.clone(), freezes: self.freezes.clone() };
                Input::Reply(Reply::Recalled(stored.into()))
            }
            Command::Lock(LockWrite::Take { .. }) => Input::Locked(self.taking.clone()),
            Command::WatchControl if self.taking.is_err() => Input::Control(self.control.clone()),
            Command::Write(write, _) => {
                match (write, self.writing.as_ref()?) {
                    (Write::Record(record), Ok(())) => self.record = Ok(Some(Record::clone(record))),
                    (Write::Progress(progress), Ok(())) => {
                        self.progress = Ok(Some(Progress::clone(progress)))
                    }
                    _ => {}
                }
                Input::Written(self.writing.clone()?)
            }
            _ => return None,
        })
    }

    pub fn stored(&self) -> Record {
        self.record.clone().unwrap().unwrap_or_default()
    }

    pub fn writes(&self) -> Vec<&Write> {
        self.commands
            .iter()
            .filter_map(|it| if let Command::Write(write, _) = it { Some(write) } else { None })
            .collect()
    }

    pub fn history(&self) -> Vec<&Progress> {
        self.writes()
            .into_iter()
            .filter_map(|it| if let Write::History(past) = it { Some(&**past) } else { None })
            .collect()
    }

    pub fn end(&self) -> Option<Summary> {
        self.commands.iter().find_map(|command| match command {
            Command::Finish(result) => Some(result.clone().unwrap_or_else(Summary::from)),
            _ => None,
        })
    }

    pub fn takes_lock(&self) -> bool {
        self.commands.iter().any(|command| matches!(command, Command::Lock(LockWrite::Take { .. })))
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.end().map(|summary| summary.outcome)
    }

    pub fn last_call(&self) -> Option<&Call> {
        self.commands.iter().rev().find_map(|command| match command {
            Command::Call(call) => Some(call),
            _ => None,
        })
    }

    pub fn has_said(&self, text: &str) -> bool {
        self.commands.iter().any(|command| {
            matches!(command, Command::Tell(Event::Warning(said) | Event::Note(said)) if said.contains(text))
        })
    }
}

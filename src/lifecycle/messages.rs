//! What goes into a lifecycle, and what comes out.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::model::{
    Awaited, Control, Entries, Event, Explanation, Forecast, Freeze, Holder, HookBatch, InstanceId,
    Instances, Key, LeftBehind, MetricQuery, Observation, Observed, Output, Override, PlatformCommand,
    Policy, Progress, Query, Readings, Record, Result, Settings, Snapshot, StoreError, Summary, TargetState,
    Temporary, Watch,
};

#[derive(Debug, Default)]
pub enum Input {
    /// Only time has passed. It is also the first input.
    #[default]
    Time,
    Reply(Reply),
    Platform(Observed<Snapshot>),
    Catalog(Query, Observed<Entries>),
    Control(Result<Control, StoreError>),
    /// With the session that was used. `LockLost` means that someone else has the lock.
    Locked(Result<String, StoreError>),
    Written(Result<(), StoreError>),
    /// The before-release hook has ended for this group.
    Hook(String, Result<(), String>),
    Measured(Result<Readings>),
}

#[derive(Debug)]
pub enum Command {
    /// Names the target whose keys the commands after it mean.
    UseKey(Key),
    /// Gives `Input::Reply`. It replaces any call that is still unanswered.
    Call(Call),
    /// Gives `Input::Locked`.
    Lock(LockWrite),
    /// Gives `Input::Written`. It must go through only while this session holds the lock.
    Write(Write, String),
    /// Gives `Input::Control` from a fresh read, and then on every change or error. It replaces an earlier one.
    WatchControl,
    /// Gives `Input::Platform` in the same way, for the target as it was last looked at.
    Watch(Instances),
    /// Starts that watch again, and ends those on the catalog.
    WatchAgain,
    /// Gives `Input::Catalog` for these and no others.
    WatchCatalog(BTreeSet<Query>),
    /// Says what those are for, until the next `Watch`.
    Await(Awaited),
    /// Gives `Input::Hook`.
    RunHook(String, HookBatch, Option<String>),
    /// Gives `Input::Measured`.
    Measure(Vec<MetricQuery>),
    /// Runs `Goal::OutsideRollout` beside this lifecycle, with these settings.
    GateOutsideRollout(Settings),
    /// Sends `PlatformCommand::Explain`, and gives `Input::Time` whatever comes of it.
    Explain(Vec<Explanation>),
    /// Ends the last eight.
    StopWatching,
    Tell(Event),
    LeaveBehind(LeftBehind),
    Finish(Result<Summary>),
}

#[derive(Debug)]
pub enum Call {
    /// Reads the target, with the fingerprint of this version. It may wait for the platform to make a rollout.
    Look {
        identify: Option<u64>,
        awaits_rollout: bool,
    },
    /// Proves the right to read these from the catalog, and perhaps to write to the target.
    Prove {
        queries: Vec<Query>,
        writes: bool,
    },
    /// Reads the target's keys and the freezes, within this time.
    Recall(Duration),
    /// Reads instances, and the entries that the policy calls for if there is one.
    Read(Instances, Option<Policy>),
    /// Reads the watched instances and these entries from their leaders, and beside that makes a write.
    Confirm(Vec<Query>, Option<(Write, String)>),
    /// What submitting this stored version again would do with these values. `None` stands for the proposal.
    Forecast(Option<u64>, Temporary),
    /// The same for the current version, if its instances had to leave the nodes with these IDs.
    ForecastMove(Vec<String>, Temporary),
    /// The values that this attribute has on the eligible nodes that the target may run on.
    Zones(String),
    Submit {
        temporary: Temporary,
        follows_delay_step: bool,
    },
    Apply(PlatformCommand),
    /// The last lines of these instances' error output.
    Tails(Vec<InstanceId>, usize),
    /// Each is for the rollout with this ID, and needs no lock.
    AddOverride(String, Override, Duration),
    WithdrawOverride(String, Override, Duration),
    /// Gives this progress, which has ended, another watch, in the history too. It needs no lock, and does nothing if
    /// the stored progress has another rollout or another watch by now. One that KV has lost is written again.
    SwapWatch(Box<Progress>, Box<Watch>),
}

#[derive(Debug)]
pub enum Reply {
    /// A usage error means that there is no such target.
    Looked(Result<Arc<TargetState>>),
    Proved(Result<()>),
    Recalled(Box<Stored>),
    Read(Observation),
    Confirmed(Observation, Result<(), StoreError>),
    Forecast(Result<Forecast>),
    Zones(Result<BTreeSet<String>>),
    /// Whether it made a version that may have a rollout.
    Submitted(Result<bool>),
    Applied(Result<()>),
    Tails(Vec<(InstanceId, Output)>),
    OverrideStored(Result<(), StoreError>),
    WatchSwapped(Result<bool, StoreError>),
}

#[derive(Debug)]
pub struct Stored {
    pub record: Result<Option<Record>, StoreError>,
    pub progress: Result<Option<Progress>, StoreError>,
    pub control: Result<Control, StoreError>,
    /// Of every target.
    pub freezes: Result<Vec<Freeze>, StoreError>,
}

#[derive(Debug)]
pub enum LockWrite {
    /// Takes the lock if it is free, ours or still at this index, and clears any knock.
    Take { holder: Holder, displacing: Option<u64>, limit: Duration },
    /// Changes a lock that this session holds, and clears any knock.
    Rewrite(Holder, String),
    /// Asks the holder to show that it is alive. Gives no session.
    Knock(Holder),
}

#[derive(Debug)]
pub enum Write {
    /// Only proves that the lock is held.
    Nothing,
    Record(Box<Record>),
    Progress(Box<Progress>),
    History(Box<Progress>),
    /// The same, unless the history has this rollout already.
    MissingHistory(Box<Progress>),
    Override(String, Override),
}

impl Stored {
    /// Why it could not be read, other than for a key in an unknown format.
    pub fn error(&self) -> Option<StoreError> {
        [
            self.record.as_ref().err(),
            self.progress.as_ref().err(),
            self.control.as_ref().err(),
            self.freezes.as_ref().err(),
        ]
        .into_iter()
        .flatten()
        .find(|error| !matches!(error, StoreError::Format(_)))
        .cloned()
    }
}

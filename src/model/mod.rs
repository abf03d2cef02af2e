//! Plain data: IDs, snapshots, settings, records, events and errors. Every other module may use it.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod action;
mod advice;
pub mod ages;
mod analysis;
mod batching;
mod catalog;
mod census;
mod change;
mod clean;
mod deadline;
mod entries;
mod error;
mod event;
mod expect;
mod foreign_text;
mod freeze;
mod handover;
mod inventory;
mod job_facts;
mod lock;
mod maintenance;
mod memory;
mod name;
mod node;
mod occasion;
mod overrides;
mod pacing;
mod pattern;
mod policy;
mod progress;
pub mod promql;
mod proposal;
mod reason;
mod record;
mod secrets;
mod selection;
mod settings;
mod snapshot;
mod spread;
mod stack;
mod target;
mod temporary;
mod told;
mod view;
mod want;
mod watch;

pub use action::{Action, Ending, Failure, Notice};
pub use advice::WayBack;
pub use analysis::{
    Analysis, Baselines, Labels, Limit, Metric, MetricQuery, MetricState, MetricView, Rate, Readings,
    Requests, Rule, Series, percent,
};
pub use batching::{Batching, NodeAttributes, PlannedBatch, Steps};
pub use catalog::{Check, CheckStatus, Endpoint, Entry, Query, Scope, Subject};
pub use census::{Agent, Census, Presence};
pub use change::{Change, Revert, Role, Step, Submission};
pub use clean::{excerpt, plain, prose, quotation, shorten};
pub use deadline::{Countdown, Deadline};
pub use entries::Entries;
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, Events, LeftBehind, Output, Sequel, Summary};
pub use expect::{ExpectedCheck, ExpectedService, Form, Mark, Source, Tolerance};
pub use freeze::{Freeze, FreezeScope};
pub use handover::Handover;
pub use inventory::{Host, Inventory, Life, Member};
pub use job_facts::{GroupFacts, JobFacts, ServiceFacts, TemplateFacts};
pub use lock::{Control, Holder, Lock, StoreError};
pub use maintenance::{Batches, Begun, Maintenance, Outset, Placement, Purpose, Restarted, Verdicts};
pub use memory::Memory;
pub use name::{
    KUBERNETES, Key, RolloutName, SWARM, argument_for_job, command, job_in_argument, suggest_commands_with,
    workload_kind,
};
pub use node::{DrainRecord, Node, NodeAgent, NodeCommand, NodeInstance, Resources};
pub use occasion::Occasion;
pub use overrides::{Override, Overrides, Verb};
pub use pacing::{OurPause, Pacing};
pub use pattern::Pattern;
pub use policy::{Advance, BeforeRelease, Names, OnFailure, Policy, Promote, Quantity, Shape};
pub use progress::{InstanceProgress, Progress};
pub use proposal::{Afterwards, Forecast, GroupForecast, Proposal, Ungated};
pub use reason::{Hold, Reason, counted, span};
pub use record::{Outcome, Record};
pub use secrets::{HIDDEN, Secrets};
pub use selection::Selection;
pub use settings::{
    ANALYSIS, ANALYSIS_METRICS, BEFORE_RELEASE, LINT_IGNORE, NO_HOOK, Resolved, SETTINGS, SettingScope,
    Settings, WATCH,
};
#[cfg(any(test, feature = "kubernetes"))]
pub use snapshot::CopiedChecks;
pub use snapshot::{
    Blind, Group, Instance, InstanceId, Moment, Observation, Observed, Phase, Run, Snapshot, Timing, Verdict,
};
pub use spread::Spread;
pub use stack::{BatchRun, Before, EarlierRun, FailedRelease, JobState, JobStatus, StackRecord, Standing};
#[cfg(any(test, feature = "kubernetes"))]
pub use target::OutsideRollout;
pub use target::{
    Borrowed, Capabilities, Content, Explanation, GroupNeeds, Instances, OwnValues, PlatformCommand,
    RolloutState, Tag, TargetState, Version,
};
pub use temporary::{
    Disruption, GroupSteps, Outline, Protection, SecondCopy, Temporary, TemporaryValues, ZeroDowntime,
    usual_delay,
};
pub use told::Told;
pub use view::{Awaited, GroupView, HookBatch, InstanceState, InstanceView, View};
pub use want::{MarkedTemplates, RESTART_MARKER, Round, Want};
pub use watch::{GoneBad, Watch};

//! A new version that the platform has checked. Nothing has been changed yet.

use std::time::Duration;

use super::{Borrowed, Content, Error, GroupNeeds, Query, RolloutName, Settings};

#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub name: RolloutName,
    /// The version that submitting would make.
    pub version: u64,
    /// The modify index of the job that the submission would replace, or 0 if there is none.
    pub over: u64,
    /// See `Submission::fingerprint`.
    pub fingerprint: Option<String>,
    /// The content of the stored version that is this same job, if there is one.
    pub same_as: Option<Content>,
    pub borrowed: Option<Borrowed>,
    /// The job's own `update` values. A version with temporary values needs them for its hand-back, even if the job's
    /// file already makes the platform wait for verdicts.
    pub own_values: Option<Borrowed>,
    /// The settings that the job itself carries.
    pub settings: Settings,
    pub groups: Vec<GroupNeeds>,
    pub queries: Vec<Query>,
    /// What the submission itself does to each group, before any verdict.
    pub first_batches: Vec<GroupForecast>,
    /// Why it cannot be submitted.
    pub refusal: Option<Error>,
    /// What the gate cannot protect.
    pub warnings: Vec<String>,
    /// Further warnings, which apply only if the version gets no temporary values.
    pub warnings_as_it_is: Vec<String>,
    /// What a dry run says, if it has no plan to show.
    pub outline: Option<String>,
    /// Set if the job gets no rollout that could be held, and is to be submitted all the same.
    pub ungated: Option<Ungated>,
}

#[derive(Clone, Debug)]
pub struct Ungated {
    /// Why the job cannot be gated.
    pub refusal: Error,
    pub afterwards: Afterwards,
    /// The job is a batch job of a stack, so no warning is needed.
    pub is_expected: bool,
}

/// What a job does once it is submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Afterwards {
    Serves,
    Finishes,
    /// The job does nothing that could be waited for.
    Nothing,
}

/// What the platform would do with a version in one particular form.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    pub first_batches: Vec<GroupForecast>,
    /// See `Submission::fingerprint`. Only a proposal has one.
    pub fingerprint: Option<String>,
}

/// What a version would do to one group before any verdict. A group that the version removes gets a forecast too, in
/// which `wanted` is 0.
#[derive(Clone, Debug, Default)]
pub struct GroupForecast {
    pub group: String,
    /// The group's count in the new version, without extra instances.
    pub wanted: usize,
    /// The count that it has now.
    pub present: usize,
    pub batch_size: usize,
    /// How many canaries come first, if any instance is replaced.
    pub canaries: usize,
    /// Some instance is replaced, in this batch or a later one, or stops while another has yet to start.
    pub replaces: bool,
    pub stopped: usize,
    /// The number of the first instance that is replaced. The batch goes on with the numbers above it.
    pub lowest_replaced: usize,
    /// Instances whose services change in place, in a way that could take them from their clients.
    pub interrupted: usize,
    /// Instances that have failed, and have not been replaced.
    pub dead: usize,
    /// How many of the `dead` instances this submission would not replace.
    pub left_dead: usize,
    /// Why an instance could not be placed.
    pub unplaced: Option<String>,
    /// One of the group's instances is being stopped, and will free its place.
    pub is_stopping: bool,
    /// A node takes no instance for the moment, since one that is stopping shares a port with its replacement.
    pub meets_port_conflict: bool,
    /// For how long an instance keeps running once it has left the catalog: first for one that runs now, then for a new
    /// one. `None` without services.
    pub shutdown_delays: (Option<Duration>, Option<Duration>),
    pub has_traefik_tags: bool,
    /// A service that stays in the catalog while the task behind it may have stopped.
    pub leaves_late: Option<String>,
    /// Where the group keeps state, which a second copy of an instance would share or lack.
    pub state: Option<String>,
    /// The variable through which an instance reads its own number.
    pub reads_its_number: Option<String>,
    /// For a group that is to be removed: another group that takes over one of its services.
    pub heir: Option<String>,
}

impl GroupForecast {
    pub fn dead_in_words(&self) -> Option<String> {
        let Self { group, wanted, left_dead, .. } = self;
        match (left_dead, wanted) {
            (0, _) => None,
            (_, 1) => Some(format!("the only instance of group \"{group}\" is dead")),
            (1, _) => Some(format!("1 of the {wanted} instances of group \"{group}\" is dead")),
            _ => Some(format!("{left_dead} of the {wanted} instances of group \"{group}\" are dead")),
        }
    }
}

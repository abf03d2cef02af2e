//! A new version that the platform has checked. Nothing has been changed yet.

use super::{Borrowed, Content, Error, GroupNeeds, Query, RolloutName, Settings};

#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub name: RolloutName,
    /// The version that submitting would make.
    pub version: u64,
    /// The modify index that it would be submitted over, or 0.
    pub over: u64,
    /// See `Submission::fingerprint`.
    pub fingerprint: Option<String>,
    /// The stored version that is this same job.
    pub same_as: Option<Content>,
    pub borrowed: Option<Borrowed>,
    /// The settings that it carries itself.
    pub settings: Settings,
    pub groups: Vec<GroupNeeds>,
    pub queries: Vec<Query>,
    /// What the submission itself does to each group, before any verdict.
    pub first_steps: Vec<FirstStep>,
    /// Why it cannot be submitted.
    pub refusal: Option<Error>,
    /// What the gate cannot protect.
    pub warnings: Vec<String>,
    /// What a dry run says, if it has no plan to show.
    pub outline: Option<String>,
    /// It gets no rollout that could be held, and is to be submitted all the same.
    pub ungated: Option<Ungated>,
}

#[derive(Clone, Debug)]
pub struct Ungated {
    /// Why not.
    pub refusal: Error,
    pub afterwards: Afterwards,
}

/// What a job does once it is submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Afterwards {
    Serves,
    Finishes,
    /// Nothing that could be waited for.
    Nothing,
}

#[derive(Clone, Debug, Default)]
pub struct FirstStep {
    pub group: String,
    pub wanted: usize,
    pub stopped: usize,
    /// Instances whose services change in place, in a way that could take them from their clients.
    pub interrupted: usize,
    /// Instances that are dead, and that this submission would not replace.
    pub left_dead: usize,
}

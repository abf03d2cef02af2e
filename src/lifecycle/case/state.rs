//! What a command knows of its target.

use std::{sync::Arc, time::Duration};

use super::{locker::Locker, records::Records};
use crate::{
    lifecycle::{
        messages::{Command, Input},
        pacing::may_be_adopted,
        request::{Goal, Request},
        routine::{Now, Port},
        settings::{Chosen, choose_settings},
    },
    model::{
        ANALYSIS, ANALYSIS_METRICS, Change, Event, Instances, LeftBehind, Occasion, Override, RolloutName,
        Settings, TargetState, Temporary, Verb, Version, prose,
    },
};

/// For bookkeeping that must not keep a command waiting.
pub const BRIEFLY: Duration = Duration::from_secs(3);
/// Long enough for a leader election.
pub const PATIENTLY: Duration = Duration::from_secs(20);
const LONGEST_REASON: usize = 500;

pub struct Case {
    pub port: Port<Input, Command>,
    pub request: Request,
    /// As it was last looked at.
    pub target: Arc<TargetState>,
    /// Of the rollout in hand, or else of the target.
    pub name: RolloutName,
    pub instances: Instances,
    pub records: Records,
    pub left_behind: LeftBehind,
    pub(super) locker: Option<Locker>,
    /// How often the lock was lost and taken again while that interrupted nothing. `None` while it does.
    pub(super) quiet_relocks: Option<usize>,
    is_silent: bool,
}

impl Case {
    pub fn new(port: Port<Input, Command>, request: Request) -> Self {
        Self {
            port,
            request,
            target: Arc::default(),
            name: RolloutName::default(),
            instances: Instances::OfRollout,
            records: Records::default(),
            left_behind: LeftBehind::default(),
            locker: None,
            quiet_relocks: None,
            is_silent: false,
        }
    }

    pub fn now(&self) -> Now {
        self.port.now()
    }

    pub fn tell(&self, event: Event) {
        if !self.is_silent {
            self.port.send(Command::Tell(event));
        }
    }

    pub fn warn(&self, warning: impl Into<String>) {
        self.tell(Event::Warning(warning.into()));
    }

    pub fn note(&self, note: impl Into<String>) {
        self.tell(Event::Note(note.into()));
    }

    pub fn fall_silent(&mut self) {
        self.is_silent = true;
    }

    /// From here on, being stopped leaves this behind.
    pub fn leave_behind(&mut self, what: impl Into<String>, hint: impl Into<String>) {
        self.left_behind = LeftBehind { what: what.into(), hint: Some(hint.into()) };
        self.port.send(Command::LeaveBehind(self.left_behind.clone()));
    }

    /// The same for a rollout that can be resumed, of a version with these values.
    pub fn leave_rollout_with(&mut self, temporary: &Temporary, what: &str, how_to_resume: &str) {
        let values =
            if temporary.is_empty() { String::new() } else { format!(", with {}", temporary.in_words()) };
        self.leave_behind(format!("{what}{values}"), format!("to resume, {how_to_resume}"));
    }

    /// The same for the current version.
    pub fn leave_rollout(&mut self, what: &str, how_to_resume: &str) {
        let temporary = self.target.current().map(|current| current.temporary.clone());
        self.leave_rollout_with(&temporary.unwrap_or_default(), what, how_to_resume);
    }

    /// The change in hand.
    pub fn change(&self) -> &Change {
        &self.records.record.change
    }

    pub fn change_mut(&mut self) -> &mut Change {
        &mut self.records.record.change
    }

    /// The change in hand is a restart or a drain that made no version, so the platform knows nothing of it.
    pub fn lacks_version(&self) -> bool {
        self.records.is_nested()
    }

    /// A pause or an approval of the change in hand has no effect unless it is on record.
    pub fn is_steered_by_record(&self) -> bool {
        self.lacks_version() || self.change().pacing.is_some()
    }

    /// Whether this command is to pace a version that nobody paces yet. `change` is the one that it belongs to.
    pub fn adopts(&self, version: &Version, change: &Change) -> bool {
        let is_asked = match self.request.goal {
            Goal::Gate => true,
            Goal::Adopt { .. } | Goal::Rehearse => {
                self.request.conduct.adopts_unheld && !version.settings.opts_out()
                    || version.settings.opts_in()
            }
            _ => false,
        };
        is_asked && may_be_adopted(&self.target, version, change)
    }

    /// The instances to ask the platform for.
    pub fn watched(&self) -> Instances {
        if self.lacks_version() { Instances::OfJob } else { self.instances }
    }

    /// The overrides of the rollout in hand.
    pub fn overrides(&self) -> &[Override] {
        self.records.overrides_of(&self.name.id)
    }

    /// Whether a person has asked for a revert, which is made even if the failure has been dealt with.
    pub fn is_revert_asked(&self, change: &Change) -> bool {
        let stop = Override::last_stop(self.records.overrides_of(&change.rollout));
        self.request.reverts(&change.rollout)
            || stop.is_some_and(|stop| stop.revert) && !change.revert_refused
    }

    /// What this command does past the gate, for the record.
    pub fn own_override(&self, verb: Verb, reason: Option<&str>) -> Override {
        Override {
            reason: reason.map(|reason| self.fit_reason(reason)),
            ..Override::new(verb, Some(self.request.identity.who.clone()), self.now().time)
        }
    }

    /// Who has started this command and with what labels, for the record.
    pub fn own_occasion(&self) -> Occasion {
        let mut ours = Occasion::clone(&self.request.occasion);
        // A commit is often a job's version too, and so a variable, without being a secret.
        let given = ours.labels.iter_mut().filter(|(key, _)| *key != "commit").map(|(_, value)| value);
        given.chain(&mut ours.started_for).for_each(|text| *text = self.request.secrets.hide(text));
        ours
    }

    pub fn fit_reason(&self, text: &str) -> String {
        prose(text, &self.request.secrets).chars().take(LONGEST_REASON).collect()
    }

    /// For a job with these settings of its own, of which nothing is on record yet.
    pub fn settings_over(&self, job: &Settings) -> Chosen {
        choose_settings(self.request.conduct, &self.request.flags, &Settings::default(), job)
    }

    /// For the rollout of this version, by the change in hand.
    pub fn settings_for(&self, version: &Version) -> Chosen {
        let (request, change) = (&self.request, self.change());
        let mut chosen =
            choose_settings(request.conduct, &request.flags, &change.settings, &version.settings);
        // Nobody is standing by to promote a revert or a second pass.
        let is_unattended = change.revert.is_some() || self.target.is_second_pass(version);
        if is_unattended || matches!(&request.goal, Goal::Override(asked, _) if asked.verb == Verb::Promote) {
            chosen.add("promote", "auto");
        }
        let values = chosen.values().0;
        let named = values.get(ANALYSIS).and_then(|name| request.analyses.get(name.trim()));
        if let Some(metrics) = named.filter(|_| !values.contains_key(ANALYSIS_METRICS)) {
            chosen.add(ANALYSIS_METRICS, metrics);
        }
        chosen
    }
}

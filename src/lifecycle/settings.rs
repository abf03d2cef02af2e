//! Which setting wins, and whether the result can be carried out.

use std::collections::BTreeMap;

use super::request::Conduct;
use crate::model::{
    Advance, Capabilities, Error, GroupNeeds, OnFailure, Policy, Resolved, Result, SETTINGS, SettingScope,
    Settings, span,
};

#[derive(Clone, PartialEq, Eq)]
enum Given {
    Flag,
    Record,
    /// With the key that it has there.
    Job(String),
}

/// Each value with where it came from.
pub struct Chosen(BTreeMap<String, (String, Given)>);

/// The job's own settings are the weakest.
pub fn choose_settings(conduct: Conduct, flags: &Settings, recorded: &Settings, job: &Settings) -> Chosen {
    let mut weakest_first = [(job, None), (flags, Some(Given::Flag)), (recorded, Some(Given::Record))];
    if conduct.flags_beat_record {
        weakest_first.swap(1, 2);
    }
    let values = weakest_first.into_iter().flat_map(|(settings, given)| {
        settings.0.iter().map(move |(key, text)| {
            (Settings::name_of(key), (text.clone(), given.clone().unwrap_or_else(|| Given::Job(key.clone()))))
        })
    });
    Chosen(values.collect())
}

impl Chosen {
    pub fn values(&self) -> Settings {
        Settings(self.0.iter().map(|(name, (text, _))| (name.clone(), text.clone())).collect())
    }

    pub(super) fn add(&mut self, name: &str, text: &str) {
        self.0.insert(name.into(), (text.into(), Given::Flag));
    }

    pub fn resolve(&self) -> Result<Resolved> {
        // A job must not bring queries of its own to a supervisor's Prometheus.
        let mut ours = SETTINGS.iter().filter(|setting| setting.scope == SettingScope::Record);
        if let Some(key) = ours.find_map(|setting| self.key_in_job(setting.name)) {
            return Err(Error::usage(format!(
                "{}, which only a gatekeeper sets",
                Settings::set_by_target(key)
            ))
            .hint("remove it"));
        }
        let is_understood = |name: &str, text: &str| {
            SETTINGS.iter().any(|setting| setting.name == name && setting.check(text.trim()).is_ok())
        };
        match self
            .0
            .iter()
            .find(|(name, (text, given))| *given == Given::Record && !is_understood(name, text))
        {
            Some((name, (text, _))) => Err(Error::usage(format!(
                "this rollout has {name} = \"{text}\" on record, which this sluicegate does not understand"
            ))
            .hint("a newer sluicegate began this rollout; gate it with that one")),
            None => {
                let written = |(name, (text, _)): (&String, &(String, Given))| {
                    (self.key_in_job(name).unwrap_or(name).clone(), text.clone())
                };
                Settings(self.0.iter().map(written).collect()).resolve()
            }
        }
    }

    fn key_in_job(&self, name: &str) -> Option<&String> {
        if let (_, Given::Job(key)) = self.0.get(name)? { Some(key) } else { None }
    }

    /// Refuses a policy that the platform cannot carry out, or under which no instance could ever pass.
    pub(super) fn refuse_unfit(
        &self,
        policy: &Policy,
        can: &Capabilities,
        groups: &[GroupNeeds],
    ) -> Result<()> {
        let needs = [
            (policy.retries > 0, &can.no_restart),
            (policy.min_available.is_some(), &can.no_min_available),
            (policy.on_failure == Some(OnFailure::Pause), &can.no_pause),
            (policy.advance == Advance::Instance, &can.no_advance_by_instance),
        ];
        if let Some(refusal) =
            needs.into_iter().find_map(|(is_needed, refusal)| refusal.clone().filter(|_| is_needed))
        {
            return Err(refusal);
        }
        if let Some(why) = can.no_chosen_batches.as_ref().filter(|_| policy.batching.is_chosen()) {
            return Err(Error::usage(format!("--steps, --order-by and --last do not apply, because {why}"))
                .hint("leave them out, or give the value `none` to turn off one that the target sets"));
        }
        for group in groups.iter().filter(|_| !policy.ungated) {
            let soak = policy.soak(group.timing, &group.services);
            if let Some((which, deadline)) = policy.outrun_deadline(group.timing, soak) {
                return Err(Error::usage(format!(
                    "group \"{}\" needs a soak of {}{}, which does not fit in its {which} deadline of {}{}",
                    group.name,
                    span(soak),
                    self.source_of("min_healthy_time"),
                    span(deadline),
                    self.source_of(&format!("{which}_deadline")),
                ))
                .hint(format!(
                    "raise {which}_deadline or shorten the soak; a check that starts as passing lengthens the soak by the time that it needs to fail"
                )));
            }
        }
        Ok(())
    }

    fn source_of(&self, name: &str) -> String {
        match self.0.get(name) {
            Some((_, Given::Flag)) => format!(" (--{})", name.replace('_', "-")),
            Some((_, Given::Record)) => " (on record for this rollout)".into(),
            Some((_, Given::Job(key))) => format!(" ({})", Settings::as_written(key)),
            None => String::new(),
        }
    }
}

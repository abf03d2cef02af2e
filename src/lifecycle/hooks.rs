//! Which before-release hooks a rollout has. A job or a record can only name one, and never says what it runs.

use super::{HookChoice, context::Context};
use crate::model::{BeforeRelease, Error};

impl Context {
    /// For the rollout in hand, with the named hook that is to run after the gatekeeper's own.
    pub(super) fn hooks(&self) -> (BeforeRelease, Option<String>) {
        let (record, has_own) = (&self.records.record, self.request.before_release == HookChoice::Given);
        let is_named_here =
            self.request.conduct.flags_beat_record && self.request.flags.named_hook().is_some();
        match record.settings.named_hook() {
            _ if self.request.is_forced() => (BeforeRelease::None, None),
            _ if record.had_hook && !has_own && !is_named_here => (BeforeRelease::Missing, None),
            Some(name) if self.request.named_hooks.contains(name) => {
                (BeforeRelease::Given, Some(name.into()))
            }
            Some(name) if self.lacks_hook(name) => (BeforeRelease::Missing, None),
            _ if has_own => (BeforeRelease::Given, None),
            _ => (BeforeRelease::None, None),
        }
    }

    /// One that can release nothing must not bind its successor to a hook that it never ran.
    pub(super) fn runs_own_hook(&self) -> bool {
        let chosen = self.target.version(self.name.version).map(|version| self.choose(version).values());
        let named = chosen.as_ref().unwrap_or(&self.records.record.settings).named_hook();
        self.request.before_release == HookChoice::Given && !named.is_some_and(|name| self.lacks_hook(name))
    }

    /// A name that is not on record yet may be a slip, and on record it would beat its correction.
    pub(super) fn unknown_hook(&self, name: Option<&str>) -> Option<String> {
        let is_new = self.request.conduct.stays && self.records.record.settings.named_hook().is_none();
        let name = name.filter(|name| is_new && self.lacks_hook(name))?;
        Some(format!(
            "it asks for the hook \"{name}\", which no --hook defines here; correct the name, or run `{}` with the hook, or with --skip-hook --reason TEXT",
            self.name.command("gate")
        ))
    }

    /// A command's own hook is meant for this very rollout, so it can stand in. A supervisor's is not.
    fn lacks_hook(&self, name: &str) -> bool {
        let request = &self.request;
        let stands_in = request.before_release != HookChoice::None && request.conduct.flags_beat_record;
        !request.named_hooks.contains(name) && !stands_in
    }

    /// For a command that is about to start a rollout, and could release none of it.
    pub(super) fn refusal_for_hook(&self, name: Option<&str>) -> Option<Error> {
        let name = name.filter(|name| self.lacks_hook(name))?;
        Some(Error::usage(format!("the rollout asks for the hook \"{name}\", and this command lacks it")).hint(format!(
            "pass the supervisor's --config FILE or --hook {name}=COMMAND, or --skip-hook --reason TEXT; `run --detach` leaves the rollout to a supervisor"
        )))
    }

    pub(super) fn warn_of_missing_hook(&mut self) {
        let (record, gate) = (&self.records.record, self.name.command("gate"));
        let what = match record.settings.named_hook().filter(|name| self.lacks_hook(name)) {
            Some(name) => format!("asks for the hook \"{name}\", which no --hook defines here"),
            None => "has a --before-release hook, which is never stored".into(),
        };
        self.warn(format!(
            "this rollout {what}, so no batch is released; run `{gate}` with the hook, or with --skip-hook --reason TEXT"
        ));
    }
}

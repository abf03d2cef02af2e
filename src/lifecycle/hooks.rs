//! Which before-release hooks a rollout has. A job or a record can only name one, and never says what it runs.

use super::{case::Case, request::HookChoice};
use crate::model::{BeforeRelease, Error};

/// For the rollout in hand, with the named hook that is to run after the gatekeeper's own.
pub fn of_rollout(case: &Case) -> (BeforeRelease, Option<String>) {
    let (change, has_own) = (case.change(), case.request.before_release == HookChoice::Given);
    let is_named_here = case.request.conduct.flags_beat_record && case.request.flags.named_hook().is_some();
    match change.settings.named_hook() {
        _ if case.request.is_forced() => (BeforeRelease::None, None),
        _ if change.had_hook && !has_own && !is_named_here => (BeforeRelease::Missing, None),
        Some(name) if case.request.named_hooks.contains(name) => (BeforeRelease::Given, Some(name.into())),
        Some(name) if lacks(case, name) => (BeforeRelease::Missing, None),
        _ if has_own => (BeforeRelease::Given, None),
        _ => (BeforeRelease::None, None),
    }
}

/// One that can release nothing must not bind its successor to a hook that it never ran.
pub fn runs_own(case: &Case) -> bool {
    let chosen = case.target.version(case.name.version).map(|version| case.settings_for(version).values());
    let named = chosen.as_ref().unwrap_or(&case.change().settings).named_hook();
    case.request.before_release == HookChoice::Given && !named.is_some_and(|name| lacks(case, name))
}

/// A name that is not on record yet may be a slip, and on record it would beat its correction.
pub fn unknown(case: &Case, name: Option<&str>) -> Option<String> {
    let is_new = case.request.conduct.stays && case.change().settings.named_hook().is_none();
    let name = name.filter(|name| is_new && lacks(case, name))?;
    Some(format!(
        "it asks for the hook \"{name}\", which no --hook defines here; correct the name, or run `{}` with the hook, or with --skip-hook --reason TEXT",
        case.name.command("gate")
    ))
}

/// A command's own hook is meant for this very rollout, so it can stand in. A supervisor's is not.
fn lacks(case: &Case, name: &str) -> bool {
    let request = &case.request;
    let stands_in = request.before_release != HookChoice::None && request.conduct.flags_beat_record;
    !request.named_hooks.contains(name) && !stands_in
}

/// For a command that is about to start a rollout, and could release none of it.
pub fn refusal(case: &Case, name: Option<&str>) -> Option<Error> {
    let name = name.filter(|name| lacks(case, name))?;
    Some(Error::usage(format!("the rollout asks for the hook \"{name}\", and this command lacks it")).hint(format!(
            "pass the supervisor's --config FILE or --hook {name}=COMMAND, or --skip-hook --reason TEXT; `run --detach` leaves the rollout to a supervisor"
        )))
}

pub fn warn_of_missing(case: &Case) {
    let (change, gate) = (case.change(), case.name.command("gate"));
    let what = match change.settings.named_hook().filter(|name| lacks(case, name)) {
        Some(name) => format!("asks for the hook \"{name}\", which no --hook defines here"),
        None => "has a --before-release hook, which is never stored".into(),
    };
    case.warn(format!(
            "this rollout {what}, so no batch is released; run `{gate}` with the hook, or with --skip-hook --reason TEXT"
        ));
}

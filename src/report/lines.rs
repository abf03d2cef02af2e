//! The words for a group and for an instance, shared by the terminal and the log.

use std::time::Duration;

use console::{Style, style};

use super::{
    changes::Chapter,
    clean::{plain, prose},
};
use crate::{
    gate::{GroupView, InstanceView, Reason, State, span},
    secrets::Secrets,
};

pub fn group(chapter: &Chapter, group: &GroupView) -> String {
    let name = match chapter.view.groups.len() {
        ..=1 => plain(&chapter.title.target),
        _ => plain(&format!("{}/{}", chapter.title.target, group.name)),
    };
    let batch = if chapter.title.id.is_empty() {
        String::new()
    } else {
        format!("  batch {} of {}", group.batch, group.batches)
    };
    let expires = group.expires.as_ref().map(|time| format!("  hold expires {time}")).unwrap_or_default();
    let (version, serving, desired) = (chapter.title.version, group.serving, group.desired);
    format!("{}  version {version}{batch}  serving {serving} of {desired}{expires}", style(name).bold())
}

pub fn hold(group: &GroupView, secrets: &Secrets) -> Option<String> {
    Some(format!("{} {}", style("held:").yellow(), prose(&group.hold.as_ref()?.to_string(), secrets)))
}

/// `is_live` adds the figures that change by the second.
pub fn instance(chapter: &Chapter, instance: &InstanceView, is_live: bool, secrets: &Secrets) -> String {
    let (icon, colour) = match instance.state {
        State::Approved | State::Ready => ('✓', Style::new().green()),
        State::Failed => ('✗', Style::new().red()),
        State::Gone => ('-', Style::new().dim()),
        State::Soaking => ('…', Style::new().cyan()),
        State::Starting | State::Unregistered | State::Failing => ('…', Style::new().yellow()),
    };
    let widest =
        |width: fn(&InstanceView) -> usize| chapter.view.instances.iter().map(width).max().unwrap_or(0);
    let (digits, letters) = (widest(|i| i.number.to_string().len()), widest(|i| i.node.chars().count()));
    let group =
        if chapter.view.groups.len() > 1 && !is_live { plain(&instance.group) + " " } else { String::new() };
    format!(
        "  {} {group}{:>digits$}  {}  {:letters$}  {}  {}{}",
        colour.apply_to(icon),
        instance.number,
        plain(instance.id.short()),
        plain(&instance.node),
        colour.apply_to(format!("{:12}", instance.state)),
        if instance.canary { "canary: " } else { "" },
        prose(&detail(instance, is_live), secrets),
    )
}

pub fn detail(instance: &InstanceView, is_live: bool) -> String {
    let whole = |time: Duration| span(Duration::from_secs(time.as_secs()));
    let detail = match (&instance.reason, instance.running_for) {
        (Some(reason @ Reason::NotRegistered { .. }), Some(running)) if is_live => {
            format!("{reason} {} after the task started", whole(running))
        }
        (Some(reason), _) => reason.to_string(),
        (None, _) if instance.state != State::Soaking => format!("passing for {}", whole(instance.soaked)),
        (None, _) => {
            let progress = if is_live {
                format!("passing for {} of ", whole(instance.soaked))
            } else {
                "must pass for ".into()
            };
            // A setback that had no state of its own would otherwise go unexplained.
            let setback = instance
                .error
                .as_ref()
                .filter(|e| matches!(e, Reason::Restarted(_) | Reason::Flapped { .. }));
            format!(
                "{progress}{}{}",
                span(instance.soak),
                setback.map(|e| format!(" ({e})")).unwrap_or_default()
            )
        }
    };
    if instance.exempt { format!("not by the gate; {detail}") } else { detail }
}

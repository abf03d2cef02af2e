//! The words for a group and for an instance, shared by the terminal and the log.

use std::time::Duration;

use console::{Style, style};
use jiff::Timestamp;

use super::changes::Chapter;
use crate::model::{
    Deadline, GroupView, InstanceId, InstanceState, InstanceView, MetricState, MetricView, Purpose, Reason,
    Secrets, plain, prose, span,
};

/// The parts of a group's line.
pub struct Heading<'a> {
    pub target: &'a str,
    /// The group's name, if the target has more than one group.
    pub group: Option<&'a str>,
    pub version: u64,
    pub purpose: Option<&'a Purpose>,
    pub batch: Option<(usize, usize)>,
    /// How many instances are serving, or `None` if that is not known.
    pub serving: Option<usize>,
    pub desired: usize,
    pub extra: usize,
}

/// The parts of an instance's line. `detail` is printed as it is, so secrets and control characters must already be
/// removed.
pub struct Row<'a> {
    pub state: InstanceState,
    pub group: Option<&'a str>,
    pub number: u32,
    pub id: &'a InstanceId,
    pub node: &'a str,
    pub canary: bool,
    pub is_extra: bool,
    pub detail: String,
}

/// The widths of the number and node columns, so that the rows of a rollout's instances line up.
#[derive(Clone, Copy, Default)]
pub struct Widths {
    digits: usize,
    letters: usize,
}

impl<'a> FromIterator<(u32, &'a str)> for Widths {
    fn from_iter<I: IntoIterator<Item = (u32, &'a str)>>(all: I) -> Self {
        let widest = |(most, letters): (u32, usize), (number, node): (u32, &str)| {
            (number.max(most), node.chars().count().max(letters))
        };
        let (most, letters) = all.into_iter().fold((0, 0), widest);
        Self { digits: most.to_string().len(), letters }
    }
}

impl Heading<'_> {
    pub fn line(&self) -> String {
        let name =
            plain(&[Some(self.target), self.group].into_iter().flatten().collect::<Vec<&str>>().join("/"));
        let batch =
            self.batch.map(|(batch, batches)| format!("  batch {batch} of {batches}")).unwrap_or_default();
        let (version, desired) = (self.version, self.desired);
        let serving = self.serving.map_or_else(|| "an unknown number".into(), |count| count.to_string());
        let purpose = labelled_purpose(self.purpose);
        let count = match self.extra {
            0 => desired.to_string(),
            extra => format!("{} ({desired} wanted + {extra} extra)", desired + extra),
        };
        format!("{}  version {version}{purpose}{batch}  serving {serving} of {count}", style(name).bold())
    }
}

impl Row<'_> {
    pub fn line(&self, Widths { digits, letters }: Widths) -> String {
        let (icon, colour) = match self.state {
            InstanceState::Approved | InstanceState::Ready => ('✓', Style::new().green()),
            InstanceState::Failed => ('✗', Style::new().red()),
            InstanceState::Waived => ('!', Style::new().yellow()),
            InstanceState::Gone => ('-', Style::new().dim()),
            InstanceState::Unknown => ('?', Style::new().dim()),
            InstanceState::Soaking => ('…', Style::new().cyan()),
            InstanceState::Starting | InstanceState::Unregistered | InstanceState::Failing => {
                ('…', Style::new().yellow())
            }
        };
        format!(
            "  {} {}{:>digits$}  {}  {:letters$}  {}  {}{}",
            colour.apply_to(icon),
            self.group.map(|group| plain(group) + " ").unwrap_or_default(),
            self.number,
            plain(self.id.short()),
            plain(self.node),
            colour.apply_to(format!("{:12}", self.state)),
            if self.canary {
                "canary: "
            } else if self.is_extra {
                "extra instance: "
            } else {
                ""
            },
            self.detail,
        )
    }
}

/// A rollout's purpose with the spaces that precede it in a heading, or nothing if it has no purpose.
pub fn labelled_purpose(purpose: Option<&Purpose>) -> String {
    purpose.map(|purpose| format!("  {}", plain(&purpose.to_string()))).unwrap_or_default()
}

pub fn group(chapter: &Chapter, group: &GroupView) -> String {
    let heading = Heading {
        target: &chapter.title.target,
        group: (chapter.view.groups.len() > 1).then_some(&group.name),
        version: chapter.title.version,
        purpose: chapter.title.purpose.as_deref(),
        batch: (!chapter.title.id.is_empty()).then_some((group.batch, group.batches)),
        serving: (!group.serving_unknown).then_some(group.serving),
        desired: group.desired,
        extra: group.extra,
    };
    heading.line()
}

pub fn hold(chapter: &Chapter, group: &GroupView, secrets: &Secrets) -> Option<String> {
    let hold = group.hold.as_ref()?;
    let next = hold
        .remedy()
        .map(|verb| format!("; to go on, run: {}", chapter.title.command(verb)))
        .unwrap_or_default();
    Some(format!("{} {}", style("held:").yellow(), prose(&format!("{hold}{next}"), secrets)))
}

pub fn deadline(deadline: &Deadline) -> String {
    format!("  {}", plain(&deadline.in_words(Timestamp::now())))
}

pub fn stale_entry(sentence: &str) -> String {
    format!("{sentence}; `sluicegate audit` finds such entries")
}

pub fn metric(view: &MetricView, names_group: bool, secrets: &Secrets) -> String {
    let icon = match view.state {
        MetricState::Waiting => style('…').yellow(),
        MetricState::Passed => style('✓').green(),
        MetricState::Failed => style('✗').red(),
        MetricState::Skipped => style('-').dim(),
    };
    let group = if names_group { plain(&view.group) + " " } else { String::new() };
    format!("  {icon} {group}{}", prose(&view.to_string(), secrets))
}

/// The line for an instance. `is_live` is for a block that is redrawn, and adds the figures that change every second.
pub fn instance(chapter: &Chapter, instance: &InstanceView, is_live: bool, secrets: &Secrets) -> String {
    let row = Row {
        state: instance.state,
        group: (chapter.view.groups.len() > 1 && !is_live).then_some(&instance.group),
        number: instance.number,
        id: &instance.id,
        node: &instance.node,
        canary: instance.canary,
        is_extra: instance.is_extra,
        detail: prose(&detail(instance, is_live), secrets),
    };
    row.line(chapter.widths)
}

pub fn detail(instance: &InstanceView, is_live: bool) -> String {
    let whole = |time: Duration| span(Duration::from_secs(time.as_secs()));
    let detail = match (&instance.reason, instance.running_for) {
        (Some(reason @ Reason::NotRegistered { .. }), Some(running)) if is_live => {
            format!("{reason} {} after the task started", whole(running))
        }
        (Some(reason), _) => reason.to_string(),
        (None, _) if instance.state != InstanceState::Soaking => match (instance.state, &instance.error) {
            (InstanceState::Failed, Some(error)) => error.to_string(),
            _ => format!("passing for {}", whole(instance.soaked)),
        },
        (None, _) => {
            let progress = if is_live {
                format!("passing for {} of ", whole(instance.soaked))
            } else {
                "must pass for ".into()
            };
            // A restart, a flap or a new registration restarts the soak without a change of state, so the line names
            // it.
            let setback = instance.error.as_ref().filter(|e| {
                matches!(e, Reason::Restarted(_) | Reason::Flapped { .. } | Reason::Reregistered { .. })
            });
            format!(
                "{progress}{}{}",
                span(instance.soak),
                setback.map(|e| format!(" ({e})")).unwrap_or_default()
            )
        }
    };
    if instance.by_hand { format!("by hand; {detail}") } else { detail }
}

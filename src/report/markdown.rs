//! A summary for a CI job page or a merge request: the plan of a dry run, or a timeline for each instance.

use std::{collections::BTreeMap, time::Duration};

use super::{
    changes::{Change, Chapter},
    jobs::Jobs,
    lines, preview,
};
use crate::model::{
    InstanceId, InstanceState, InstanceView, MetricState, MetricView, Secrets, Summary, plain, prose,
    shorten, span,
};
use crate::platform::nomad::Preview;

/// The most entries in one instance's timeline. An instance that keeps flapping loses entries from the middle.
const LONGEST_TIMELINE: usize = 64;
/// The size limit of the report file in bytes. GitHub shows nothing of a step summary that is larger.
const LARGEST: u64 = 1 << 20;
/// The bytes reserved for headings, and for the notes that say what was left out.
const HEADINGS: usize = 8192;
const LONGEST_TEXT: usize = 2000;

/// The changes of each instance, keyed by version and instance. Each entry has the time since the command began.
#[derive(Default)]
pub struct Timelines(BTreeMap<(u64, InstanceId), Vec<(Duration, InstanceView)>>);

impl Timelines {
    pub fn extend(&mut self, chapter: &Chapter, changes: &[Change], elapsed: Duration) {
        for change in changes {
            let Change::Instance(instance) = change else { continue };
            let timeline = self.0.entry((chapter.title.version, instance.id.clone())).or_default();
            if timeline.len() == LONGEST_TIMELINE {
                timeline.remove(LONGEST_TIMELINE / 2);
            }
            timeline.push((elapsed, InstanceView::clone(instance)));
        }
    }
}

/// What a dry run has found for one job, as Markdown.
pub struct Plan {
    heading: String,
    /// The job's changed fields, each as a table row.
    changes: Vec<String>,
    /// The batches and steps of the rollout, each as a list item.
    course: Vec<String>,
}

impl Plan {
    /// `member` is the job's name in its stack.
    pub fn new(member: Option<&str>, preview: &Preview, secrets: &Secrets) -> Self {
        let words = |text: &str| code(&shorten(&prose(text, secrets), LONGEST_TEXT));
        let changes = preview.changes.iter().map(|change| {
            let [old, new] =
                [&change.old, &change.new].map(|value| value.as_deref().map(words).unwrap_or_default());
            format!("| {} | {old} | {new} |\n", words(&change.field))
        });
        let item = |line: &String| {
            let text = line.trim_start();
            format!("{}- {}\n", &line[..line.len() - text.len()], words(text))
        };
        let what = match (preview.modify_index, preview.changes.len()) {
            (0, _) => "It is a new job.".into(),
            (_, 0) => "No field changes.".into(),
            (_, 1) => "One field changes.".into(),
            (_, fields) => format!("{fields} fields change."),
        };
        Self {
            heading: format!("### Plan for {}\n\n{what}\n\n", words(member.unwrap_or(&preview.target))),
            changes: changes.collect(),
            course: preview::course(preview).iter().map(item).collect(),
        }
    }

    fn within(&self, room: usize) -> String {
        let unmarked = |parts: &[String]| parts.iter().map(|part| (false, part.clone())).collect();
        let course = fit(unmarked(&self.course), room / 2, "lines");
        let table = match self.changes.is_empty() {
            true => String::new(),
            false => {
                let rows = fit(unmarked(&self.changes), room.saturating_sub(course.len()), "fields");
                format!("| Field | Now | Planned |\n|---|---|---|\n{rows}\n")
            }
        };
        format!("{}{table}{course}\n", self.heading)
    }
}

/// All that a command has to report.
pub struct Contents<'a> {
    pub summary: &'a Summary,
    pub jobs: &'a Jobs,
    pub plans: &'a [Plan],
    pub chapters: &'a [Chapter],
    pub timelines: &'a Timelines,
    /// Warnings and logs.
    pub remarks: &'a [String],
}

/// The Markdown report. `written` is the size that the file already has, which counts against the size limit.
pub fn report(contents: Contents<'_>, secrets: &Secrets, written: u64) -> String {
    let Contents { summary, jobs, plans, chapters, timelines, remarks } = contents;
    let words = |text: &str| code(&shorten(&prose(text, secrets), LONGEST_TEXT));
    let mut page = format!("## sluicegate: {}\n\n{}\n\n", summary.outcome, words(&summary.message));
    page.extend(summary.hint.iter().map(|hint| format!("Next: {}\n\n", words(hint))));
    if !jobs.0.is_empty() {
        page += "| Job | State | Detail |\n|---|---|---|\n";
        let detail = |text: &str| code(&shorten(&prose(text, secrets), LONGEST_TEXT / 4));
        page.extend(
            jobs.0
                .iter()
                .map(|it| format!("| {} | {} | {} |\n", code(&it.job), it.state, detail(&it.message))),
        );
        page += "\n";
    }
    // A file that is already over the limit cannot be meant for GitHub, so the report gets the full size.
    let left = LARGEST.checked_sub(written).unwrap_or(LARGEST);
    let mut room = usize::try_from(left).unwrap_or(usize::MAX).saturating_sub(page.len() + HEADINGS);
    let remarks = fit(
        remarks.iter().map(|remark| (true, format!("- {}\n", words(remark)))).collect(),
        room / 4,
        "lines",
    );
    room = room.saturating_sub(remarks.len());
    page.extend(plans.iter().map(|plan| plan.within(room / plans.len())));
    for chapter in chapters.iter().filter(|chapter| !chapter.view.instances.is_empty()) {
        let title = &chapter.title;
        let what = match &title.purpose {
            Some(purpose) if purpose.is_move() => "Move",
            Some(_) => "Restart",
            None if chapter.is_revert => "Revert",
            None => "Rollout",
        };
        page += &format!(
            "### {what} of {}, version {}\n\n",
            code(&plain(chapter.member.as_ref().unwrap_or(&title.target))),
            title.version
        );
        if !chapter.view.metrics.is_empty() {
            page += "| Metric | Group | State | Detail |\n|---|---|---|---|\n";
            let row = |it: &MetricView| {
                let [name, group] = [&it.metric, &it.group].map(|name| code(&plain(name)));
                (
                    it.state == MetricState::Failed,
                    format!("| {name} | {group} | {} | {} |\n", it.state, words(&it.message)),
                )
            };
            let rows =
                fit(chapter.view.metrics.iter().map(row).collect(), room / chapters.len() / 4, "metrics");
            room -= rows.len().min(room);
            page += &(rows + "\n");
        }
        page += "| Instance | ID | Node | Time | State | Detail |\n|---|---|---|--:|---|---|\n";
        let rows = |instance: &InstanceView| {
            let names = [
                format!("{} {}", instance.group, instance.number),
                instance.id.to_string(),
                instance.node.clone(),
            ];
            let mut head = names.map(|name| code(&plain(&name))).join(" | ");
            let timeline = timelines.0.get(&(title.version, instance.id.clone())).into_iter().flatten();
            let rows = timeline.map(|(elapsed, then)| {
                let (head, detail) =
                    (std::mem::replace(&mut head, " |  | ".into()), words(&lines::detail(then, false)));
                format!("| {head} | {} | {} | {detail} |\n", span(*elapsed), then.state)
            });
            (instance.state != InstanceState::Approved, rows.collect())
        };
        page += &fit(chapter.view.instances.iter().map(rows).collect(), room / chapters.len(), "instances");
        page += "\n";
    }
    if !remarks.is_empty() {
        page += &format!("### Warnings and logs\n\n{remarks}");
    }
    page
}

/// Joins as many parts as fit in `room` bytes, in their order, and notes how many `what` were left out. Parts that are
/// marked `true` get their room first.
fn fit(parts: Vec<(bool, String)>, mut room: usize, what: &str) -> String {
    let mut is_kept = vec![false; parts.len()];
    for marked in [true, false] {
        for ((_, text), is_kept) in parts.iter().zip(&mut is_kept).filter(|((mark, _), _)| *mark == marked) {
            *is_kept = text.len() <= room;
            room -= if *is_kept { text.len() } else { 0 };
        }
    }
    let kept: String =
        parts.into_iter().zip(&is_kept).filter(|(_, is)| **is).map(|((_, text), _)| text).collect();
    match is_kept.iter().filter(|is| !**is).count() {
        0 => kept,
        more => format!("{kept}\n{more} more {what} are left out, to keep this file under 1 MiB.\n"),
    }
}

/// Wraps text in a code span, the one place where no renderer turns it into links, mentions or HTML. A pipe would still
/// end a table cell, so it is replaced with a broken bar.
fn code(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{}{padding}{fence}", text.replace('|', "¦"))
}

#[test]
fn text_cannot_leave_its_code_span_or_cell() {
    assert_eq!(code("<img> [a](b)"), "`<img> [a](b)`");
    assert_eq!(code("a`` | @b`"), "``` a`` ¦ @b` ```");
}

#[test]
fn a_report_stays_under_githubs_limit_and_keeps_the_instances_in_trouble() {
    use crate::model::*;
    let instance = |number: u32| InstanceView {
        id: InstanceId(format!("{number}").into()),
        state: if number == 29_999 { InstanceState::Failed } else { InstanceState::Approved },
        ..InstanceView::default()
    };
    let (mut chapter, mut timelines) = (Chapter::new(RolloutName::default(), false), Timelines::default());
    let view = View { instances: (0..30_000).map(instance).collect(), ..View::default() };
    timelines.0 =
        view.instances.iter().map(|one| ((0, one.id.clone()), vec![(Duration::ZERO, one.clone())])).collect();
    chapter.view = view.into();
    let (summary, remarks) = (Summary::new(Outcome::Failed, "why"), vec!["x".repeat(5000); 500]);
    for written in [0, 900_000] {
        let contents = Contents {
            summary: &summary,
            jobs: &Jobs::default(),
            plans: &[],
            chapters: std::slice::from_ref(&chapter),
            timelines: &timelines,
            remarks: &remarks,
        };
        let page = report(contents, &Secrets::default(), written);
        assert!((LARGEST - 20_000..LARGEST).contains(&(written + page.len() as u64)), "{}", page.len());
        assert!(
            page.contains("`29999` | `  ` | 0s | failed") && page.contains("more instances are left out")
        );
    }
}

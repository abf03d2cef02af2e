//! A block of lines at the bottom of a terminal, redrawn in place.

use console::{Term, measure_text_width, style};
use jiff::Timestamp;

use super::{changes::Chapter, jobs::Jobs, lines};
use crate::model::{InstanceState, JobStatus, Secrets, prose};

#[derive(Default)]
pub struct Screen {
    drawn: Vec<String>,
}

impl Screen {
    /// The text that replaces the block with the state of these rollouts. A stack shows only those under way.
    pub fn draw(&mut self, chapters: &[Chapter], jobs: &Jobs, secrets: &Secrets) -> String {
        let blocks = |shows: fn(InstanceState) -> bool| -> Vec<String> {
            if jobs.0.is_empty() {
                return chapters.iter().flat_map(|chapter| block(chapter, secrets, shows)).collect();
            }
            let lines = |status: &JobStatus| {
                let chapter = chapters
                    .iter()
                    .rfind(|it| status.state.is_active() && it.member.as_ref() == Some(&status.job));
                let details = chapter.into_iter().flat_map(|chapter| block(chapter, secrets, shows));
                Vec::from_iter(
                    [jobs.line(status, secrets)].into_iter().chain(details.map(|line| format!("    {line}"))),
                )
            };
            jobs.0.iter().flat_map(lines).collect()
        };
        let whole = blocks(|_| true);
        // Lines that scroll out of the window cannot be redrawn, so a block that is too tall omits approved and gone
        // instances.
        let unsettled = || blocks(|state| !matches!(state, InstanceState::Approved | InstanceState::Gone));
        self.show(if rows(&whole) > height() { unsettled() } else { whole })
    }

    /// The text that replaces the block with these lines, or as many as fit.
    pub fn show(&mut self, mut block: Vec<String>) -> String {
        while rows(&block) > height() && block.pop().is_some() {}
        if block == self.drawn {
            return String::new();
        }
        let text = self.erase() + &block.iter().map(|line| format!("{line}\n")).collect::<String>();
        self.drawn = block;
        text
    }

    /// The text that removes the block.
    pub fn erase(&mut self) -> String {
        match rows(&std::mem::take(&mut self.drawn)) {
            0 => String::new(),
            rows => format!("\r\x1b[{rows}A\x1b[J"),
        }
    }

    /// Leaves the current block on the screen for good. The next block is drawn below it.
    pub fn keep(&mut self) {
        self.drawn.clear();
    }
}

fn height() -> usize {
    usize::from(Term::stdout().size().0).saturating_sub(1)
}

fn rows(lines: &[String]) -> usize {
    let width = usize::from(Term::stdout().size().1).max(1);
    lines.iter().map(|line| measure_text_width(line).div_ceil(width).max(1)).sum()
}

pub fn block(chapter: &Chapter, secrets: &Secrets, shows: fn(InstanceState) -> bool) -> Vec<String> {
    let (view, mut block, mut hints) = (&chapter.view, Vec::new(), Vec::new());
    for group in &view.groups {
        block.push(lines::group(chapter, group));
        for instance in view.instances.iter().filter(|i| i.group == group.name && shows(i.state)) {
            block.push(lines::instance(chapter, instance, true, secrets));
            hints.extend(instance.hint.iter().filter(|hint| !hints.contains(hint)).collect::<Vec<&String>>());
        }
        let metrics = view.metrics.iter().filter(|metric| metric.group == group.name);
        block.extend(metrics.map(|metric| lines::metric(metric, false, secrets)));
        block.extend(lines::hold(chapter, group, secrets).map(|hold| format!("  {hold}")));
    }
    let stale = view.stale_entries.iter().map(|entry| lines::stale_entry(entry));
    let hints = hints.into_iter().cloned().chain(stale);
    block.extend(hints.map(|hint| format!("  {} {}", style("hint:").bold(), prose(&hint, secrets))));
    block.extend(
        view.deadline(Timestamp::now()).filter(|_| view.hold().is_some()).as_ref().map(lines::deadline),
    );
    block.extend(
        view.blind
            .iter()
            .map(|why| format!("  {} cannot see: {}", style("held:").yellow(), prose(why, secrets))),
    );
    block
}

//! Lines for people: one for each change or event, and the closing words.

use console::style;

use super::{
    changes::{Change, Chapter},
    lines,
};
use crate::model::{Event, InstanceId, Outcome, RolloutName, Secrets, Summary, plain, prose, quotation};

pub enum Line {
    /// A line for stdout.
    Result(String),
    /// A line for stderr.
    Log(String),
}

pub fn change(chapter: &Chapter, change: &Change, secrets: &Secrets) -> String {
    match change {
        Change::Group(group) => {
            lines::group(chapter, group)
                + &lines::hold(chapter, group, secrets).map(|hold| format!("  {hold}")).unwrap_or_default()
        }
        Change::Instance(instance) => lines::instance(chapter, instance, false, secrets),
        Change::Metric(metric) => lines::metric(metric, chapter.view.groups.len() > 1, secrets),
        Change::Hint(hint) => format!("  hint: {}", prose(hint, secrets)),
        Change::Deadline(deadline) => lines::deadline(deadline),
        Change::Sight(Some(why)) => format!("held: cannot see: {}", prose(why, secrets)),
        Change::Sight(None) => "can see again; every soak starts over".into(),
    }
}

pub fn event(event: &Event, secrets: &Secrets) -> Vec<Line> {
    let warning = |text: &str| {
        Line::Log(format!("{} {}", style("warning:").for_stderr().yellow().bold(), prose(text, secrets)))
    };
    match event {
        Event::Started { title, .. } if title.id.is_empty() => {
            let verb = if title.purpose.is_some() { "draining" } else { "watching" };
            vec![Line::Result(plain(&format!("{verb} {}", title.target)))]
        }
        Event::Started { title, is_revert } => {
            let (what, id) =
                (if *is_revert { "revert" } else { "rollout" }, InstanceId(title.id.as_str().into()));
            vec![Line::Result(plain(&format!("gating {} ({what} {id})", title.name())))]
        }
        Event::Job(status) => {
            let line = format!("[{}]  {}: {}", status.job, status.state, prose(&status.message, secrets));
            vec![Line::Result(line.trim_end_matches(": ").into())]
        }
        Event::Progress(_) => Vec::new(),
        Event::Released(batch, _) => vec![Line::Result(format!("released {}", list(batch)))],
        Event::Slip(instances) => vec![warning(&slip(instances))],
        Event::Output(instance, output) => {
            let heading = plain(&format!("stderr of task \"{}\" in {instance} ends with:", output.source));
            // The bar keeps a task's line from being mistaken for sluicegate's own, or for a command to a CI runner.
            let quoted = output.lines.iter().map(|line| format!("  | {}", quotation(line, secrets)));
            [heading].into_iter().chain(quoted).map(Line::Log).collect()
        }
        Event::Override(done) => vec![Line::Result(prose(&done.to_string(), secrets))],
        Event::GoneBad(name, gone_bad) => vec![warning(&gone_bad.sentence(&name.target))],
        Event::Recovered(name, _) => vec![Line::Result(plain(&recovered(name)))],
        Event::Note(note) => vec![Line::Result(prose(note, secrets))],
        Event::Hint(hint) => {
            vec![Line::Log(format!("{} {}", style("hint:").for_stderr().bold(), prose(hint, secrets)))]
        }
        Event::Warning(text) => vec![warning(text)],
    }
}

pub fn summary(summary: &Summary, secrets: &Secrets) -> Vec<Line> {
    let (message, hint) =
        (prose(&summary.message, secrets), summary.hint.as_ref().map(|hint| prose(hint, secrets)));
    if summary.outcome.exit_code() == 0 || summary.outcome == Outcome::Drifted || message.is_empty() {
        return [Some(message), hint]
            .into_iter()
            .flatten()
            .filter(|line| !line.is_empty())
            .map(Line::Result)
            .collect();
    }
    let error = format!("{} {message}", style("error:").for_stderr().red().bold());
    let hint = hint.map(|hint| format!("{} {hint}", style("hint:").for_stderr().bold()));
    [Some(error), hint].into_iter().flatten().map(Line::Log).collect()
}

pub fn recovered(name: &RolloutName) -> String {
    format!("{} is good again", name.name())
}

pub fn slip(instances: &[InstanceId]) -> String {
    format!("slip: the platform started {} without a verdict; gating continues from there", list(instances))
}

fn list(instances: &[InstanceId]) -> String {
    plain(&instances.iter().map(InstanceId::short).collect::<Vec<&str>>().join(", "))
}

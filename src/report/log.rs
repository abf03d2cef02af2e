//! A supervisor's log: the events of many rollouts on stderr, a line each.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Chapter, json, printer,
    text::{self, Line},
};
use crate::{
    engine::Logbook,
    model::{Event, RolloutName, Secrets, Summary, plain},
};

#[derive(Clone)]
pub struct Log {
    is_json: bool,
    secrets: Secrets,
}

/// The part of the log that is about one target.
pub struct Journal {
    log: Log,
    title: RolloutName,
    pub chapters: Vec<Chapter>,
}

impl Log {
    pub fn new(is_json: bool, secrets: Secrets) -> Self {
        Self { is_json, secrets }
    }

    pub fn note(&self, note: impl Into<String>) {
        self.event(None, &Event::Note(note.into()));
    }

    pub fn warn(&self, warning: impl Into<String>) {
        self.event(None, &Event::Warning(warning.into()));
    }

    pub fn tell(&self, event: &Event) {
        self.event(None, event);
    }

    pub fn journal(&self, title: RolloutName) -> Journal {
        Journal { log: self.clone(), title, chapters: Vec::new() }
    }

    fn event(&self, about: Option<&RolloutName>, event: &Event) {
        self.write(about, || json::event(event, &self.secrets), || text::event(event, &self.secrets));
    }

    fn write(
        &self,
        about: Option<&RolloutName>,
        value: impl FnOnce() -> Option<Value>,
        lines: impl FnOnce() -> Vec<Line>,
    ) {
        if self.is_json {
            let about = about.map(|title| json!({"target": title.target, "key": title.key}));
            let line = value().map(|value| json::stamped(json::with(value, about.into())));
            line.inspect(|line| printer::log(&line.to_string()));
            return;
        }
        let about =
            about.map(|title| format!("[{}]  ", plain(&title.arguments.join(" ")))).unwrap_or_default();
        for Line::Result(line) | Line::Log(line) in lines() {
            printer::log(&format!("{:.3}  {about}{}", Timestamp::now(), plain(&line).trim_start()));
        }
    }
}

impl Logbook for Log {
    fn note(&self, note: String) {
        Self::note(self, note);
    }

    fn warn(&self, warning: String) {
        Self::warn(self, warning);
    }
}

impl Journal {
    pub fn event(&mut self, event: Event) {
        if let Event::Started { title, is_revert } = &event {
            self.title = title.clone();
            Chapter::new(title.clone(), *is_revert).add_to(&mut self.chapters);
        }
        let (log, about) = (&self.log, Some(&self.title));
        match (event, self.chapters.last_mut()) {
            (Event::Progress(view), Some(chapter)) => {
                for change in chapter.advance(view) {
                    let line = || vec![Line::Log(text::change(chapter, &change, &log.secrets))];
                    log.write(about, || Some(json::change(&change, &log.secrets)), line);
                }
            }
            (event, _) => log.event(about, &event),
        }
    }

    pub fn finish(&self, summary: &Summary) {
        let finished = || Some(json::finished(summary, &self.chapters, &self.log.secrets));
        self.log.write(Some(&self.title), finished, || text::summary(summary, &self.log.secrets));
    }
}

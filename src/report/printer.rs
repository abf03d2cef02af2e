//! Decides which view of an event goes where: results to stdout, logs to stderr.

use std::{
    env,
    fs::File,
    io::{self, IsTerminal},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use serde_json::{Value, json};

use super::{
    Finding, audit,
    changes::Chapter,
    json, markdown,
    output::{self, Stream},
    preview,
    screen::Screen,
    status,
    text::{self, Line},
};
use crate::{
    audit::Report,
    lifecycle::{Status, drain::job_name},
    model::{Event, Key, Progress, Secrets, Summary, plain, prose},
    platform::nomad::Preview,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Redrawn on a terminal, and one line for each change elsewhere
    Text,
    /// One line for each change, on a terminal too
    Plain,
    /// One JSON object a line
    Json,
}

pub struct Printer {
    format: Format,
    secrets: Secrets,
    start: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    chapters: Vec<Chapter>,
    /// The screen shows the chapters from this one on.
    first_drawn: usize,
    timelines: markdown::Timelines,
    /// Present when the rollout is redrawn in place.
    screen: Option<Screen>,
    /// Warnings and logs, kept for the report.
    remarks: Vec<String>,
    report: Option<File>,
    /// What `status` or `audit` last printed. Its JSON is a document, not a stream that ends in `finished`.
    document: Option<Value>,
}

impl Printer {
    pub fn new(format: Format, secrets: Secrets, no_color: bool) -> Self {
        let is_terminal = io::stdout().is_terminal() && env::var("TERM").is_ok_and(|term| term != "dumb");
        if no_color || env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
            console::set_colors_enabled(false);
            console::set_colors_enabled_stderr(false);
        }
        let screen = (format == Format::Text && is_terminal).then(Screen::default);
        Self {
            format,
            secrets,
            start: Instant::now(),
            state: Mutex::new(State { screen, ..State::default() }),
        }
    }

    /// `finish` will write the Markdown summary there.
    pub fn report_to(&self, file: File) {
        self.state().report = Some(file);
    }

    pub fn event(&self, event: Event) {
        self.print(None, event);
    }

    /// For one of several jobs that are gated side by side.
    pub fn event_of_job(&self, job: &Key, event: Event) {
        self.print(Some(job), event);
    }

    fn print(&self, job: Option<&Key>, event: Event) {
        let mut state = self.state();
        let about = |line: String| {
            job.map_or_else(|| line.clone(), |job| format!("[{}]  {line}", plain(&job_name(job))))
        };
        let json = |value: Value| {
            self.json(json::with(value, job.map(|key| json!({"target": key[3], "key": key})).into()))
        };
        let mut lines = text::event(&event, &self.secrets);
        for Line::Result(line) | Line::Log(line) in &mut lines {
            *line = about(std::mem::take(line));
        }
        let logs =
            lines.iter().filter_map(|line| if let Line::Log(log) = line { Some(plain(log)) } else { None });
        state.remarks.extend(logs);
        if let Event::Started { title, is_revert } = &event {
            if job.is_none() {
                state.screen.iter_mut().for_each(Screen::keep);
                state.first_drawn = state.chapters.len();
            }
            state.chapters.push(Chapter::new(title.clone(), *is_revert));
        }
        match event {
            Event::Progress(view) => {
                let State { chapters, first_drawn, screen, timelines, .. } = &mut *state;
                let is_its_own = |chapter: &&mut Chapter| job.is_none_or(|key| chapter.title.key == *key);
                let Some(chapter) = chapters.iter_mut().rfind(is_its_own) else { return };
                let changes = chapter.advance(view);
                timelines.extend(chapter, &changes, self.start.elapsed());
                match (screen, self.format) {
                    (Some(screen), _) => {
                        Stream::Out.offer(screen.draw(&chapters[*first_drawn..], &self.secrets))
                    }
                    (None, Format::Json) => {
                        changes.iter().for_each(|change| json(json::change(change, &self.secrets)))
                    }
                    (None, _) => changes
                        .iter()
                        .for_each(|change| self.timed(&about(text::change(chapter, change, &self.secrets)))),
                }
            }
            _ if self.format == Format::Json => json::event(&event, &self.secrets).into_iter().for_each(json),
            // The block shows it.
            Event::Released(..) if state.screen.is_some() => {}
            _ => self.above_screen(&mut state, lines),
        }
    }

    pub fn preview(&self, preview: &Preview) {
        match self.format {
            Format::Json => self.json(json::with(self.hidden(json!(preview)), json!({"event": "plan"}))),
            _ => preview::lines(preview).iter().for_each(|line| result(&prose(line, &self.secrets))),
        }
    }

    pub fn finding(&self, finding: &Finding) {
        match self.format {
            Format::Json => self.json(json::with(self.hidden(json!(finding)), json!({"event": "check"}))),
            _ => finding.lines(&self.secrets).iter().for_each(|line| result(line)),
        }
    }

    /// `statuses` is one target's if `is_single`. `past` is given for `--history`.
    pub fn status(&self, statuses: &[Status], is_single: bool, past: Option<&[Progress]>) {
        let mut documents = statuses.iter().map(|status| json::progress(&status.progress));
        let mut document = match is_single {
            true => documents.next().unwrap_or_else(|| json!({})),
            false => json!({"rollouts": documents.collect::<Vec<Value>>()}),
        };
        past.inspect(|past| document["history"] = past.iter().map(json::progress).collect());
        if self.format == Format::Json {
            result(&document.to_string());
        } else {
            let mut blocks: Vec<Vec<String>> = statuses.iter().map(status::current).collect();
            blocks.extend((!is_single && blocks.is_empty()).then(|| vec!["no rollout is under way".into()]));
            blocks.extend(
                past.iter().filter(|past| past.is_empty()).map(|_| vec!["no rollout is on record".into()]),
            );
            blocks.extend(past.unwrap_or_default().iter().map(status::past));
            blocks.join(&String::new()).iter().for_each(|line| result(line));
        }
        self.state().document = Some(document);
    }

    pub fn audit(&self, report: &Report) {
        let document = json!(report);
        match self.format {
            Format::Json => result(&self.hidden(document.clone()).to_string()),
            _ => audit::lines(report).iter().for_each(|line| result(line)),
        }
        self.state().document = Some(document);
    }

    /// Redraws a status on a terminal, and elsewhere prints it whenever more than the time has changed.
    pub fn watched(&self, status: &Status) {
        let (mut state, progress) = (self.state(), &status.progress);
        let document = json!(progress);
        let is_news = state.document.as_ref() != Some(&document);
        state.document = Some(document);
        match (&mut state.screen, self.format) {
            (Some(screen), _) => Stream::Out.offer(screen.show(status::current(status))),
            (None, _) if !is_news => {}
            (None, Format::Json) => news(&json::progress(progress).to_string()),
            (None, _) => news(&(status::current(status).join("\n") + "\n")),
        }
    }

    /// Ends once everything is written.
    pub async fn finish(&self, summary: &Summary) {
        self.last_words(summary);
        if let Some((file, page)) = self.take_report(summary)
            && let Err(error) = output::append(file, page).await
        {
            Stream::Err.send(format!("warning: cannot write the report: {error}\n"));
        }
        output::flushed().await;
    }

    fn last_words(&self, summary: &Summary) {
        for line in text::summary(summary, &self.secrets) {
            match line {
                Line::Result(_) if self.format == Format::Json => {}
                Line::Result(line) => result(&line),
                Line::Log(line) => Stream::Err.send(line + "\n"),
            }
        }
        let state = self.state();
        if self.format == Format::Json && state.document.is_none() {
            result(&json::stamped(json::finished(summary, &state.chapters, &self.secrets)).to_string());
        }
    }

    fn take_report(&self, summary: &Summary) -> Option<(File, String)> {
        let State { report, chapters, timelines, remarks, .. } = &mut *self.state();
        let file = report.take()?;
        let written = file.metadata().map_or(0, |file| file.len());
        Some((file, markdown::report(summary, chapters, timelines, remarks, &self.secrets, written)))
    }

    fn above_screen(&self, state: &mut State, lines: Vec<Line>) {
        let State { chapters, first_drawn, screen, .. } = state;
        screen.iter_mut().for_each(|screen| Stream::Out.offer(screen.erase()));
        for line in lines {
            match line {
                Line::Result(line) if screen.is_some() => news(&line),
                Line::Result(line) => self.timed(&line),
                Line::Log(line) => log(&line),
            }
        }
        if let Some(screen) = screen {
            Stream::Out.offer(screen.draw(&chapters[*first_drawn..], &self.secrets));
        }
    }

    fn hidden(&self, mut document: Value) -> Value {
        self.secrets.hide_in(&mut document);
        document
    }

    fn timed(&self, line: &str) {
        news(&format!("{:6.1}s  {line}", self.start.elapsed().as_secs_f64()));
    }

    fn json(&self, event: Value) {
        news(&json::stamped(event).to_string());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn result(line: &str) {
    Stream::Out.send(format!("{line}\n"));
}

/// One of a stream of lines.
fn news(line: &str) {
    Stream::Out.offer(format!("{line}\n"));
}

pub(super) fn log(line: &str) {
    Stream::Err.offer(format!("{line}\n"));
}

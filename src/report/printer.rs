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
    jobs::Jobs,
    json, lint, markdown,
    output::{self, Stream},
    preview,
    screen::Screen,
    status::{self, Overview},
    text::{self, Line},
};
use crate::{
    audit::Report,
    lifecycle::{Status, drain::job_name},
    model::{Event, Key, Secrets, Summary, plain, prose},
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

/// Which of several jobs an event is about.
#[derive(Clone, Copy)]
enum About<'a> {
    All,
    Target(&'a Key),
    /// A job by its name in a stack.
    Member(&'a str),
}

impl About<'_> {
    fn label(self, line: String) -> String {
        match self {
            Self::All => line,
            Self::Target(key) => format!("[{}]  {line}", plain(&job_name(key))),
            Self::Member(name) => format!("[{name}]  {line}"),
        }
    }

    fn keys(self) -> Value {
        match self {
            Self::All => Value::Null,
            Self::Target(key) => json!({"target": key[3], "key": key}),
            Self::Member(name) => json!({"job": name}),
        }
    }

    fn has(self, chapter: &Chapter) -> bool {
        match self {
            Self::All => true,
            Self::Target(key) => chapter.title.key == *key,
            Self::Member(name) => chapter.member.as_deref() == Some(name),
        }
    }
}

#[derive(Default)]
struct State {
    jobs: Jobs,
    chapters: Vec<Chapter>,
    /// The index of the first chapter that is still redrawn. Earlier chapters stay on the screen as they were.
    first_drawn: usize,
    timelines: markdown::Timelines,
    /// The plans of a dry run, kept for the Markdown report.
    plans: Vec<markdown::Plan>,
    /// Present when the rollout is redrawn in place.
    screen: Option<Screen>,
    /// Warnings and logs, kept for the report.
    remarks: Vec<String>,
    report: Option<File>,
    /// What `status`, `audit` or `lint` last printed. These commands print a JSON document, so no `finished` event
    /// follows.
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

    /// Sets the file to which `finish` appends the Markdown report.
    pub fn report_to(&self, file: File) {
        self.state().report = Some(file);
    }

    pub fn event(&self, event: Event) {
        self.print(About::All, event);
    }

    /// Prints an event with its job's name, for a command that gates several jobs.
    pub fn event_of_job(&self, job: &Key, event: Event) {
        self.print(About::Target(job), event);
    }

    /// Prints an event with the name that its job has in a stack.
    pub fn event_of_member(&self, name: &str, event: Event) {
        self.print(About::Member(name), event);
    }

    fn print(&self, about: About<'_>, event: Event) {
        let mut state = self.state();
        let json = |value: Value| self.json(json::with(value, about.keys()));
        let mut lines = text::event(&event, &self.secrets);
        for Line::Result(line) | Line::Log(line) in &mut lines {
            *line = about.label(std::mem::take(line));
        }
        let logs =
            lines.iter().filter_map(|line| if let Line::Log(log) = line { Some(plain(log)) } else { None });
        state.remarks.extend(logs);
        if let Event::Started { title, is_revert } = &event {
            if matches!(about, About::All) {
                state.screen.iter_mut().for_each(Screen::keep);
                state.first_drawn = state.chapters.len();
            }
            let mut chapter = Chapter::new(title.clone(), *is_revert);
            chapter.member = if let About::Member(name) = about { Some(name.into()) } else { None };
            state.chapters.push(chapter);
        }
        if let Event::Job(status) = &event {
            state.jobs.update(status);
        }
        match event {
            Event::Progress(view) => {
                let State { chapters, first_drawn, screen, timelines, jobs, .. } = &mut *state;
                let Some(chapter) = chapters.iter_mut().rfind(|chapter| about.has(chapter)) else { return };
                let changes = chapter.advance(view);
                timelines.extend(chapter, &changes, self.start.elapsed());
                match (screen, self.format) {
                    (Some(screen), _) => {
                        Stream::Out.offer(screen.draw(&chapters[*first_drawn..], jobs, &self.secrets))
                    }
                    (None, Format::Json) => {
                        changes.iter().for_each(|change| json(json::change(change, &self.secrets)))
                    }
                    (None, _) => changes.iter().for_each(|change| {
                        self.timed(&about.label(text::change(chapter, change, &self.secrets)))
                    }),
                }
            }
            _ if self.format == Format::Json => json::event(&event, &self.secrets).into_iter().for_each(json),
            // The redrawn block already shows which instances are released.
            Event::Released(..) if state.screen.is_some() => {}
            Event::Job(_) if state.screen.is_some() => self.above_screen(&mut state, Vec::new()),
            _ => self.above_screen(&mut state, lines),
        }
    }

    pub fn preview(&self, member: Option<&str>, preview: &Preview) {
        let about = member.map_or(About::All, About::Member);
        self.state().plans.push(markdown::Plan::new(member, preview, &self.secrets));
        match self.format {
            Format::Json => self.json(json::with(
                self.hidden(json!(preview)),
                json::with(json!({"event": "plan"}), about.keys()),
            )),
            _ => preview::lines(preview)
                .iter()
                .for_each(|line| result(&about.label(prose(line, &self.secrets)))),
        }
    }

    pub fn finding(&self, finding: &Finding) {
        match self.format {
            Format::Json => self.json(json::with(self.hidden(json!(finding)), json!({"event": "check"}))),
            _ => finding.lines(&self.secrets).iter().for_each(|line| result(line)),
        }
    }

    pub fn status(&self, overview: &Overview) {
        let document = overview.document();
        match self.format {
            Format::Json => result(&document.to_string()),
            _ => overview.lines().iter().for_each(|line| result(line)),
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

    /// Prints the findings of `lint`. With `is_brief`, the text is a table without the advice.
    pub fn lint(&self, report: &crate::lint::Report, is_brief: bool) {
        let mut document = json!(report);
        // Only `harm` and `advice` can quote a secret. The rest is fixed text, and the names of jobs and groups.
        let findings = document["jobs"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter_map(|job| job["findings"].as_array_mut());
        for finding in findings.flatten() {
            self.secrets.hide_in(&mut finding["harm"]);
            self.secrets.hide_in(&mut finding["advice"]);
        }
        let lines = match self.format {
            Format::Json => vec![document.to_string()],
            _ if is_brief => lint::table(report),
            _ => lint::details(report, &self.secrets),
        };
        lines.iter().for_each(|line| result(line));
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
            (None, Format::Json) => news(&status::document(status).to_string()),
            (None, _) => news(&(status::current(status).join("\n") + "\n")),
        }
    }

    /// Prints the summary, appends the Markdown report, and waits until all output is written.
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
            result(&json::stamped(state.jobs.finished(summary, &state.chapters, &self.secrets)).to_string());
        }
    }

    fn take_report(&self, summary: &Summary) -> Option<(File, String)> {
        let State { report, jobs, chapters, timelines, plans, remarks, .. } = &mut *self.state();
        let file = report.take()?;
        let written = file.metadata().map_or(0, |file| file.len());
        let contents = markdown::Contents { summary, jobs, plans, chapters, timelines, remarks };
        Some((file, markdown::report(contents, &self.secrets, written)))
    }

    fn above_screen(&self, state: &mut State, lines: Vec<Line>) {
        let State { chapters, first_drawn, screen, jobs, .. } = state;
        screen.iter_mut().for_each(|screen| Stream::Out.offer(screen.erase()));
        for line in lines {
            match line {
                Line::Result(line) if screen.is_some() => news(&line),
                Line::Result(line) => self.timed(&line),
                Line::Log(line) => log(&line),
            }
        }
        if let Some(screen) = screen {
            Stream::Out.offer(screen.draw(&chapters[*first_drawn..], jobs, &self.secrets));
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

/// Prints a line of progress to stdout. Unlike a result, it is dropped if the reader is too far behind.
fn news(line: &str) {
    Stream::Out.offer(format!("{line}\n"));
}

pub(super) fn log(line: &str) {
    Stream::Err.offer(format!("{line}\n"));
}

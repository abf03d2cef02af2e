//! The current status of each job of a stack, and the line that shows it.

use console::Style;
use serde_json::{Value, json};

use super::{changes::Chapter, json};
use crate::model::{JobState, JobStatus, Secrets, Summary, prose};

/// The latest status of each job, in the order in which the jobs were first reported.
#[derive(Default)]
pub struct Jobs(pub Vec<JobStatus>);

impl Jobs {
    pub fn update(&mut self, status: &JobStatus) {
        match self.0.iter_mut().find(|known| known.job == status.job) {
            Some(known) => known.clone_from(status),
            None => self.0.push(status.clone()),
        }
    }

    /// The `finished` event of a command. For a stack it lists the jobs, and describes no single rollout.
    pub fn finished(&self, summary: &Summary, chapters: &[Chapter], secrets: &Secrets) -> Value {
        if self.0.is_empty() {
            return json::finished(summary, chapters, secrets);
        }
        let jobs: Vec<Value> = self.0.iter().map(|status| json::job(status, secrets)).collect();
        json::with(json::finished(summary, &[], secrets), json!({"jobs": jobs}))
    }

    pub fn line(&self, status: &JobStatus, secrets: &Secrets) -> String {
        let (icon, colour) = match status.state {
            JobState::Succeeded | JobState::Unchanged => ('✓', Style::new().green()),
            JobState::Failed => ('✗', Style::new().red()),
            JobState::UnderWay | JobState::TakingBack => ('…', Style::new().cyan()),
            JobState::AwaitingPromotion | JobState::Stopped | JobState::TakenBack => {
                ('!', Style::new().yellow())
            }
            JobState::Waiting | JobState::NotStarted => ('-', Style::new().dim()),
        };
        let width = self.0.iter().map(|other| other.job.len()).max().unwrap_or(0);
        let (state, message) =
            (colour.apply_to(format!("{:11}", status.state)), prose(&status.message, secrets));
        format!("{} {:width$}  {state}  {message}", colour.apply_to(icon), status.job).trim_end().into()
    }
}

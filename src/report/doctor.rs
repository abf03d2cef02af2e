//! The lines of `doctor`.

use console::style;
use serde::Serialize;

use crate::model::{Secrets, prose};

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub ok: bool,
    /// Whether gating is impossible if this check fails.
    pub required: bool,
    pub message: String,
    pub hint: Option<String>,
}

impl Finding {
    pub(super) fn lines(&self, secrets: &Secrets) -> Vec<String> {
        let mark = match (self.ok, self.required) {
            (true, _) => style("ok  ").green(),
            (false, true) => style("FAIL").red(),
            (false, false) => style("warn").yellow(),
        };
        let hint = self.hint.iter().map(|hint| format!("      {}", prose(hint, secrets)));
        [format!("{mark}  {}", prose(&self.message, secrets))].into_iter().chain(hint).collect()
    }
}

//! HCL is parsed by Nomad, so that a file means exactly what it means to `nomad job run`.

use std::{io, process::Stdio};

use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use super::JobFile;
use crate::{
    http::patiently,
    model::{Error, Result},
    platform::nomad::Nomad,
};

impl JobFile {
    pub(super) async fn parse_hcl(&self, nomad: &Nomad) -> Result<Value> {
        let body = json!({"JobHCL": self.text, "Variables": self.variables.as_file()});
        let request = nomad.put(&["jobs", "parse"], body);
        match patiently(|| nomad.http.call(request.clone())).await {
            Ok(job) => Ok(job),
            Err(error) if error.body().contains("filesystem function disabled") => self.parse_locally().await,
            Err(error) if error.status() == Some(400) && error.body().contains("parse") => {
                Err(self.malformed(error.body()))
            }
            // Parsing takes a right in the connection's namespace, and the token may be for the job's alone.
            Err(error) => match self
                .own_namespace()
                .filter(|own| error.is_denied() && own != nomad.namespace())
            {
                Some(own) => Box::pin(self.parse_hcl(&Nomad { namespace: Some(own), ..nomad.clone() })).await,
                None => Err(nomad.lacks(error, "submit-job")),
            },
        }
    }

    fn own_namespace(&self) -> Option<String> {
        let file = hcl::parse(&self.text).ok()?;
        let job = file.blocks().find(|block| block.identifier() == "job")?;
        match job.body().attributes().find(|attribute| attribute.key() == "namespace")?.expr() {
            hcl::Expression::String(namespace) => Some(namespace.clone()),
            _ => None,
        }
    }

    /// The agent will not read our files, so a job that uses `file()` needs the `nomad` program. Values
    /// reach it through its environment, which other users cannot read.
    async fn parse_locally(&self) -> Result<Value> {
        let mut command = Command::new("nomad");
        command.args(["job", "run", "-output", "-no-color", "-"]).envs(self.variables.as_environment());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let run = async {
            let mut child = command.spawn()?;
            if let Some(mut stdin) = child.stdin.take() {
                // If it has stopped reading, its own message says why.
                let _ = stdin.write_all(self.text.as_bytes()).await;
            }
            child.wait_with_output().await
        };
        let output = run.await.map_err(|error: io::Error| {
            let name = &self.name;
            let file = if name == "<stdin>" { "FILE".into() } else { shell_words::quote(name) };
            Error::usage(format!("{name}: the job reads local files, which takes a `nomad` on PATH: {error}"))
                .hint(format!(
                    "install it, or on a machine that has it: nomad job run -output {file} | sluicegate run -"
                ))
        })?;
        match serde_json::from_slice::<Value>(&output.stdout) {
            Ok(mut wrapped) if output.status.success() && wrapped["Job"].is_object() => {
                Ok(wrapped["Job"].take())
            }
            _ => Err(self.malformed(&String::from_utf8_lossy(&output.stderr))),
        }
    }

    /// Nomad calls every file `input.hcl` or `stdin`, and wraps the position in headings.
    fn malformed(&self, text: &str) -> Error {
        let text = text.split_whitespace().collect::<Vec<&str>>().join(" ");
        let text = text.replace("stdin:", "input.hcl:");
        let message = match text.find("input.hcl:") {
            Some(start) => text[start..].replace("input.hcl", &self.name),
            None => format!("{}: {}", self.name, text.trim_start_matches("Failed to parse job: ")),
        };
        let hint = if message.contains("Unset variable") {
            "set it with --var, --var-file or NOMAD_VAR_*"
        } else {
            "correct the file"
        };
        Error::usage(message).hint(hint)
    }
}

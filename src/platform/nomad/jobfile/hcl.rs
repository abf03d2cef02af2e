//! HCL is parsed by Nomad, so that a file means exactly what it means to `nomad job run`.

use std::{
    io::{self, Write},
    os::fd::AsRawFd,
    process::{Output, Stdio},
    thread,
};

use rustix::io::{FdFlags, fcntl_setfd};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use super::{JobFile, text};
use crate::{
    http::{HttpError, patiently},
    input::line_at,
    model::{Error, Result},
    platform::nomad::Nomad,
};

/// A job that shows whether the agent applies variables. Before Nomad 1.6, its ID stays the default, whatever value is
/// sent.
const PROBE: &str = "variable \"id\" {\ndefault = \"ignored\"\n}\njob \"probe\" {\nid = var.id\n}\n";

impl JobFile {
    pub(super) async fn parse_hcl(&self, nomad: &Nomad) -> Result<Value> {
        if let Some(function) = self.survey.file_function {
            return self.parse_locally(&format!("the job calls {function}(), which reads local files")).await;
        }
        let own = self.survey.namespace.as_ref().filter(|own| *own != nomad.namespace());
        let parsed = match (self.ask_agent(nomad).await, own) {
            // Parsing needs a right in the request's namespace, and the token may have it only in the job's namespace.
            (Err(error), Some(own)) if error.is_denied() => {
                let nomad = nomad.in_namespace(own);
                self.ask_agent(&nomad).await.map_err(|error| self.refused(&nomad, error))
            }
            (parsed, _) => parsed.map_err(|error| self.refused(nomad, error)),
        };
        match parsed? {
            Some(job) => self.decode(&job),
            None => self.parse_locally("this Nomad is older than 1.6, and would ignore the variables").await,
        }
    }

    /// Has the Nomad agent parse the job, and returns its JSON. `None` if the agent ignores variables.
    async fn ask_agent(&self, nomad: &Nomad) -> Result<Option<Vec<u8>>, HttpError> {
        let parse = |job: &str, variables: &str| {
            nomad.put(&["jobs", "parse"], json!({"JobHCL": job, "Variables": variables})).with_a_job()
        };
        if !self.variables.is_empty() {
            let probe: Value = patiently(|| nomad.http.call(parse(PROBE, "id = \"taken\""))).await?;
            if probe["ID"] != "taken" {
                return Ok(None);
            }
        }
        let request = parse(&self.text, &self.variable_file());
        Ok(Some(patiently(|| nomad.http.send(request.clone())).await?.body))
    }

    fn refused(&self, nomad: &Nomad, error: HttpError) -> Error {
        match error.status() {
            Some(400) if !error.wants_https() => self.malformed(error.body()),
            _ => nomad.lacks(error, "submit-job"),
        }
    }

    /// The variables as a file that begins with as many empty lines as the job has lines. Nomad's errors give both
    /// files the same name, so only the line number tells them apart.
    fn variable_file(&self) -> String {
        if self.variables.is_empty() {
            String::new()
        } else {
            "\n".repeat(self.lines()) + &self.variables.as_file()
        }
    }

    fn lines(&self) -> usize {
        line_at(&self.text, self.text.len())
    }

    /// Parses the job with the `nomad` command on this machine. `why` is the reason that the agent cannot be used.
    async fn parse_locally(&self, why: &str) -> Result<Value> {
        let output = self.run_nomad().await.map_err(|error| {
            let name = &self.name;
            let file = if name == "<stdin>" { "FILE".into() } else { shell_words::quote(name) };
            Error::usage(format!(
                "{name}: {why}, so sluicegate needs the `nomad` program on PATH to parse it: {error}"
            ))
            .hint(format!(
                "install it, or on a machine that has it: nomad job run -output {file} | sluicegate run -"
            ))
        })?;
        match output.status.success() {
            true => Ok(self.decode(&output.stdout)?.get_mut("Job").map(Value::take).unwrap_or_default()),
            false => Err(self.malformed(&String::from_utf8_lossy(&output.stderr))),
        }
    }

    /// Runs `nomad job run -output` on the job. The variables go through a pipe, so that they reach neither the disk
    /// nor another user.
    async fn run_nomad(&self) -> io::Result<Output> {
        let (reader, mut writer) = io::pipe()?;
        fcntl_setfd(&reader, FdFlags::empty())?;
        let mut command = Command::new("nomad");
        command.args([
            "job",
            "run",
            "-output",
            "-no-color",
            &format!("-var-file=/dev/fd/{}", reader.as_raw_fd()),
            "-",
        ]);
        // Up to Nomad 1.9, the command would put these tokens into the job.
        command.env_remove("CONSUL_HTTP_TOKEN").env_remove("VAULT_TOKEN");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let (mut child, variables) = (command.spawn()?, self.variable_file());
        drop(reader);
        // Errors in writing the variables or the job are ignored. If the command stops reading, its own message says
        // why.
        thread::Builder::new().spawn(move || writer.write_all(variables.as_bytes()))?;
        if let Some(mut stdin) = child.stdin.take() {
            let _ = stdin.write_all(self.text.as_bytes()).await;
        }
        child.wait_with_output().await
    }

    /// Decodes the parsed job. The size limits are checked again, since a small file can expand to a large job.
    fn decode(&self, json: &[u8]) -> Result<Value> {
        text::refuse_oversize(&format!("{} as JSON", self.name), &String::from_utf8_lossy(json))?;
        serde_json::from_slice(json).map_err(|_| {
            Error::unavailable("what came back from parsing the job is not JSON")
                .hint("check NOMAD_ADDR, and that any `nomad` on PATH is Nomad")
        })
    }

    /// Turns Nomad's parse error into one for the user. It replaces Nomad's names for the files, and drops the headings
    /// before the first position.
    fn malformed(&self, text: &str) -> Error {
        let mut is_placed = false;
        let mut words = Vec::new();
        for word in text.trim_start_matches("Failed to parse job: ").split_whitespace() {
            let place = self.place(word);
            if place.is_some() && !std::mem::replace(&mut is_placed, true) {
                words.clear();
            }
            words.push(place.unwrap_or_else(|| word.into()));
        }
        let message = if is_placed { words.join(" ") } else { format!("{}: {}", self.name, words.join(" ")) };
        let hint = match message {
            _ if message.starts_with("the value of variable") => "correct that value",
            _ if message.contains("Unset variable") => "set it with --var, --var-file or NOMAD_VAR_*",
            _ => "correct the file",
        };
        Error::usage(self.secrets.hide(&message)).hint(hint)
    }

    /// Rewrites a position such as `input.hcl:3,1-9:` to name the user's file or variable. `None` for any other word.
    fn place(&self, word: &str) -> Option<String> {
        let (file, position) = word.split_once(':')?;
        let line: usize = position.split(',').next()?.parse().ok()?;
        match line.checked_sub(self.lines()) {
            _ if !matches!(file, "input.hcl" | "stdin") && !file.starts_with("/dev/fd/") => None,
            Some(line @ 1..) => Some(format!("the value of variable \"{}\":", self.variables.at_line(line)?)),
            _ => Some(format!("{}:{position}", self.name)),
        }
    }
}

//! Reads the examples of a page, runs them, and compares what they print with what the page shows.

use std::{
    fs::{self, Permissions},
    ops::Deref,
    os::unix::fs::{PermissionsExt, symlink},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use regex::Regex;
use sluicegate_lab::until;

use super::unrun;
use crate::support::*;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// What differs from one run to the next: times, IDs, ports, which instance comes first, and a check's output.
const VARYING: &str = concat!(
    r"^ *[0-9.]+s |\d{4}-?\d\d-?\d\dT[0-9:.]+Z|passing for \w+|\b[0-9a-f]{8}(-[0-9a-f-]{27})?\b",
    r"|127\.0\.0\.1:\d+|\b\d+  [0-9a-f]{8}\b| is critical[^;]*",
);

/// A command with the lines that the page shows after it, or a whole block that holds no commands.
pub struct Example {
    pub text: String,
    shown: Vec<String>,
}

pub fn examples(page: &str) -> Vec<Example> {
    let example = |text: &str| Example { text: text.into(), shown: Vec::new() };
    let fence = |line: &str| ["```", "~~~"].iter().any(|it| line.trim_start().starts_with(it));
    let assignment = Regex::new(r"(?m)^(\w+=\$\(.*\))\n").unwrap();
    let (mut lines, mut found) = (page.lines(), Vec::new());
    while let Some(opening) = lines.find(|line| fence(line)) {
        let block: String =
            lines.by_ref().take_while(|line| !fence(line)).flat_map(|line| [line, "\n"]).collect();
        if block.starts_with("$ ") {
            for line in block.lines() {
                match line.strip_prefix("$ ") {
                    Some(command) => found.push(example(command)),
                    None => found.last_mut().unwrap().shown.push(line.into()),
                }
            }
        } else if opening == "```sh" && !block.starts_with("#!") {
            // A line that sets a variable needs the same shell as the next.
            let joined = assignment.replace_all(&block, "$1; ");
            found.extend(joined.replace("\\\n", "").lines().filter(|it| !it.is_empty()).map(example));
        } else {
            found.push(example(&block));
        }
    }
    found
}

pub fn examples_in(path: &str) -> Vec<Example> {
    examples(&fs::read_to_string(format!("{ROOT}/{path}")).unwrap())
}

/// A reader of one page, with a folder and a shell. The test fails if it ends with an example that it has not used.
pub struct Page {
    case: Case,
    left: Vec<Example>,
    variables: Vec<(&'static str, String)>,
    stand_ins: Vec<(&'static str, String)>,
    varying: Regex,
}

impl Page {
    pub fn open(path: &str, case: Case) -> Self {
        let mut left = examples_in(path);
        left.retain(|example| !unrun::is_listed(path, example));
        symlink(format!("{ROOT}/fixtures"), case.path("fixtures")).unwrap();
        fs::create_dir(case.path("bin")).unwrap();
        symlink(Sluicegate::new(&[]).0.get_program(), case.path("bin/sluicegate")).unwrap();
        let mut variables = case.lab.variables();
        variables.extend([
            ("PATH", format!("{}:{}:/usr/bin:/bin", case.path("bin"), case.lab.programs().display())),
            ("HOME", case.path("")),
            ("SLUICEGATE_LISTEN", "127.0.0.1:0".into()),
        ]);
        Self { case, left, variables, stand_ins: Vec::new(), varying: Regex::new(VARYING).unwrap() }
    }

    pub fn export(&mut self, name: &'static str, value: &str) {
        self.variables.push((name, value.into()));
    }

    /// Gives the examples an address or a path of the lab's, in place of one that only the reader has.
    pub fn stand_in(&mut self, theirs: &'static str, ours: &str) {
        self.stand_ins.push((theirs, ours.into()));
    }

    /// Leaves more out of the comparison, because it depends on timing. A line that it covers whole may be missing.
    pub fn varies(&mut self, pattern: &str) {
        self.varying = Regex::new(&format!("{pattern}|{}", self.varying)).unwrap();
    }

    pub fn write_program(&self, name: &str, script: &str) {
        fs::set_permissions(self.write(name, script), Permissions::from_mode(0o755)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A command of the scene's own.
    pub fn shell(&self, line: &str) -> Sluicegate {
        // With `exec`, a command that the test kills leaves no process behind.
        let line = if line.starts_with("sluicegate ") { format!("exec {line}") } else { line.into() };
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &line]).env_clear().envs(self.variables.clone());
        shell.current_dir(self.path("")).stdin(Stdio::null());
        Sluicegate(shell)
    }

    /// The first example that begins like this and has not been used.
    #[track_caller]
    pub fn take(&mut self, start: &str) -> Example {
        let Some(index) = self.left.iter().position(|example| example.text.starts_with(start)) else {
            panic!("the page has no further example that begins with {start:?}")
        };
        let mut example = self.left.remove(index);
        self.stand_ins.iter().for_each(|(theirs, ours)| example.text = example.text.replace(theirs, ours));
        let text = example.text.split(" # ").next().unwrap();
        assert!(!text.contains("example.com") && !text.contains(":4650/"), "{text} needs a stand-in");
        example
    }

    #[track_caller]
    pub fn run(&mut self, start: &str, code: i32) -> Ended {
        self.run_while(start, code, |_, _| ())
    }

    /// Runs an example, and plays the scene's part meanwhile.
    #[track_caller]
    pub fn run_while(&mut self, start: &str, code: i32, part: impl FnOnce(&Self, &mut Running)) -> Ended {
        let example = self.take(start);
        let mut running = self.shell(&example.text).start();
        part(self, &mut running);
        let ended = running.exits(code);
        self.compare(&example.shown, &running).unwrap();
        ended
    }

    /// Runs an example again until it prints what the page shows, as a reader would who has asked too early.
    #[track_caller]
    pub fn look(&mut self, start: &str, code: i32) -> Ended {
        let example = self.take(start);
        let look = || {
            let mut running = self.shell(&example.text).start();
            let ended = running.ends();
            // Without the pause, the looks would take a whole core from the other tests.
            let pause = |_: &_| thread::sleep(Duration::from_secs(1));
            self.compare(&example.shown, &running).inspect_err(pause).map(|()| Some(ended))
        };
        let ended = until(&example.text, look).unwrap();
        assert_eq!(ended.code, code, "{}", ended.printed());
        ended
    }

    /// Starts an example that is a supervisor, and returns once it is ready.
    #[track_caller]
    pub fn serve(&mut self, start: &str) -> Supervisor {
        let example = self.take(start);
        let supervisor = self.shell(&example.text).serving();
        eventually("the supervisor to be ready", || supervisor.get("/readyz").0 == 200);
        supervisor
    }

    /// Each line must be printed, in this order within stdout and within stderr. `[...]` stands for what is left out.
    pub fn compare(&self, shown: &[String], running: &Running) -> Result<()> {
        let steady =
            |line: &str| Vec::from_iter(self.varying.replace_all(line, "#").split_whitespace()).join(" ");
        let printed =
            ["stdout", "stderr"].map(|stream| Vec::from_iter(running.read(stream).lines().map(steady)));
        let mut rest = printed.each_ref().map(Vec::as_slice);
        for line in shown.iter().filter(|line| !["", "#", "[...]"].contains(&steady(line).as_str())) {
            let wanted = steady(line);
            let fits = |it: &String| {
                wanted.strip_suffix("[...]").map_or(*it == wanted, |start| it.starts_with(start))
            };
            match rest.iter_mut().find_map(|rest| Some((rest.iter().position(fits)?, rest))) {
                Some((index, rest)) => *rest = &rest[index + 1..],
                None => bail!("the page shows\n{line}\nbut the command printed\n{}", running.printed()),
            }
        }
        Ok(())
    }
}

impl Deref for Page {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.case
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let left = Vec::from_iter(self.left.iter().map(|example| &example.text));
        assert!(left.is_empty() || thread::panicking(), "run these, or list them in unrun.rs: {left:#?}");
    }
}

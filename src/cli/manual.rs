//! `sluicegate completions` and `sluicegate man`.

use std::{fs, path::PathBuf};

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Cli, context::tell, with_tidy_variables};
use crate::{
    model::{Outcome, Summary},
    report::output::Stream,
};

#[derive(Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Args)]
pub struct Man {
    /// The folder to write them to, such as /usr/local/share/man/man1
    folder: PathBuf,
}

impl Completions {
    pub fn execute(&self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "sluicegate", &mut script);
        Stream::Out.send(script);
        tell(&Summary::new(Outcome::Succeeded, ""))
    }
}

impl Man {
    pub fn execute(&self) -> Outcome {
        let (folder, command) = (self.folder.display(), with_tidy_variables(Cli::command()));
        let summary = match fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(command, &self.folder))
        {
            Ok(()) => Summary::new(Outcome::Succeeded, format!("wrote the man pages to {folder}")),
            Err(error) => Summary::new(Outcome::Invalid, format!("cannot write to {folder}: {error}"))
                .hint("name a folder that you may write to"),
        };
        tell(&summary)
    }
}

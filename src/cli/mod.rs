//! Arguments, one file for each command, and the exit code.

mod audit;
mod config;
mod connection;
mod context;
mod doctor;
mod flags;
mod gate;
mod manual;
mod one_dash;
mod platforms;
mod run;
mod settings;
mod status;
mod steer;
mod supervise;
mod wait;

use std::{env, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::context::run;
use crate::{
    model::{Outcome, Secrets, Verb},
    report::{Format, Printer},
};

/// Holds a rolling update until each new instance is passing in the Consul catalog
#[derive(Parser)]
#[command(name = "sluicegate", version, max_term_width = 100, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "\
Exit codes:
  0         Succeeded, or nothing to change
  1         The rollout failed, reverted or not; audit has findings
  2         Instances could not be placed
  3         Superseded, cancelled, or being gated by someone else
  4         --timeout passed; the rollout is still held
  64        Bad usage or a bad job file; nothing was submitted
  69        The platform or Consul is unreachable, or refuses the token
  130, 143  Interrupted; the rollout is still held";

#[derive(Subcommand)]
enum Command {
    /// Submit a Nomad job or update a Swarm service, and gate the rollout
    Run(run::Run),
    /// Gate the rollout that is under way
    Gate(gate::Gate),
    /// Change nothing, and exit 0 once every instance has been good for the minimum time
    Wait(wait::Wait),
    /// Show each instance of a rollout, and why it is held
    Status(status::Status),
    /// Let instances through, whatever the catalog says
    Approve(steer::Verdict),
    /// Fail instances, and with them the rollout
    Reject(steer::Verdict),
    /// Pause a rollout; its deadlines stand still
    Pause(steer::Pause),
    /// End a pause, and gate the rollout if nobody else does
    Resume(steer::GoOn),
    /// Promote the canaries once they are approved, and gate the rollout if nobody else does
    Promote(steer::GoOn),
    /// Fail a rollout, and perhaps go back to the last stable version
    Abort(steer::Abort),
    /// Gate every rollout that has opted in, and serve an API, metrics and a status page
    Supervise(supervise::Supervise),
    /// Compare the platform, the catalog and node membership; --fix removes what is proven stale
    Audit(audit::Audit),
    /// Check addresses, TLS, tokens and versions, and print any policy rule that is missing
    Doctor(doctor::Doctor),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the man pages
    Man(manual::Man),
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let cli = match parse() {
        Ok(cli) => cli,
        Err(outcome) => return ExitCode::from(outcome.exit_code()),
    };
    let outcome = match &cli.command {
        Command::Run(command) => run("run", command),
        Command::Gate(command) => run("gate", command),
        Command::Wait(command) => run("wait", command),
        Command::Status(command) => run("status", command),
        Command::Approve(command) => run("approve", &command.steer(Verb::Approve)),
        Command::Reject(command) => run("reject", &command.steer(Verb::Reject)),
        Command::Pause(command) => run("pause", &command.steer()),
        Command::Resume(command) => run("resume", &command.steer(Verb::Resume)),
        Command::Promote(command) => run("promote", &command.steer(Verb::Promote)),
        Command::Abort(command) => run("abort", &command.steer()),
        Command::Supervise(command) => run("supervise", command),
        Command::Audit(command) => run("audit", command),
        Command::Doctor(command) => run("doctor", command),
        Command::Completions(completions) => completions.execute(),
        Command::Man(man) => man.execute(),
    };
    ExitCode::from(outcome.exit_code())
}

/// Prints help, or what is wrong with the arguments, by itself.
fn parse() -> Result<Cli, Outcome> {
    let told = |error: clap::Error| {
        let _ = error.print();
        // clap's own code for bad usage, 2, means "could not be placed" here.
        if error.use_stderr() { Outcome::Invalid } else { Outcome::Succeeded }
    };
    let mut command = with_tidy_variables(Cli::command());
    let mut arguments = one_dash::respell(&command, env::args_os());
    let matches = command.try_get_matches_from_mut(&arguments).map_err(told)?;
    arguments.extend(config::arguments(&command, &matches).map_err(|error| {
        Printer::new(Format::Plain, Secrets::default(), false).finish(&error.into());
        Outcome::Invalid
    })?);
    command.try_get_matches_from(arguments).and_then(|matches| Cli::from_arg_matches(&matches)).map_err(told)
}

/// An empty variable counts as unset. Help shows no variable's value, since some are tokens.
fn with_tidy_variables(command: clap::Command) -> clap::Command {
    let tidy = |argument: clap::Arg| {
        let is_empty = argument.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty());
        if is_empty { argument.env(None) } else { argument.hide_env_values(true) }
    };
    command.mut_args(tidy).mut_subcommands(with_tidy_variables)
}

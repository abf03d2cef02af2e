//! The command line: parses the arguments, runs the command and returns its exit code. Each command has a file of its
//! own.

mod analysis;
mod apply;
mod audit;
mod config;
mod connection;
mod context;
mod doctor;
mod drain;
mod flags;
mod freeze;
mod gate;
mod labels;
mod limits;
mod lint;
mod manual;
mod nomad_flags;
mod one_of_many;
mod platforms;
mod rebalance;
#[cfg(test)]
mod reference;
mod restart;
mod rollback;
mod run;
mod settings;
mod short_help;
mod status;
mod steer;
mod supervise;
mod wait;
mod watch;

use std::{env, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::{
    config::Config,
    context::{run, tell},
};
use crate::model::{Error, Outcome, Verb};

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
  1         The rollout failed, reverted or not; audit or lint has findings
  2         Instances could not be placed
  3         Superseded, cancelled, or being gated by someone else
  4         --timeout passed; the rollout is still held
  5         The target is frozen
  6         --dry-run --detailed-exitcode has found something to do
  64        Bad usage or a bad job file; nothing was submitted
  69        The platform or Consul is unreachable, or refuses the token
  130, 143  Interrupted; the rollout is still held";

#[derive(Subcommand)]
enum Command {
    /// Submit a Nomad job or update a Swarm service, and gate the rollout
    Run(run::Run),
    /// Roll out a stack of Nomad jobs in their order, each through the gate
    Apply(apply::Apply),
    /// Go back to the last different version that succeeded, through the gate
    Rollback(rollback::Rollback),
    /// Restart the instances of a job, workload or service, one gated batch at a time
    Restart(restart::Restart),
    /// Move the services off Nomad nodes through the gate, one node after another
    Drain(drain::Drain),
    /// Move instances of Nomad jobs through the gate, until they are spread as the jobs ask
    Rebalance(rebalance::Rebalance),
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
    /// Pause a rollout, and its deadlines with it
    Pause(steer::Pause),
    /// End a pause, and gate the rollout if nobody else does
    Resume(steer::GoOn),
    /// Promote the canaries once they are approved, and gate the rollout if nobody else does
    Promote(steer::GoOn),
    /// Fail a rollout; with --revert, go back to the last stable version
    Abort(steer::Abort),
    /// Refuse new versions and restarts of some targets, or of all
    Freeze(freeze::Freeze),
    /// Lift a freeze
    Unfreeze(freeze::Unfreeze),
    /// Gate every rollout that has opted in, and serve an API, metrics and a status page
    Supervise(supervise::Supervise),
    /// Compare the platform, the catalog and node membership; --fix removes what is proven stale
    Audit(audit::Audit),
    /// Say how a job can lose requests, no matter who deploys it, and print the lines to add
    Lint(lint::Lint),
    /// Check addresses, TLS, tokens and versions, and print any policy rule that is missing
    Doctor(doctor::Doctor),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the man pages
    Man(manual::Man),
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let (cli, config) = match parse() {
        Ok(parsed) => parsed,
        Err(outcome) => return ExitCode::from(outcome.exit_code()),
    };
    let outcome = match &cli.command {
        Command::Run(command) => run("run", command, &config),
        Command::Apply(command) => run("apply", command, &config),
        Command::Rollback(command) => run("rollback", command, &config),
        Command::Freeze(command) => run("freeze", command, &config),
        Command::Unfreeze(command) => run("unfreeze", command, &config),
        Command::Restart(command) => run("restart", command, &config),
        Command::Drain(command) => run("drain", command, &config),
        Command::Rebalance(command) => run("rebalance", command, &config),
        Command::Gate(command) => run("gate", command, &config),
        Command::Wait(command) => run("wait", command, &config),
        Command::Status(command) => run("status", command, &config),
        Command::Approve(command) => run("approve", &command.steer(Verb::Approve), &config),
        Command::Reject(command) => run("reject", &command.steer(Verb::Reject), &config),
        Command::Pause(command) => run("pause", &command.steer(), &config),
        Command::Resume(command) => run("resume", &command.steer(Verb::Resume), &config),
        Command::Promote(command) => run("promote", &command.steer(Verb::Promote), &config),
        Command::Abort(command) => run("abort", &command.steer(), &config),
        Command::Supervise(command) => run("supervise", command, &config),
        Command::Audit(command) => run("audit", command, &config),
        Command::Lint(command) => run("lint", command, &config),
        Command::Doctor(command) => run("doctor", command, &config),
        Command::Completions(completions) => completions.execute(),
        Command::Man(man) => man.execute(),
    };
    ExitCode::from(outcome.exit_code())
}

/// Parses the arguments and the config file. On `Err`, the help or the error has already been printed.
fn parse() -> Result<(Cli, Config), Outcome> {
    let told = |error: clap::Error| {
        let _ = error.print();
        // clap's own code for bad usage, 2, means "could not be placed" here.
        if error.use_stderr() { Outcome::Invalid } else { Outcome::Succeeded }
    };
    let refused = |error: Error| tell(&error.into());
    let command = short_help::with_short_help(with_tidy_variables(Cli::command()));
    let mut arguments = nomad_flags::respell(&command, env::args_os().collect()).map_err(refused)?;
    // The first pass only finds the config file. It ignores errors, since a flag may need another that only the file
    // sets.
    let matches = command.clone().ignore_errors(true).try_get_matches_from(&arguments).map_err(told)?;
    let config = Config::read(&command, &matches).map_err(refused)?;
    arguments.extend(config.arguments());
    let cli = command.try_get_matches_from(arguments).and_then(|matches| Cli::from_arg_matches(&matches));
    Ok((cli.map_err(told)?, config))
}

/// Makes an empty environment variable count as unset, and keeps the values of variables out of the help, since some
/// are tokens.
fn with_tidy_variables(command: clap::Command) -> clap::Command {
    let tidy = |argument: clap::Arg| {
        let is_empty = argument.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty());
        if is_empty { argument.env(None) } else { argument.hide_env_values(true) }
    };
    command.mut_args(tidy).mut_subcommands(with_tidy_variables)
}

//! Arguments, one file for each command, and the exit code.

mod connection;
mod doctor;
mod gate;
mod manual;
mod one_dash;
mod run;
mod settings;
mod wait;

use std::{env, fs::File, io, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use self::{connection::Connections, settings::SettingFlags};
use crate::{
    error::{Error, Result},
    gate::span,
    platform::nomad::Nomad,
    report::{Format, Printer},
    rollout::{Gatekeeper, Outcome, Settings, Summary},
    secrets::Secrets,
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
  1         The rollout failed, reverted or not
  2         Instances could not be placed
  3         Superseded, cancelled, or changed by someone else
  4         --timeout passed; the rollout is still held
  64        Bad usage or a bad job file; nothing was submitted
  69        Nomad or Consul is unreachable, or refuses the token
  130, 143  Interrupted; the rollout is still held";

#[derive(Subcommand)]
enum Command {
    /// Submit a Nomad job and gate its rollout
    Run(Box<run::Run>),
    /// Gate the rollout that is under way
    Gate(gate::Gate),
    /// Change nothing, and exit 0 once every instance has been good for the minimum time
    Wait(wait::Wait),
    /// Check addresses, TLS, tokens and versions, and print any policy rule that is missing
    Doctor(doctor::Doctor),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the man pages
    Man(manual::Man),
}

/// What every command that talks to a cluster takes.
#[derive(Args)]
struct Common {
    /// How to print results
    #[arg(
        long,
        env = "SLUICEGATE_OUTPUT",
        value_enum,
        default_value = "text",
        hide_possible_values = true,
        value_name = "text|plain|json",
        help_heading = "Output"
    )]
    output: Format,
    /// Print no colours, as NO_COLOR does
    #[arg(long, help_heading = "Output")]
    no_color: bool,
    /// Log each request to stderr
    #[arg(long, help_heading = "Output")]
    verbose: bool,
    #[command(flatten)]
    connections: Connections,
}

/// What every command that follows a rollout takes.
#[derive(Args)]
struct Following {
    /// Exit 4 after this long, leaving the rollout held
    #[arg(long, env = "SLUICEGATE_TIMEOUT", value_name = "DURATION", value_parser = Settings::parse_duration)]
    timeout: Option<Duration>,
    /// Add a Markdown summary to this file
    #[arg(long, env = "SLUICEGATE_REPORT", value_name = "FILE", help_heading = "Output")]
    report: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingFlags,
}

/// What a command works with.
struct Context {
    nomad: Nomad,
    gatekeeper: Gatekeeper,
    printer: Arc<Printer>,
    secrets: Secrets,
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let command = without_env_values(Cli::command());
    let arguments = one_dash::respell(&command, env::args_os());
    let cli =
        match command.try_get_matches_from(arguments).and_then(|matches| Cli::from_arg_matches(&matches)) {
            Ok(cli) => cli,
            Err(error) => {
                let _ = error.print();
                // clap's own code for bad usage, 2, means "could not be placed" here.
                return ExitCode::from(if error.use_stderr() { Outcome::Invalid.exit_code() } else { 0 });
            }
        };
    let outcome = match &cli.command {
        Command::Run(run) => {
            execute(&run.common, Some(&run.following), async |context| run.execute(context).await)
        }
        Command::Gate(gate) => {
            execute(&gate.common, Some(&gate.following), async |context| gate.execute(context).await)
        }
        Command::Wait(wait) => {
            execute(&wait.common, Some(&wait.following), async |context| wait.execute(context).await)
        }
        Command::Doctor(doctor) => {
            execute(&doctor.common, None, async |context| doctor.execute(context).await)
        }
        Command::Completions(completions) => completions.execute(),
        Command::Man(man) => man.execute(),
    };
    ExitCode::from(outcome.exit_code())
}

/// Help would otherwise print the tokens that are in the environment.
fn without_env_values(command: clap::Command) -> clap::Command {
    command.mut_args(|argument| argument.hide_env_values(true)).mut_subcommands(without_env_values)
}

fn execute(
    common: &Common,
    following: Option<&Following>,
    work: impl AsyncFnOnce(&Context) -> Result<Summary>,
) -> Outcome {
    if common.verbose {
        let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let ours = Targets::new().with_target("sluicegate", tracing::Level::DEBUG);
        tracing_subscriber::registry().with(layer).with(ours).init();
    }
    // Log lines would tear a block that is redrawn.
    let format = if common.verbose && common.output == Format::Text { Format::Plain } else { common.output };
    let secrets = Secrets::default();
    let printer = Arc::new(Printer::new(format, secrets.clone(), common.no_color));
    let attempt = || {
        if let Some(path) = following.and_then(|following| following.report.as_ref()) {
            printer.report_to(File::options().create(true).append(true).open(path).map_err(|error| {
                Error::usage(format!("cannot write the report {}: {error}", path.display()))
                    .hint("check the path given to --report")
            })?);
        }
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(no_resources)?;
        let result = runtime.block_on(async {
            let (nomad, consul) = common.connections.open(&secrets)?;
            let settings = following.map(|following| following.settings.0.clone()).unwrap_or_default();
            let sink = printer.clone();
            let gatekeeper = Gatekeeper::new(consul, settings, Arc::new(move |event| sink.event(event)));
            let context = Context { nomad, gatekeeper, printer: printer.clone(), secrets: secrets.clone() };
            until_stopped(
                work(&context),
                &context.gatekeeper,
                following.and_then(|following| following.timeout),
            )
            .await
        });
        // A read of stdin or a name lookup may still be blocked.
        runtime.shutdown_background();
        result
    };
    let summary = attempt().unwrap_or_else(Summary::from);
    printer.finish(&summary);
    summary.outcome
}

/// Dropping the work is safe at any point: each change it makes is one call that leaves the rollout held.
async fn until_stopped(
    work: impl Future<Output = Result<Summary>>,
    gatekeeper: &Gatekeeper,
    timeout: Option<Duration>,
) -> Result<Summary> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(no_resources)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(no_resources)?;
    let limit = timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(Duration::MAX);
    tokio::select! {
        result = work => result,
        _ = interrupt.recv() => Ok(gatekeeper.stopped(Outcome::Interrupted, "interrupted")),
        _ = terminate.recv() => Ok(gatekeeper.stopped(Outcome::Terminated, "terminated")),
        () = tokio::time::sleep(limit) => Ok(gatekeeper.stopped(Outcome::TimedOut, &format!("timed out after {}", span(limit)))),
    }
}

fn no_resources(error: io::Error) -> Error {
    Error::unavailable(format!("cannot start: {error}"))
        .hint("check this process's limits on files and threads")
}

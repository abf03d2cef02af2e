//! Sets up what a command works with, runs it until it ends or is stopped, and prints how it went.

use std::{fs::File, io, sync::Arc, time::Duration};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{
    flags::{Choices, Common, DEFAULT_PREFIX},
    platforms::{DockerFlags, KubernetesFlags},
};
use crate::{
    consul::store::Store,
    engine::Gatekeeper,
    model::{Error, Holder, Outcome, Result, Secrets, Summary, plain, span, suggest_commands_with},
    platform::nomad::Nomad,
    report::{Format, Printer, hooks::Listener},
};

pub struct Context {
    pub nomad: Nomad,
    pub kubernetes: KubernetesFlags,
    pub docker: DockerFlags,
    pub gatekeeper: Gatekeeper,
    pub printer: Arc<Printer>,
}

/// A command that talks to a cluster.
pub trait Execute {
    /// It runs until it is stopped, so a signal is its proper end.
    const IS_SERVICE: bool = false;

    fn common(&self) -> &Common;

    fn choices(&self) -> Choices {
        Choices::default()
    }

    /// Dropping it is safe at any point, as dying is.
    async fn execute(&self, context: &Context) -> Result<Summary>;
}

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

pub fn run(name: &str, command: &impl Execute) -> Outcome {
    let common = command.common();
    if common.verbose {
        let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let ours = Targets::new().with_target("sluicegate", tracing::Level::DEBUG);
        tracing_subscriber::registry().with(layer).with(ours).init();
    }
    // Log lines would tear a block that is redrawn.
    let format = if common.verbose && common.output == Format::Text { Format::Plain } else { common.output };
    if common.kv_prefix != DEFAULT_PREFIX {
        suggest_commands_with(vec!["--kv-prefix".into(), common.kv_prefix.clone()]);
    }
    let secrets = Secrets::default();
    let printer = Arc::new(Printer::new(format, secrets.clone(), common.no_color));
    let summary = block_on(attempt(name, command, &printer, &secrets)).unwrap_or_else(Summary::from);
    printer.finish(&summary);
    summary.outcome
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(no_resources)?;
    let result = runtime.block_on(work);
    // A read of stdin or a name lookup may still be blocked.
    runtime.shutdown_background();
    result
}

async fn attempt<C: Execute>(
    name: &str,
    command: &C,
    printer: &Arc<Printer>,
    secrets: &Secrets,
) -> Result<Summary> {
    let (common, choices, mut signals) = (command.common(), command.choices(), Signals::listen()?);
    if let Some(path) = choices.following.report() {
        printer.report_to(File::options().create(true).append(true).open(&path).map_err(|error| {
            Error::usage(format!("cannot write the report {}: {error}", path.display()))
                .hint("check the path given to --report")
        })?);
    }
    let (nomad, consul) = common.connections.open(secrets)?;
    let sink = printer.clone();
    let listener = Listener::new(choices.hooks()?, secrets.clone(), Arc::new(move |event| sink.event(event)));
    let gatekeeper = Gatekeeper {
        identity: Holder {
            who: plain(&common.actor()),
            command: name.into(),
            pid: std::process::id(),
            ..Holder::default()
        },
        settings: choices.settings,
        before_release: listener.before_release(),
        skips_hook: choices.skips_hook,
        take_over: choices.take_over,
        events: listener.events(),
        ..Gatekeeper::new(Store::new(&consul, &common.kv_prefix), secrets.clone())
    };
    let context = Context {
        nomad,
        kubernetes: common.kubernetes.clone(),
        docker: common.docker.clone(),
        gatekeeper,
        printer: printer.clone(),
    };
    let gatekeeper = &context.gatekeeper;
    let limit = choices.following.timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(Duration::MAX);
    let summary = tokio::select! {
        result = command.execute(&context) => result.unwrap_or_else(Summary::from),
        outcome = signals.next() => match C::IS_SERVICE {
            true => Summary::new(Outcome::Succeeded, "stopped; its rollouts are held until another supervisor takes them"),
            false => gatekeeper.stopped(outcome, &outcome.to_string()),
        },
        () = tokio::time::sleep(limit) => gatekeeper.stopped(Outcome::TimedOut, &format!("timed out after {}", span(limit))),
    };
    gatekeeper.store.session.close().await;
    if !matches!(summary.outcome, Outcome::Interrupted | Outcome::Terminated) {
        tokio::select! {
            () = listener.finish(&summary) => {}
            _ = signals.next() => gatekeeper.warn("stopped before the hooks had finished"),
        }
    }
    Ok(summary)
}

impl Signals {
    pub fn listen() -> Result<Self> {
        let listen = |kind: SignalKind| signal(kind).map_err(no_resources);
        Ok(Self { interrupt: listen(SignalKind::interrupt())?, terminate: listen(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) -> Outcome {
        tokio::select! {
            _ = self.interrupt.recv() => Outcome::Interrupted,
            _ = self.terminate.recv() => Outcome::Terminated,
        }
    }
}

fn no_resources(error: io::Error) -> Error {
    Error::unavailable(format!("cannot start: {error}"))
        .hint("check this process's limits on files and threads")
}

//! `sluicegate supervise`.

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::Args;
use reqwest::Url;
use secrecy::SecretString;

use super::{
    analysis::{AnalysisFlags, PrometheusFlags, read_named},
    audit::AuditFlags,
    connection::given,
    context::{Context, Execute},
    flags::{Choices, Common, FollowUps, Following, SmokeTest},
    platforms::{Name, PlatformFlags},
    rollback,
    settings::{GATING, SettingFlags},
};
use crate::{
    engine::Gatekeeper,
    http::Token,
    input::off_thread,
    model::{Error, Event, Result, Selection, Settings, Summary},
    report::{Format, Log, hooks::Hook},
    supervisor::{Channel, Notifier, Server, Setup, Supervisor, rehearse},
};

#[derive(Args)]
#[command(mut_arg("namespace", |flag| flag
    // Nomad sets NOMAD_NAMESPACE in every task, which would limit a supervisor that runs as a job to its own namespace.
    .env(None)
    .value_name("GLOB")
    .help_heading(None::<&str>)
    .help("Gate only in these namespaces [default: all]")))]
pub struct Supervise {
    /// A TOML file whose keys are these flags' names; flags and variables override it
    #[arg(long, env = "SLUICEGATE_CONFIG", value_name = "FILE")]
    config: Option<String>,
    /// Gate only the jobs or workloads with these names [default: all]
    #[arg(long, value_name = "GLOB")]
    job: Vec<String>,
    /// Also gate the Nomad jobs with these names when they are deployed without sluicegate
    #[arg(long, value_name = "GLOB")]
    adopt: Vec<String>,
    /// Change nothing, and log each batch that adoption would have held; without --adopt, do so for every job
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    platforms: PlatformFlags,
    #[command(flatten)]
    http: HttpFlags,
    /// Also audit the catalog, on one replica
    #[arg(long, value_name = "report|fix", value_parser = ["report", "fix"], hide_possible_values = true, help_heading = "Audit")]
    audit: Option<String>,
    #[command(flatten)]
    audit_flags: AuditFlags,
    #[command(flatten)]
    smoke_test: SmokeTest,
    #[command(flatten)]
    hooks: FollowUps,
    /// Post to this webhook, as JSON, when a rollout starts, is held, is overridden or ends
    #[arg(long, env = "SLUICEGATE_NOTIFY", value_name = "URL", help_heading = "Hooks")]
    notify: Vec<String>,
    /// Post the notifications of --notify to this Slack webhook, in Slack's format
    #[arg(long, env = "SLUICEGATE_NOTIFY_SLACK", value_name = "URL", help_heading = "Hooks")]
    notify_slack: Vec<String>,
    /// How long a rollout must be in trouble before that is posted
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = Settings::parse_duration, help_heading = "Hooks")]
    notify_after: Duration,
    /// Where people reach the status page, for a link in each message
    #[arg(long, env = "SLUICEGATE_PUBLIC_URL", value_name = "URL", value_parser = page_address, help_heading = "Hooks")]
    public_url: Option<String>,
    /// An analysis that a job picks with sluicegate_analysis = "NAME"; can be repeated
    #[arg(long, value_name = "NAME=FILE", help_heading = "Analysis")]
    analysis: Vec<String>,
    #[command(flatten)]
    prometheus: PrometheusFlags,
    #[command(flatten)]
    settings: SettingFlags<GATING>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct HttpFlags {
    /// Where to serve the API, the metrics and the status page
    #[arg(
        long,
        env = "SLUICEGATE_LISTEN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:4650",
        help_heading = "HTTP"
    )]
    listen: String,
    /// The bearer token; prefer the variable or the file, since other users can read a command line
    #[arg(long, env = "SLUICEGATE_API_TOKEN", value_name = "TOKEN", help_heading = "HTTP")]
    api_token: Option<String>,
    /// File that holds the bearer token; overrides a token that is given directly
    #[arg(long, env = "SLUICEGATE_API_TOKEN_FILE", value_name = "FILE", help_heading = "HTTP")]
    api_token_file: Option<String>,
    /// Require the token for reads on loopback too, as you should behind a proxy
    #[arg(long, help_heading = "HTTP")]
    api_private: bool,
    /// Serve HTTPS with this certificate
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "HTTP")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "HTTP")]
    tls_key: Option<PathBuf>,
}

impl Execute for Supervise {
    const IS_SERVICE: bool = true;

    fn common(&self) -> &Common {
        &self.common
    }

    fn only_tells(&self) -> bool {
        self.dry_run
    }

    fn choices(&self) -> Choices {
        let (settings, smoke_test) = (self.settings.0.clone(), self.smoke_test.clone());
        let analysis = AnalysisFlags { analysis: None, prometheus: self.prometheus.clone() };
        Choices {
            following: Following::only(&self.hooks),
            settings,
            analysis,
            smoke_test,
            ..Choices::default()
        }
    }

    async fn execute(&self, context @ Context { gatekeeper, .. }: &Context) -> Result<Summary> {
        let secrets = &gatekeeper.secrets;
        let (mut hooks, channels) = (self.choices().hooks(&self.common.kv_prefix)?, self.channels()?);
        if let Some(name) = self.smoke_test.name() {
            let unknown = Error::usage(format!("no hook is named \"{name}\"")).hint("define it with --hook");
            hooks.before_release = Some(hooks.named.get(name).ok_or(unknown)?.clone());
        }
        if self.platforms.platform.contains(&Name::Swarm) {
            return Err(Error::usage(
                "a supervisor cannot gate Swarm, because only an update that sluicegate starts can be held",
            )
            .hint("use `sluicegate run swarm:SERVICE`"));
        }
        let named = self.analysis.clone();
        let analyses = Arc::new(off_thread(move || read_named(&named)).await?);
        if !analyses.is_empty() && gatekeeper.prometheus.is_none() {
            return Err(Error::lacks_prometheus());
        }
        let platforms = self.platforms.open(context).await?;
        let names = platforms.iter().map(|platform| platform.name()).collect();
        let selection = Selection::new(names, self.common.connections.namespaces(), &self.job, &self.adopt);
        let log = Log::new(self.common.output == Format::Json, secrets.clone());
        if !self.adopt.is_empty() || self.dry_run {
            refuse_without_nomad(&selection)?;
        }
        if self.dry_run {
            return self.rehearse(context, log).await;
        }
        if !self.adopt.is_empty() {
            prove_may_adopt(context, &selection).await?;
        }
        let audit = self.audit.as_ref().map(|mode| self.audit_flags.rules(mode == "fix"));
        let HttpFlags { listen, api_token, api_token_file, api_private, tls_cert, tls_key } = &self.http;
        let (value, file) = (given::<SecretString>(api_token), given::<PathBuf>(api_token_file));
        let known = secrets.clone();
        let token = off_thread(move || Token::new(value.as_ref(), file.as_deref(), &known)).await?;
        let server =
            Server::bind(listen, token, *api_private, tls_cert.as_deref().zip(tls_key.as_deref())).await?;

        log.note(format!("supervising; the status page is at {}", server.url));
        if server.sends_token_in_clear() {
            log.warn("the API token crosses the network in the clear; pass --tls-cert and --tls-key");
        }
        let (notifier, sink) = (
            Notifier::start(channels, self.notify_after, self.public_url.as_deref(), secrets, &log),
            log.clone(),
        );
        let keeper = Gatekeeper {
            events: Arc::new(move |event: Event| sink.tell(&event)),
            analyses,
            ..gatekeeper.clone()
        };
        let roll_back = rollback::for_supervisor(context);
        let supervisor =
            Supervisor::new(keeper, Setup { platforms, selection, roll_back, hooks, audit, notifier, log });
        tokio::select! {
            never = supervisor.clone().run() => match never {},
            never = server.serve(supervisor) => match never {},
        }
    }
}

fn refuse_without_nomad(selection: &Selection) -> Result<()> {
    let refusal = Error::usage("--adopt and --dry-run are for Nomad jobs")
        .hint("leave them out, or add --platform nomad");
    if selection.has_platform("nomad") { Ok(()) } else { Err(refusal) }
}

/// Checks that the Nomad token may do what adoption needs. Only a refusal is an error: a supervisor must be able to
/// start during an outage, and it checks the permission again before it pauses a deployment.
async fn prove_may_adopt(context: &Context, selection: &Selection) -> Result<()> {
    let proof = context.nomad.in_namespace("*").prove_may_pace(|key| selection.adopts(key)).await;
    proof.unwrap_or(Ok(()))
}

fn page_address(text: &str) -> Result<String, &'static str> {
    let url = Url::parse(&format!("{}/", text.trim().trim_end_matches('/'))).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().or(url.query()).or(url.fragment()).is_none()
    });
    url.map(String::from)
        .ok_or("expected an http:// or https:// address, without a password, a query or a fragment")
}

impl Supervise {
    async fn rehearse(
        &self,
        context @ Context { nomad, gatekeeper, .. }: &Context,
        log: Log,
    ) -> Result<Summary> {
        let adopted = if self.adopt.is_empty() { &["*".into()][..] } else { &self.adopt };
        let selection =
            Selection::new(vec!["nomad"], self.common.connections.namespaces(), &self.job, adopted);
        log.note("dry run: it gates nothing, serves no page and sends no notification");
        if let Err(error) = prove_may_adopt(context, &selection).await {
            log.warn(format!("without --dry-run this would be refused: {}", error.with_hint()));
        }
        match rehearse(gatekeeper.clone(), Arc::new(nomad.clone()), selection, log).await {}
    }

    fn channels(&self) -> Result<Vec<Channel>> {
        let plain = self.notify.iter().map(|url| (url, "--notify", false));
        let all = plain.chain(self.notify_slack.iter().map(|url| (url, "--notify-slack", true)));
        let channel = |(url, flag, is_slack): (&String, &str, bool)| match Hook::parse(
            url,
            flag,
            &self.common.kv_prefix,
        )? {
            Hook::Command { .. } => {
                Err(Error::usage(format!("{flag} takes a URL")).hint("start it with https://"))
            }
            hook => Ok(Channel { hook, is_slack }),
        };
        all.filter(|(url, ..)| !url.is_empty()).map(channel).collect()
    }
}

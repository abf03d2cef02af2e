//! Reads the file of an analysis, and opens the connection to Prometheus.

use std::{collections::BTreeMap, path::Path};

use clap::{Arg, ArgAction, Args};
use serde_json::json;

use super::{
    config::read_toml,
    connection::{given, switch},
};
use crate::{
    http::Connection,
    model::{ANALYSIS_METRICS, Analysis, Error, Result, Secrets, Settings},
    prometheus::Prometheus,
};

#[derive(Args, Clone, Default)]
pub struct AnalysisFlags {
    /// Compare new instances with old ones by the Prometheus metrics in this TOML file
    #[arg(long, env = "SLUICEGATE_ANALYSIS", value_name = "FILE", help_heading = "Analysis")]
    pub analysis: Option<String>,
    #[command(flatten)]
    pub prometheus: PrometheusFlags,
}

#[derive(Args, Clone, Default)]
pub struct PrometheusFlags {
    /// Prometheus' address
    #[arg(long, env = "SLUICEGATE_PROMETHEUS_ADDR", value_name = "URL", help_heading = "Analysis")]
    prometheus_addr: Option<String>,
    /// Bearer token; prefer the variable, since other users can read a command line
    #[arg(long, env = "SLUICEGATE_PROMETHEUS_TOKEN", value_name = "TOKEN", help_heading = "Analysis")]
    prometheus_token: Option<String>,
    /// File that holds the bearer token; overrides a token that is given directly
    #[arg(long, env = "SLUICEGATE_PROMETHEUS_TOKEN_FILE", value_name = "FILE", help_heading = "Analysis")]
    prometheus_token_file: Option<String>,
    /// Basic authentication
    #[arg(
        long,
        env = "SLUICEGATE_PROMETHEUS_HTTP_AUTH",
        value_name = "USER:PASSWORD",
        help_heading = "Analysis"
    )]
    prometheus_http_auth: Option<String>,
    /// A header for each query, such as Mimir's X-Scope-OrgID=TENANT; can be repeated, or given one a line
    #[arg(long, env = "SLUICEGATE_PROMETHEUS_HEADER", value_name = "NAME=VALUE", help_heading = "Analysis")]
    prometheus_header: Vec<String>,
    /// CA certificate
    #[arg(long, env = "SLUICEGATE_PROMETHEUS_CA_CERT", value_name = "FILE", help_heading = "Analysis")]
    prometheus_ca_cert: Option<String>,
    /// Client certificate
    #[arg(long, env = "SLUICEGATE_PROMETHEUS_CLIENT_CERT", value_name = "FILE", help_heading = "Analysis")]
    prometheus_client_cert: Option<String>,
    /// The client certificate's key
    #[arg(long, env = "SLUICEGATE_PROMETHEUS_CLIENT_KEY", value_name = "FILE", help_heading = "Analysis")]
    prometheus_client_key: Option<String>,
    /// The name to expect in the server's certificate
    #[arg(
        long,
        env = "SLUICEGATE_PROMETHEUS_TLS_SERVER_NAME",
        value_name = "NAME",
        help_heading = "Analysis"
    )]
    prometheus_tls_server_name: Option<String>,
    /// Accept any certificate
    #[arg(long, env = "SLUICEGATE_PROMETHEUS_SKIP_VERIFY", value_name = "BOOL", value_parser = switch::<false>, help_heading = "Analysis",
          action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    prometheus_skip_verify: Option<bool>,
}

impl AnalysisFlags {
    /// The analysis in the file that `--analysis` names, as a setting. Without the flag, the settings are empty.
    pub fn settings(&self) -> Result<Settings> {
        given::<String>(&self.analysis).map_or(Ok(Settings::default()), |path| as_setting(Path::new(&path)))
    }
}

impl PrometheusFlags {
    pub fn open(&self, secrets: &Secrets) -> Result<Option<Prometheus>> {
        let connection = Connection {
            secrets: secrets.clone(),
            address: given(&self.prometheus_addr),
            token: given(&self.prometheus_token),
            token_file: given(&self.prometheus_token_file),
            basic_auth: given(&self.prometheus_http_auth),
            ca_file: given(&self.prometheus_ca_cert),
            client_cert: given(&self.prometheus_client_cert),
            client_key: given(&self.prometheus_client_key),
            server_name: given(&self.prometheus_tls_server_name),
            skip_verify: self.prometheus_skip_verify == Some(true),
            ..Connection::default()
        };
        connection
            .address
            .is_some()
            .then(|| Prometheus::new(&connection, &self.prometheus_header))
            .transpose()
    }
}

/// Hides the analysis flags from the help of a command that rolls out no new version. The command still accepts them,
/// since a pipeline may give them to every command.
pub fn hide_analysis(flag: Arg) -> Arg {
    let is_ours = flag.get_help_heading() == Some("Analysis");
    if is_ours { flag.hide(true) } else { flag }
}

pub fn as_setting(path: &Path) -> Result<Settings> {
    read(path).map(|text| Settings::one(ANALYSIS_METRICS, &text))
}

/// Reads the analyses that a supervisor offers, by name. Each assignment is `NAME=FILE`.
pub fn read_named(assignments: &[String]) -> Result<BTreeMap<String, String>> {
    let named =
        |assignment: &String| match assignment.split_once('=').filter(|(name, _)| !name.trim().is_empty()) {
            Some((name, path)) => Ok((name.trim().into(), read(Path::new(path.trim()))?)),
            None => Err(Error::usage("a supervisor's --analysis takes NAME=FILE")
                .hint("a job then picks it with sluicegate_analysis = \"NAME\"")),
        };
    assignments.iter().map(named).collect()
}

/// Reads and checks the file of an analysis. Returns it as JSON, the form in which it is stored.
fn read(path: &Path) -> Result<String> {
    let table = read_toml(path, "analysis")?;
    Analysis::read(table.clone()).map_err(|why| {
        Error::usage(format!("{}: {why}", path.display()))
            .hint("correct it; each metric is a table that begins with [[metric]]")
    })?;
    Ok(json!(table).to_string())
}

//! The flags for connecting to Nomad and Consul: one for each variable that their own CLIs read. Nomad's flag names are
//! accepted as aliases.

use std::{collections::BTreeMap, env, path::PathBuf};

use clap::{ArgAction, Args};
use reqwest::Url;
use secrecy::SecretString;

use crate::{
    consul::Consul,
    http::{CONSUL, Connection, NOMAD, Product},
    model::{Error, Result, Secrets},
    platform::nomad::{JobTokens, Nomad},
};

/// The keys that a stack's file can set for a connection. The file holds no secret, only the name of the variable or
/// file that does.
pub const CONNECTION_KEYS: [&str; 20] = [
    "nomad_addr",
    "nomad_token_env",
    "nomad_token_file",
    "nomad_http_auth_env",
    "nomad_ca_cert",
    "nomad_client_cert",
    "nomad_client_key",
    "nomad_tls_server_name",
    "vault_token_env",
    "consul_addr",
    "consul_token_env",
    "consul_token_file",
    "consul_http_auth_env",
    "consul_ca_cert",
    "consul_client_cert",
    "consul_client_key",
    "consul_tls_server_name",
    "consul_namespace",
    "consul_partition",
    "consul_cluster",
];

const CONSUL_TOKEN_KEYS: [&str; 2] = ["consul_token_env", "consul_token_file"];

#[derive(Args, Clone)]
pub struct Connections {
    #[command(flatten)]
    nomad: NomadFlags,
    #[command(flatten)]
    consul: ConsulFlags,
    /// The Consul token was given beside another Nomad, so it does not go with the jobs that this one is sent.
    #[arg(skip)]
    keeps_consul_token_from_nomad: bool,
}

/// Values are strings, because pipelines often set a variable to nothing, which means unset.
#[derive(Args, Clone)]
#[command(next_help_heading = "Nomad")]
struct NomadFlags {
    /// Nomad's address [default: http://127.0.0.1:4646]
    #[arg(long, alias = "address", env = "NOMAD_ADDR", value_name = "URL")]
    nomad_addr: Option<String>,
    /// The namespace, unless the job file names one
    #[arg(long, env = "NOMAD_NAMESPACE", value_name = "NAME")]
    namespace: Vec<String>,
    /// The region, unless the job file names one
    #[arg(long, env = "NOMAD_REGION", value_name = "NAME")]
    region: Option<String>,
    /// ACL token; prefer the variable, since other users can read a command line
    #[arg(long, alias = "token", env = "NOMAD_TOKEN", value_name = "TOKEN")]
    nomad_token: Option<String>,
    /// File that holds the ACL token; overrides a token that is given directly
    #[arg(long, env = "NOMAD_TOKEN_FILE", value_name = "FILE")]
    nomad_token_file: Option<String>,
    /// Basic authentication
    #[arg(long, env = "NOMAD_HTTP_AUTH", value_name = "USER:PASSWORD")]
    nomad_http_auth: Option<String>,
    /// CA certificate
    #[arg(long, alias = "ca-cert", env = "NOMAD_CACERT", value_name = "FILE")]
    nomad_ca_cert: Option<String>,
    /// Folder of CA certificates
    #[arg(long, alias = "ca-path", env = "NOMAD_CAPATH", value_name = "FOLDER")]
    nomad_ca_path: Option<String>,
    /// Client certificate
    #[arg(long, alias = "client-cert", env = "NOMAD_CLIENT_CERT", value_name = "FILE")]
    nomad_client_cert: Option<String>,
    /// The client certificate's key
    #[arg(long, alias = "client-key", env = "NOMAD_CLIENT_KEY", value_name = "FILE")]
    nomad_client_key: Option<String>,
    /// The name to expect in the server's certificate
    #[arg(long, alias = "tls-server-name", env = "NOMAD_TLS_SERVER_NAME", value_name = "NAME")]
    nomad_tls_server_name: Option<String>,
    /// Accept any certificate
    #[arg(long, alias = "tls-skip-verify", env = "NOMAD_SKIP_VERIFY", value_name = "BOOL", value_parser = switch::<false>,
          action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    nomad_skip_verify: Option<bool>,
    /// Sent with a job that uses Vault, up to Nomad 1.9; prefer the variable
    #[arg(long, env = "VAULT_TOKEN", value_name = "TOKEN")]
    vault_token: Option<String>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Consul")]
struct ConsulFlags {
    /// Consul's address [default: 127.0.0.1:8500]
    #[arg(long, env = "CONSUL_HTTP_ADDR", value_name = "URL")]
    consul_addr: Option<String>,
    /// ACL token; prefer the variable, since other users can read a command line
    #[arg(long, env = "CONSUL_HTTP_TOKEN", value_name = "TOKEN")]
    consul_token: Option<String>,
    /// File that holds the ACL token; overrides a token that is given directly
    #[arg(long, env = "CONSUL_HTTP_TOKEN_FILE", value_name = "FILE")]
    consul_token_file: Option<String>,
    /// Basic authentication
    #[arg(long, env = "CONSUL_HTTP_AUTH", value_name = "USER:PASSWORD")]
    consul_http_auth: Option<String>,
    /// Use HTTPS whatever the address says
    #[arg(long, env = "CONSUL_HTTP_SSL", value_name = "BOOL", value_parser = switch::<false>,
          action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    consul_ssl: Option<bool>,
    /// Set to false to accept any certificate
    #[arg(long, env = "CONSUL_HTTP_SSL_VERIFY", value_name = "BOOL", value_parser = switch::<true>, action = ArgAction::Set)]
    consul_ssl_verify: Option<bool>,
    /// CA certificate
    #[arg(long, env = "CONSUL_CACERT", value_name = "FILE")]
    consul_ca_cert: Option<String>,
    /// Folder of CA certificates
    #[arg(long, env = "CONSUL_CAPATH", value_name = "FOLDER")]
    consul_ca_path: Option<String>,
    /// Client certificate
    #[arg(long, env = "CONSUL_CLIENT_CERT", value_name = "FILE")]
    consul_client_cert: Option<String>,
    /// The client certificate's key
    #[arg(long, env = "CONSUL_CLIENT_KEY", value_name = "FILE")]
    consul_client_key: Option<String>,
    /// The name to expect in the server's certificate
    #[arg(long, env = "CONSUL_TLS_SERVER_NAME", value_name = "NAME")]
    consul_tls_server_name: Option<String>,
    /// The namespace of services whose job names none (Consul Enterprise)
    #[arg(long, env = "CONSUL_NAMESPACE", value_name = "NAME")]
    consul_namespace: Option<String>,
    /// The admin partition (Consul Enterprise)
    #[arg(long, env = "CONSUL_PARTITION", value_name = "NAME")]
    consul_partition: Option<String>,
    /// The name that Nomad's configuration gives this Consul (Nomad Enterprise) [default: default]
    #[arg(long, env = "SLUICEGATE_CONSUL_CLUSTER", value_name = "NAME")]
    consul_cluster: Option<String>,
}

impl Connections {
    /// Each value of `--namespace`.
    pub fn namespaces(&self) -> &[String] {
        &self.nomad.namespace
    }

    /// Whether a flag, and not just the variable, names a namespace or a region.
    pub fn names_a_place(&self) -> bool {
        let differs = |value: Option<&String>, variable: &str| {
            value.is_some() && value != env::var(variable).ok().as_ref()
        };
        differs(self.nomad.namespace.last(), "NOMAD_NAMESPACE")
            || differs(self.nomad.region.as_ref(), "NOMAD_REGION")
    }

    /// The Consul namespace that was given. For `run` and `apply`, it is also written into the job.
    pub fn consul_namespace(&self) -> Option<String> {
        given(&self.consul.consul_namespace)
    }

    /// The credentials that `with` drops because `values` name another address, and that `values` do not replace. Each
    /// is returned as the key with which a stack's file would supply it.
    pub fn left_behind(&self, values: &BTreeMap<String, String>) -> Vec<&'static str> {
        let Self { nomad, consul, .. } = self;
        let (other_nomad, other_consul) = self.other_addresses(values);
        let credentials: [(_, &[_], &[_]); 7] = [
            (
                other_nomad,
                &[&nomad.nomad_token, &nomad.nomad_token_file],
                &["nomad_token_env", "nomad_token_file"],
            ),
            (other_nomad, &[&nomad.nomad_http_auth], &["nomad_http_auth_env"]),
            (other_nomad, &[&nomad.nomad_client_key], &["nomad_client_key"]),
            (other_nomad, &[&nomad.vault_token], &["vault_token_env"]),
            (other_consul, &[&consul.consul_token, &consul.consul_token_file], &CONSUL_TOKEN_KEYS),
            (other_consul, &[&consul.consul_http_auth], &["consul_http_auth_env"]),
            (other_consul, &[&consul.consul_client_key], &["consul_client_key"]),
        ];
        let left = credentials.into_iter().filter(|(is_elsewhere, ours, keys)| {
            *is_elsewhere
                && ours.iter().any(|value| given::<String>(value).is_some())
                && !keys.iter().any(|key| values.contains_key(*key))
        });
        left.map(|(_, _, keys)| keys[0]).collect()
    }

    /// Whether `values` name a Nomad address that differs from the command's own, and the same for Consul.
    fn other_addresses(&self, values: &BTreeMap<String, String>) -> (bool, bool) {
        let differs = |key: &str, ours: &Option<String>, product: &Product| {
            let ours = given(ours).unwrap_or_else(|| String::from(product.default_address));
            values.get(key).is_some_and(|theirs| !is_same_address(theirs, &ours))
        };
        (
            differs("nomad_addr", &self.nomad.nomad_addr, &NOMAD),
            differs("consul_addr", &self.consul.consul_addr, &CONSUL),
        )
    }

    /// Applies the values of a stack's connection, whose keys are among `CONNECTION_KEYS`. If they change a server's
    /// address, the command's credentials for that server are dropped, so that they never reach another one.
    pub fn with(mut self, values: &BTreeMap<String, String>) -> Result<Self> {
        let (other_nomad, other_consul) = self.other_addresses(values);
        self.keeps_consul_token_from_nomad =
            other_nomad && !CONSUL_TOKEN_KEYS.iter().any(|key| values.contains_key(*key));
        let Self { nomad, consul, .. } = &mut self;
        if other_nomad {
            nomad.forget_credentials();
        }
        if other_consul {
            consul.forget_credentials();
        }
        let secret = |key: &str, name: &str| {
            given::<String>(&env::var(name).ok()).ok_or_else(|| {
                Error::usage(format!("the variable that {key} names is not set"))
                    .hint("give the name of an environment variable, and set that variable to the secret")
            })
        };
        for (key, value) in values {
            let value = if key.ends_with("_env") { secret(key, value)? } else { value.clone() };
            let field = match key.as_str() {
                "nomad_token_env" => {
                    nomad.nomad_token_file = None;
                    &mut nomad.nomad_token
                }
                "consul_token_env" => {
                    consul.consul_token_file = None;
                    &mut consul.consul_token
                }
                "nomad_http_auth_env" => &mut nomad.nomad_http_auth,
                "consul_http_auth_env" => &mut consul.consul_http_auth,
                "vault_token_env" => &mut nomad.vault_token,
                "nomad_addr" => &mut nomad.nomad_addr,
                "nomad_token_file" => &mut nomad.nomad_token_file,
                "nomad_ca_cert" => &mut nomad.nomad_ca_cert,
                "nomad_client_cert" => &mut nomad.nomad_client_cert,
                "nomad_client_key" => &mut nomad.nomad_client_key,
                "nomad_tls_server_name" => &mut nomad.nomad_tls_server_name,
                "consul_addr" => &mut consul.consul_addr,
                "consul_token_file" => &mut consul.consul_token_file,
                "consul_ca_cert" => &mut consul.consul_ca_cert,
                "consul_client_cert" => &mut consul.consul_client_cert,
                "consul_client_key" => &mut consul.consul_client_key,
                "consul_tls_server_name" => &mut consul.consul_tls_server_name,
                "consul_namespace" => &mut consul.consul_namespace,
                "consul_partition" => &mut consul.consul_partition,
                "consul_cluster" => &mut consul.consul_cluster,
                _ => return Err(Error::usage(format!("{key} is not a known key"))),
            };
            *field = Some(value);
        }
        Ok(self)
    }

    pub fn open(&self, secrets: &Secrets) -> Result<(Nomad, Consul)> {
        let namespace = self.consul_namespace().or_else(|| given(&env::var("CONSUL_NAMESPACE").ok()));
        let consul =
            Consul::new(&self.consul.connection(secrets), namespace, given(&self.consul.consul_partition))?
                .known_to_nomad_as(given(&self.consul.consul_cluster));
        let NomadFlags { namespace, region, vault_token, .. } = &self.nomad;
        vault_token.iter().for_each(|token| secrets.add(token));
        let tokens = JobTokens {
            consul: (!self.keeps_consul_token_from_nomad).then(|| consul.client.clone()),
            vault: given(vault_token),
        };
        let nomad = Nomad::new(
            &self.nomad.connection(secrets),
            given(&namespace.last().cloned()),
            given(region),
            tokens,
        )?;
        Ok((nomad, consul))
    }
}

impl NomadFlags {
    fn forget_credentials(&mut self) {
        (self.nomad_token, self.nomad_token_file, self.nomad_http_auth) = (None, None, None);
        (self.nomad_client_cert, self.nomad_client_key, self.vault_token) = (None, None, None);
    }

    fn connection(&self, secrets: &Secrets) -> Connection {
        Connection {
            secrets: secrets.clone(),
            address: given(&self.nomad_addr),
            tls: false,
            token: given::<SecretString>(&self.nomad_token),
            token_file: given::<PathBuf>(&self.nomad_token_file),
            basic_auth: given(&self.nomad_http_auth),
            ca_file: given(&self.nomad_ca_cert),
            ca_folder: given(&self.nomad_ca_path),
            client_cert: given(&self.nomad_client_cert),
            client_key: given(&self.nomad_client_key),
            server_name: given(&self.nomad_tls_server_name),
            skip_verify: self.nomad_skip_verify == Some(true),
        }
    }
}

impl ConsulFlags {
    fn forget_credentials(&mut self) {
        (self.consul_token, self.consul_token_file, self.consul_http_auth) = (None, None, None);
        (self.consul_client_cert, self.consul_client_key) = (None, None);
    }

    fn connection(&self, secrets: &Secrets) -> Connection {
        Connection {
            secrets: secrets.clone(),
            address: given(&self.consul_addr),
            tls: self.consul_ssl == Some(true),
            token: given(&self.consul_token),
            token_file: given(&self.consul_token_file),
            basic_auth: given(&self.consul_http_auth),
            ca_file: given(&self.consul_ca_cert),
            ca_folder: given(&self.consul_ca_path),
            client_cert: given(&self.consul_client_cert),
            client_key: given(&self.consul_client_key),
            server_name: given(&self.consul_tls_server_name),
            skip_verify: self.consul_ssl_verify == Some(false),
        }
    }
}

/// Whether two addresses are the same apart from their spelling. A different scheme or path makes a different address.
fn is_same_address(one: &str, other: &str) -> bool {
    let url = |address: &str| {
        let scheme = if address.contains("://") { "" } else { "http://" };
        Url::parse(&format!("{scheme}{}", address.trim_end_matches('/'))).ok()
    };
    url(one).is_some_and(|one| Some(one) == url(other))
}

/// The value of a flag, unless it is missing or empty.
pub fn given<T: From<String>>(value: &Option<String>) -> Option<T> {
    value.clone().filter(|value| !value.is_empty()).map(T::from)
}

/// Parses a boolean in the spellings that Go's `ParseBool` accepts. An empty value gives `UNSET`.
pub fn switch<const UNSET: bool>(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "" => Ok(UNSET),
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err("expected true or false"),
    }
}

#[test]
fn an_address_is_the_same_only_if_all_but_its_spelling_is() {
    for same in ["consul:8500", "http://Consul:8500/"] {
        assert!(is_same_address(same, "http://consul:8500"), "{same}");
    }
    for other in
        ["https://consul:8500", "consul:8501", "consul:8500/eu", "consul:8500@eu", "consul.eu:8500", ""]
    {
        assert!(!is_same_address(other, "http://consul:8500"), "{other}");
    }
    assert!(is_same_address("unix:///run/a.sock", "unix:///run/a.sock"));
    assert!(!is_same_address("unix:///run/a.sock", "unix:///run/b.sock"));
}

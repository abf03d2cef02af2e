//! Turns an address and its credentials into an HTTP client.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{
    Certificate, ClientBuilder, Identity, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{self, HeaderMap, HeaderValue},
    redirect,
};
use secrecy::{ExposeSecret, SecretString};
use tokio::net::lookup_host;

use super::{Token, budget::IDLE_CONNECTIONS};
use crate::{
    input,
    model::{Error, Result, Secrets},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How the servers' APIs differ.
#[derive(Debug)]
pub struct Product {
    pub name: &'static str,
    /// What each path begins with.
    pub prefix: &'static [&'static str],
    pub default_address: &'static str,
    pub address_variable: &'static str,
    pub token_variable: &'static str,
    pub token_header: &'static str,
    pub index_header: &'static str,
    /// The query parameter that makes a read go through the leader, if that is not the default.
    pub consistent: Option<&'static str>,
}

pub const NOMAD: Product = Product {
    name: "Nomad",
    prefix: &["v1"],
    default_address: "127.0.0.1:4646",
    address_variable: "NOMAD_ADDR",
    token_variable: "NOMAD_TOKEN",
    token_header: "x-nomad-token",
    index_header: "x-nomad-index",
    consistent: None,
};

pub const CONSUL: Product = Product {
    name: "Consul",
    prefix: &["v1"],
    default_address: "127.0.0.1:8500",
    address_variable: "CONSUL_HTTP_ADDR",
    token_variable: "CONSUL_HTTP_TOKEN",
    token_header: "x-consul-token",
    index_header: "x-consul-index",
    consistent: Some("consistent"),
};

/// The paths name no API version, so the engine uses its own and drops no field. Docker has neither tokens nor indexes.
pub const DOCKER: Product = Product {
    name: "Docker",
    prefix: &[],
    default_address: "unix:///var/run/docker.sock",
    address_variable: "DOCKER_HOST",
    token_variable: "DOCKER_CERT_PATH",
    token_header: "authorization",
    index_header: "etag",
    consistent: None,
};

/// Prometheus has neither a default address nor indexes.
pub const PROMETHEUS: Product = Product {
    name: "Prometheus",
    prefix: &["api", "v1"],
    default_address: "",
    address_variable: "--prometheus-addr",
    token_variable: "SLUICEGATE_PROMETHEUS_TOKEN",
    token_header: "authorization",
    index_header: "etag",
    consistent: None,
};

#[derive(Clone, Default)]
pub struct Connection {
    /// `HOST:PORT`, or an `http`, `https` or `unix` URL.
    pub address: Option<String>,
    /// Use HTTPS whatever the address says.
    pub tls: bool,
    pub token: Option<SecretString>,
    /// Takes precedence over `token`.
    pub token_file: Option<PathBuf>,
    /// `USER[:PASSWORD]`.
    pub basic_auth: Option<SecretString>,
    pub ca_file: Option<PathBuf>,
    pub ca_folder: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub server_name: Option<String>,
    pub skip_verify: bool,
    /// The values to hide in messages. The connection's token and password are added to them.
    pub secrets: Secrets,
}

pub(super) struct Transport {
    pub http: reqwest::Client,
    pub base: Url,
    /// The address without credentials, for messages.
    pub shown: String,
    pub token: Option<Token>,
    pub basic_auth: Option<SecretString>,
    pub secrets: Secrets,
}

impl Connection {
    pub(super) fn open(&self, product: &Product) -> Result<Transport> {
        // A redirect would carry the token to a server that the user never named.
        let mut builder = reqwest::Client::builder()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(IDLE_CONNECTIONS)
            // Over HTTP/2 a request that times out does not close a dead connection, so pings have to detect it.
            .http2_keep_alive_interval(CONNECT_TIMEOUT)
            .http2_keep_alive_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("sluicegate/", env!("CARGO_PKG_VERSION")));
        let address = self.address.as_deref().unwrap_or(product.default_address);
        let socket = address.strip_prefix("unix://");
        let (mut base, credentials) =
            self.url(if socket.is_some() { "localhost" } else { address }, product)?;
        let shown = socket.map_or(base.as_str().trim_end_matches('/'), |_| address).to_owned();
        if let Some(socket) = socket {
            builder = builder.unix_socket(socket);
        }
        // HashiCorp's own clients never send loopback traffic through a proxy.
        if is_loopback(base.host_str().unwrap_or_default()) {
            builder = builder.no_proxy();
        }
        let mut headers = HeaderMap::new();
        builder = if base.scheme() == "https" { self.secure(builder)? } else { builder.tls_certs_only([]) };
        if let Some(name) = self.server_name.as_deref().filter(|_| base.scheme() == "https") {
            headers.extend(HeaderValue::from_str(base.authority()).ok().map(|host| (header::HOST, host)));
            builder = builder.no_proxy().dns_resolver(OwnHost::of(&base));
            base.set_host(Some(name))
                .map_err(|_| Error::usage(format!("\"{name}\" is not a TLS server name")))?;
        }
        let http = builder.default_headers(headers).build().map_err(|error| {
            let cause = super::error::root_cause(&error);
            Error::usage(format!("cannot set up the connection to {}: {cause}", product.name))
                .hint("check that the certificate and key files are PEM, and belong together")
        })?;
        let basic_auth = self.basic_auth.clone().or(credentials);
        let password = basic_auth.as_ref().and_then(|both| both.expose_secret().split_once(':'));
        password.inspect(|(_, password)| self.secrets.add(password));
        Ok(Transport {
            http,
            base,
            shown,
            token: self.token(product)?,
            basic_auth,
            secrets: self.secrets.clone(),
        })
    }

    fn token(&self, product: &Product) -> Result<Option<Token>> {
        let token = Token::new(self.token.as_ref(), self.token_file.as_deref(), &self.secrets)?;
        if token.as_ref().is_some_and(|token| HeaderValue::from_str(token.current().expose_secret()).is_err())
        {
            return Err(Error::usage(format!(
                "the {} token contains characters that are not valid in a token",
                product.name
            ))
            .hint(format!("set {} to the token's secret ID alone", product.token_variable)));
        }
        Ok(token)
    }

    /// Parses the address into a URL without credentials, and any `USER:PASSWORD` that the address contained.
    fn url(&self, address: &str, product: &Product) -> Result<(Url, Option<SecretString>)> {
        let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
        let scheme = if self.tls && scheme == "http" { "https" } else { scheme };
        let url =
            Url::parse(&format!("{scheme}://{rest}")).ok().filter(|_| matches!(scheme, "http" | "https"));
        // The address is left out of the message, since it may hold a password.
        let mut url = url.ok_or_else(|| {
            Error::usage(format!("the {} address is not valid", product.name)).hint(format!(
                "set {} to HOST:PORT, or to an http://, https:// or unix:// address",
                product.address_variable
            ))
        })?;
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let credentials = percent_encoding::percent_decode_str(&credentials).decode_utf8_lossy().into_owned();
        // Both calls fail only for a URL without a host, which then has no credentials either.
        let _ = (url.set_username(""), url.set_password(None));
        Ok((url, (credentials != ":").then(|| credentials.into())))
    }

    fn secure(&self, mut builder: ClientBuilder) -> Result<ClientBuilder> {
        let authorities: Vec<PathBuf> = match (&self.ca_file, &self.ca_folder) {
            (Some(file), _) => vec![file.clone()],
            (None, Some(folder)) => {
                let entries =
                    fs::read_dir(folder).map_err(|error| unreadable(folder, "CA folder", &error))?;
                entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect()
            }
            (None, None) => Vec::new(),
        };
        let mut roots = Vec::new();
        for file in &authorities {
            match input::read(file, "CA certificate", input::LARGE) {
                Ok(pem) => roots.extend(Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default()),
                Err(error) if self.ca_file.is_some() => return Err(error),
                // A CA folder can also contain files that are not certificates.
                Err(_) => {}
            }
        }
        if let Some(source) = self.ca_file.as_ref().or(self.ca_folder.as_ref()) {
            if roots.is_empty() {
                let message = format!("{} contains no certificate", source.display());
                return Err(Error::usage(message).hint("give the CA's certificate in PEM form"));
            }
            builder = builder.tls_certs_only(roots);
        }
        match (&self.client_cert, &self.client_key) {
            (Some(cert), Some(key)) => {
                let pem = [read(cert, "client certificate")?, read(key, "client key")?].join(&b'\n');
                builder = builder.identity(Identity::from_pem(&pem).map_err(|_| {
                    Error::usage(format!(
                        "{} and {} are not a certificate and its key",
                        cert.display(),
                        key.display()
                    ))
                    .hint("give both in PEM form, the key unencrypted")
                })?);
            }
            (None, None) => {}
            _ => {
                return Err(Error::usage("only one of a client certificate and its key is given")
                    .hint("give both or neither"));
            }
        }
        Ok(builder.tls_danger_accept_invalid_certs(self.skip_verify))
    }
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// A resolver that always looks up the host of the configured address. It is needed when a TLS server name has replaced
/// that host in the URL.
struct OwnHost(String);

impl OwnHost {
    fn of(url: &Url) -> Self {
        Self(url.host_str().unwrap_or_default().trim_matches(['[', ']']).into())
    }
}

impl Resolve for OwnHost {
    fn resolve(&self, _: Name) -> Resolving {
        // Port 0 makes reqwest use the port of the URL.
        let lookup = lookup_host((self.0.clone(), 0));
        Box::pin(async move { Ok(Box::new(lookup.await?) as Addrs) })
    }
}

fn read(path: &Path, what: &str) -> Result<Vec<u8>> {
    input::read(path, what, input::SMALL).map(String::into_bytes)
}

fn unreadable(path: &Path, what: &str, error: &std::io::Error) -> Error {
    Error::usage(format!("cannot read the {what} {}: {error}", path.display()))
        .hint("check the path and its permissions")
}

//! The listener: TLS, and the limits that keep a slow client from costing more than one connection.

use std::{convert::Infallible, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use secrecy::ExposeSecret;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, lookup_host},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use super::{Supervisor, guard::Access, router};
use crate::{
    http::Token,
    input,
    model::{Error, Result},
};

const CONNECTIONS: usize = 256;
/// How long a client may take over a TLS handshake or a request's headers, stay idle between requests, or leave a reply
/// unread.
const SLOWEST_CLIENT: Duration = Duration::from_secs(10);
const LARGEST_HEAD: usize = 32 << 10;

pub struct Server {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    access: Arc<Access>,
    pub url: String,
}

impl Server {
    /// `tls` is a certificate and its key. `is_private` makes reads need the token on loopback too.
    pub async fn bind(
        address: &str,
        token: Option<Token>,
        is_private: bool,
        tls: Option<(&Path, &Path)>,
    ) -> Result<Self> {
        let cannot = |error: std::io::Error| {
            Error::usage(format!("cannot listen on {address}: {error}"))
                .hint("give --listen a HOST:PORT of this machine that is free; port 0 picks one")
        };
        let addresses: Vec<SocketAddr> = lookup_host(address).await.map_err(cannot)?.collect();
        let is_loopback = addresses.iter().all(|address| address.ip().is_loopback());
        if token.as_ref().is_some_and(|token| token.current().expose_secret().is_empty()) {
            return Err(Error::usage("the API token is empty")
                .hint("write one to the file, as with: openssl rand -hex 32"));
        }
        if !is_loopback && token.is_none() {
            return Err(Error::usage(format!(
                "{address} is not a loopback address, so the API needs a token"
            ))
            .hint("pass --api-token-file or set SLUICEGATE_API_TOKEN, or listen on 127.0.0.1"));
        }
        if is_private && token.is_none() {
            return Err(Error::usage("--api-private needs a token")
                .hint("pass --api-token-file or set SLUICEGATE_API_TOKEN"));
        }
        let files = tls.map(|(certificate, key)| (certificate.to_owned(), key.to_owned()));
        let tls =
            input::off_thread(|| files.map(|(certificate, key)| acceptor(&certificate, &key)).transpose())
                .await?;
        let listener = TcpListener::bind(&addresses[..]).await.map_err(cannot)?;
        let url = format!(
            "http{}://{}/",
            if tls.is_some() { "s" } else { "" },
            listener.local_addr().map_err(cannot)?
        );
        Ok(Self {
            listener,
            tls,
            access: Arc::new(Access { token, is_loopback, is_private: is_private || !is_loopback }),
            url,
        })
    }

    pub fn sends_token_in_clear(&self) -> bool {
        !self.access.is_loopback && self.tls.is_none()
    }

    pub async fn serve(self, supervisor: Arc<Supervisor>) -> Infallible {
        let (router, mut connections) = (router(supervisor, self.access), JoinSet::new());
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept(), if connections.len() < CONNECTIONS => accepted,
                Some(_) = connections.join_next() => continue,
            };
            let Ok((socket, _)) = accepted else {
                // The likeliest cause is a lack of file descriptors, which is temporary.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (mut socket, router, tls) = (TimeoutStream::new(socket), router.clone(), self.tls.clone());
            socket.set_write_timeout(Some(SLOWEST_CLIENT));
            connections.spawn(async move {
                let socket = Box::pin(socket);
                let Some(tls) = tls else { return converse(socket, router).await };
                if let Ok(Ok(socket)) = timeout(SLOWEST_CLIENT, tls.accept(socket)).await {
                    converse(socket, router).await;
                }
            });
        }
    }
}

async fn converse(socket: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SLOWEST_CLIENT).max_buf_size(LARGEST_HEAD);
    // An error here concerns only this client's connection, so it is ignored.
    let _ = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router)).await;
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let invalid = |path: &Path, what: &str| {
        Error::usage(format!("{} cannot be read as {what}", path.display()))
            .hint("give a certificate and its unencrypted key, in PEM form")
    };
    let chain = input::read(certificate, "certificate", input::SMALL)?;
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<CertificateDer>, _>>();
    let chain =
        chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| invalid(certificate, "a certificate"))?;
    let secret = PrivateKeyDer::from_pem_slice(input::read(key, "key", input::SMALL)?.as_bytes())
        .map_err(|_| invalid(key, "a key"))?;
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
    Ok(Arc::new(config.map_err(|_| invalid(key, "the key of that certificate"))?).into())
}

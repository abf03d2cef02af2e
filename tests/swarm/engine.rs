//! This machine's Docker Engine, made a swarm of one for as long as any test needs it.

use std::{
    fs,
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

use tokio::{io::copy_bidirectional, net::UnixStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{RootCertStore, ServerConfig, crypto::aws_lc_rs, server::WebPkiClientVerifier},
};

pub const IMAGES: [&str; 2] = ["sluicegate-test:1", "sluicegate-test:2"];
pub const SOCKET: &str = "/var/run/docker.sock";

/// How many tests are using it, and the networks that it had before.
static USERS: Mutex<(usize, String)> = Mutex::new((0, String::new()));

pub struct Engine;

#[track_caller]
pub fn docker(arguments: &[&str]) -> String {
    let output = try_docker(arguments);
    assert!(output.status.success(), "docker {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn try_docker(arguments: &[&str]) -> std::process::Output {
    Command::new("docker").args(["--host", &format!("unix://{SOCKET}")]).args(arguments).output().unwrap()
}

pub fn hostname() -> String {
    docker(&["info", "--format={{.Name}}"])
}

impl Engine {
    pub fn get() -> Self {
        let mut users = USERS.lock().unwrap();
        if users.0 == 0 {
            assert_eq!(
                docker(&["info", "--format={{.Swarm.LocalNodeState}}"]),
                "inactive",
                "these tests will not touch a swarm that is someone's"
            );
            users.1 = docker(&["network", "ls", "--format={{.Name}}"]);
            import_images();
            docker(&[
                "swarm",
                "init",
                "--listen-addr=127.0.0.1",
                "--advertise-addr=127.0.0.1",
                "--data-path-addr=127.0.0.1",
            ]);
        }
        users.0 += 1;
        Self
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let mut users = USERS.lock().unwrap();
        users.0 -= 1;
        if users.0 == 0 {
            try_docker(&["swarm", "leave", "--force"]);
            // Only containers of our own images.
            for image in IMAGES {
                for container in docker(&["ps", "-aq", &format!("--filter=ancestor={image}")]).lines() {
                    try_docker(&["rm", "--force", container]);
                }
            }
            try_docker(&["rmi", "--force", IMAGES[0], IMAGES[1]]);
            if !users.1.contains("docker_gwbridge") {
                try_docker(&["network", "rm", "docker_gwbridge"]);
            }
        }
    }
}

/// From a static busybox, so that nothing is pulled.
fn import_images() {
    let folder = tempfile::tempdir().unwrap();
    let script = "mkdir -p root/bin && cp \"$(command -v busybox)\" root/bin/ && for name in sh sleep test true mkdir httpd; do ln -s busybox root/bin/$name; done && tar -C root -cf image.tar .";
    assert!(
        Command::new("sh").args(["-c", script]).current_dir(&folder).status().unwrap().success(),
        "install busybox-static"
    );
    for image in IMAGES {
        docker(&["import", folder.path().join("image.tar").to_str().unwrap(), image]);
    }
}

fn in_background(work: impl Future + Send + 'static) {
    thread::spawn(|| {
        drop(tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work))
    });
}

async fn relay(mut near: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin) -> std::io::Result<()> {
    copy_bidirectional(&mut near, &mut UnixStream::connect(SOCKET).await?).await.map(drop)
}

/// Writes the client's files to `folder`, and returns a `DOCKER_HOST`.
pub fn behind_tls(folder: &str) -> String {
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    for (file, pem) in
        [("ca.pem", cert.pem()), ("cert.pem", cert.pem()), ("key.pem", signing_key.serialize_pem())]
    {
        fs::write(format!("{folder}/{file}"), pem).unwrap();
    }
    let (provider, mut roots) = (Arc::new(aws_lc_rs::default_provider()), RootCertStore::empty());
    roots.add(cert.der().clone()).unwrap();
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients);
    let acceptor = TlsAcceptor::from(Arc::new(
        config.with_single_cert(vec![cert.der().clone()], signing_key.into()).unwrap(),
    ));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("tcp://{}", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    in_background(async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = acceptor.accept(socket);
            tokio::spawn(async { relay(handshake.await?).await });
        }
    });
    address
}

//! A Docker Engine of the tests' own, as a swarm of one. It ends with the namespaces that they run in.

use std::{
    fs,
    process::Command,
    sync::{Arc, Once},
    thread,
};

use sluicegate_lab::{
    contained,
    install::{Sources, did_not_run},
};
use tokio::{io::copy_bidirectional, net::UnixStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{RootCertStore, ServerConfig, crypto::aws_lc_rs, server::WebPkiClientVerifier},
};

pub const IMAGES: [&str; 2] = ["sluicegate-test:1", "sluicegate-test:2"];
/// In the private `/run`.
pub const SOCKET: &str = "/var/run/docker.sock";

pub struct Engine;

#[track_caller]
pub fn docker(arguments: &[&str]) -> String {
    let output = try_docker(arguments);
    assert!(output.status.success(), "docker {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn try_docker(arguments: &[&str]) -> std::process::Output {
    contained::ensure_inside().unwrap();
    Command::new("docker").args(["--host", &format!("unix://{SOCKET}")]).args(arguments).output().unwrap()
}

pub fn hostname() -> String {
    docker(&["info", "--format={{.Name}}"])
}

impl Engine {
    pub fn get() -> Self {
        static STARTED: Once = Once::new();
        contained::ensure_inside().unwrap();
        STARTED.call_once(|| {
            start().unwrap();
            import_images();
            docker(&[
                "swarm",
                "init",
                "--listen-addr=127.0.0.1",
                "--advertise-addr=127.0.0.1",
                "--data-path-addr=127.0.0.1",
            ]);
        });
        Self
    }
}

/// The runner calls this first, while there is a network.
#[test]
fn the_programs_are_installed() {
    let sources = Sources::default();
    let programs = contained::ensure_installed(&["dockerd", "docker"])
        .and_then(|()| Ok([sources.consul()?, sources.nomad()?, sources.prometheus()?]));
    let Ok(programs) = programs.inspect_err(did_not_run) else { return };
    assert!(programs.iter().all(|program| program.is_file()), "{programs:?}");
}

fn start() -> anyhow::Result<()> {
    contained::start_containerd(None)?;
    let mut dockerd = Command::new("dockerd");
    dockerd.args([
        "--containerd",
        contained::CONTAINERD,
        "--storage-driver=vfs",
        "--iptables=false",
        "--bridge=none",
    ]);
    contained::start("dockerd", &mut dockerd, || {
        anyhow::ensure!(try_docker(&["version"]).status.success(), "it does not answer");
        Ok(())
    })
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

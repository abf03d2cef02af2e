//! The connection, found as kubectl finds it, and what its errors mean.

use std::{
    env,
    fs::File,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    time::Duration,
};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tokio::time::timeout;

use crate::{
    http::{count_failure, quote, root_cause},
    input,
    model::{Error, Result},
};

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Kubernetes {
    pub(super) client: Client,
    address: String,
    /// The flags that chose this cluster, for commands that we suggest.
    pub(super) arguments: Vec<String>,
}

impl Kubernetes {
    pub async fn connect(file: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let options =
            KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
        let is_chosen = file.is_some()
            || context.is_some()
            || env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        refuse_oversize(file)?;
        let mut config = match file.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(kubeconfig) => Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(unusable)?,
            Err(error) => Config::incluster().ok().filter(|_| !is_chosen).ok_or_else(|| unusable(error))?,
        };
        let address = config
            .cluster_url
            .host()
            .map(|host| format!("{host}:{}", config.cluster_url.port_u16().unwrap_or(443)))
            .unwrap_or_default();
        // The callers retry for themselves, because they must know when they could not see the cluster.
        config.default_retry = false;
        let client = Client::try_from(config).map_err(|error| {
            Error::usage(format!("cannot set up the connection to Kubernetes: {}", root_cause(&error)))
                .hint("check that `kubectl version` works here")
        })?;
        let file = file.map(|file| ["--kubeconfig".into(), file.display().to_string()]);
        let arguments = file
            .into_iter()
            .chain(context.map(|context| ["--context".into(), context.into()]))
            .flatten()
            .collect();
        Ok(Self { client, address, arguments })
    }

    pub(super) async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        self.find(request).await?.ok_or_else(|| {
            Error::conflict("a Kubernetes object was deleted while sluicegate was changing it")
                .hint("run the command again")
        })
    }

    /// Like `call`, with 404 as `None`.
    pub(super) async fn find<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
        match timeout(TIMEOUT, request).await {
            Ok(Ok(reply)) => Ok(Some(reply)),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Ok(None),
            Ok(Err(error)) => Err(self.explain(&error)),
            Err(_) => Err(self.unreachable("timed out")),
        }
    }

    pub(super) fn explain(&self, error: &kube::Error) -> Error {
        let kube::Error::Api(status) = error else {
            // A parser's message is left out, because it can quote the reply.
            let cause = if matches!(error, kube::Error::SerdeError(_)) {
                "its reply cannot be read".into()
            } else {
                root_cause(error)
            };
            return self.unreachable(&cause);
        };
        let message =
            format!("Kubernetes at {} answered {}: {}", self.address, status.code, quote(&status.message));
        if status.code == 409 {
            return Error::conflict(message).hint("run the command again");
        }
        count_failure(super::PLATFORM);
        Error::unavailable(message).hint(match status.code {
            401 | 403 => {
                "check the credentials; docs/deploy/kubernetes.yaml has the role that sluicegate needs"
            }
            _ => "check that the API server is healthy",
        })
    }

    pub(super) fn unreachable(&self, cause: &str) -> Error {
        count_failure(super::PLATFORM);
        Error::unavailable(format!("no answer from Kubernetes at {}: {cause}", self.address))
            .hint("check KUBECONFIG and --context")
    }
}

fn unusable(error: KubeconfigError) -> Error {
    let cause = match error {
        // The parser's message is left out, because it can quote a credential.
        KubeconfigError::Parse(_) => "it is not valid".into(),
        error => error.to_string(),
    };
    Error::usage(format!("the kubeconfig cannot be used: {cause}"))
        .hint("check KUBECONFIG, --kubeconfig and --context, as for kubectl")
}

/// Fails if a kubeconfig is too large. `kube` would read the whole file, whatever its size.
fn refuse_oversize(file: Option<&Path>) -> Result<()> {
    let listed = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let paths: Vec<PathBuf> = match (file, listed) {
        (Some(file), _) => vec![file.into()],
        (None, Some(listed)) => env::split_paths(&listed).collect(),
        (None, None) => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    // Pipes are skipped, since they can be read only once. Unreadable files are left for `kube` to report or ignore.
    let is_readable = |path: &&PathBuf| {
        path.metadata().is_ok_and(|file| !file.file_type().is_fifo() && !file.is_dir())
            && File::open(path).is_ok()
    };
    paths
        .iter()
        .filter(is_readable)
        .try_for_each(|path| input::read(path, "kubeconfig", input::LARGE).map(drop))
}

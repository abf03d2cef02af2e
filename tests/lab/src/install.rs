//! Finds Nomad, Consul and the other servers, installing them once if they are not on PATH.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, Cursor},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use crate::api::client;

const NOMAD: &str = "1.11.3";
/// The only version on conda-forge.
const CONSUL: &str = "1.7.3";
const KUBERNETES: &str = "1.34.3";
const TRAEFIK: &str = "3.7.1";
const PROMETHEUS: &str = "2.34.0";
const VAULT: &str = "1.21.4";
const HELM: &str = "4.2.0";
const ETCD: &str = "3.4.16";

/// Where programs come from, in the order of the fields.
pub struct Sources {
    /// Searched for the program, and then for a conda client.
    pub path: OsString,
    /// The base address of HashiCorp's release archives.
    pub releases: String,
    /// Where installed programs are kept.
    pub folder: PathBuf,
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            path: env::var_os("PATH").unwrap_or_default(),
            releases: "https://releases.hashicorp.com".into(),
            folder: Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().take(3).last().unwrap().join(".lab"),
        }
    }
}

impl Sources {
    /// Finds or installs Nomad. `LAB_NOMAD` asks for one exact version, whatever is on PATH.
    pub fn nomad(&self) -> Result<PathBuf> {
        match env::var("LAB_NOMAD") {
            Ok(version) => self.installed("nomad", &version),
            Err(_) => self.find("nomad", NOMAD),
        }
    }

    pub fn consul(&self) -> Result<PathBuf> {
        self.find("consul", CONSUL)
    }

    pub fn vault(&self) -> Result<PathBuf> {
        self.find("vault", VAULT)
    }

    pub fn traefik(&self) -> Result<PathBuf> {
        self.not_from_hashicorp("traefik", "traefik", TRAEFIK)
    }

    pub fn prometheus(&self) -> Result<PathBuf> {
        self.not_from_hashicorp("prometheus", "prometheus", PROMETHEUS)
    }

    pub fn helm(&self) -> Result<PathBuf> {
        self.not_from_hashicorp("helm", "kubernetes-helm", HELM)
    }

    /// One of Kubernetes' programs, or etcd.
    pub fn kubernetes(&self, name: &str) -> Result<PathBuf> {
        let (package, version) = match name {
            "etcd" => ("etcd", ETCD),
            "kubectl" => ("kubernetes-client", KUBERNETES),
            "kubelet" => ("kubernetes-node", KUBERNETES),
            _ => ("kubernetes-server", KUBERNETES),
        };
        self.not_from_hashicorp(name, package, version)
    }

    /// Finds or installs a program that only PATH or conda-forge can supply.
    fn not_from_hashicorp(&self, name: &str, package: &str, version: &str) -> Result<PathBuf> {
        if let Some(program) = self.on_path(name) {
            return Ok(program);
        }
        ensure!(self.conda().is_some(), "{name} is not on PATH, and neither is micromamba, mamba or conda");
        Ok(self.installed(package, version)?.with_file_name(name))
    }

    fn conda(&self) -> Option<PathBuf> {
        ["micromamba", "mamba", "conda"].iter().find_map(|client| self.on_path(client))
    }

    /// The program on PATH in any version, else `version` of it.
    pub fn find(&self, name: &str, version: &str) -> Result<PathBuf> {
        self.on_path(name).map_or_else(|| self.installed(name, version), Ok)
    }

    pub(crate) fn on_path(&self, name: &str) -> Option<PathBuf> {
        env::split_paths(&self.path).map(|folder| folder.join(name)).find(|file| file.is_file())
    }

    fn installed(&self, name: &str, version: &str) -> Result<PathBuf> {
        fs::create_dir_all(&self.folder)?;
        let lock = File::create(self.folder.join("lock"))?;
        lock.lock()?;
        let prefix = self.folder.join(format!("{name}-{version}"));
        let (program, marker) = (prefix.join("bin").join(name), prefix.join("complete"));
        if !marker.exists() {
            eprintln!("lab: installing {name} {version} into {}", prefix.display());
            if prefix.exists() {
                fs::remove_dir_all(&prefix)?;
            }
            match self.conda() {
                Some(client) => from_conda_forge(&client, &prefix, &format!("{name}={version}")),
                None => self.download(name, version, &program),
            }
            .with_context(|| format!("cannot install {name} {version}; put a `{name}` on PATH instead"))?;
            File::create(marker)?;
        }
        Ok(program)
    }

    fn download(&self, name: &str, version: &str, program: &Path) -> Result<()> {
        let client = client().timeout(None).build()?;
        let fetch = |file: &str| {
            client.get(format!("{}/{name}/{version}/{file}", self.releases)).send()?.error_for_status()
        };
        let file = archive_name(name, version)?;
        let sums = fetch(&format!("{name}_{version}_SHA256SUMS"))?.text()?;
        let expected = sums.lines().find_map(|line| line.strip_suffix(&file)).map(str::trim);
        let expected = expected.with_context(|| format!("no checksum is published for {file}"))?;
        let archive = fetch(&file)?.bytes()?;
        ensure!(hex::encode(Sha256::digest(&archive)) == expected, "{file} does not match its checksum");
        fs::create_dir_all(program.parent().context("no folder")?)?;
        let mut archive = zip::ZipArchive::new(Cursor::new(archive))?;
        io::copy(&mut archive.by_name(name)?, &mut File::create(program)?)?;
        Ok(fs::set_permissions(program, fs::Permissions::from_mode(0o755))?)
    }
}

/// The name of HashiCorp's archive for this machine.
pub fn archive_name(name: &str, version: &str) -> Result<String> {
    Ok(format!("{name}_{version}_{}_{}.zip", env::consts::OS, architecture()?))
}

/// This machine's architecture, as Go names it.
pub(crate) fn architecture() -> Result<&'static str> {
    match env::consts::ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => bail!("the lab's servers have no build for {other}"),
    }
}

fn from_conda_forge(client: &Path, prefix: &Path, package: &str) -> Result<()> {
    let output = Command::new(client)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg(package)
        .output()?;
    ensure!(output.status.success(), "{}: {}", client.display(), String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Reports that a test lacks a program that it needs, in a way that the test harness does not capture. With
/// `LAB_REQUIRE_ALL` set, it fails the test instead.
pub fn did_not_run(why: &anyhow::Error) {
    assert!(env::var_os("LAB_REQUIRE_ALL").is_none(), "{why:#}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = io::Write::write_all(&mut io::stderr(), format!("DID NOT RUN: {test}: {why:#}\n").as_bytes());
}

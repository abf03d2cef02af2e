//! Container images that are put together from this machine's files, so that nothing is pulled.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::{TempDir, tempdir};

use crate::{
    contained::{CONTAINERD, run},
    install::Sources,
};

/// The files of an image's only layer.
pub struct Image(TempDir);

impl Image {
    pub fn empty() -> Result<Self> {
        Ok(Self(tempdir()?))
    }

    /// An image with busybox, and these of its commands in `/bin`.
    pub fn busybox(commands: &[&str]) -> Result<Self> {
        let busybox = Sources::default().on_path("busybox").context("busybox is not on PATH")?;
        let image = Self::empty()?.with_file("/bin/busybox", &busybox)?;
        commands.iter().try_for_each(|name| symlink("busybox", image.path("bin").join(name)))?;
        Ok(image)
    }

    pub fn with_file(self, path: &str, source: &Path) -> Result<Self> {
        let target = self.path(path);
        fs::create_dir_all(target.parent().context("no folder")?)?;
        fs::copy(source, target).with_context(|| format!("cannot copy {}", source.display()))?;
        Ok(self)
    }

    /// Adds a program at `path`, with the shared libraries that it needs.
    pub fn with_program(self, path: &str, source: &Path) -> Result<Self> {
        // For a static program, ldd fails and names none.
        let libraries = String::from_utf8(Command::new("ldd").arg(source).output()?.stdout)?;
        let mut libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
        libraries
            .try_fold(self.with_file(path, source)?, |image, file| image.with_file(file, Path::new(file)))
    }

    /// Gives the image to the kubelet's containerd. `config` has keys such as `Entrypoint`, `Env` and `User`.
    pub fn import(&self, name: &str, config: Value) -> Result<()> {
        let in_folder = |line: &str| {
            let words: Vec<&str> = line.split_whitespace().collect();
            run(Command::new(words[0]).args(&words[1..]).current_dir(&self.0))
        };
        in_folder("tar --create --mode=a+rX --file=layer.tar --directory=root .")?;
        let digest = hex::encode(Sha256::digest(fs::read(self.0.path().join("layer.tar"))?));
        let config = json!({
            "os": "linux", "architecture": crate::install::architecture()?, "config": config,
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
        });
        let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
        fs::write(self.0.path().join("config.json"), config.to_string())?;
        fs::write(self.0.path().join("manifest.json"), manifest.to_string())?;
        in_folder("tar --create --file=image.tar layer.tar config.json manifest.json")?;
        in_folder(&format!("ctr --address={CONTAINERD} --namespace=k8s.io images import image.tar")).map(drop)
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join("root").join(inside.trim_start_matches('/'))
    }
}

//! The keys of one target.

use std::collections::BTreeMap;

use futures::{StreamExt, stream::BoxStream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{Store, decode, encode};
use crate::{
    consul::{Operation, Pair},
    http::{HttpError, patiently},
    model::{InstanceState, Progress, Record, StackRecord, StoreError},
};

/// How many ended rollouts of a target are kept.
const HISTORY: usize = 20;
/// The most bytes that a stored progress may have. In Base64 this stays below Consul's limit of 512 KB for a
/// transaction.
const LARGEST: usize = 360_000;
/// The characters to escape in each part of a key. A slash in a job's ID must not make its keys another job's.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct TargetKeys {
    pub(super) store: Store,
    pub name: String,
    /// Whether requests are retried for a while after an error that may pass.
    is_patient: bool,
}

impl Store {
    pub fn keys(&self, key: &[String]) -> TargetKeys {
        // A part that is `.` or `..` is escaped too, or Consul would resolve it as in a file path.
        let escaped = |part: &String| if part == "." || part == ".." { NON_ALPHANUMERIC } else { ESCAPED };
        let segments: Vec<String> =
            key.iter().map(|part| utf8_percent_encode(part, escaped(part)).to_string()).collect();
        TargetKeys { store: self.clone(), name: segments.join("/"), is_patient: false }
    }

    /// Every progress under the folder `kind`, with an error in place of each that cannot be read.
    pub async fn progresses(&self, kind: &str) -> Result<Vec<Result<Progress, StoreError>>, StoreError> {
        Ok(self.consul.pairs(&format!("{}/{kind}/", self.prefix)).await?.iter().map(decode).collect())
    }

    /// The keys of every target's history, newest first. Each ends with its rollout's ID.
    pub async fn history_keys(&self) -> Result<Vec<String>, StoreError> {
        let mut keys = self.consul.keys(&format!("{}/history/", self.prefix)).await?;
        keys.sort_by(|a, b| b.rsplit('/').next().cmp(&a.rsplit('/').next()));
        Ok(keys)
    }

    /// Every target's latest progress that can be read.
    pub fn watch_progresses(&self) -> BoxStream<'static, Result<Vec<Progress>, StoreError>> {
        let watch = self.consul.watch_pairs(&format!("{}/progress/", self.prefix));
        watch.map(|reply| Ok(reply?.iter().flat_map(decode).collect())).boxed()
    }

    pub async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.consul.pair(key).await?.as_ref().map(decode).transpose()
    }
}

impl TargetKeys {
    pub fn patient(&self) -> Self {
        Self { is_patient: true, ..self.clone() }
    }

    pub(super) async fn attempt<T, F: Future<Output = Result<T, HttpError>>>(
        &self,
        mut request: impl FnMut() -> F,
    ) -> Result<T, StoreError> {
        let result = if self.is_patient { Box::pin(patiently(request)).await } else { request().await };
        result.map_err(|error| self.store.failure(error))
    }

    pub(super) async fn pair(&self, key: &str) -> Result<Option<Pair>, StoreError> {
        self.attempt(|| self.store.consul.pair(key)).await
    }

    pub(super) async fn pairs(&self, prefix: &str) -> Result<Vec<Pair>, StoreError> {
        self.attempt(|| self.store.consul.pairs(prefix)).await
    }

    pub(super) fn key(&self, kind: &str) -> String {
        format!("{}/{kind}/{}", self.store.prefix, self.name)
    }

    /// The lock, the knock and the overrides are neighbours, so that one watch follows all three.
    pub(super) fn control_key(&self, leaf: &str) -> String {
        format!("{}/{leaf}", self.key("control"))
    }

    pub async fn record(&self) -> Result<Option<Record>, StoreError> {
        self.pair(&self.key("record")).await?.as_ref().map(decode).transpose()
    }

    /// The progress of the latest rollout.
    pub async fn progress(&self) -> Result<Option<Progress>, StoreError> {
        self.pair(&self.key("progress")).await?.as_ref().map(decode).transpose()
    }

    pub fn watch_record(&self) -> BoxStream<'static, Result<Option<Record>, StoreError>> {
        self.watch_one("record")
    }

    pub fn watch_progress(&self) -> BoxStream<'static, Result<Option<Progress>, StoreError>> {
        self.watch_one("progress")
    }

    fn watch_one<T: DeserializeOwned>(
        &self,
        kind: &str,
    ) -> BoxStream<'static, Result<Option<T>, StoreError>> {
        let key = self.key(kind);
        let watch = self.store.consul.watch_pairs(&key);
        watch.map(move |reply| reply?.iter().find(|pair| pair.key == key).map(decode).transpose()).boxed()
    }

    /// The readable records of all targets whose keys begin with this key, by the targets' names.
    pub async fn records(&self) -> Result<BTreeMap<String, Record>, StoreError> {
        let folder = format!("{}/record/", self.store.prefix);
        let pairs = self.pairs(&format!("{folder}{}/", self.name)).await?;
        Ok(pairs
            .iter()
            .filter_map(|pair| Some((pair.key.strip_prefix(&folder)?.into(), decode(pair).ok()?)))
            .collect())
    }

    pub async fn history(&self) -> Result<Vec<Result<Progress, StoreError>>, StoreError> {
        // This read fails if the token lacks rights, whereas the read of the prefix would just come back empty.
        self.pair(&self.key("history")).await?;
        self.store.progresses(&format!("history/{}", self.name)).await
    }

    pub fn set_record(&self, record: &Record) -> Operation {
        Operation::new("set", &self.key("record")).value(&encode(record))
    }

    pub fn set_progress(&self, progress: &Progress) -> Operation {
        Operation::new("set", &self.key("progress")).value(&progress.stored())
    }

    pub async fn archive_if_missing(&self, progress: &Progress, session: &str) -> Result<(), StoreError> {
        let is_there = self.history().await?.iter().flatten().any(|past| past.rollout == progress.rollout);
        if is_there { Ok(()) } else { self.archive(progress, session).await }
    }

    pub(super) fn history_key(&self, progress: &Progress) -> String {
        let id = utf8_percent_encode(&progress.rollout, ESCAPED);
        format!("{}/{}-{id}", self.key("history"), progress.started_at.strftime("%Y%m%dT%H%M%S%.3fZ"))
    }

    /// Adds an ended rollout to the history, and drops the oldest beyond its bound.
    pub async fn archive(&self, progress: &Progress, session: &str) -> Result<(), StoreError> {
        let (folder, key) = (self.key("history") + "/", self.history_key(progress));
        let stored = self.store.consul.pairs(&folder).await?;
        if let Some(same) = stored.iter().find(|pair| pair.key == key) {
            decode::<Progress>(same)?;
        }
        let others = stored.iter().rev().filter(|pair| pair.key != key);
        let others = others.filter_map(|pair| Some((pair, decode::<Progress>(pair).ok()?.rollout)));
        // The history may have this rollout under another start time, from a gatekeeper that died while closing it.
        let (same, others): (Vec<_>, Vec<_>) = others.partition(|(_, rollout)| *rollout == progress.rollout);
        let drops = same.iter().chain(others.iter().skip(HISTORY - 1)).take(HISTORY);
        let drops = drops.map(|(pair, _)| Operation::new("delete", &pair.key));
        let steps = drops.chain([Operation::new("set", &key).value(&progress.stored())]).collect();
        self.write(steps, Some(session)).await
    }

    pub async fn save_report(&self, report: &impl Serialize, session: &str) -> Result<(), StoreError> {
        // Fails if the stored report is in an unknown format, so that a later release's report is not overwritten.
        self.report::<IgnoredAny>().await?;
        self.write(vec![Operation::new("set", &self.key("report")).value(&encode(report))], Some(session))
            .await
    }

    pub async fn report<T: DeserializeOwned>(&self) -> Result<Option<T>, StoreError> {
        self.store.read(&self.key("report")).await
    }

    /// Reads a record that has its own type: that of a drain, or of a job's part in a stack.
    pub async fn own_record<T: Default + DeserializeOwned>(&self) -> Result<T, StoreError> {
        Ok(self.pair(&self.key("record")).await?.as_ref().map(decode).transpose()?.unwrap_or_default())
    }

    /// The operation that stores what `own_record` reads. An empty record is deleted instead.
    pub fn set_own_record<T: Default + PartialEq + Serialize>(&self, record: &T) -> Operation {
        match *record == T::default() {
            true => Operation::new("delete", &self.key("record")),
            false => Operation::new("set", &self.key("record")).value(&encode(record)),
        }
    }

    pub async fn save_under_lock(&self, record: &StackRecord) -> Result<(), StoreError> {
        self.write_under_lock(self.set_own_record(record)).await
    }

    /// Carries out the operation only if this process holds the lock.
    pub async fn write_under_lock(&self, step: Operation) -> Result<(), StoreError> {
        let session = self.store.session.known().await.ok_or(StoreError::LockLost)?;
        self.write(vec![step], Some(&session)).await
    }

    pub async fn prove_locked(&self, session: &str) -> Result<(), StoreError> {
        self.write(Vec::new(), Some(session)).await
    }

    /// Carries out the operations in one transaction. If `session` is given, they apply only if it holds the lock.
    pub async fn write(&self, mut steps: Vec<Operation>, session: Option<&str>) -> Result<(), StoreError> {
        let fence =
            |session: &str| Operation::new("check-session", &self.control_key("lock")).session(session);
        steps.splice(..0, session.map(fence));
        self.attempt(|| self.store.consul.transact(&steps)).await?.map_err(|_| StoreError::LockLost)
    }
}

impl Progress {
    /// The progress as it is stored. If it is too large, it keeps as many instances as fit, and drops approved ones
    /// first.
    pub(super) fn stored(&self) -> String {
        let (mut fitted, mut value) = (None, encode(self));
        while value.len() > LARGEST {
            let progress: &mut Self = fitted.get_or_insert_with(|| self.clone());
            if progress.instances.is_empty() && progress.overrides.is_empty() {
                break;
            }
            progress.instances.sort_by_key(|instance| instance.state == InstanceState::Approved);
            progress.instances.truncate(progress.instances.len() * 3 / 4);
            if progress.instances.is_empty() {
                progress.overrides.truncate(progress.overrides.len() / 2);
            }
            value = encode(progress);
        }
        value
    }
}

//! The keys of one target.

use futures::{StreamExt, stream::BoxStream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::{Store, StoreError, decode, encode};
use crate::{
    consul::Operation,
    model::{Progress, Record, State},
};

/// How many ended rollouts of a target are kept.
const HISTORY: usize = 20;
/// In Base64 this stays below Consul's limit of 512 KB for a transaction.
const LARGEST: usize = 360_000;
/// A slash in a job's ID must not make its keys another job's.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct TargetKeys {
    pub(super) store: Store,
    pub name: String,
}

impl Store {
    pub fn keys(&self, key: &[String]) -> TargetKeys {
        let segments: Vec<String> =
            key.iter().map(|part| utf8_percent_encode(part, ESCAPED).to_string()).collect();
        TargetKeys { store: self.clone(), name: segments.join("/") }
    }

    /// Every account of one kind, of every target, with an error for each that cannot be read.
    pub async fn accounts(&self, kind: &str) -> Result<Vec<Result<Progress, StoreError>>, StoreError> {
        Ok(self.consul.pairs(&format!("{}/{kind}/", self.prefix)).await?.iter().map(decode).collect())
    }

    /// The keys of every target's history, newest first. Each ends with its rollout's ID.
    pub async fn history_keys(&self) -> Result<Vec<String>, StoreError> {
        let mut keys = self.consul.keys(&format!("{}/history/", self.prefix)).await?;
        keys.sort_by(|a, b| b.rsplit('/').next().cmp(&a.rsplit('/').next()));
        Ok(keys)
    }

    /// Every target's latest account that can be read.
    pub fn watch_accounts(&self) -> BoxStream<'static, Result<Vec<Progress>, StoreError>> {
        let watch = self.consul.watch_pairs(&format!("{}/progress/", self.prefix));
        watch.map(|reply| Ok(reply?.iter().flat_map(decode).collect())).boxed()
    }

    pub async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.consul.pair(key).await?.as_ref().map(decode).transpose()
    }
}

impl TargetKeys {
    pub(super) fn key(&self, kind: &str) -> String {
        format!("{}/{kind}/{}", self.store.prefix, self.name)
    }

    /// The lock, the knock and the overrides are neighbours, so that one watch follows all three.
    pub(super) fn control_key(&self, leaf: &str) -> String {
        format!("{}/{leaf}", self.key("control"))
    }

    pub async fn record(&self) -> Result<Option<Record>, StoreError> {
        self.store.read(&self.key("record")).await
    }

    /// The account of the latest rollout.
    pub async fn account(&self) -> Result<Option<Progress>, StoreError> {
        self.store.read(&self.key("progress")).await
    }

    pub fn watch_account(&self) -> BoxStream<'static, Result<Option<Progress>, StoreError>> {
        let key = self.key("progress");
        let watch = self.store.consul.watch_pairs(&key);
        watch.map(move |reply| reply?.iter().find(|pair| pair.key == key).map(decode).transpose()).boxed()
    }

    pub async fn history(&self) -> Result<Vec<Result<Progress, StoreError>>, StoreError> {
        // The read of a prefix would come back empty for lack of rights.
        self.store.consul.pair(&self.key("history")).await?;
        self.store.accounts(&format!("history/{}", self.name)).await
    }

    /// Each write goes through only while `session`, if given, holds the lock.
    pub async fn save_record(&self, record: &Record, session: Option<&str>) -> Result<(), StoreError> {
        let set = Operation::new("set", &self.key("record")).value(&encode(record));
        self.write(vec![set], session).await
    }

    /// The account is encoded at once, so that no copy of it waits for a connection.
    pub fn save_account<'a>(
        &'a self,
        account: &Progress,
        session: Option<&'a str>,
    ) -> impl Future<Output = Result<(), StoreError>> + use<'a> {
        self.write(vec![Operation::new("set", &self.key("progress")).value(&account.stored())], session)
    }

    /// Adds an ended rollout to the history, and drops the oldest beyond its bound.
    pub async fn archive(&self, account: &Progress, session: Option<&str>) -> Result<(), StoreError> {
        let folder = self.key("history") + "/";
        let id = utf8_percent_encode(&account.rollout, ESCAPED);
        let key = format!("{folder}{}-{id}", account.started_at.strftime("%Y%m%dT%H%M%S%.3fZ"));
        let stored = self.store.consul.pairs(&folder).await?;
        if let Some(same) = stored.iter().find(|pair| pair.key == key) {
            decode::<Progress>(same)?;
        }
        let others = stored.iter().rev().filter(|pair| pair.key != key && decode::<Progress>(pair).is_ok());
        let drops = others.skip(HISTORY - 1).take(HISTORY).map(|pair| Operation::new("delete", &pair.key));
        let steps = drops.chain([Operation::new("set", &key).value(&account.stored())]).collect();
        self.write(steps, session).await
    }

    pub async fn save_report(&self, report: &impl Serialize, session: &str) -> Result<(), StoreError> {
        // A report in an unknown format is a later release's, and stays.
        self.report::<IgnoredAny>().await?;
        self.write(vec![Operation::new("set", &self.key("report")).value(&encode(report))], Some(session))
            .await
    }

    pub async fn report<T: DeserializeOwned>(&self) -> Result<Option<T>, StoreError> {
        self.store.read(&self.key("report")).await
    }

    pub async fn prove_locked(&self, session: &str) -> Result<(), StoreError> {
        self.write(Vec::new(), Some(session)).await
    }

    pub(super) async fn write(
        &self,
        mut steps: Vec<Operation>,
        session: Option<&str>,
    ) -> Result<(), StoreError> {
        let fence =
            |session: &str| Operation::new("check-session", &self.control_key("lock")).session(session);
        steps.splice(..0, session.map(fence));
        self.store.consul.transact(steps).await?.map_err(|_| StoreError::LockLost)
    }
}

impl Progress {
    /// A very large rollout keeps as many instances as fit, those in trouble first.
    pub(super) fn stored(&self) -> Value {
        let (mut fitted, mut value) = (None, encode(self));
        while value.to_string().len() > LARGEST {
            let account: &mut Self = fitted.get_or_insert_with(|| self.clone());
            if account.instances.is_empty() && account.overrides.is_empty() {
                break;
            }
            account.instances.sort_by_key(|instance| instance.state == State::Approved);
            account.instances.truncate(account.instances.len() * 3 / 4);
            if account.instances.is_empty() {
                account.overrides.truncate(account.overrides.len() / 2);
            }
            value = encode(account);
        }
        value
    }
}

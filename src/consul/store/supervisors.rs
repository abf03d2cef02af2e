//! The supervisors that run, each with the targets that it covers.

use super::{Store, decode, encode};
use crate::{
    consul::Operation,
    model::{Selection, StoreError},
};

const FOLDER: &str = "supervisor";

impl Store {
    /// The key lasts as long as the session. Returns its name among the marks of the control watch.
    pub async fn announce_supervisor(&self, selection: &Selection) -> Result<String, StoreError> {
        let session = self.session.id().await?;
        let keys = self.keys(&[FOLDER.into(), session.clone()]);
        let step = Operation::new("lock", &keys.control_key("selection")).value(&encode(selection));
        keys.write(vec![step.session(&session)], None).await.map(|()| keys.name)
    }

    /// Those of a later release that cannot be read are left out.
    pub async fn supervisors(&self) -> Result<Vec<Selection>, StoreError> {
        let folder = self.keys(&[FOLDER.into()]).control_key("");
        // The read of a prefix would come back empty for lack of rights.
        let (_, pairs) = tokio::try_join!(self.consul.pair(&folder), self.consul.pairs(&folder))?;
        Ok(pairs.iter().filter(|pair| pair.session.is_some()).flat_map(decode).collect())
    }
}

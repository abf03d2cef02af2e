//! The supervisors that run, each with the targets that it covers.

use super::{Store, decode, encode};
use crate::{
    consul::Operation,
    model::{Selection, StoreError},
};

const FOLDER: &str = "supervisor";

impl Store {
    /// Stores which targets this supervisor covers, in a key that lasts as long as the session. Returns the name under
    /// which the key appears in the control watch's `Marks`.
    pub async fn announce_supervisor(&self, selection: &Selection) -> Result<String, StoreError> {
        let session = self.session.id().await?;
        let keys = self.keys(&[FOLDER.into(), session.clone()]);
        let step = Operation::new("lock", &keys.control_key("selection")).value(&encode(selection));
        keys.write(vec![step.session(&session)], None).await.map(|()| keys.name)
    }

    /// The selection of each running supervisor. One that cannot be decoded, such as a later release's, is left out.
    pub async fn supervisors(&self) -> Result<Vec<Selection>, StoreError> {
        let folder = self.keys(&[FOLDER.into()]).control_key("");
        // The single read fails if the token lacks rights, whereas the read of the prefix would just come back empty.
        let (_, pairs) = tokio::try_join!(self.consul.pair(&folder), self.consul.pairs(&folder))?;
        Ok(pairs.iter().filter(|pair| pair.session.is_some()).flat_map(decode).collect())
    }
}

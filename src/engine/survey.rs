//! The reads behind `doctor`'s check of an analysis.

use super::{
    Gatekeeper,
    watches::{Attachment, read_once},
};
use crate::{
    analysis::{HISTORY, Survey},
    lifecycle::survey_running,
    model::{Analysis, Error, Instances, MetricQuery, Observation, Policy, Readings, Result},
    platform::Looked,
};

impl Gatekeeper {
    /// Without a target that runs, it only tries the queries.
    pub async fn survey(
        &self,
        analysis: &Analysis,
        policy: &Policy,
        looked: Option<Looked>,
    ) -> Result<Survey> {
        let (groups, seen) = match looked.filter(|(state, _)| state.not_running.is_none()) {
            Some((state, target)) => (
                state.current().map(|current| current.groups.clone()).unwrap_or_default(),
                read_once(&Attachment::new(target, Instances::Running), &self.store.consul, Some(policy))
                    .await,
            ),
            None => (Vec::new(), Observation::default()),
        };
        survey_running(analysis, policy, &groups, &seen, &self.measure(analysis.queries(HISTORY)).await?)
    }

    pub(super) fn measure(
        &self,
        queries: Vec<MetricQuery>,
    ) -> impl Future<Output = Result<Readings>> + use<> {
        let prometheus = self.prometheus.clone();
        async move { prometheus.ok_or_else(Error::lacks_prometheus)?.read(&queries).await }
    }
}

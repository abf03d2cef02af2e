//! The reads behind `doctor`'s check of an analysis.

use super::{
    Gatekeeper,
    watches::{Attachment, read_once},
};
use crate::{
    analysis::{HISTORY, Survey},
    lifecycle::survey_running,
    model::{Analysis, Error, Instances, MetricQuery, Policy, Readings, Result},
    platform::Looked,
};

impl Gatekeeper {
    /// Surveys how the analysis would judge the target as it runs now. If no target is running, it only tries the
    /// queries.
    pub async fn survey(
        &self,
        analysis: &Analysis,
        policy: &Policy,
        looked: Option<Looked>,
    ) -> Result<Survey> {
        let (state, record, seen) = match looked.filter(|(state, _)| state.not_running.is_none()) {
            Some((state, target)) => {
                let running = Attachment::new(target, Instances::Running);
                let seen = read_once(&running, &self.store.consul, Some(policy)).await;
                // A record that cannot be read is ignored here, because another check of `doctor` reports it.
                let record = self.store.keys(&state.name.key).record().await.ok().flatten();
                (state, record.unwrap_or_default(), seen)
            }
            None => Default::default(),
        };
        let groups = state.current().map_or(&[][..], |current| &current.groups);
        let readings = self.measure(analysis.queries(HISTORY)).await?;
        survey_running(analysis, policy, groups, (&state, &record), &seen, &readings)
    }

    pub(super) fn measure(
        &self,
        queries: Vec<MetricQuery>,
    ) -> impl Future<Output = Result<Readings>> + use<> {
        let prometheus = self.prometheus.clone();
        async move { prometheus.ok_or_else(Error::lacks_prometheus)?.read(&queries).await }
    }
}

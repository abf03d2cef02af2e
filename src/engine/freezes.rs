//! Making, lifting and listing freezes.

use jiff::Timestamp;

use super::Gatekeeper;
use crate::{
    lifecycle::lifted_by,
    model::{Freeze, FreezeScope, Outcome, Result, StoreError, Summary, prose},
};

impl Gatekeeper {
    /// The freezes that are in force now.
    pub async fn freezes(&self) -> Result<Vec<Freeze>, StoreError> {
        let (mut all, now) = (self.store.freezes().await?, Timestamp::now());
        all.retain(|freeze| freeze.is_in_force(now));
        Ok(all)
    }

    /// Stores a freeze, which replaces any earlier freeze of the same targets.
    pub async fn freeze(&self, freeze: Freeze) -> Result<Summary> {
        let clean = |text: &str| prose(text, &self.secrets);
        let freeze = Freeze { by: clean(&freeze.by), reason: clean(&freeze.reason), ..freeze };
        let earlier =
            self.freezes().await?.into_iter().find(|other| other.scope.pattern == freeze.scope.pattern);
        self.store.save_freeze(&freeze).await?;
        let replaced =
            earlier.map(|earlier| format!(" (this replaces: {})", earlier.state())).unwrap_or_default();
        Ok(Summary::new(Outcome::Succeeded, format!("{freeze}{replaced}")).hint(format!(
            "rollouts that are under way go on, unless they are paused; {}; to lift it, run: {}",
            not_stopped_by(&freeze.scope),
            freeze.scope.unfreeze()
        )))
    }

    pub async fn unfreeze(&self, scope: &FreezeScope) -> Result<Summary> {
        let stored = self.store.freezes().await?;
        let now = Timestamp::now();
        let (in_force, ended): (Vec<Freeze>, Vec<Freeze>) =
            stored.into_iter().partition(|it| it.is_in_force(now));
        let (lifted, left) = lifted_by(scope, &in_force)?;
        for freeze in lifted.iter().copied().chain(ended.iter().filter(|it| scope.covers(&it.scope.pattern)))
        {
            self.store.delete_freeze(freeze).await?;
        }
        let told: Vec<String> = lifted.iter().map(|it| format!("{}, {}", it.scope, it.state())).collect();
        let summary = match told.is_empty() {
            true => Summary::new(Outcome::Unchanged, format!("there is no freeze of {scope}")),
            false => {
                Summary::new(Outcome::Succeeded, format!("lifted the freeze of {}", told.join("; and of ")))
            }
        };
        let hint = left.first().map(|other| {
            format!(
                "another freeze still applies: {other}; to lift that one, run: {}",
                other.scope.unfreeze()
            )
        });
        Ok(Summary { hint, ..summary })
    }
}

/// A freeze binds only sluicegate, so this names the platform's own commands that get past it.
fn not_stopped_by(scope: &FreezeScope) -> &'static str {
    match scope.pattern[0].as_str() {
        "nomad" => {
            "the freeze does not stop a plain `nomad job run`, which replaces every instance unless a supervisor adopts the job or the job says health_check = \"manual\""
        }
        "k8s" => {
            "the freeze does not stop `kubectl apply`, and holds its rollout only if sluicegate gates the workload"
        }
        "swarm" => "the freeze does not stop `docker service update`",
        _ => {
            "the freeze does not stop a plain `nomad job run`, `kubectl apply` or `docker service update` of a target that no supervisor adopts or gates"
        }
    }
}

//! What a held update must remember.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    compare::is_alike,
    service::{HOLD, Spec, is_same_template},
    standing::Standing,
};

const FORMAT: u64 = 2;

/// The data of a hold. It is stored, so fields are only ever added. Format 1 lacks `submitted` and `trial`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    format: u64,
    pub version: u64,
    /// The digest of the image or spec that was asked for, by which a repeated run is recognized.
    pub source: String,
    /// The new spec's own `UpdateConfig`.
    pub update: Value,
    /// The new spec as it was submitted, without sluicegate's labels and update settings.
    #[serde(default)]
    pub submitted: Option<Spec>,
    /// The spec that a revert goes back to.
    pub stable: Spec,
    pub stable_version: u64,
    /// New tasks start before the old ones stop, in a revert too.
    #[serde(default)]
    pub surges: bool,
    #[serde(default)]
    pub trial: Option<Trial>,
}

/// A trial, in which the new version runs in a service of its own before the real service is updated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// The ID of the trial's service.
    pub service: String,
    /// The real service's own spec when the trial began, and the hold that it had then.
    pub over: Spec,
    pub over_hold: Option<String>,
    /// The batch size of the real service's update, which follows the trial.
    pub batch_size: usize,
}

impl Saved {
    pub fn new(over: &Standing, new: &Spec, source: String, surges: bool) -> Self {
        let version = over.number();
        // If an earlier update is still held, its version never finished, so a revert goes to that update's stable
        // spec.
        let (stable, stable_version) = match &over.hold {
            Some(hold) => (hold.saved.reverted(&over.service.spec), hold.saved.stable_version),
            None => (over.own.clone(), version),
        };
        Self {
            format: FORMAT,
            version,
            source,
            update: new.0["UpdateConfig"].clone(),
            submitted: Some(new.clone()),
            stable,
            stable_version,
            surges,
            trial: None,
        }
    }

    pub fn read(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok().filter(|saved: &Self| (1..=FORMAT).contains(&saved.format))
    }

    /// The held spec with its own update settings restored, and without sluicegate's labels.
    pub fn released(&self, held: &Spec) -> Spec {
        let mut spec = held.without_our_labels();
        spec.0["UpdateConfig"] = self.update.clone();
        if let Some(submitted) = &self.submitted {
            spec.0["RollbackConfig"] = submitted.0["RollbackConfig"].clone();
        }
        spec
    }

    /// The stable spec, with whatever someone has changed since the submission, such as the count.
    pub fn reverted(&self, held: &Spec) -> Spec {
        let now = self.released(held);
        let mut submitted = self.submitted.clone().unwrap_or_else(|| now.clone());
        if self.submitted.is_none() {
            // Format 1 does not show who changed the mode or labels. The current ones are kept, since keeping a count
            // is safer.
            ["Mode", "Labels"].into_iter().for_each(|part| submitted.0[part] = self.stable.0[part].clone());
        }
        self.stable.with_changes(&submitted, &now)
    }
}

impl Trial {
    /// Whether the real service still has the template, placement included, and the hold that it had when the trial began.
    pub fn is_over(&self, stored: &Spec) -> bool {
        is_alike(self.over.template(), stored.template())
            && is_same_template(self.over.template(), stored.template())
            && self.over_hold.as_deref() == stored.label(HOLD)
    }
}

#[test]
fn a_hold_in_format_1_is_released_and_reverted_and_a_later_format_is_not_read() {
    use serde_json::json;
    let spec = |image: &str, count: u64| {
        let (template, mode) =
            (json!({"ContainerSpec": {"Image": image}}), json!({"Replicated": {"Replicas": count}}));
        let own = json!({"Parallelism": 2});
        Spec(
            json!({"Labels": {}, "TaskTemplate": template, "Mode": mode, "UpdateConfig": own, "RollbackConfig": own}),
        )
    };
    let mut stored = json!({"format": 1, "version": 9, "source": "x", "update": {"Parallelism": 2}, "stable": spec("web:1", 3), "stable_version": 9});
    let saved = Saved::read(stored.to_string().as_bytes()).unwrap();
    let mut held = spec("web:2", 6).held("sluicegate-1", 1, false);
    held.0["RollbackConfig"] = json!({"Parallelism": 2});
    assert_eq!((saved.released(&held), saved.reverted(&held)), (spec("web:2", 6), spec("web:1", 6)));
    stored["format"] = json!(FORMAT + 1);
    assert!(Saved::read(stored.to_string().as_bytes()).is_none());
}

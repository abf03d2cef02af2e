//! Sets a group's count within the bounds of its `scaling` block, since Nomad refuses a job whose count is outside
//! them.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::spec::{Group, Job, Scaling, groups_mut};

/// What is changed if the wanted count is outside the bounds of the `scaling` block.
#[derive(Clone, Copy)]
pub enum GivesWay {
    Count,
    Bounds,
}

impl Job {
    /// Gives each group in `counts` that count, or the nearest that its `scaling` block allows.
    pub fn with_counts(mut self, counts: &BTreeMap<String, usize>) -> Self {
        for (group, raw) in self.spec.task_groups.iter_mut().zip(groups_mut(&mut self.raw)) {
            if let Some(count) = counts.get(&group.name) {
                set_count(group, raw, *count, GivesWay::Count);
            }
        }
        self
    }
}

/// Sets the count in both the typed and the raw group. Returns a warning if the count or a bound had to be changed.
pub fn set_count(
    group: &mut Group,
    raw: &mut Map<String, Value>,
    wanted: usize,
    gives_way: GivesWay,
) -> Option<String> {
    let Scaling { min, max } = group.scaling.unwrap_or_default();
    let (below, above) = (min.filter(|min| wanted < *min), max.filter(|max| wanted > *max));
    let broken = below.map(|min| ("Min", min)).or(above.map(|max| ("Max", max)));
    let (mut count, mut warning) = (wanted, None);
    if let Some((field, bound)) = broken {
        let (name, word) = (&group.name, field.to_lowercase());
        warning = Some(match gives_way {
            GivesWay::Count => {
                count = bound;
                format!(
                    "group \"{name}\" gets a count of {bound} instead of its current {wanted}, because the {word} of its scaling block is {bound}"
                )
            }
            GivesWay::Bounds => {
                raw["Scaling"][field] = json!(wanted);
                group.scaling =
                    Some(Scaling { min: below.map(|_| wanted).or(min), max: above.map(|_| wanted).or(max) });
                format!(
                    "group \"{name}\" gets a count of {wanted}, so the {word} of its scaling block is changed from {bound} to {wanted}"
                )
            }
        });
    }
    group.count = Some(count);
    raw.insert("Count".into(), json!(count));
    warning
}

#[test]
fn either_the_count_or_the_bound_that_it_breaks_gives_way() {
    let set = |count, gives_way| {
        let mut raw = json!({"Count": 3, "Scaling": {"Min": 2, "Max": 4}});
        let mut group: Group = serde_json::from_value(raw.clone()).unwrap();
        let is_told = set_count(&mut group, raw.as_object_mut().unwrap(), count, gives_way).is_some();
        let (scaling, stored) = (group.scaling.unwrap(), &raw["Scaling"]);
        let read = json!([group.count, scaling.min, scaling.max]);
        assert_eq!(read, json!([raw["Count"], stored["Min"], stored["Max"]]));
        (read, is_told)
    };
    assert_eq!(set(4, GivesWay::Count), (json!([4, 2, 4]), false));
    assert_eq!(set(2, GivesWay::Bounds), (json!([2, 2, 4]), false));
    assert_eq!(set(9, GivesWay::Count), (json!([4, 2, 4]), true));
    assert_eq!(set(1, GivesWay::Count), (json!([2, 2, 4]), true));
    assert_eq!(set(9, GivesWay::Bounds), (json!([9, 2, 9]), true));
    assert_eq!(set(0, GivesWay::Bounds), (json!([0, 0, 4]), true));
}

//! How far a group is from the spread that it wants, and which instances to move for that.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Instance, InstanceId, Spread};

/// In a job, it stands for the zones that have no target of their own.
const OTHERS: &str = "*";

/// Of one group, by zone.
#[derive(Clone, Debug)]
pub struct Balance(BTreeMap<String, Zone>);

#[derive(Clone, Debug, Default)]
struct Zone {
    /// The next to leave comes last.
    instances: Vec<InstanceId>,
    count: usize,
    /// In hundredths of an instance.
    target: usize,
}

impl Balance {
    /// `open` are the zones that have an eligible node. An instance whose node lacks the attribute is left out.
    pub fn of(spread: &Spread, open: &BTreeSet<String>, mut live: Vec<&Instance>) -> Self {
        let key = |zone: &str| {
            if spread.targets.is_empty() || spread.targets.contains_key(zone) { zone } else { OTHERS }
                .to_owned()
        };
        let mut zones: BTreeMap<String, Zone> =
            open.iter().map(|zone| (key(zone), Zone::default())).collect();
        live.sort_by_key(|instance| instance.number);
        for instance in live {
            if let Some(zone) = instance.node_attributes.as_ref().and_then(|node| node.get(&spread.attribute))
            {
                let zone = zones.entry(key(zone)).or_default();
                zone.instances.push(instance.id.clone());
                zone.count += 1;
            }
        }
        let listed = spread.targets.iter().filter(|(zone, _)| *zone != OTHERS).map(|(_, percent)| percent);
        let rest = 100_usize.saturating_sub(listed.sum());
        let share = |zone: &String| match spread.targets.get(zone) {
            _ if spread.targets.is_empty() => 1,
            percent => percent.copied().unwrap_or(rest),
        };
        // The share of a zone that has no node goes to the others.
        let (whole, total): (usize, usize) =
            (zones.keys().map(share).sum(), zones.values().map(|it| it.count).sum());
        for (name, zone) in &mut zones {
            zone.target = (100 * total * share(name)).checked_div(whole).unwrap_or(100 * zone.count);
        }
        Self(zones)
    }

    /// It falls with every move that helps.
    pub fn unevenness(&self) -> usize {
        self.0.values().map(|zone| (100 * zone.count).abs_diff(zone.target)).sum()
    }

    /// As few as bring every zone within one instance of its target, in their order, with the balance after them.
    pub fn moves(&self) -> (Vec<InstanceId>, Self) {
        let (mut moved, mut after) = (Vec::new(), self.clone());
        let excess = |zone: &Zone| (100 * zone.count).cast_signed() - zone.target.cast_signed();
        while after.0.values().any(|zone| excess(zone).abs() >= 100) {
            let fullest = after.0.values_mut().max_by_key(|zone| excess(zone));
            let Some(id) = fullest.and_then(|zone| zone.instances.pop().inspect(|_| zone.count -= 1)) else {
                break;
            };
            after.0.values_mut().min_by_key(|zone| excess(zone)).into_iter().for_each(|zone| zone.count += 1);
            moved.push(id);
        }
        (moved, after)
    }

    /// As in "2 in dc1, 0 in dc2".
    pub fn in_words(&self) -> String {
        let part = |(name, zone): (&String, &Zone)| match name.as_str() {
            OTHERS => format!("{} elsewhere", zone.count),
            name => format!("{} in {name}", zone.count),
        };
        Vec::from_iter(self.0.iter().map(part)).join(", ")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::NodeAttributes;

    #[derive(Debug)]
    struct In(String);

    impl NodeAttributes for In {
        fn get(&self, _: &str) -> Option<&str> {
            Some(&self.0)
        }
    }

    /// Each letter is a zone. Returns the numbers of the instances that move, and where all are afterwards.
    fn moves(placed: &str, open: &str, targets: &[(&str, usize)]) -> (String, String) {
        let instance = |(number, zone): (u32, char)| Instance {
            id: InstanceId(number.to_string().into()),
            number,
            node_attributes: Some(Arc::new(In(zone.into()))),
            ..Instance::default()
        };
        let all = Vec::from_iter((0..).zip(placed.chars()).map(instance));
        let targets = targets.iter().map(|(zone, percent)| (zone.to_string(), *percent)).collect();
        let (spread, open) =
            (Spread { targets, ..Spread::default() }, open.chars().map(String::from).collect());
        let (moved, after) = Balance::of(&spread, &open, all.iter().collect()).moves();
        (moved.iter().map(InstanceId::short).collect(), after.in_words())
    }

    #[test]
    fn as_few_move_as_bring_every_zone_within_one_of_its_target() {
        assert_eq!(moves("aab", "abc", &[]), ("1".into(), "1 in a, 1 in b, 1 in c".into()));
        assert_eq!(moves("aaaaaa", "abc", &[]), ("5432".into(), "2 in a, 2 in b, 2 in c".into()));
        for even in ["aabc", "ab", "a", ""] {
            assert_eq!(moves(even, "abc", &[]).0, "", "{even}");
        }
        assert_eq!(moves("abbc", "abc", &[("a", 75)]), ("32".into(), "1 elsewhere, 3 in a".into()));
        assert_eq!(moves("aabb", "ab", &[("a", 25), ("b", 25), ("gone", 50)]).0, "");
    }
}

//! The join, the ledger and the plan together, against seeded stories with an oracle of their own.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};

use super::{Class, Rules, join::join, ledger::Ledger, mismatch::Remedy};
use crate::model::{Agent, Census, Check, CheckStatus, Entry, Host, Inventory, Life, Member, Presence};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
enum Change {
    /// An instance starts on this node (node 2 is another cluster's). With `true`, a narrow token cannot see it.
    Start(usize, bool),
    /// An instance stops, and its entry stays behind.
    Stop(usize),
    Collect,
    /// The platform loses a node whose instances go on serving, or finds it again.
    Partition(usize, bool),
    /// Only its Consul agent is dead.
    AgentDown(usize, bool),
    MachineDies(usize),
    NarrowToken(bool),
}

/// What happens before the catalog is read, what happens between that and the platform's read, and whether it fails.
type Look = (Vec<Change>, Vec<Change>, bool);

#[derive(Clone, Copy, Default)]
struct Instance {
    node: usize,
    is_hidden: bool,
    is_running: bool,
    is_reported_ended: bool,
    is_collected: bool,
}

#[derive(Default)]
struct World {
    instances: Vec<Instance>,
    is_partitioned: [bool; 3],
    is_agent_down: [bool; 3],
    is_dead: [bool; 3],
    is_narrow: bool,
}

impl World {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Start(node, is_hidden) if !self.is_dead[node] => {
                self.instances.push(Instance { node, is_hidden, is_running: true, ..Instance::default() })
            }
            Change::Stop(number) if number < self.instances.len() => {
                (self.instances[number].is_running, self.instances[number].is_reported_ended) = (false, true)
            }
            Change::Collect => self.instances.iter_mut().for_each(|instance| {
                instance.is_collected |= instance.is_reported_ended || self.is_partitioned[instance.node]
            }),
            // Cut off from both at once, a node cannot be told from a dead one, and serves nobody.
            Change::Partition(node, is_so) if !self.is_agent_down[node] => {
                self.is_partitioned[node] = is_so;
                // A node that is back stops what the platform has forgotten.
                self.instances
                    .iter_mut()
                    .filter(|i| !is_so && i.node == node && i.is_collected)
                    .for_each(|i| i.is_running = false);
            }
            Change::AgentDown(node, is_so) if !self.is_partitioned[node] => self.is_agent_down[node] = is_so,
            Change::MachineDies(node) => {
                self.is_dead[node] = true;
                self.instances
                    .iter_mut()
                    .filter(|instance| instance.node == node)
                    .for_each(|instance| instance.is_running = false);
            }
            Change::NarrowToken(is_so) => self.is_narrow = is_so,
            _ => {}
        }
    }

    fn census(&self) -> Census {
        let entry = |(number, instance): (usize, &Instance)| Entry {
            id: number.to_string(),
            name: "web".into(),
            node: format!("n{}", instance.node),
            ..Entry::default()
        };
        let agent = |node: usize| {
            let presence = if self.is_dead[node] || self.is_agent_down[node] {
                Presence::Failed
            } else {
                Presence::Alive
            };
            (format!("n{node}"), Agent { address: String::new(), presence, is_server: false })
        };
        Census {
            entries: Arc::new(self.instances.iter().enumerate().map(entry).collect()),
            agents: (0..3).map(agent).collect::<BTreeMap<_, _>>(),
            ..Census::default()
        }
    }

    fn inventory(&self) -> Inventory {
        let is_down = |node: usize| self.is_dead[node] || self.is_partitioned[node];
        let listed = self
            .instances
            .iter()
            .enumerate()
            .filter(|(_, i)| i.node < 2 && !i.is_collected && !(i.is_hidden && self.is_narrow));
        let members = listed.map(|(number, instance)| Member {
            aliases: vec![number.to_string()],
            target: "web".into(),
            host: format!("n{}", instance.node),
            life: match (instance.is_reported_ended, is_down(instance.node)) {
                (true, _) => Life::Ended("complete".into()),
                (false, true) => Life::Lost("lost".into()),
                (false, false) => Life::Live,
            },
            since: None,
            services: Vec::new(),
            is_guess: false,
        });
        let host = |node: usize| Host {
            id: format!("n{node}"),
            consul_nodes: vec![format!("n{node}")],
            is_down: is_down(node),
            ..Host::default()
        };
        Inventory {
            platform: "test",
            members: members.collect(),
            hosts: (0..2).map(host).collect(),
            doubt: self.is_narrow.then(|| "narrow".into()),
            claim: |entry| Some(entry.id.clone()),
        }
    }
}

fn rules() -> Rules {
    Rules {
        fix: true,
        remove_nodes: true,
        confirmations: 2,
        interval: SECOND,
        max_removals: Some(usize::MAX),
        ..Rules::default()
    }
}

fn looks() -> impl Strategy<Value = Vec<Look>> {
    let change = prop_oneof![
        4 => (0..3usize, any::<bool>()).prop_map(|(node, is_hidden)| Change::Start(node, is_hidden)),
        2 => (0..12usize).prop_map(Change::Stop),
        1 => Just(Change::Collect),
        3 => (0..3usize, any::<bool>()).prop_map(|(node, is_so)| Change::Partition(node, is_so)),
        3 => (0..3usize, any::<bool>()).prop_map(|(node, is_so)| Change::AgentDown(node, is_so)),
        1 => (0..3usize).prop_map(Change::MachineDies),
        1 => any::<bool>().prop_map(Change::NarrowToken),
    ];
    let changes = |most| prop::collection::vec(change.clone(), 0..most);
    prop::collection::vec((changes(3), changes(2), prop::bool::weighted(0.15)), 1..30)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_live_instances_entry_is_never_removed_and_a_stopped_ones_is_in_the_end(looks in looks()) {
        let (mut world, mut ledger, rules) = (World::default(), Ledger::default(), rules());
        let calm = (vec![Change::NarrowToken(false), Change::Partition(0, false), Change::Partition(1, false)], Vec::new(), false);
        let (mut removed, mut good_looks) = (Vec::new(), 0);
        for (time, (before, between, fails)) in (0..).zip(looks.into_iter().chain([calm.clone(), calm.clone(), calm])) {
            before.into_iter().for_each(|change| world.apply(change));
            let census = world.census();
            between.into_iter().for_each(|change| world.apply(change));
            if fails {
                (good_looks, removed) = (0, Vec::new());
                ledger.interrupt();
                continue;
            }
            good_looks += 1;
            let joined = join(&census, &[world.inventory()]);
            let cases = ledger.record(joined.mismatches, &rules, (SECOND * time, Timestamp::UNIX_EPOCH));
            removed.clear();
            for case in rules.plan(&cases, joined.ours).unwrap() {
                prop_assert!(good_looks > rules.confirmations);
                if let Remedy::RemoveHost(_, host) = &case.mismatch.remedy {
                    prop_assert!(world.is_dead[host.id[1..].parse::<usize>().unwrap()]);
                    continue;
                }
                let number: usize = case.mismatch.entry.as_ref().unwrap().id.parse().unwrap();
                prop_assert!(!world.instances[number].is_running && world.instances[number].node < 2, "{case:?}");
                removed.push(number);
            }
        }
        removed.sort_unstable();
        let stale = (0..world.instances.len()).filter(|number| !world.instances[*number].is_running && world.instances[*number].node < 2);
        prop_assert_eq!(removed, stale.collect::<Vec<usize>>());
    }
}

fn orphans(count: usize) -> World {
    let mut world = World::default();
    (0..count)
        .flat_map(|number| [Change::Start(0, false), Change::Stop(number)])
        .for_each(|change| world.apply(change));
    world
}

#[test]
fn looks_count_only_after_the_grace_period_and_an_interval_apart_and_reappearing_resets_them() {
    let (world, mut ledger) = (orphans(1), Ledger::default());
    let rules = Rules { orphan_after: 5 * SECOND, interval: 10 * SECOND, ..rules() };
    let mut look = |world: &World, time: u32| {
        let cases = ledger.record(
            join(&world.census(), &[world.inventory()]).mismatches,
            &rules,
            (SECOND * time, Timestamp::UNIX_EPOCH),
        );
        cases.first().map(|case| (case.is_finding, case.is_confirmed))
    };
    assert_eq!(look(&world, 0), Some((false, false)));
    for time in [1, 5, 6, 15, 16, 24] {
        assert_eq!(look(&world, time), Some((true, false)), "at {time}");
    }
    assert_eq!(look(&world, 25), Some((true, true)));
    assert_eq!([look(&World::default(), 35), look(&world, 45)], [None, Some((false, false))]);
}

#[test]
fn the_limit_is_the_larger_of_10_and_a_tenth() {
    let (world, rules) = (orphans(11), Rules { max_removals: None, ..rules() });
    let cases = Ledger::default().record(
        join(&world.census(), &[world.inventory()]).mismatches,
        &rules,
        (SECOND, Timestamp::UNIX_EPOCH),
    );
    assert!(rules.plan(&cases, 109).unwrap_err().contains("11 removals are more than the limit of 10"));
    assert!(rules.plan(&cases, 110).is_ok());
}

#[test]
fn a_machine_that_joined_again_under_a_new_id_is_not_dead_and_a_server_is_never_removed() {
    let mut world = World::default();
    [Change::Start(0, false), Change::MachineDies(0), Change::MachineDies(1)]
        .into_iter()
        .for_each(|change| world.apply(change));
    let mut inventory = world.inventory();
    inventory.hosts[1].is_server = true;
    inventory.hosts.insert(0, Host { id: "new".into(), is_down: false, ..inventory.hosts[0].clone() });
    let mismatches = join(&world.census(), &[inventory]).mismatches;
    assert!(
        matches!(&mismatches[..], [only] if only.class == Class::NodeDown && matches!(only.remedy, Remedy::None)),
        "{mismatches:?}"
    );
}

#[test]
fn the_last_passing_entry_is_protected_from_a_warning_one_taking_its_place() {
    let entry = |status| Entry { checks: vec![Check { status, ..Check::default() }], ..Entry::default() };
    let [passing, warning, critical] =
        [CheckStatus::Passing, CheckStatus::Warning, CheckStatus::Critical].map(entry);
    assert!(rules().protects(&passing, [&warning, &critical].into_iter()));
    assert!(!rules().protects(&passing, [&passing].into_iter()));
    assert!(!rules().protects(&critical, [].into_iter()));
}

//! Compares three views: the catalog, Consul's list of agents, and what the platforms run.
//!
//! The catalog must have been read before the platforms. Only then is it certain that an entry's instance has ceased to
//! exist if no platform lists it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::mismatch::{Class, Mismatch, Remedy};
use crate::model::{Agent, Census, Entry, Host, InstanceId, Inventory, Life, Member, Presence};

/// One platform's inventory, indexed.
struct Side<'a> {
    inventory: &'a Inventory,
    census: &'a Census,
    members: HashMap<&'a str, &'a Member>,
    /// The hosts, by Consul node. A machine that has joined again under a new ID appears once, in its current state.
    hosts: BTreeMap<&'a str, &'a Host>,
}

pub struct Joined {
    pub mismatches: Vec<Mismatch>,
    /// How many entries provably belong to the audited platforms.
    pub ours: usize,
}

pub fn join(census: &Census, inventories: &[Inventory]) -> Joined {
    let sides: Vec<Side> = inventories.iter().map(|inventory| Side::new(inventory, census)).collect();
    let mut mismatches = Vec::new();
    let mut owned: HashMap<&str, Vec<&Entry>> = HashMap::new();
    for entry in census.entries.iter().filter(|entry| entry.name != "consul") {
        let claims = sides.iter().filter_map(|side| {
            let alias = (side.inventory.claim)(entry)?;
            Some((side.members.get(alias.as_str()).copied(), side, alias))
        });
        mismatches.extend(match claims.max_by_key(|(member, ..)| member.is_some()) {
            Some((Some(member), side, _)) => {
                owned.entry(&member.aliases[0]).or_default().push(entry);
                side.of_known(entry, member)
            }
            Some((None, side, alias)) => Some(side.of_unknown(entry, alias)),
            None => {
                Some(stranger(entry, "its service ID does not look like one that the platform registers"))
            }
        });
    }
    let strangers = mismatches.iter().filter(|mismatch| mismatch.class == Class::Stranger).count();
    for side in &sides {
        mismatches.extend(side.unregistered(&owned));
        mismatches.extend(side.of_hosts());
    }
    mismatches.sort_by_key(Mismatch::identity);
    Joined {
        mismatches,
        ours: census.entries.iter().filter(|entry| entry.name != "consul").count() - strangers,
    }
}

impl<'a> Side<'a> {
    fn new(inventory: &'a Inventory, census: &'a Census) -> Self {
        let aliases = |member: &'a Member| member.aliases.iter().map(move |alias| (alias.as_str(), member));
        // If two members have the same alias, the later one wins. They are sorted so that this is the one that may be
        // alive.
        let mut members: Vec<&Member> = inventory.members.iter().collect();
        members.sort_by_key(|member| (!matches!(member.life, Life::Ended(_)), member.life == Life::Live));
        let mut hosts: Vec<&Host> = inventory.hosts.iter().filter(|host| is_here(host, census)).collect();
        hosts.sort_by_key(|host| (!host.is_down, host.since));
        let nodes = |host: &'a Host| host.consul_nodes.iter().map(move |node| (node.as_str(), host));
        Self {
            inventory,
            census,
            members: members.into_iter().flat_map(aliases).collect(),
            hosts: hosts.into_iter().flat_map(nodes).collect(),
        }
    }

    fn presence(&self, node: &str) -> Option<Presence> {
        self.census.agents.get(node).map(|agent: &Agent| agent.presence)
    }

    fn of_known(&self, entry: &Entry, member: &Member) -> Option<Mismatch> {
        let about = |class: Class, evidence: String| Mismatch {
            instance: Some(member.aliases[0].clone()),
            ..of_entry(class, entry, evidence)
        };
        let name = describe(member);
        if let Life::Ended(how) = &member.life {
            return Some(Mismatch {
                since: member.since,
                ..about(Class::Orphan, format!("{name} is {how}"))
            });
        }
        let host = self.hosts.get(entry.node.as_str()).filter(|host| host.is_down)?;
        match (&member.life, self.presence(&entry.node)) {
            (Life::Lost(how), Some(Presence::Failed | Presence::Left)) if host.id == member.host => {
                let evidence = format!(
                    "{} and Consul both call its node dead, and {name} is {how}",
                    self.inventory.platform
                );
                // Consul does not say since when the agent is dead, and the platform's time alone must not shorten the
                // grace period.
                Some(about(Class::NodeDown, evidence))
            }
            // `of_hosts` reports this as a mismatch of the node.
            (_, Some(Presence::Alive)) => None,
            _ => Some(Mismatch {
                since: host.since,
                remedy: Remedy::None,
                next_step: "find out whether it still serves; nothing proves that it has stopped".into(),
                ..about(
                    Class::NodeDown,
                    format!(
                        "{} calls its node down, and {name} is still in the catalog",
                        self.inventory.platform
                    ),
                )
            }),
        }
    }

    fn of_unknown(&self, entry: &Entry, alias: String) -> Mismatch {
        let platform = self.inventory.platform;
        let mismatch = match &self.inventory.doubt {
            _ if !self.hosts.contains_key(entry.node.as_str()) => {
                stranger(entry, &format!("{platform} knows neither its instance nor its node"))
            }
            // The platform forgets an instance that it has lost, which may still be serving.
            _ if self.hosts[entry.node.as_str()].is_down
                && !matches!(self.presence(&entry.node), Some(Presence::Failed | Presence::Left)) =>
            {
                stranger(
                    entry,
                    &format!(
                        "{platform} has lost its node and forgotten its instance, which may still be serving"
                    ),
                )
            }
            Some(doubt) => stranger(entry, &format!("its instance was not found, but {doubt}")),
            None if self.hosts[entry.node.as_str()].is_down => {
                of_entry(Class::NodeDown, entry, format!("{platform} and Consul both call its node dead"))
            }
            None => of_entry(
                Class::Orphan,
                entry,
                format!("it is on a {platform} node, and {platform} no longer has its instance"),
            ),
        };
        Mismatch { instance: Some(alias), ..mismatch }
    }

    fn unregistered(&self, owned: &HashMap<&str, Vec<&Entry>>) -> Vec<Mismatch> {
        let hosts: HashMap<&str, &Host> =
            self.hosts.values().filter(|host| !host.is_down).map(|host| (host.id.as_str(), *host)).collect();
        let known: HashSet<&str> = self.census.entries.iter().map(|entry| entry.name.as_str()).collect();
        let mut mismatches = Vec::new();
        for member in self.inventory.members.iter().filter(|member| member.life == Life::Live) {
            let Some(host) = hosts.get(member.host.as_str()) else { continue };
            let entries = owned.get(member.aliases[0].as_str()).map_or(&[][..], Vec::as_slice);
            // Other Consul namespaces are not in the census.
            let in_sight = member
                .services
                .iter()
                .filter(|service| service.query().is_some_and(|query| query.scope.namespace.is_none()));
            let in_sight = in_sight.filter(|service| {
                !member.is_guess || service.name.exact().is_some_and(|name| known.contains(name))
            });
            let missing = in_sight.filter(|service| {
                !entries.iter().any(|entry| service.owns(entry) && service.name.matches(&entry.name))
            });
            mismatches.extend(missing.map(|service| Mismatch {
                service: Some(service.name.to_string()),
                instance: Some(member.aliases[0].clone()),
                since: member.since,
                ..of_host(
                    Class::JoinFailure,
                    host,
                    format!("{} is running, and is not in the catalog", describe(member)),
                    format!("check that the agent or registrar on {} can reach Consul's servers, and is allowed to register this service", host.name),
                )
            }));
        }
        mismatches
    }

    fn of_hosts(&self) -> Vec<Mismatch> {
        let platform = self.inventory.platform;
        let primary = || self.hosts.iter().filter(|(node, host)| host.consul_nodes[0] == **node);
        let runs_agents = primary().any(|(node, _)| self.presence(node).is_some());
        let mismatches = primary().filter_map(|(node, host)| {
            let found = |class: Class, evidence: String, next_step: String| of_host(class, host, evidence, next_step);
            Some(match (host.is_down, self.presence(node)) {
                (false, None) if host.needs_agent || runs_agents => found(
                    Class::JoinFailure,
                    format!("it is up in {platform}, and its Consul agent is not a member"),
                    "start its Consul agent, and check that agent's retry_join and gossip key".into(),
                ),
                // Consul does not say since when the agent is dead.
                (false, Some(Presence::Failed | Presence::Left)) => Mismatch {
                    since: None,
                    ..found(Class::NodeDown, format!("it is up in {platform}, and its Consul agent is dead"), "start its Consul agent again".into())
                },
                (true, Some(Presence::Alive)) => found(
                    Class::NodeDown,
                    format!("it is down in {platform}, and its Consul agent is alive, so its instances may still serve"),
                    format!("bring its {platform} agent back, or shut the machine down"),
                ),
                (true, Some(_)) if !host.is_server && !self.census.agents[*node].is_server => Mismatch {
                    remedy: Remedy::RemoveHost(platform, (*host).clone()),
since: None,
                    ..found(Class::NodeDown, format!("{platform} and Consul both call it dead"), "--fix --remove-nodes removes it".into())
                },
                _ => return None,
            })
        });
        mismatches.collect()
    }
}

fn is_here(host: &Host, census: &Census) -> bool {
    host.datacenter.as_ref().is_none_or(|datacenter| *datacenter == census.datacenter)
}

fn describe(member: &Member) -> String {
    format!("instance {} of {}", InstanceId(member.aliases[0].as_str().into()), member.target)
}

fn of_entry(class: Class, entry: &Entry, evidence: String) -> Mismatch {
    Mismatch {
        class,
        node: entry.node.clone(),
        service: Some(entry.name.clone()),
        instance: None,
        entry: Some(entry.clone()),
        evidence,
        next_step: "--fix removes it".into(),
        since: None,
        remedy: Remedy::RemoveEntry,
    }
}

fn stranger(entry: &Entry, evidence: &str) -> Mismatch {
    let next_step = format!(
        "if it is stale: --fix --remove-stranger {}",
        shell_words::quote(&format!("{}/{}", entry.node, entry.id))
    );
    Mismatch { next_step, ..of_entry(Class::Stranger, entry, evidence.into()) }
}

fn of_host(class: Class, host: &Host, evidence: String, next_step: String) -> Mismatch {
    let node = host.consul_nodes[0].clone();
    Mismatch {
        class,
        node,
        service: None,
        instance: None,
        entry: None,
        evidence,
        next_step,
        since: host.since,
        remedy: Remedy::None,
    }
}

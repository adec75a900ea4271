//! Compares what the ranks of a job found, and names the nodes that stand out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use selvedge_fabric::ofi::interfaces;
use serde::Serialize;

use super::Args;
use super::node::Node;
use super::text::{listed, memlock};

/// What should be the same on every node. The topology is not among it, since launchers confine ranks unequally.
const FACTS: [(&str, Fact); 6] = [
    ("selvedge", |node| node.selvedge.clone()),
    ("libfabric", |node| listed(node.libfabric.iter().map(|library| &library.version))),
    ("providers", |node| listed(node.libfabric.iter().flat_map(|library| library.available.keys()))),
    ("choice", |node| listed(node.choice.iter().map(|choice| &choice.provider))),
    ("memlock", |node| memlock(node.memlock_bytes)),
    ("ports", |node| {
        listed(node.ports.iter().map(|port| {
            let facts = [port.state.clone(), port.rate.clone(), node.mtu_of(port).map(|mtu| format!("MTU {mtu}"))];
            format!("{}:{} {}", port.device, port.number, facts.into_iter().flatten().collect::<Vec<_>>().join(" "))
        }))
    }),
];

type Fact = fn(&Node) -> String;

#[derive(Serialize)]
pub struct Job {
    pub ranks: usize,
    pub nodes: usize,
    /// The IP network that tcp would use and why.
    pub network: Option<String>,
    /// Each fact on which the ranks disagree, with its commonest value first.
    pub differences: BTreeMap<&'static str, Vec<Group>>,
    /// Every rank's problems.
    pub problems: Vec<Group>,
}

/// The ranks that found the same thing.
#[derive(Clone, Serialize)]
pub struct Group {
    pub value: String,
    pub hosts: BTreeSet<String>,
    pub ranks: Vec<u32>,
}

impl Job {
    /// `nodes` is by rank, and not empty.
    pub fn compare(nodes: &[Node], args: &Args) -> Self {
        let hosts: Vec<_> = nodes.iter().map(Node::as_host).collect();
        let network = interfaces::choose(&hosts, nodes[0].named_network(args));
        let facts = FACTS.into_iter().map(|(name, fact)| (name, grouped(nodes, |node| vec![fact(node)])));
        let differences: BTreeMap<_, _> = facts.filter(|(_, groups)| groups.len() > 1).collect();
        let mut problems = grouped(nodes, |node| node.problems.clone());
        for odd in differences.get("choice").into_iter().flat_map(|groups| &groups[1..]) {
            let value = "the provider is not the other ranks', so no job can start: repair these nodes, leave them out, \
                         or name a provider that all have with --provider";
            problems.push(Group { value: value.to_owned(), ..odd.clone() });
        }
        if let Err(error) = &network {
            problems.extend(grouped(nodes, |_| vec![format!("tcp cannot join the nodes: {error}")]));
        }
        Self {
            ranks: nodes.len(),
            nodes: nodes.iter().map(|node| &node.host).collect::<BTreeSet<_>>().len(),
            network: network.ok().map(|network| network.reason),
            differences,
            problems,
        }
    }
}

fn grouped(nodes: &[Node], values: impl Fn(&Node) -> Vec<String>) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for (rank, node) in (0..).zip(nodes) {
        for value in values(node) {
            let group =
                groups.entry(value.clone()).or_insert(Group { value, hosts: BTreeSet::new(), ranks: Vec::new() });
            group.hosts.insert(node.host.clone());
            group.ranks.push(rank);
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (Reverse(group.ranks.len()), group.ranks[0]));
    groups
}

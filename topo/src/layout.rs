//! Where each rank of a job or communicator runs, as algorithms and selection see it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// Where one rank runs. Ranks with equal `node` and an equal other field share that resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// Any number that names the node.
    pub node: u32,
    /// The package's OS index.
    pub package: u32,
    /// The NUMA node's OS index.
    pub numa: u32,
    /// The last-level cache's logical index.
    pub cache: u32,
    /// The fabric device's position among its node's, if the rank has one.
    pub nic: Option<u32>,
}

/// The locations of a group of ranks. Nodes may be uneven and their ranks scattered.
///
/// Nodes are numbered from 0 in the order of their lowest ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    locations: Vec<Location>,
    members: Vec<Vec<usize>>,
    local_ranks: Vec<usize>,
}

impl Layout {
    /// The layout in which rank `i` is at the `i`th location.
    pub fn new(locations: impl IntoIterator<Item = Location>) -> Self {
        let mut layout = Self { locations: Vec::new(), members: Vec::new(), local_ranks: Vec::new() };
        let mut numbers = HashMap::new();
        for (rank, location) in locations.into_iter().enumerate() {
            let node = *numbers.entry(location.node).or_insert_with(|| {
                layout.members.push(Vec::new());
                layout.members.len() - 1
            });
            layout.local_ranks.push(layout.members[node].len());
            layout.members[node].push(rank);
            layout.locations.push(Location { node: node as u32, ..location });
        }
        layout
    }

    /// The layout that knows only each rank's node.
    pub fn of_nodes(nodes: impl IntoIterator<Item = u32>) -> Self {
        Self::new(nodes.into_iter().map(|node| Location { node, ..Location::default() }))
    }

    /// The layout of a new group, whose rank `i` is the `i`th of `ranks` here.
    pub fn subset(&self, ranks: impl IntoIterator<Item = usize>) -> Self {
        Self::new(ranks.into_iter().map(|rank| self.locations[rank]))
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.locations.len()
    }

    /// The number of nodes.
    pub fn node_count(&self) -> usize {
        self.members.len()
    }

    /// Where `rank` runs.
    pub fn location(&self, rank: usize) -> Location {
        self.locations[rank]
    }

    /// The node of `rank`.
    pub fn node_of(&self, rank: usize) -> usize {
        self.locations[rank].node as usize
    }

    /// The ranks on `node`, ascending.
    pub fn ranks_on(&self, node: usize) -> &[usize] {
        &self.members[node]
    }

    /// The position of `rank` among its node's ranks.
    pub fn local_rank(&self, rank: usize) -> usize {
        self.local_ranks[rank]
    }
}

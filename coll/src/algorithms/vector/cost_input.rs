//! A call's sizes as the cost model sees them, and the rounds that several algorithms have in common.

use super::{Partition, distances};
use crate::algorithm::Context;
use crate::call::ReductionTraits;
use crate::cost::Model;

/// Messages of this size are taken to wait for their receive, and so to pay a latency each if taken in turn.
/// Smaller ones pay in proportion, so that choices do not flip around a limit that varies by transport.
const EAGER_BYTES: f64 = 16384.0;
/// Past this, a node takes longer over one whole vector than over its shares.
const LONG_BYTES: f64 = 8192.0;
/// The part of its time that is left of a trade between ranks on one CPU, whose cache the data never leaves.
const SAME_CPU_PART: f64 = 0.8;
/// With more than two ranks to a CPU each round costs turns on it, which outweigh that up to this length.
const TURNS_BYTES: f64 = 524288.0;
/// The part of a reduction's time that still shows when it takes the place of the receiver's copy.
const FUSED_PART: f64 = 0.125;

/// Sizes are in bytes of the caller's elements, and times in microseconds.
#[derive(Clone, Copy)]
pub(crate) struct CostInput {
    pub model: Model,
    pub ranks: usize,
    pub traits: ReductionTraits,
    /// The whole vector.
    pub vector: f64,
    /// The largest share.
    pub share: f64,
    /// How many times larger partial results are.
    pub widening: f64,
    /// Whether ranks are numbered node after node, as far as the first node shows.
    blocked: bool,
    /// Whether they are numbered domain after domain, as far as that shows.
    in_tree_order: bool,
}

impl CostInput {
    pub fn new(cx: &Context, partition: &Partition, traits: ReductionTraits) -> Self {
        let (first_node, element) = (cx.layout.ranks_on(0), traits.element_bytes as f64);
        Self {
            model: cx.model,
            ranks: cx.ranks,
            traits,
            vector: partition.total() as f64 * element,
            share: partition.largest() as f64 * element,
            widening: traits.partial_bytes as f64 / element,
            in_tree_order: cx.layout.tree_order()[..first_node.len()].is_sorted(),
            blocked: first_node.last() == Some(&(first_node.len() - 1)),
        }
    }

    /// The most that `ranks` shares can hold.
    pub fn shares(&self, ranks: f64) -> f64 {
        self.vector.min(ranks * self.share)
    }

    /// Reducing `bytes` as they arrive.
    pub fn reduce(&self, bytes: f64) -> f64 {
        self.model.reduce(if self.traits.fused { FUSED_PART * bytes } else { bytes })
    }

    /// What keeping `bytes` in scratch costs, by pushing other data out of the caches.
    pub fn scratch(&self, bytes: f64) -> f64 {
        self.model.copy(bytes) - self.model.copy(0.0)
    }

    /// What it adds to take `messages` of `bytes` each one after another.
    pub fn in_turn(&self, messages: f64, bytes: f64) -> f64 {
        (messages - 1.0).max(0.0) * self.model.latency() * (bytes / EAGER_BYTES).min(1.0)
    }

    /// What it adds on one node to send the whole vector, where that is long and a share is not.
    pub fn announcing(&self) -> f64 {
        let only_whole = self.model.nodes == 1.0 && (self.share..self.vector).contains(&LONG_BYTES);
        if only_whole { 2.0 * self.model.latency() } else { 0.0 }
    }

    /// The part of its time that counts for a whole vector's way up or down the binomial tree.
    pub fn tree_share(&self) -> f64 {
        self.model.mostly_idle(distances(self.ranks).count() as f64)
    }

    /// The part of its time that counts for an algorithm whose longest messages go between neighbouring ranks.
    pub fn neighbourly_share(&self) -> f64 {
        let share_cpus = self.model.crowding > 1.0 && self.ranks.is_power_of_two();
        let from_bytes = if self.model.crowding > 2.0 { TURNS_BYTES } else { LONG_BYTES };
        if share_cpus && self.vector > from_bytes { SAME_CPU_PART } else { 1.0 }
    }

    /// A round in which at most one rank of a node sends.
    pub fn alone(&self, messages: f64, bytes: f64) -> f64 {
        if self.model.nodes > 1.0 { self.model.network(messages, bytes, 1.0) } else { self.model.node(messages, bytes) }
    }

    /// A step of a ring that passes through each node once.
    pub fn ring_step(&self, bytes: f64) -> f64 {
        self.alone(1.0, bytes).max(self.model.node(self.model.widest.min(2.0) - 1.0, bytes))
            + self.in_turn(2.0, bytes)
            + self.model.crossing(|_| bytes)
    }

    /// Whether ranks `distance` apart in an aligned run of twice that share a node.
    fn is_near(&self, distance: usize, in_rank_order: bool) -> bool {
        let Model { nodes, widest, narrowest, .. } = self.model;
        let aligned = widest == narrowest && (widest as usize).is_multiple_of(2 * distance);
        nodes == 1.0 || aligned && (self.blocked || !in_rank_order)
    }

    /// A round in which all ranks of `RankOrder::all` trade `bytes` with those `distance` away.
    pub fn trade(&self, distance: usize, bytes: f64) -> f64 {
        let widest = self.model.widest;
        if self.is_near(distance, self.traits.ordered) {
            let senders = |ranks: f64| match (ranks as usize).is_multiple_of(2 * distance) {
                true if self.in_tree_order || !self.traits.ordered => 0.0,
                _ if self.traits.ordered && !self.in_tree_order => ranks,
                _ => ranks.min(2.0 * distance as f64),
            };
            self.model.node(1.0, bytes) + self.model.crossing(|ranks| senders(ranks) * bytes)
        } else if self.blocked || !self.traits.ordered {
            self.model.network(1.0, bytes, widest.min(2.0 * distance as f64))
        } else {
            self.model.network(1.0, bytes, widest)
        }
    }

    /// One pass up or down the binomial tree, where a run of `n` ranks is sent as `bytes(n)`.
    pub fn tree(&self, in_rank_order: bool, bytes: impl Fn(f64) -> f64) -> f64 {
        let level = |distance: usize| {
            let bytes = bytes(distance.min(self.ranks - distance) as f64);
            if self.is_near(distance, in_rank_order) { self.model.node(1.0, bytes) } else { self.alone(1.0, bytes) }
        };
        distances(self.ranks).map(level).sum()
    }

    /// Whether [`Self::two_levels`] breaks the budget of connections, with room for a gather or a scatter.
    pub fn over_two_levels(&self) -> Option<&'static str> {
        let Model { ranks, nodes, widest, .. } = self.model;
        self.model.over_connections(ranks / widest + nodes + 2.0 * ranks.log2())
    }

    /// One round in which each rank trades a slice with every other of its node, and one in which each share
    /// travels between its owner and every other node, `widening` times as large.
    pub fn two_levels(&self, widening: f64) -> f64 {
        let Model { nodes, widest, narrowest, .. } = self.model;
        let slice = self.shares((self.model.ranks / widest).ceil());
        // A narrow node has as much to send as a wide one, and fewer ranks to do it.
        let shares = (self.model.ranks - narrowest) / narrowest;
        let crossing = self.shares(shares).max((nodes - 1.0) * self.share);
        self.model.anywhere(widest - 1.0, (widest - 1.0) * slice)
            + self.model.network(shares, crossing * widening, narrowest)
            + self.model.node(widest.min(2.0) - 1.0, self.share * widening)
    }
}

//! The ranks of a layout as a tree of groups: caches, NUMA nodes, packages and nodes.
//!
//! A domain with many members gets tiers of its own within it, so that no group has more than eight children.
//! Tiers that would join nothing are left out.

use std::ops::Range;

use crate::{Domain, Location};

const DIGIT_BITS: u32 = 3;
const MOST_CHILDREN: usize = 1 << DIGIT_BITS;

/// For each tier, the position of a rank's group among its siblings. They sort by the lowest tier first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lineage(u128);

impl Lineage {
    fn shift(tier: usize) -> u32 {
        u128::BITS - DIGIT_BITS * (tier as u32 + 1)
    }

    /// Which of so many `children` at `tier` stands for this rank, in its own group or any other.
    pub fn child(self, tier: usize, children: usize) -> usize {
        (self.0 >> Self::shift(tier)) as usize % MOST_CHILDREN % children
    }

    /// Whether the two are the same at `tier` and below.
    pub fn agrees_up_to(self, other: Self, tier: usize) -> bool {
        (self.0 ^ other.0) >> Self::shift(tier) == 0
    }
}

/// One step up the tree, which joins *children* into groups. Those of the lowest tier are single ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tier {
    /// The largest domain that its children do not share, unless they share a cache.
    pub crosses: Option<Domain>,
    /// The most children in a group.
    pub fan_out: usize,
    /// The most ranks in a child.
    pub widest_child: usize,
    /// The positions of each child's ranks in the tree's order.
    children: Vec<Range<usize>>,
    /// The children of each group.
    groups: Vec<Range<usize>>,
}

impl Tier {
    /// How many ranks `child` has.
    pub fn size_of(&self, child: usize) -> usize {
        self.children[child].len()
    }
}

/// The tree of a [`Layout`](crate::Layout).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hierarchy {
    tiers: Vec<Tier>,
    order: Vec<usize>,
    /// Each rank's position in that.
    positions: Vec<usize>,
    lineages: Vec<Lineage>,
    by_lineage: Vec<usize>,
}

impl Hierarchy {
    pub(crate) fn new(locations: &[Location]) -> Self {
        let (ranks, mut tiers) = (locations.len(), Vec::new());
        let (mut order, mut positions) = (Vec::from_iter(0..ranks), vec![0; ranks]);
        order.sort_by_key(|&rank| locations[rank].path());
        order.iter().enumerate().for_each(|(position, &rank)| positions[rank] = position);
        let mut lineages = vec![Lineage::default(); ranks];
        let mut children = Vec::from_iter((0..ranks).map(|position| position..position + 1));
        let crossed = [None, Some(Domain::Cache), Some(Domain::Numa), Some(Domain::Package), Some(Domain::Node)];
        for (shared, crosses) in (0..=4).rev().zip(crossed) {
            let path = |child: &Range<usize>| locations[order[child.start]].path();
            loop {
                let mut groups: Vec<Range<usize>> = Vec::new();
                for siblings in children.chunk_by(|a, b| path(a)[..shared] == path(b)[..shared]) {
                    let (first, len) = (groups.last().map_or(0, |group| group.end), siblings.len());
                    let even = (MOST_CHILDREN / 2..=MOST_CHILDREN).rfind(|&size| len.is_multiple_of(size));
                    let parts = len.div_ceil(even.unwrap_or(MOST_CHILDREN));
                    groups.extend((0..parts).map(|part| first + part * len / parts..first + (part + 1) * len / parts));
                }
                if groups.len() == children.len() {
                    break;
                }
                for (digit, child) in groups.iter().flat_map(|group| children[group.clone()].iter().enumerate()) {
                    let digit = (digit as u128) << Lineage::shift(tiers.len());
                    order[child.clone()].iter().for_each(|&rank| lineages[rank].0 |= digit);
                }
                let joined =
                    groups.iter().map(|group| children[group.start].start..children[group.end - 1].end).collect();
                let [fan_out, widest_child] =
                    [&groups, &children].map(|all| all.iter().map(Range::len).max().unwrap_or(1));
                tiers.push(Tier {
                    crosses,
                    fan_out,
                    widest_child,
                    children: std::mem::replace(&mut children, joined),
                    groups,
                });
            }
        }
        let mut by_lineage = order.clone();
        by_lineage.sort_unstable_by_key(|&rank| lineages[rank]);
        Self { tiers, order, positions, lineages, by_lineage }
    }

    /// The lowest first. The last has one group, of all ranks.
    pub fn tiers(&self) -> &[Tier] {
        &self.tiers
    }

    pub(crate) fn order(&self) -> &[usize] {
        &self.order
    }

    /// That of `rank`.
    pub fn lineage(&self, rank: usize) -> Lineage {
        self.lineages[rank]
    }

    /// All ranks, by their lineages.
    pub fn by_lineage(&self) -> &[usize] {
        &self.by_lineage
    }

    /// The child at `tier` that has `rank`, and all the children of its group.
    pub fn family(&self, tier: usize, rank: usize) -> (usize, Range<usize>) {
        let Tier { children, groups, .. } = &self.tiers[tier];
        let child = children.partition_point(|child| child.end <= self.positions[rank]);
        (child, groups[groups.partition_point(|group| group.end <= child)].clone())
    }

    /// The rank of `child` at `tier` that stands for `lineage`. In a rank's own child, that is the rank itself, and the
    /// default lineage gives the first.
    pub fn delegate(&self, tier: usize, child: usize, lineage: Lineage) -> usize {
        let descend = |group: usize, tier: usize| {
            let children = &self.tiers[tier].groups[group];
            children.start + lineage.child(tier, children.len())
        };
        self.order[(0..tier).rev().fold(child, descend)]
    }
}

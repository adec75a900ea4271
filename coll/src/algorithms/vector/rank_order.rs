//! Ranks in an order, and the binomial tree over them.

pub(crate) use selvedge_fabric::doubling_distances as distances;

use super::Interval;
use crate::algorithm::Context;

/// Some ranks in an order, this one among them.
pub(crate) struct RankOrder {
    pub ranks: Vec<usize>,
    /// This rank's position.
    pub own: usize,
}

impl RankOrder {
    fn new(cx: &Context, ranks: impl Iterator<Item = usize>) -> Self {
        let mut group = Self { ranks: ranks.collect(), own: 0 };
        group.own = group.position(cx.rank);
        group
    }

    /// All ranks in rank order if that must be kept, and otherwise node after node.
    pub fn all(cx: &Context, in_rank_order: bool) -> Self {
        if in_rank_order { Self::new(cx, 0..cx.ranks) } else { Self::node_by_node(cx, None) }
    }

    /// All ranks node after node, and domain after domain within each, but for `absent`, which is not this one.
    pub fn node_by_node(cx: &Context, absent: Option<usize>) -> Self {
        Self::new(cx, cx.layout.tree_order().iter().copied().filter(|&rank| Some(rank) != absent))
    }

    /// The ranks of this one's node.
    pub fn node(cx: &Context) -> Self {
        Self::new(cx, cx.layout.ranks_on(cx.layout.node_of(cx.rank)).iter().copied())
    }

    /// The first rank of each node. This rank is one.
    pub fn leaders(cx: &Context) -> Self {
        Self::new(cx, (0..cx.layout.node_count()).map(|node| cx.layout.ranks_on(node)[0]))
    }

    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    fn position(&self, member: usize) -> usize {
        self.ranks.iter().take_while(|&&rank| rank != member).count()
    }

    /// The rank that is `steps` after this one round the circle.
    pub fn ahead(&self, steps: usize) -> usize {
        self.ranks[(self.own + steps) % self.size()]
    }

    /// The rank that is `steps` before this one, at most once round the circle.
    pub fn behind(&self, steps: usize) -> usize {
        self.ahead(self.size() - steps)
    }
}

/// One rank's place in the tree that joins aligned runs of 1, 2, 4 and more positions of a group.
///
/// A run is held by the root if it has the root, and otherwise by its first rank.
/// So the tree has the same shape for any root, which is the one that ordered reductions follow.
pub(crate) struct Binomial {
    pub parent: Option<usize>,
    /// The ranks below this one, and the positions that each holds, the shortest runs first.
    pub children: Vec<(usize, Interval)>,
    /// The positions that this rank holds.
    pub held: Interval,
    /// This rank's position.
    pub own: usize,
}

impl Binomial {
    pub fn new(group: &RankOrder, root: usize) -> Self {
        let root = group.position(root);
        let holder = |run: &Interval| if run.contains(&root) { root } else { run.start };
        let run = |position: usize, len: usize| position & !(len - 1)..group.size().min((position | (len - 1)) + 1);
        let mut tree = Self { parent: None, children: Vec::new(), held: run(group.own, 1), own: group.own };
        for distance in distances(group.size()) {
            let (other, joined) = (run(group.own ^ distance, distance), run(group.own, 2 * distance));
            if holder(&joined) != group.own {
                tree.parent = Some(group.ranks[holder(&joined)]);
                break;
            }
            if !other.is_empty() {
                tree.children.push((group.ranks[holder(&other)], other));
            }
            tree.held = joined;
        }
        tree
    }
}

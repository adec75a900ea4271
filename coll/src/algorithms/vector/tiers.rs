//! Which rank holds which part of a vector, in each group of the layout's [`Hierarchy`].
//!
//! Every group holds the whole vector, spread over its ranks. A share is held by the rank that stands for the share's
//! owner, so its holder in a group is also its holder in one of that group's children. Moving one tier up or down
//! therefore takes one message between that holder and each other child's, and nothing else: each byte crosses each
//! boundary no more often than it must, however ragged the groups are and however the ranks are numbered.

use selvedge_topo::{Domain, Hierarchy, Lineage};

use super::{CostInput, Interval, Partition};
use crate::algorithm::Context;

/// Whose the shares of a partition are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Deal {
    /// Share `i` is rank `i`'s.
    ByRank,
    /// Dealt so that what a rank holds at any tier is one stretch of the vector.
    ByLineage,
}

/// Shares that follow each other, and travel together at one tier.
pub(crate) struct Stretch {
    pub positions: Interval,
    /// Its stretch at the tier below, by index.
    pub within: usize,
    /// The child that holds it for the group.
    pub holder: usize,
    shares: Interval,
    lineage: Lineage,
}

/// One tier as this rank sees it.
pub(crate) struct TierView<'a> {
    hierarchy: &'a Hierarchy,
    tier: usize,
    /// This rank's child, and all those of its group.
    pub own: usize,
    children: Interval,
    /// What this rank holds for its child.
    pub stretches: Vec<Stretch>,
}

impl TierView<'_> {
    /// The rank that holds `stretch` for `child`.
    pub fn rank(&self, child: usize, stretch: &Stretch) -> usize {
        self.hierarchy.delegate(self.tier, child, stretch.lineage)
    }

    /// The other children of the group, round the circle.
    pub fn siblings(&self) -> impl Iterator<Item = usize> + use<> {
        (self.own + 1..self.children.end).chain(self.children.start..self.own)
    }

    pub fn is_one_rank(&self, child: usize) -> bool {
        self.hierarchy.tiers()[self.tier].size_of(child) == 1
    }

    /// The child of this group that has `rank`, if one does.
    pub fn child_with(&self, rank: Option<usize>) -> Option<usize> {
        Some(self.hierarchy.family(self.tier, rank?).0).filter(|child| self.children.contains(child))
    }
}

/// The views of one rank, the lowest first.
pub(crate) struct Tiers<'a>(pub Vec<TierView<'a>>);

impl<'a> Tiers<'a> {
    pub fn new(cx: &Context<'a>, partition: &Partition, deal: Deal) -> Self {
        let (hierarchy, mut views) = (cx.layout.hierarchy(), Vec::<TierView>::new());
        let lineage =
            |share| hierarchy.lineage(if deal == Deal::ByRank { share } else { hierarchy.by_lineage()[share] });
        for tier in 0..hierarchy.tiers().len() {
            let ((own, children), mut stretches) = (hierarchy.family(tier, cx.rank), Vec::new());
            let mut cut = |within: usize, mut rest: Interval| {
                while !rest.is_empty() {
                    let first = lineage(rest.start);
                    let agrees = |share| lineage(share).agrees_up_to(first, tier);
                    let len = match deal {
                        Deal::ByRank => rest.clone().take_while(|&share| agrees(share)).count(),
                        Deal::ByLineage => hierarchy.by_lineage()[rest.clone()]
                            .partition_point(|&rank| hierarchy.lineage(rank).agrees_up_to(first, tier)),
                    };
                    let (shares, holder) =
                        (rest.start..rest.start + len, children.start + first.child(tier, children.len()));
                    let positions = partition.shares(shares.clone());
                    rest.start += len;
                    if !positions.is_empty() {
                        stretches.push(Stretch { positions, within, holder, shares, lineage: first });
                    }
                }
            };
            match views.last() {
                None => cut(0, 0..cx.ranks),
                Some(below) => {
                    let held = below.stretches.iter().enumerate().filter(|(_, stretch)| stretch.holder == below.own);
                    held.for_each(|(index, stretch)| cut(index, stretch.shares.clone()));
                }
            }
            views.push(TierView { hierarchy, tier, own, children, stretches });
        }
        Self(views)
    }

    /// One pass up or down. Past the lowest tier values are `widening` times as large, and `work(messages, bytes)` is
    /// what a rank adds to those that it receives at one tier.
    pub fn cost(cx: &Context, sizes: &CostInput, deal: Deal, widening: f64, work: impl Fn(f64, f64) -> f64) -> f64 {
        let (model, mut held) = (&sizes.model, sizes.vector);
        let mut total = 0.0;
        for (index, tier) in cx.layout.hierarchy().tiers().iter().enumerate() {
            let (siblings, wider) = ((tier.fan_out - 1) as f64, if index == 0 { 1.0 } else { widening });
            let width = tier.widest_child as f64;
            held = (held / tier.fan_out as f64).max(sizes.share);
            // By rank, neighbouring shares mostly go to different ranks.
            let stretches =
                if deal == Deal::ByRank { (model.ranks / width / tier.fan_out as f64).max(1.0) } else { 1.0 };
            let (messages, bytes) = (siblings * stretches, siblings * held * wider);
            total += work(messages, bytes)
                + match tier.crosses {
                    Some(Domain::Node) => model.network(messages, bytes, model.widest),
                    _ => {
                        model.node(messages, bytes)
                            + model.crossing(|ranks| if ranks <= width { ranks * bytes } else { 0.0 })
                    }
                };
        }
        total
    }
}

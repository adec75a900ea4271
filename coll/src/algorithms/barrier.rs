//! Barriers, by dissemination (Hensgen, Finkel and Manber, 1988) among all ranks or among one rank of each node.
//!
//! In each round a rank signals `radix - 1` others, so that it has heard, at first or second hand, from `radix`
//! times as many as before. Cost: ceil(log_radix P) rounds of empty messages.

use selvedge_topo::{Domain, Lineage, Tier};

use crate::algorithm::{Algorithm, Built, Context};
use crate::cost::rounds;
use crate::schedule::{Builder, Range};

pub(crate) const ALGORITHMS: &[Algorithm<()>] = &[
    Algorithm {
        name: "dissemination",
        cost: |cx, _| best_radix(cx, cx.ranks, cx.model.widest).1,
        build: |cx, _, builder| {
            disseminate(builder, cx.rank, cx.ranks, best_radix(cx, cx.ranks, cx.model.widest).0, |rank| rank);
            Ok(())
        },
        ..Algorithm::GENERAL
    },
    Algorithm {
        name: "hierarchical",
        cost: |cx, _| {
            let tiers = tiers_within_node(cx).map(|(_, tier)| cx.model.node((tier.fan_out - 1) as f64, 0.0));
            2.0 * tiers.sum::<f64>() * cx.model.mostly_idle(cx.model.widest / 2.0)
                + best_radix(cx, cx.layout.node_count(), 1.0).1
        },
        build: hierarchical,
        ..Algorithm::GENERAL
    },
];

/// The radix for `members` ranks, `senders` of them on a node, and its cost.
fn best_radix(cx: &Context, members: usize, senders: f64) -> (usize, f64) {
    let cost = |radix: usize| {
        let signals = (radix.min(members) - 1) as f64;
        let round = if cx.model.nodes > 1.0 {
            cx.model.network(signals, 0.0, senders)
        } else {
            cx.model.anywhere(signals, 0.0)
        };
        (radix, rounds(members, radix) * round)
    };
    let cheapest =
        || [3, 4, 8].map(cost).into_iter().fold(cost(2), |best, next| if next.1 < best.1 { next } else { best });
    cx.radix.map_or_else(cheapest, cost)
}

fn disseminate(builder: &mut Builder, me: usize, members: usize, radix: usize, rank_of: impl Fn(usize) -> usize) {
    let mut heard = 1;
    while heard < members {
        let distances = (heard..members).step_by(heard).take(radix - 1);
        for distance in distances.clone() {
            builder.send(rank_of((me + distance) % members), 0, Range::EMPTY);
        }
        for distance in distances {
            builder.recv(rank_of((me + members - distance) % members), 0, Range::EMPTY);
        }
        builder.fence();
        heard = heard.saturating_mul(radix);
    }
}

fn tiers_within_node<'a>(cx: &Context<'a>) -> impl Iterator<Item = (usize, &'a Tier)> {
    cx.layout.hierarchy().tiers().iter().enumerate().take_while(|(_, tier)| tier.crosses != Some(Domain::Node))
}

/// The first rank of each cache, NUMA node and package hears from the rest and tells the next group's first. Those of
/// the nodes meet, and the release goes back the same way, so two signals cross from each domain.
fn hierarchical(cx: &Context, _: &(), builder: &mut Builder) -> Built {
    let (hierarchy, mut below, mut above) = (cx.layout.hierarchy(), Vec::new(), None);
    let first_of = |tier, child| hierarchy.delegate(tier, child, Lineage::default());
    for (tier, _) in tiers_within_node(cx) {
        let (own, children) = hierarchy.family(tier, cx.rank);
        if own != children.start {
            above = Some(first_of(tier, children.start));
            break;
        }
        below.extend(children.skip(1).map(|child| first_of(tier, child)));
    }
    below.iter().for_each(|&peer| _ = builder.recv(peer, 0, Range::EMPTY));
    builder.fence();
    if let Some(peer) = above {
        builder.send(peer, 0, Range::EMPTY);
        builder.recv(peer, 0, Range::EMPTY);
        builder.fence();
    } else {
        let (nodes, top) = (cx.layout.node_count(), tiers_within_node(cx).count());
        disseminate(builder, cx.layout.node_of(cx.rank), nodes, best_radix(cx, nodes, 1.0).0, |node| {
            first_of(top, node)
        });
    }
    below.iter().rev().for_each(|&peer| _ = builder.send(peer, 0, Range::EMPTY));
    Ok(())
}

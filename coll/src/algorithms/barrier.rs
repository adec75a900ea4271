//! Barriers, by dissemination (Hensgen, Finkel and Manber, 1988) among all ranks or among one rank of each node.
//!
//! In each round a rank signals `radix - 1` others, so that it has heard, at first or second hand, from `radix`
//! times as many as before. Cost: ceil(log_radix P) rounds of empty messages.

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
            2.0 * cx.model.node(cx.model.widest - 1.0, 0.0) * cx.model.mostly_idle(cx.model.widest / 2.0)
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
        let round =
            if cx.model.nodes > 1.0 { cx.model.network(signals, 0.0, senders) } else { cx.model.node(signals, 0.0) };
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

/// Each node's first rank hears from the node's others, meets the other nodes' first ranks, and releases its own.
fn hierarchical(cx: &Context, _: &(), builder: &mut Builder) -> Built {
    let (node, nodes) = (cx.layout.node_of(cx.rank), cx.layout.node_count());
    let local = cx.layout.ranks_on(node);
    if cx.rank != local[0] {
        builder.send(local[0], 0, Range::EMPTY);
        builder.recv(local[0], 0, Range::EMPTY);
        return Ok(());
    }
    for &peer in &local[1..] {
        builder.recv(peer, 0, Range::EMPTY);
    }
    builder.fence();
    disseminate(builder, node, nodes, best_radix(cx, nodes, 1.0).0, |node| cx.layout.ranks_on(node)[0]);
    for &peer in &local[1..] {
        builder.send(peer, 0, Range::EMPTY);
    }
    Ok(())
}

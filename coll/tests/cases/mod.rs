//! Seeded layouts for proofs.

use fastrand::Rng;
use selvedge_topo::{Layout, Location};

/// Ranks on one node, on a node each, in even blocks, dealt in turn, or scattered over uneven nodes. Half the
/// time they are scattered over uneven domains too.
pub fn ragged_layout(rng: &mut Rng, ranks: usize) -> Layout {
    let ranks = ranks as u32;
    let (kind, width) = (rng.u8(..8), rng.u32(1..=ranks.min(8)));
    let nodes = Vec::from_iter((0..ranks).map(|rank| match kind {
        0 => 0,
        1 => rank,
        2 => rank / width,
        3 => rank % width,
        4 | 5 => rng.u32(..=width),
        _ => rng.u32(..=width).min(rng.u32(..=width)),
    }));
    let caches = if rng.bool() { 1 } else { rng.u32(2..=12) };
    Layout::new(nodes.into_iter().map(|node| {
        let cache = rng.u32(..caches);
        Location { node, package: cache / 5, numa: cache / 2, cache, nic: None }
    }))
}

//! Seeded layouts for proofs.

use fastrand::Rng;
use selvedge_topo::Layout;

/// Ranks on one node, on a node each, in even blocks, dealt in turn, or scattered over uneven nodes.
pub fn ragged_layout(rng: &mut Rng, ranks: usize) -> Layout {
    let ranks = ranks as u32;
    let (kind, width) = (rng.u8(..8), rng.u32(1..=ranks.min(8)));
    Layout::of_nodes((0..ranks).map(|rank| match kind {
        0 => 0,
        1 => rank,
        2 => rank / width,
        3 => rank % width,
        4 | 5 => rng.u32(..=width),
        _ => rng.u32(..=width).min(rng.u32(..=width)),
    }))
}

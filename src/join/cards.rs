//! Tells every rank of every other, over the fabric, having looked up only those a power of two away.

use std::collections::{BTreeMap, BTreeSet};

use selvedge_fabric::{Rank, Worker, doubling_distances, ranks_at};
use selvedge_job::Bootstrap;
use selvedge_topo::{CpuSet, Location};
use serde::{Deserialize, Serialize};

use super::network::ADDRESS;
use super::{decode, encode};
use crate::Comm;
use crate::error::Cause;

/// Apart from the world's messages, which a quicker rank may already be sending.
pub(super) const CONTEXT: u64 = 2;

/// What a rank tells all the others.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Card {
    pub address: Vec<u8>,
    pub location: Location,
    /// Only a node's first rank gives it.
    pub host: Option<String>,
    /// The kernel's boot id, which containers on one machine share.
    pub machine: String,
    pub inherited: CpuSet,
    /// What the user should be told once.
    pub notices: Vec<String>,
}

fn near(rank: usize, size: usize) -> BTreeSet<usize> {
    doubling_distances(size).flat_map(|distance| ranks_at(distance, rank, size)).collect()
}

/// Tells the engine the addresses that [`gather`] needs, if there is a network.
pub(super) fn look_up_partners(worker: &Worker, bootstrap: &mut Bootstrap<'_>) -> Result<(), Cause> {
    for peer in near(bootstrap.rank(), bootstrap.size()) {
        let address = bootstrap.get(peer, ADDRESS)?;
        worker.lock().add_peer(peer as Rank, &address)?;
    }
    Ok(())
}

/// Every rank's card, by Bruck's allgather. The engine is told the remaining addresses.
pub(super) fn gather(comm: &Comm, own: &Card) -> Result<Vec<Card>, Cause> {
    let (rank, size) = (comm.rank(), comm.size());
    let mut cards = vec![own.clone()];
    for distance in doubling_distances(size) {
        let [to, from] = ranks_at(distance, rank, size);
        let sending = comm.isend(encode(&&cards[..distance.min(size - distance)])?, to, 0).map_err(Cause::setup)?;
        cards.extend(decode::<Vec<Card>>(&comm.recv_vec(from, 0).map_err(Cause::setup)?.0)?);
        sending.wait().map_err(Cause::setup)?;
    }
    cards.rotate_right(rank);

    let (mut engine, near) = (comm.worker().lock(), near(rank, size));
    for (peer, card) in cards.iter().enumerate().filter(|(peer, _)| !near.contains(peer)) {
        engine.add_peer(peer as Rank, &card.address)?;
    }
    Ok(cards)
}

/// The most ranks that take turns on a CPU, on any machine.
pub(super) fn ranks_per_cpu(cards: &[Card]) -> usize {
    let mut machines: BTreeMap<_, (usize, BTreeSet<u32>)> = BTreeMap::new();
    for card in cards {
        let (ranks, cpus) =
            machines.entry((&card.machine, card.machine.is_empty().then_some(card.location.node))).or_default();
        *ranks += 1;
        cpus.extend(card.inherited.iter());
    }
    let known = machines.values().filter(|(_, cpus)| !cpus.is_empty());
    known.map(|(ranks, cpus)| ranks.div_ceil(cpus.len())).max().unwrap_or(1)
}

/// Each distinct notice, with the ranks that gave it.
pub(super) fn notices(cards: &[Card]) -> impl Iterator<Item = String> {
    let mut givers: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
    for (rank, card) in cards.iter().enumerate() {
        card.notices.iter().for_each(|notice| givers.entry(notice).or_insert((rank, 0)).1 += 1);
    }
    givers.into_iter().map(|(notice, (first, count))| match count {
        1 => format!("rank {first}: {notice}"),
        _ => format!("rank {first} and {} more: {notice}", count - 1),
    })
}

//! Tells every rank of every other, over the fabric, having looked up only those a power of two away.

use std::collections::{BTreeMap, BTreeSet};

use selvedge_fabric::Rank;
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
    /// The kernel's boot id, which containers on one machine share.
    pub machine: String,
    pub inherited: CpuSet,
    /// What the user should be told once.
    pub notices: Vec<String>,
}

/// Every rank's card, by Bruck's allgather. `addresses` is given if there is a network, whose peers are then added.
pub(super) fn gather(comm: &Comm, own: &Card, addresses: Option<&mut Bootstrap<'_>>) -> Result<Vec<Card>, Cause> {
    let (rank, size) = (comm.rank(), comm.size());
    let distances = || (0..size.next_power_of_two().ilog2()).map(|round| 1 << round);
    let partners = |distance: usize| [(rank + size - distance) % size, (rank + distance) % size];
    let near: BTreeSet<usize> = distances().flat_map(partners).collect();
    if let Some(bootstrap) = addresses {
        for &peer in &near {
            let address = bootstrap.get(peer, ADDRESS)?;
            comm.fabric().lock().add_peer(peer as Rank, &address)?;
        }
    }

    let mut cards = vec![own.clone()];
    for distance in distances() {
        let [to, from] = partners(distance);
        let sending = comm.isend(encode(&&cards[..distance.min(size - distance)])?, to, 0).map_err(Cause::setup)?;
        cards.extend(decode::<Vec<Card>>(&comm.recv_vec(from, 0).map_err(Cause::setup)?.0)?);
        sending.wait().map_err(Cause::setup)?;
    }
    cards.rotate_right(rank);

    let mut engine = comm.fabric().lock();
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

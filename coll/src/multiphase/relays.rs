//! Keeps the in-place rounds within the budget of connections, on the pairs that [`indexed`] connects.
//!
//! A piece crosses the network to its *relay*, the rank of its destination's node that has its source's index. There it
//! passes through a ring of slots and on through shared memory. Each rank tells its node's relays what it has granted.
//! Sources and destinations wait for nothing in a round, so a relay's first unfinished piece can always proceed.
//!
//! [`indexed`]: crate::algorithms::alltoall::indexed

use std::ops::Range as Interval;
use std::sync::Arc;

use selvedge_topo::Layout;

use super::control::{Participant, RECORD_BYTES, Record, Stream, read_record, write_record};
use super::pages::pieces;
use crate::call::{Collective, PlanError};
use crate::schedule::{Buffer, Builder, Range};

/// No rank's pages are larger, so that any relay has room for several.
pub(super) const RELAYED_PAGE_BYTES: usize = 64 << 10;
pub(super) const RING_BYTES: usize = 8 * RELAYED_PAGE_BYTES;
const MOST_SLOTS: usize = 128;

/// Numbers the pieces to or from each rank in a round. Both ends list them by source and then by destination.
pub(super) struct Tags(Vec<usize>);

impl Tags {
    pub fn new(ranks: usize) -> Self {
        Self(vec![0; ranks])
    }

    pub fn next(&mut self, peer: usize) -> u32 {
        self.0[peer] += 1;
        Stream::Relayed.tag(self.0[peer] - 1)
    }
}

/// Its part of the control area holds this rank's grants to other nodes, by relay, and then those that it has been told.
#[derive(Debug)]
pub(super) struct Relays {
    rank: usize,
    layout: Arc<Layout>,
    /// For each rank of this node, the sources that it relays for.
    sources: Vec<Vec<usize>>,
}

impl Relays {
    /// `None` if all pairs of ranks may connect.
    pub fn if_needed(Participant { rank, layout, settings }: &Participant) -> Option<Self> {
        settings.context(Collective::Alltoallv, *rank, layout).model.over_all_pairs()?;
        let home = layout.node_of(*rank);
        let mut sources = vec![Vec::new(); layout.ranks_on(home).len()];
        for source in (0..layout.size()).filter(|&source| layout.node_of(source) != home) {
            sources[layout.local_rank(source) % layout.ranks_on(home).len()].push(source);
        }
        Some(Self { rank: *rank, layout: layout.clone(), sources })
    }

    /// The relay between two ranks, unless their pieces go straight.
    pub fn between(&self, source: usize, destination: usize) -> Option<usize> {
        let node = self.layout.node_of(destination);
        let ranks = self.layout.ranks_on(node);
        let relay = ranks[self.layout.local_rank(source) % ranks.len()];
        (node != self.layout.node_of(source) && relay != destination).then_some(relay)
    }

    /// The node's other ranks, each with its position.
    fn neighbors(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        let local = self.layout.ranks_on(self.layout.node_of(self.rank)).iter().copied();
        local.enumerate().filter(|&(_, rank)| rank != self.rank)
    }

    fn own_sources(&self) -> &[usize] {
        &self.sources[self.layout.local_rank(self.rank)]
    }

    /// The records that the rank at `position` sends this one.
    fn heard_from(&self, position: usize) -> Interval<usize> {
        let first = self.layout.size() + position * self.own_sources().len();
        first..first + self.own_sources().len()
    }

    pub fn control_bytes(&self) -> usize {
        self.heard_from(self.sources.len()).start * RECORD_BYTES
    }

    /// The most steps that relaying adds to a round, if no rank grants over `quota` pieces besides one for each source.
    pub fn step_limit(&self, quota: usize) -> usize {
        2 * self.sources.len() * (quota + self.own_sources().len() + 1)
    }

    /// Adds the steps that tell each relay the `record` of each of its sources. `own` is this type's part of `area`.
    pub fn tell(&self, area: &mut [u8], own: usize, builder: &mut Builder, record: impl Fn(usize) -> Record) {
        let range = |records: Interval<usize>| {
            Range::new(Buffer::Scratch, own + records.start * RECORD_BYTES, records.len() * RECORD_BYTES)
        };
        let mut end = 0;
        for (position, rank) in self.neighbors() {
            let start = end;
            for &source in &self.sources[position] {
                write_record(&mut area[own..], end, record(source));
                end += 1;
            }
            builder.send(rank, Stream::Grants.tag(0), range(start..end));
            builder.recv(rank, Stream::Grants.tag(0), range(self.heard_from(position)));
        }
    }

    /// Lists this rank's part as a relay, from the grants that it has been told in `own`.
    pub fn pass_on(&self, own: &[u8], ring: Range, builder: &mut Builder) -> Result<(), PlanError> {
        let all = || {
            self.own_sources().iter().enumerate().flat_map(move |(index, &source)| {
                self.neighbors().flat_map(move |(position, destination)| {
                    let [start, end, page_bytes, _] = read_record(own, self.heard_from(position).start + index);
                    pieces(start..end, page_bytes).map(move |piece| (source, destination, piece.len()))
                })
            })
        };
        let Some(slot_bytes) = all().map(|(.., len)| len).max() else { return Ok(()) };
        if slot_bytes > RELAYED_PAGE_BYTES {
            return Err(PlanError::Invalid("a rank of this node granted a piece that is too long to relay"));
        }
        let (slots, mut tags) = ((RING_BYTES / slot_bytes).min(MOST_SLOTS), Tags::new(self.layout.size()));
        for (index, (source, destination, len)) in all().enumerate() {
            let slot = ring.block(index % slots, slot_bytes).part(0, len);
            builder.recv(source, tags.next(source), slot);
            builder.send(destination, tags.next(destination), slot);
        }
        Ok(())
    }
}

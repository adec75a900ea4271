//! Large messages on a node whose sender's buffer is shared: the receiver copies or reduces straight out of it.
//! If both sides of a swap are shared, each trades half.

use super::heap::VIEW_BYTES;
use super::{RankState, ShmPeer, ShmTransport, offer};
use crate::Span;
use crate::engine::{Request, Requests, SHM_EAGER_BYTES};
use crate::memory::RegionTable;
use crate::transport::{Fault, Peers, Route};
use crate::wire::{Record, Rts};

/// Below this, and for what is always eager, the FIN that a single copy needs costs more than the copy that it saves.
const LEAST_BYTES: usize = 8193;
/// To a cross-cache core, non-temporal fragments are quicker up to this.
const LEAST_CROSS_CACHE_BYTES: usize = 2 << 20;

impl ShmTransport {
    /// Where to offer `span` to a peer with this eager limit, if it is shared and that is worth it.
    pub(crate) fn shared_place(
        &self,
        regions: &RegionTable,
        (peer, eager_bytes): (usize, usize),
        span: Span,
        swap: bool,
    ) -> Option<u64> {
        let is_long = span.len() >= LEAST_BYTES && span.len() > eager_bytes.min(SHM_EAGER_BYTES);
        let worth_it = is_long && (swap || span.len() >= LEAST_CROSS_CACHE_BYTES || !self.is_cross_cache(peer));
        worth_it.then(|| regions.shared(span)).flatten().map(|(_, place)| place)
    }

    pub(super) fn start_single_copy(&mut self, requests: &mut Requests, peer: usize, index: u32) -> Result<(), Fault> {
        let receive = &mut requests[index];
        let (len, half) = (receive.wanted(), receive.wanted() / 128 * 64);
        (receive.received, receive.requested) = match receive.swap {
            false => (0, len),
            true if self.rank < receive.key.peer => (0, half),
            true => (half, len),
        };
        if !self.heap.holds(receive.rts.place, len) {
            return Err(Fault::Garbled(receive.key.peer));
        }
        self.single_copies.push_back((peer, index));
        Ok(())
    }

    /// Moves one part of the oldest single copy, so that no turn is long.
    pub(super) fn advance_single_copy(&mut self, requests: &mut Requests, peers: &mut Peers) -> Result<bool, Fault> {
        let Some(&(peer, index)) = self.single_copies.front() else { return Ok(false) };
        let (receive, ShmPeer { rank, control, outbound, .. }) = (&mut requests[index], &self.peers[peer]);
        let (offset, len) = (receive.received, VIEW_BYTES.min(receive.requested - receive.received));
        let theirs = self.heap.view(receive.rts.place + offset as u64, len)?;
        let still_offered = if receive.swap {
            offer::write(&control.status, &outbound.writing, || receive.span.part(offset, len).swap_with(theirs))
        } else {
            offer::read(&control.status, || receive.deliver(offset, theirs))
        };
        if !still_offered {
            return Err(Fault::Absent(*rank));
        }
        receive.received += len;
        if receive.received == receive.requested {
            self.single_copies.pop_front();
            self.tell(peers, peer, Record::Fin { sender: receive.rts.sender });
            requests.end_receiving(index);
        }
        Ok(true)
    }

    /// The swaps that a peer may be writing to. Once this rank has withdrawn its offers, no more join them.
    fn written_swaps<'a>(&'a self, requests: &'a Requests, peers: &'a Peers) -> impl Iterator<Item = &'a Request> {
        requests.iter().map(|(_, request)| request).filter(|it| it.swap && Rts::is_shared(it.place)).filter(|swap| {
            let Route::Shm(position) = peers[swap.key.peer].route else { return false };
            let peer = &self.peers[position as usize];
            !peer.dead && offer::is_being_written(&peer.inbound.writing)
        })
    }

    pub(crate) fn is_being_written(&self, requests: &Requests, peers: &Peers) -> bool {
        self.written_swaps(requests, peers).next().is_some()
    }

    /// Shows `state`, and moves the buffers that a peer may still be writing to onto fresh pages. False if the system
    /// refused.
    pub(crate) fn withdraw_offers(&mut self, requests: &Requests, peers: &Peers, state: RankState) -> bool {
        self.set_status(state);
        let mut blocks = self.written_swaps(requests, peers).filter_map(|swap| requests.regions.shared(swap.span));
        blocks.all(|(block, _)| block.unshare().is_ok())
    }
}

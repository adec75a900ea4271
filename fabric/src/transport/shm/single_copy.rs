//! Large messages on a node that the receiver copies or reduces straight out of the sender's buffer: through a mapping
//! if that is shared, or else through the kernel. If both sides of a swap are shared, each trades half.

use super::bulk::{LEAST_MAPPED_BYTES, nanos_since};
use super::chooser::Sample;
use super::heap::VIEW_BYTES;
use super::pool::{FRAGMENT_BYTES, WINDOW};
use super::way::{Class, Way};
use super::{RankState, ShmPeer, ShmTransport, offer};
use crate::Span;
use crate::engine::{Request, Requests, SHM_EAGER_BYTES};
use crate::memory::RegionTable;
use crate::runtime::os;
use crate::sync::Ordering;
use crate::transport::{Fault, Peers, Route};
use crate::wire::{Envelope, Record, Rts};

/// In an [`Rts::place`]: the rest is an address in the sender's private memory.
const PRIVATE_ADDRESS: u64 = 1 << 63;
/// Reductions from several sources take turns at this much of the result, which stays in the cache meanwhile.
const REDUCED_BYTES: usize = 64 << 10;

fn is_single_copy(receive: &Request) -> bool {
    Rts::is_shared(receive.rts.place) && (!receive.swap || Rts::is_shared(receive.place))
}

impl ShmTransport {
    /// Where to offer `span`, if `peer` can read it there and that is worth it.
    pub(crate) fn offered_place(
        &self,
        regions: &RegionTable,
        peer: usize,
        (span, signature): (Span, u64),
        swap: bool,
    ) -> Option<u64> {
        let start = span.contiguous().filter(|_| span.len() > LEAST_MAPPED_BYTES)?;
        let shared = regions.shared(span).map(|(_, place)| place);
        if swap {
            // Both sides must offer, and then each moves half as much, so this needs no trial.
            return shared.filter(|_| span.len() > SHM_EAGER_BYTES && self.forced.is_none_or(|way| way.single_copy));
        }
        let (way, _) = self.way_to(peer, Class::new(span.len(), signature != 0, shared.is_some()));
        way.single_copy.then(|| shared.unwrap_or(start.expose_provenance() as u64 | PRIVATE_ADDRESS))
    }

    /// Turns down the offer of an unexpected message that could go ahead as fragments. Otherwise it would depend on the
    /// way, and so on timing, whether two ranks that both send first get through.
    pub(crate) fn decline(&mut self, peers: &mut Peers, peer: usize, envelope: Envelope, rts: &mut Rts) {
        if envelope.signature == 0 && Rts::is_shared(rts.place) && envelope.len <= WINDOW as usize * FRAGMENT_BYTES {
            rts.place = Rts::PRIVATE;
            self.tell(peers, peer, Record::Declined { sender: rts.sender });
        }
    }

    /// Starts to move the message whose RTS a receive has matched.
    pub(crate) fn start_receiving(
        &mut self,
        requests: &mut Requests,
        peers: &mut Peers,
        peer: usize,
        index: u32,
    ) -> Result<(), Fault> {
        let receive = &mut requests[index];
        let (place, len) = (receive.rts.place, receive.wanted());
        if !is_single_copy(receive) {
            if receive.after.is_some() {
                self.single_copies.push_back((peer, index));
                return Ok(());
            }
            return self.expect_fragments(requests, peers, peer, index);
        }
        if place & PRIVATE_ADDRESS == 0 && !self.heap.holds(place, len) || place & PRIVATE_ADDRESS != 0 && receive.swap
        {
            return Err(Fault::Garbled(receive.key.peer));
        }
        (receive.received, receive.requested) = match receive.swap {
            false => (0, len),
            true if self.rank < receive.key.peer => (0, len / 128 * 64),
            true => (len / 128 * 64, len),
        };
        self.single_copies.push_back((peer, index));
        Ok(())
    }

    /// Which of the single copies moves next: one that can catch up with the reduction before it, or else the oldest
    /// that waits for none.
    fn next_single_copy(&self, requests: &mut Requests) -> Option<usize> {
        let mut oldest = None;
        for (at, &(_, index)) in self.single_copies.iter().enumerate() {
            match requests[index].after.and_then(|before| requests.live(before)).map(|before| before.received) {
                None => oldest = oldest.or(Some(at)),
                Some(done) if is_single_copy(&requests[index]) && requests[index].received + REDUCED_BYTES <= done => {
                    return Some(at);
                }
                Some(_) => {}
            }
        }
        oldest
    }

    /// Moves one part of one single copy, so that no turn is long.
    pub(super) fn advance_single_copy(&mut self, requests: &mut Requests, peers: &mut Peers) -> Result<bool, Fault> {
        let Some(at) = self.next_single_copy(requests) else { return Ok(false) };
        let (peer, index) = self.single_copies[at];
        let receive = &mut requests[index];
        if !is_single_copy(receive) || self.has_given_up_on_kernel(peer, receive) || !self.copy_part(peer, receive)? {
            // Fragments bring the rest, once the reduction before has ended.
            receive.rts.place = Rts::PRIVATE;
            if receive.after.and_then(|before| requests.live(before)).is_none() {
                self.single_copies.remove(at);
                requests[index].after = None;
                self.expect_fragments(requests, peers, peer, index)?;
            }
        } else if receive.received == receive.requested {
            self.single_copies.remove(at);
            self.tell(peers, peer, Record::Fin { sender: receive.rts.sender });
            requests.end_receiving(index);
        }
        Ok(true)
    }

    /// Whether the offer is of private memory, and dates from a trial that it has lost. A burst leaves many such.
    fn has_given_up_on_kernel(&self, peer: usize, receive: &Request) -> bool {
        let class = Class::new(receive.message_len, receive.signature != 0, false);
        receive.rts.place & PRIVATE_ADDRESS != 0 && !self.way_from(peer, class).single_copy
    }

    /// False if the kernel refused.
    fn copy_part(&mut self, peer: usize, receive: &mut Request) -> Result<bool, Fault> {
        let most = if receive.fold.is_some() { REDUCED_BYTES } else { VIEW_BYTES };
        let (offset, len) = (receive.received, most.min(receive.requested - receive.received));
        let (place, is_shared) =
            (receive.rts.place.wrapping_add(offset as u64), receive.rts.place & PRIVATE_ADDRESS == 0);
        let class = Class::new(receive.message_len, receive.signature != 0, is_shared);
        let (stores, began, mut copied) = (self.result_stores(peer, class), os::now(), true);
        let ShmPeer { rank, control, outbound, process, .. } = &self.peers[peer];
        let still_offered = if receive.swap {
            let theirs = self.heap.view(place, len)?;
            offer::write(&control.status, &outbound.writing, || receive.span.part(offset, len).swap_with(theirs))
        } else if is_shared {
            let theirs = self.heap.view(place, len)?;
            offer::read(&control.status, || receive.deliver_bulk(offset, theirs, stores))
        } else {
            let is_staged = receive.fold.is_some() || receive.span.contiguous().is_none();
            let into = if is_staged { self.staging.span(0, len) } else { receive.span.part(offset, len) };
            let owner = (*process, control.canary.load(Ordering::Relaxed));
            let stands =
                offer::read(&control.status, || copied = self.canary.read(owner, place & !PRIVATE_ADDRESS, into));
            if stands && copied && is_staged {
                receive.deliver_bulk(offset, into, stores);
            }
            stands
        };
        if !still_offered {
            return Err(Fault::Absent(*rank));
        }
        self.peers[peer].kernel_refuses |= !copied;
        receive.received += if copied { len } else { 0 };
        if copied && !receive.swap && self.forced.is_none() && len >= most.min(receive.message_len) {
            let (way, message_bytes) = (Way { single_copy: true, ..Way::default() }, receive.message_len);
            self.note_sample(
                peer,
                class,
                Sample { way, bytes: len, message_bytes, write_nanos: 0, read_nanos: nanos_since(began) },
            );
        }
        Ok(copied)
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

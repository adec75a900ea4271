//! Large messages on a node whose sender's buffer is shared: the receiver copies or reduces straight out of it.
//! If both sides of a swap are shared, each trades half.

use crate::engine::request::{Request, Sending};
use crate::engine::{Engine, RequestId, Route, SHM_EAGER_BYTES};
use crate::transport::shm::VIEW_BYTES;
use crate::wire::{Record, Rts};
use crate::{Rank, Span};

/// Below this, and for what is always eager, the second record that a direct copy or swap needs costs more than the copy
/// that it saves.
const LEAST_BYTES: usize = 8193;
/// To a far core, fragments that bypass the cache are quicker up to this.
const LEAST_FAR_BYTES: usize = 2 << 20;

impl Engine {
    /// Where to offer `span` to `peer`, if it is shared and that is worth it.
    #[inline(always)]
    pub(crate) fn shared_place(&self, peer: Rank, span: Span, swap: bool) -> Option<u64> {
        if span.len() < LEAST_BYTES {
            return None;
        }
        let (Route::Shm(position), Some(transport)) = (self.peers[peer as usize].route, &self.shm) else { return None };
        let eager = span.len() <= self.peers[peer as usize].eager_bytes.min(SHM_EAGER_BYTES);
        let worth_it =
            !eager && (swap || span.len() >= LEAST_FAR_BYTES || !transport.is_cross_cache(position as usize));
        self.regions.shared(span).filter(|_| worth_it).map(|(_, place)| place)
    }

    pub(crate) fn start_direct(&mut self, index: u32) {
        let rank = self.rank;
        let op = self.op(index);
        let (peer, place, len, half) = (op.key.peer, op.rts.place, op.wanted(), op.wanted() / 128 * 64);
        (op.received, op.requested) = match op.swap {
            false => (0, len),
            true if rank < peer => (0, half),
            true => (half, len),
        };
        if !self.shm().is_shared_range(place, len) {
            return self.garbled(peer);
        }
        let id = self.id_of(index);
        self.op_queues.push(&mut self.direct, id);
    }

    /// Moves one part of the oldest direct transfer, so that no turn is long.
    pub(crate) fn advance_direct(&mut self) -> bool {
        let Some(id) = self.op_queues.front(&self.direct) else { return false };
        let (Some(transport), Some(op)) = (&mut self.shm, self.ops.get_mut(id.index as usize)) else { return false };
        let (peer, offset, len) = (op.key.peer, op.received, VIEW_BYTES.min(op.requested - op.received));
        let Route::Shm(position) = self.peers[peer as usize].route else { return false };
        let part = (position as usize, op.rts.place + offset as u64, len);
        let valid = if op.swap {
            transport.write_direct(part, |theirs| op.span.part(offset, len).swap_with(theirs))
        } else {
            transport.read_direct(part, |theirs| op.deliver(offset, theirs))
        };
        match valid {
            Ok(true) => op.received += len,
            Ok(false) => return self.lose_neighbour(position as usize),
            Err(error) => {
                self.fail_with(error.into());
                return true;
            }
        }
        if op.received == op.requested {
            let sender = op.rts.sender;
            self.op_queues.pop(&mut self.direct);
            self.tell(peer, Record::Fin { sender });
            self.end_receiving(id.index);
        }
        true
    }

    pub(crate) fn on_fin(&mut self, id: RequestId) {
        if self.live(id).is_some_and(|op| op.sending == Sending::RtsSent) {
            self.end_sending(id.index);
        }
    }

    /// The swaps that a peer may be writing to, though this rank has withdrawn its offers.
    pub(crate) fn claimed_swaps(&self) -> Vec<u32> {
        let is_writing = |peer: Rank| match (self.peers[peer as usize].route, &self.shm) {
            (Route::Shm(position), Some(transport)) => {
                !self.peers[peer as usize].liveness.dead && transport.is_writing_here(position as usize)
            }
            _ => false,
        };
        self.pending_ops(|op: &Request| op.swap && Rts::is_shared(op.place) && is_writing(op.key.peer))
    }

    /// Moves the buffers that a peer may still be writing to onto fresh pages. False if the system refused.
    pub(crate) fn shut_out_writers(&self) -> bool {
        self.claimed_swaps().into_iter().all(|index| {
            self.regions.shared(self.ops[index as usize].span).is_none_or(|(block, _)| block.unshare().is_ok())
        })
    }
}

//! Large messages on a network. The receiver posts a segment's receive and grants it; the sender sends just that.
//!
//! So the provider never holds a message that has no receive, nor one longer than its receive. A segment is
//! staged where it must be packed, unpacked, reduced, or held until a swap's own bytes have gone.

use crate::engine::request::{Receiving, Request, Sending};
use crate::engine::send::Outgoing;
use crate::engine::{Engine, NETWORK_EAGER_BYTES, RequestId};
use crate::queue::{Queue, Queues};
use crate::transport::net::{Direction, Transfer};
use crate::wire::{Record, Rts};
use crate::{Rank, Span};

const GRANTS_FOR_A_PEER: usize = 16;
/// Each of these limits holds in each direction.
const TRANSFERS: usize = 128;
/// Swaps are outside this limit: they wait on each other, so sharing would let them deadlock.
const STAGED_TRANSFERS: usize = 8;
const STAGED_FOR_A_RECEIVE: u8 = 2;

/// A segment that the receiver has asked for.
#[derive(Clone, Copy)]
pub(crate) struct Granted {
    pub sender: RequestId,
    pub wire_tag: u64,
    pub offset: usize,
    pub len: usize,
}

#[derive(Default)]
pub(crate) struct PeerState {
    /// Receives with segments still to grant.
    receives: Queue,
    /// Grants from the peer that are still to serve.
    granted: Queue,
    /// Grants to the peer whose data has not come.
    pub grants: usize,
}

impl PeerState {
    pub(crate) fn is_idle(&self) -> bool {
        self.receives.is_empty() && self.granted.is_empty()
    }
}

/// Transfers in flight in one direction.
#[derive(Default)]
struct Window {
    transfers: usize,
    staged: usize,
}

impl Window {
    fn has_room(&self, staged: bool) -> bool {
        self.transfers < TRANSFERS && (!staged || self.staged < STAGED_TRANSFERS)
    }

    fn enter(&mut self, staged: bool) {
        self.transfers += 1;
        self.staged += usize::from(staged);
    }

    fn leave(&mut self, staged: bool) {
        self.transfers -= 1;
        self.staged -= usize::from(staged);
    }
}

pub(crate) struct State {
    granted: Queues<Granted>,
    incoming: Window,
    outgoing: Window,
    /// Segments of swaps that have arrived before the bytes that they replace have gone.
    held: Vec<u32>,
}

impl State {
    pub(crate) fn new() -> Self {
        let (incoming, outgoing) = Default::default();
        Self { granted: Queues::new(), incoming, outgoing, held: Vec::with_capacity(TRANSFERS) }
    }
}

impl Request {
    fn receives_staged(&self) -> bool {
        self.swap || self.fold.is_some() || self.span.contiguous().is_none()
    }
}

impl Engine {
    pub(crate) fn start_rendezvous(&mut self, index: u32) {
        let receiver = self.id_of(index);
        let op = self.op(index);
        let (peer, sender, len) = (op.key.peer, op.rts.sender, op.wanted());
        if len <= self.peer(peer).eager_bytes.min(NETWORK_EAGER_BYTES) {
            return self.tell(peer, Record::Fetch { sender, receiver, len });
        }
        self.op_queues.push(&mut self.peers[peer as usize].rendezvous.receives, receiver);
        self.streaming.add(peer);
    }

    pub(crate) fn on_fetch(&mut self, peer: Rank, sender: RequestId, receiver: RequestId, len: usize) {
        let largest = self.network().largest_payload();
        match self.live(sender) {
            Some(op) if op.key.peer == peer && op.sending == Sending::RtsSent && len <= op.span.len().min(largest) => {
                op.sending = Sending::Cleared;
                self.say(peer, Outgoing::Data { sender, receiver, len });
            }
            _ => self.garbled(peer),
        }
    }

    pub(crate) fn on_data(&mut self, peer: Rank, receiver: RequestId, data: Span) {
        let expects = |op: &mut Request| op.key.peer == peer && op.receiving == Receiving::Matched && op.requested == 0;
        if self.live(receiver).is_some_and(|op| expects(op) && data.len() == op.wanted()) {
            self.deliver_whole(receiver.index, data);
        } else {
            self.garbled(peer);
        }
    }

    /// Grants one segment to `peer`, if there is one to grant and room for it.
    pub(crate) fn grant_segment(&mut self, peer: Rank) -> bool {
        for _ in 0..self.peer(peer).rendezvous.receives.len() {
            let state = &mut self.peers[peer as usize].rendezvous;
            let Some(id) = self.op_queues.front(&state.receives) else { break };
            let op = &self.ops[id.index as usize];
            if op.swap && op.staged == STAGED_FOR_A_RECEIVE {
                // The peer may be waiting for a swap that is further back.
                self.op_queues.rotate(&mut state.receives);
                continue;
            }
            let has_room = state.grants < GRANTS_FOR_A_PEER
                && op.staged < STAGED_FOR_A_RECEIVE
                && self.rendezvous.incoming.has_room(op.receives_staged() && !op.swap);
            return has_room && self.try_grant(peer, id.index);
        }
        false
    }

    fn try_grant(&mut self, peer: Rank, index: u32) -> bool {
        let (Some(transport), op) = (&mut self.network, &mut self.ops[index as usize]) else { return false };
        let (staged, offset) = (op.receives_staged(), op.requested);
        let len = transport.segment_bytes(staged || op.rts.place == Rts::STRIDED).min(op.wanted() - offset);
        let transfer = Transfer::new(index, peer, Direction::In, offset, len);
        let wire_tag = match transport.start_transfer(transfer, None, (op.span, staged), &self.regions) {
            Ok(Some(wire_tag)) => wire_tag,
            refused => return self.or_fail(refused.map(|_| false)),
        };
        op.requested += len;
        op.staged += u8::from(staged);
        self.rendezvous.incoming.enter(staged && !op.swap);
        let (sender, last) = (op.rts.sender, op.requested == op.wanted());
        let state = &mut self.peers[peer as usize].rendezvous;
        state.grants += 1;
        if last {
            self.op_queues.pop(&mut state.receives);
        }
        self.tell(peer, Record::Cts { sender, wire_tag, offset, len, last });
        true
    }

    pub(crate) fn on_cts(&mut self, peer: Rank, granted: Granted, last: bool) {
        let Granted { sender, offset, len, .. } = granted;
        let longest = [false, true].map(|staged| self.network().segment_bytes(staged));
        let fits = |op: &&mut Request| {
            op.key.peer == peer
                && matches!(op.sending, Sending::RtsSent | Sending::Matched)
                && (1..=longest[usize::from(op.place == Rts::STRIDED)]).contains(&len)
                && offset.checked_add(len).is_some_and(|end| end <= op.span.len())
        };
        let Some(op) = self.live(sender).filter(fits) else { return self.garbled(peer) };
        op.sending = if last { Sending::Cleared } else { Sending::Matched };
        op.segments_out += 1;
        self.rendezvous.granted.push(&mut self.peers[peer as usize].rendezvous.granted, granted);
        self.streaming.add(peer);
    }

    /// Sends one segment that `peer` has granted, if there is room.
    pub(crate) fn send_segment(&mut self, peer: Rank) -> bool {
        let queue = &mut self.peers[peer as usize].rendezvous.granted;
        let (Some(transport), Some(granted)) = (&mut self.network, self.rendezvous.granted.front(queue)) else {
            return false;
        };
        let Granted { sender, wire_tag, offset, len } = granted;
        let op = &mut self.ops[sender.index as usize];
        let staged = op.place == Rts::STRIDED;
        if !self.rendezvous.outgoing.has_room(staged) {
            return false;
        }
        let transfer = Transfer::new(sender.index, peer, Direction::Out, offset, len);
        // This rank's own grants go first, or they would queue behind the data.
        let started = transport
            .flush(peer)
            .and_then(|_| transport.start_transfer(transfer, Some(wire_tag), (op.span, staged), &self.regions));
        if !matches!(started, Ok(Some(_))) {
            return self.or_fail(started.map(|_| false));
        }
        op.sent = offset + len;
        self.rendezvous.outgoing.enter(staged);
        self.rendezvous.granted.pop(queue);
        true
    }

    pub(crate) fn on_transferred(&mut self, id: u32) {
        let &Transfer { op: index, peer, direction, .. } = self.network().transfer(id);
        if direction == Direction::Out {
            return self.on_segment_sent(id, index);
        }
        let op = &self.ops[index as usize];
        self.rendezvous.incoming.leave(op.receives_staged() && !op.swap);
        self.peer(peer).rendezvous.grants -= 1;
        if !self.try_deliver_segment(id) {
            self.rendezvous.held.push(id);
        }
    }

    fn on_segment_sent(&mut self, id: u32, index: u32) {
        let (Some(transport), op) = (&mut self.network, &mut self.ops[index as usize]) else { return };
        transport.end_transfer(id);
        self.rendezvous.outgoing.leave(op.place == Rts::STRIDED);
        op.segments_out -= 1;
        if op.segments_out == 0 && op.sending == Sending::Cleared {
            self.end_sending(index);
        } else if op.swap {
            // Segments start in order, but complete in any.
            let in_flight =
                transport.transfers().filter(|other| other.op == index && other.direction == Direction::Out);
            op.settled = in_flight.map(|other| other.offset).min().unwrap_or(op.sent);
            self.resume_swap(index);
        }
    }

    fn try_deliver_segment(&mut self, id: u32) -> bool {
        let Some(transport) = &mut self.network else { return false };
        let &Transfer { op: index, offset, len, .. } = transport.transfer(id);
        let op = &mut self.ops[index as usize];
        if !op.may_overwrite(offset + len) {
            return false;
        }
        if let Some(data) = transport.staged(id) {
            op.deliver(offset, data);
            op.staged -= 1;
        }
        transport.end_transfer(id);
        op.received += len;
        if op.received == op.wanted() {
            self.end_receiving(index);
        }
        true
    }

    pub(crate) fn deliver_held_segments(&mut self) {
        for position in (0..self.rendezvous.held.len()).rev() {
            if self.try_deliver_segment(self.rendezvous.held[position]) {
                self.rendezvous.held.swap_remove(position);
            }
        }
    }
}

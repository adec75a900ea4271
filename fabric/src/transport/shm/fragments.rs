//! Large messages on a node, as a pipeline of fragments through the sender's pool.
//!
//! The sender does not wait to hear of a match: it sends fragments ahead as far as its pool allows, and they lie there
//! until the receive is posted. The receiver consumes each fragment where it lies.

use hashbrown::HashMap;

use crate::engine::request::{Receiving, Request, Sending};
use crate::engine::{Engine, RequestId};
use crate::queue::{Queue, Queues};
use crate::transport::shm::{MOST_SLOTS_FOR_A_PEER, SLOT_BYTES};
use crate::wire::Record;
use crate::{INITIAL_REQUESTS, Rank, Span};

#[derive(Clone, Copy)]
pub(crate) struct Fragment {
    pub sender: RequestId,
    pub slot: u32,
    pub offset: usize,
    pub data: Span,
}

#[derive(Default)]
pub(crate) struct PeerState {
    /// Sends that the peer has not yet matched, and those that it has. Either may list ones that have moved on.
    ahead: Queue,
    matched: Queue,
    /// The peer's fragments that cannot be consumed yet. Its pool bounds them.
    held: Queue,
    /// The length of `ahead` when it was last pruned.
    pruned: usize,
}

impl PeerState {
    pub(crate) fn is_idle(&self) -> bool {
        self.ahead.is_empty() && self.matched.is_empty()
    }
}

pub(crate) struct State {
    held: Queues<Fragment>,
    /// The receives that await fragments, by the send that they matched.
    receives: HashMap<(Rank, RequestId), u32>,
}

impl State {
    pub(crate) fn new(peers: usize) -> Self {
        let mut held = Queues::new();
        held.reserve(peers * MOST_SLOTS_FOR_A_PEER);
        Self { held, receives: HashMap::with_capacity(2 * INITIAL_REQUESTS) }
    }

    pub(crate) fn reserve(&mut self, requests: usize) {
        self.receives.reserve(2 * requests);
    }
}

impl Request {
    /// Whether the receiver will consume the next fragment on sight.
    ///
    /// In a swap it will once it has sent the same part of its own. The lower rank may also lead by one fragment: the
    /// highest rank never does, so its pool always drains, and by induction every other does.
    fn next_fragment_is_ready(&self, rank: Rank) -> bool {
        !self.swap || self.requested > self.sent || (rank < self.key.peer && self.sent <= self.requested)
    }
}

impl Engine {
    /// Whether the send is unmatched, and has fragments left to send.
    fn is_ahead(&mut self, id: RequestId) -> bool {
        self.live(id).is_some_and(|op| op.sending == Sending::RtsSent && op.sent < op.span.len())
    }

    pub(crate) fn send_fragments_ahead(&mut self, peer: Rank, id: RequestId) {
        // A send that nobody matches stays at the front, and would keep all that have moved on behind it.
        let PeerState { ahead, pruned, .. } = &self.peer(peer).fragments;
        if ahead.len() > 2 * pruned + 16 {
            for _ in 0..ahead.len() {
                let front = self.op_queues.pop(&mut self.peers[peer as usize].fragments.ahead);
                if let Some(other) = front.filter(|&other| self.is_ahead(other)) {
                    self.op_queues.push(&mut self.peers[peer as usize].fragments.ahead, other);
                }
            }
            self.peer(peer).fragments.pruned = self.peer(peer).fragments.ahead.len();
        }
        self.op_queues.push(&mut self.peers[peer as usize].fragments.ahead, id);
        self.streaming.add(peer);
    }

    pub(crate) fn on_matched(&mut self, peer: Rank, id: RequestId) {
        // The send may have gone whole into the pool, and ended.
        let Some(op) = self.live(id).filter(|op| op.sending == Sending::RtsSent) else { return };
        op.sending = Sending::Matched;
        if op.sent == op.span.len() {
            return self.end_sending(id.index);
        }
        self.op_queues.push(&mut self.peers[peer as usize].fragments.matched, id);
        self.streaming.add(peer);
    }

    /// Sends one fragment to `peer`, if there is one to send and room for it.
    pub(crate) fn send_fragment(&mut self, peer: Rank, position: usize) -> bool {
        let rank = self.rank;
        for _ in 0..self.peer(peer).fragments.matched.len() {
            let Some(id) = self.op_queues.front(&self.peers[peer as usize].fragments.matched) else { break };
            let Some(op) = self.live(id).filter(|op| op.sending == Sending::Matched) else {
                self.op_queues.pop(&mut self.peers[peer as usize].fragments.matched);
                continue;
            };
            let ready = op.next_fragment_is_ready(rank);
            let sent = self.try_fragment(id, position, ready);
            if sent || ready {
                return sent;
            }
            // The peer may be waiting for a swap that is further back.
            self.op_queues.rotate(&mut self.peers[peer as usize].fragments.matched);
        }
        while let Some(id) = self.op_queues.front(&self.peers[peer as usize].fragments.ahead) {
            if self.is_ahead(id) {
                return self.try_fragment(id, position, false);
            }
            self.op_queues.pop(&mut self.peers[peer as usize].fragments.ahead);
        }
        false
    }

    fn try_fragment(&mut self, id: RequestId, position: usize, ready: bool) -> bool {
        let Some((slot, room)) = self.shm().take_slot(position, ready) else { return false };
        let (far, op) = (self.shm().is_cross_cache(position), self.op(id.index));
        let (offset, len) = (op.sent, SLOT_BYTES.min(op.span.len() - op.sent));
        op.span.copy_for_peer(offset, room, len, far);
        op.sent += len;
        op.settled = op.sent;
        let (swap, over) = (op.swap, op.sent == op.span.len() && (!op.synchronous || op.sending == Sending::Matched));
        let sent = self.shm().try_send(position, Record::Fragment { sender: id, slot, offset, len }, Span::EMPTY);
        debug_assert!(sent, "a slot comes with room for its record");
        if over {
            self.end_sending(id.index);
        } else if swap {
            self.resume_swap(id.index);
        }
        true
    }

    pub(crate) fn expect_fragments(&mut self, index: u32, position: usize) {
        let &mut Request { key, rts, message_len, .. } = self.op(index);
        self.tell(key.peer, Record::Matched { sender: rts.sender });
        if message_len == 0 {
            return self.end_receiving(index);
        }
        self.fragments.receives.insert((key.peer, rts.sender), index);
        self.consume_held_fragments(key.peer, position);
    }

    /// Consumes a fragment, or holds it until it can be.
    pub(crate) fn on_fragment(&mut self, peer: Rank, position: usize, fragment: Fragment) {
        let receive = self.fragments.receives.get(&(peer, fragment.sender)).copied();
        let end = fragment.offset.saturating_add(fragment.data.len());
        let op = receive.map(|index| &mut self.ops[index as usize]);
        let (Some(index), Some(op)) = (receive, op) else {
            return self.fragments.held.push(&mut self.peers[peer as usize].fragments.held, fragment);
        };
        if end > op.message_len || op.receiving != Receiving::Matched {
            return self.garbled(peer);
        }
        op.requested = op.requested.max(end);
        if !op.may_overwrite(end) {
            return self.fragments.held.push(&mut self.peers[peer as usize].fragments.held, fragment);
        }
        op.deliver(fragment.offset, fragment.data);
        op.received += fragment.data.len();
        let over = op.received == op.message_len;
        self.shm().release_slot(position, fragment.slot);
        if over {
            self.fragments.receives.remove(&(peer, fragment.sender));
            self.end_receiving(index);
        }
    }

    pub(crate) fn consume_held_fragments(&mut self, peer: Rank, position: usize) {
        for _ in 0..self.peer(peer).fragments.held.len() {
            if let Some(fragment) = self.fragments.held.pop(&mut self.peers[peer as usize].fragments.held) {
                self.on_fragment(peer, position, fragment);
            }
        }
    }
}

//! Large messages on a node, as a pipeline of pieces through the sender's pool.
//!
//! The sender does not wait to hear of a match: it sends pieces ahead as far as its pool allows, and they lie there
//! until the receive is posted. The receiver consumes each piece where it lies.

use hashbrown::HashMap;

use super::op::{Op, Receiving, Sending};
use super::{Engine, OpId};
use crate::node::{MOST_SLOTS_FOR_A_PEER, SLOT_BYTES};
use crate::queue::{Queue, Queues};
use crate::wire::Record;
use crate::{INITIAL_REQUESTS, Rank, Span};

#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub sender: OpId,
    pub slot: u32,
    pub offset: usize,
    pub data: Span,
}

#[derive(Default)]
pub(super) struct PeerState {
    /// Sends that the peer has not yet matched, and those that it has. Either may list ones that have moved on.
    ahead: Queue,
    matched: Queue,
    /// The peer's pieces that cannot be consumed yet. Its pool bounds them.
    held: Queue,
    /// The length of `ahead` when it was last pruned.
    pruned: usize,
}

impl PeerState {
    pub(super) fn is_idle(&self) -> bool {
        self.ahead.is_empty() && self.matched.is_empty()
    }
}

pub(super) struct State {
    held: Queues<Piece>,
    /// The receives that await pieces, by the send that they matched.
    receives: HashMap<(Rank, OpId), u32>,
}

impl State {
    pub(super) fn new(peers: usize) -> Self {
        let mut held = Queues::new();
        held.reserve(peers * MOST_SLOTS_FOR_A_PEER);
        Self { held, receives: HashMap::with_capacity(2 * INITIAL_REQUESTS) }
    }

    pub(super) fn reserve(&mut self, requests: usize) {
        self.receives.reserve(2 * requests);
    }
}

impl Op {
    /// Whether the receiver will consume the next piece on sight.
    ///
    /// In a swap it will once it has sent the same part of its own. The lower rank may also lead by one piece: the
    /// highest rank never does, so its pool always drains, and by induction every other does.
    fn next_piece_is_ready(&self, rank: Rank) -> bool {
        !self.swap || self.requested > self.sent || (rank < self.key.peer && self.sent <= self.requested)
    }
}

impl Engine {
    /// Whether the send is unmatched, and has pieces left to send.
    fn is_ahead(&mut self, id: OpId) -> bool {
        self.live(id).is_some_and(|op| op.sending == Sending::Announced && op.sent < op.span.len())
    }

    pub(super) fn send_pieces_ahead(&mut self, peer: Rank, id: OpId) {
        // A send that nobody matches stays at the front, and would keep all that have moved on behind it.
        let PeerState { ahead, pruned, .. } = &self.peer(peer).pieces;
        if ahead.len() > 2 * pruned + 16 {
            for _ in 0..ahead.len() {
                let front = self.op_queues.pop(&mut self.peers[peer as usize].pieces.ahead);
                if let Some(other) = front.filter(|&other| self.is_ahead(other)) {
                    self.op_queues.push(&mut self.peers[peer as usize].pieces.ahead, other);
                }
            }
            self.peer(peer).pieces.pruned = self.peer(peer).pieces.ahead.len();
        }
        self.op_queues.push(&mut self.peers[peer as usize].pieces.ahead, id);
        self.streaming.add(peer);
    }

    pub(super) fn on_matched(&mut self, peer: Rank, id: OpId) {
        // The send may have gone whole into the pool, and ended.
        let Some(op) = self.live(id).filter(|op| op.sending == Sending::Announced) else { return };
        op.sending = Sending::Matched;
        if op.sent == op.span.len() {
            return self.end_sending(id.index);
        }
        self.op_queues.push(&mut self.peers[peer as usize].pieces.matched, id);
        self.streaming.add(peer);
    }

    /// Sends one piece to `peer`, if there is one to send and room for it.
    pub(super) fn send_piece(&mut self, peer: Rank, position: usize) -> bool {
        let rank = self.rank;
        for _ in 0..self.peer(peer).pieces.matched.len() {
            let Some(id) = self.op_queues.front(&self.peers[peer as usize].pieces.matched) else { break };
            let Some(op) = self.live(id).filter(|op| op.sending == Sending::Matched) else {
                self.op_queues.pop(&mut self.peers[peer as usize].pieces.matched);
                continue;
            };
            let ready = op.next_piece_is_ready(rank);
            let sent = self.try_piece(id, position, ready);
            if sent || ready {
                return sent;
            }
            // The peer may be waiting for a swap that is further back.
            self.op_queues.rotate(&mut self.peers[peer as usize].pieces.matched);
        }
        while let Some(id) = self.op_queues.front(&self.peers[peer as usize].pieces.ahead) {
            if self.is_ahead(id) {
                return self.try_piece(id, position, false);
            }
            self.op_queues.pop(&mut self.peers[peer as usize].pieces.ahead);
        }
        false
    }

    fn try_piece(&mut self, id: OpId, position: usize, ready: bool) -> bool {
        let Some((slot, room)) = self.node().take_slot(position, ready) else { return false };
        let (far, op) = (self.node().is_far(position), self.op(id.index));
        let (offset, len) = (op.sent, SLOT_BYTES.min(op.span.len() - op.sent));
        op.span.hand_over(offset, room, len, far);
        op.sent += len;
        op.settled = op.sent;
        let (swap, over) = (op.swap, op.sent == op.span.len() && (!op.synchronous || op.sending == Sending::Matched));
        let sent = self.node().try_send(position, Record::Piece { sender: id, slot, offset, len }, Span::EMPTY);
        debug_assert!(sent, "a slot comes with room for its record");
        if over {
            self.end_sending(id.index);
        } else if swap {
            self.resume_swap(id.index);
        }
        true
    }

    pub(super) fn expect_pieces(&mut self, index: u32, position: usize) {
        let &mut Op { key, offer, message_len, .. } = self.op(index);
        self.tell(key.peer, Record::Matched { sender: offer.sender });
        if message_len == 0 {
            return self.end_receiving(index);
        }
        self.pieces.receives.insert((key.peer, offer.sender), index);
        self.consume_held_pieces(key.peer, position);
    }

    /// Consumes a piece, or holds it until it can be.
    pub(super) fn on_piece(&mut self, peer: Rank, position: usize, piece: Piece) {
        let receive = self.pieces.receives.get(&(peer, piece.sender)).copied();
        let end = piece.offset.saturating_add(piece.data.len());
        let op = receive.map(|index| &mut self.ops[index as usize]);
        let (Some(index), Some(op)) = (receive, op) else {
            return self.pieces.held.push(&mut self.peers[peer as usize].pieces.held, piece);
        };
        if end > op.message_len || op.receiving != Receiving::Matched {
            return self.garbled(peer);
        }
        op.requested = op.requested.max(end);
        if !op.may_overwrite(end) {
            return self.pieces.held.push(&mut self.peers[peer as usize].pieces.held, piece);
        }
        op.deliver(piece.offset, piece.data);
        op.received += piece.data.len();
        let over = op.received == op.message_len;
        self.node().release_slot(position, piece.slot);
        if over {
            self.pieces.receives.remove(&(peer, piece.sender));
            self.end_receiving(index);
        }
    }

    pub(super) fn consume_held_pieces(&mut self, peer: Rank, position: usize) {
        for _ in 0..self.peer(peer).pieces.held.len() {
            if let Some(piece) = self.pieces.held.pop(&mut self.peers[peer as usize].pieces.held) {
                self.on_piece(peer, position, piece);
            }
        }
    }
}

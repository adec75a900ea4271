//! Starts sends, and gets records into their transports in order, now or when there is room.

use super::{Engine, NETWORK_EAGER_BYTES, Presence, RequestId, Route, SHM_EAGER_BYTES};
use crate::engine::matching::Body;
use crate::engine::request::{Owner, Receiving, Request, Sending};
use crate::memory::UnexpectedBuffer;
use crate::wire::{Envelope, Record, Rts};
use crate::{MatchKey, Rank, Span};

/// With more receives than this posted, a rank that sends also reads now and then.
const FLOOD_RECEIVES: usize = 512;

/// An entry of an outbox.
#[derive(Clone, Copy)]
pub(crate) enum Outgoing {
    /// A message, to go eagerly or be announced as the credits then allows.
    Message(RequestId),
    /// The answer to a fetch.
    Data {
        sender: RequestId,
        receiver: RequestId,
        len: usize,
    },
    /// The answer to a question.
    Answer {
        about: RequestId,
        context: u64,
        tag: u64,
        following: bool,
    },
    Control(Record),
}

/// What holding an eager message costs its receiver, beyond what its announcement would.
#[inline]
pub(crate) fn credits_for(len: usize) -> usize {
    if len <= Body::INLINE_BYTES { 0 } else { UnexpectedBuffer::block_bytes(len) }
}

impl Engine {
    /// Starts to send `span` to `key.peer`, a rank of the job. `None` if the span is free again already.
    ///
    /// A `synchronous` send is not done until a receive has matched it. If more are likely to follow at once, the
    /// message may wait for them until the next turn.
    #[inline(always)]
    pub fn send(&mut self, key: MatchKey, span: Span, synchronous: bool) -> Option<RequestId> {
        let id = self.start_send(key, 0, span, Owner::Caller, synchronous);
        // The peer may be flooding this rank too, and then neither transport drains until somebody reads.
        if id.is_some() && !self.peer(key.peer).outbox.is_empty() {
            self.progress();
        } else if self.receiving > FLOOD_RECEIVES && self.counters.node.messages.is_multiple_of(32) && self.is_running()
        {
            self.poll_shm();
        }
        if id.is_some() || self.peers[key.peer as usize].route == Route::Network {
            self.set_off(key.peer);
        }
        id
    }

    /// Moves what it can to `peer` now, since the caller may be about to compute.
    pub(crate) fn set_off(&mut self, peer: Rank) {
        while self.is_running() && self.stream(peer) {}
        if self.is_running() && self.peer(peer).route == Route::Network {
            let flushed = self.network().flush_first(peer);
            self.or_fail(flushed);
        }
    }

    #[inline(always)]
    pub(crate) fn start_send(
        &mut self,
        key: MatchKey,
        signature: u64,
        span: Span,
        owner: Owner,
        synchronous: bool,
    ) -> Option<RequestId> {
        if !self.accepts(owner) {
            return Some(self.refuse(key.rebuilt(), owner));
        }
        self.count(key.peer, span);
        let place = self.place(key.peer, span, false);
        let may_be_eager = !synchronous && !Rts::is_shared(place) && self.peer(key.peer).outbox.is_empty();
        if may_be_eager && self.try_eager(key, signature, span) {
            return None;
        }
        let id = self.insert(key, signature, span, owner, Receiving::No);
        self.op(id.index).synchronous = synchronous;
        self.queue_message(id, place);
        Some(id)
    }

    fn queue_message(&mut self, id: RequestId, place: u64) {
        let op = self.op(id.index);
        (op.sending, op.place) = (Sending::Queued, place);
        let peer = op.key.peer;
        self.say(peer, Outgoing::Message(id));
    }

    /// Starts to trade `span` for the peer's, without a second buffer.
    pub(crate) fn start_swap(&mut self, key: MatchKey, signature: u64, span: Span, owner: Owner) {
        if !self.accepts(owner) {
            return;
        }
        self.count(key.peer, span);
        let place = self.place(key.peer, span, true);
        let may_be_eager = !Rts::is_shared(place) && self.peer(key.peer).outbox.is_empty();
        let sent = may_be_eager && self.try_eager(key, signature, span);
        let id = self.insert(key, signature, span, owner, Receiving::Posted);
        self.op(id.index).swap = true;
        if sent {
            self.op(id.index).settled = span.len();
        } else {
            self.queue_message(id, place);
        }
        self.post(id.index);
    }

    #[inline(always)]
    pub(crate) fn count(&mut self, peer: Rank, span: Span) {
        let traffic = match self.peers[peer as usize].route {
            Route::Loopback => return,
            Route::Shm(_) => &mut self.counters.node,
            Route::Network => &mut self.counters.network,
        };
        traffic.messages += 1;
        traffic.bytes += span.len() as u64;
    }

    /// The [`Rts::place`] of a new message.
    #[inline(always)]
    fn place(&self, peer: Rank, span: Span, swap: bool) -> u64 {
        let private = if span.contiguous().is_some() { Rts::PRIVATE } else { Rts::STRIDED };
        self.shared_place(peer, span, swap).unwrap_or(private)
    }

    #[inline(always)]
    pub(crate) fn try_eager(&mut self, key: MatchKey, signature: u64, span: Span) -> bool {
        let (peer, cost) = (self.peer(key.peer), credits_for(span.len()));
        if span.len() > peer.eager_bytes || cost > peer.credits {
            return false;
        }
        if span.len() > NETWORK_EAGER_BYTES && !self.gains_by_eagerness(key.peer, signature, span.len()) {
            return false;
        }
        let peer = self.peer(key.peer);
        peer.credits -= cost;
        let envelope = Envelope { context: key.context, tag: key.tag, len: span.len(), signature };
        let sent = match (peer.route, peer.presence) {
            (Route::Shm(position), Presence::Running) => {
                self.shm().try_send(position as usize, Record::Eager(envelope), span)
            }
            _ => self.emit(key.peer, Record::Eager(envelope), span.rebuilt()),
        };
        if !sent {
            self.peer(key.peer).credits += cost;
        }
        sent
    }

    /// Whether a long message is better sent whole than announced.
    fn gains_by_eagerness(&mut self, peer: Rank, signature: u64, len: usize) -> bool {
        match self.peer(peer).route {
            Route::Loopback => true,
            // Fragments let the receiver copy while the sender does, but in a collective both are busy anyway.
            Route::Shm(_) => len <= SHM_EAGER_BYTES || signature != 0,
            // Two more copies save a round trip, which a stream hides anyway.
            Route::Network => !self.network().has_packets_for(peer),
        }
    }

    /// Puts a record in its transport. False if there is no room.
    #[inline(never)]
    pub(crate) fn emit(&mut self, peer: Rank, record: Record, payload: Span) -> bool {
        match self.peers[peer as usize].route {
            _ if self.peers[peer as usize].presence == Presence::Gone => false,
            Route::Shm(position) => self.shm().try_send(position as usize, record, payload),
            Route::Network => self.emit_on_network(peer, record, payload),
            Route::Loopback => self.emit_to_self(record, payload),
        }
    }

    fn emit_on_network(&mut self, peer: Rank, record: Record, payload: Span) -> bool {
        let sent = self.network().try_send(peer, record, payload);
        let (sent, credits_due) = (self.or_fail(sent), self.peer(peer).credits_due);
        // Credit rides along where it can, so that it seldom needs a packet of its own.
        if sent
            && credits_due >= self.credits / 16
            && self.network().try_add(peer, Record::Credit { bytes: credits_due })
        {
            self.peer(peer).credits_due = 0;
        }
        sent
    }

    fn emit_to_self(&mut self, record: Record, payload: Span) -> bool {
        self.activity += 1;
        self.handle(self.rank, record, payload);
        true
    }

    pub(crate) fn tell(&mut self, peer: Rank, record: Record) {
        self.say(peer, Outgoing::Control(record));
    }

    /// Sends `outgoing` after all that was said to `peer` before.
    pub(crate) fn say(&mut self, peer: Rank, outgoing: Outgoing) {
        if !self.peer(peer).outbox.is_empty() || !self.try_say(peer, outgoing) {
            self.outgoing.push(&mut self.peers[peer as usize].outbox, outgoing);
            self.backlogged.add(peer);
        }
    }

    fn try_say(&mut self, peer: Rank, outgoing: Outgoing) -> bool {
        match outgoing {
            Outgoing::Message(id) => self.try_message(id),
            Outgoing::Answer { about, context, tag, following } => {
                self.try_answer(peer, about, (context, tag), following)
            }
            Outgoing::Control(record) => self.emit(peer, record, Span::EMPTY),
            Outgoing::Data { sender, receiver, len } => {
                let Some(span) = self.live(sender).map(|op| op.span) else { return true };
                let sent = self.emit(peer, Record::Data { receiver }, span.prefix(len));
                if sent {
                    self.end_sending(sender.index);
                }
                sent
            }
        }
    }

    fn try_message(&mut self, id: RequestId) -> bool {
        let Some(&mut Request { key, signature, span, place, synchronous, .. }) = self.live(id) else { return true };
        if !synchronous && !Rts::is_shared(place) && self.try_eager(key, signature, span) {
            self.end_sending(id.index);
            return true;
        }
        // First, because a message to this rank itself may be over before `emit` returns.
        self.op(id.index).sending = Sending::RtsSent;
        let envelope = Envelope { context: key.context, tag: key.tag, len: span.len(), signature };
        let rts = Rts { sender: id, place };
        if !Span::lend(bytemuck::bytes_of(&rts), |rts| self.emit(key.peer, Record::Rts(envelope), rts)) {
            self.op(id.index).sending = Sending::Queued;
            return false;
        }
        if matches!(self.peer(key.peer).route, Route::Shm(_)) && !Rts::is_shared(place) {
            self.send_fragments_ahead(key.peer, id);
        }
        true
    }

    /// Empties outboxes as far as the transports allow. What was for a peer that is gone is dropped.
    pub(crate) fn drain_outboxes(&mut self) -> bool {
        let mut worked = false;
        for position in (0..self.backlogged.len()).rev() {
            let peer = self.backlogged.take(position);
            while let Some(outgoing) = self.outgoing.front(&self.peers[peer as usize].outbox) {
                if self.peer(peer).presence != Presence::Gone && !self.try_say(peer, outgoing) {
                    self.backlogged.add(peer);
                    break;
                }
                self.outgoing.pop(&mut self.peers[peer as usize].outbox);
                worked = true;
            }
        }
        worked
    }
}

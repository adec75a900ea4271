//! Starts sends, and gets records into their transports in order, now or when there is room.

use super::{Engine, Owner, Receiving, Request, RequestId, Sending};
use crate::transport::shm::SMALL_BYTES;
use crate::transport::{Outgoing, Presence, Route};
use crate::wire::{Envelope, Record, Rts};
use crate::{MatchKey, Rank, Span};

/// With more receives than this posted, a rank that sends also reads now and then.
const FLOOD_RECEIVES: usize = 512;

impl Engine {
    /// Starts to send `span` to `key.peer`, a rank of the job. `None` if the span is free again already.
    ///
    /// A `synchronous` send is not done until a receive has matched it. If more are likely to follow at once, the
    /// message may wait for them until the next turn.
    #[inline(always)]
    pub fn send(&mut self, key: MatchKey, span: Span, synchronous: bool) -> Option<RequestId> {
        let id = self.start_send(key, 0, span, Owner::Caller, synchronous);
        let is_flooded = self.requests.receiving() > FLOOD_RECEIVES;
        // The peer may be flooding this rank too, and then neither transport drains until somebody reads.
        if id.is_some() && self.peers[key.peer].is_backlogged() {
            self.progress();
        } else if is_flooded && self.counters.node.messages.is_multiple_of(32) && self.is_running() {
            self.poll_shm();
        }
        if id.is_some() || self.peers[key.peer].route == Route::Network {
            self.set_off(key.peer);
        }
        id
    }

    /// Moves what it can to `peer` now, since the caller may be about to compute.
    pub(super) fn set_off(&mut self, peer: Rank) {
        let running = self.is_running();
        let Self { requests, peers, .. } = self;
        let outcome = match (peers[peer].route, &mut self.shm, &mut self.network) {
            (Route::Shm(position), Some(shm), _) if running => shm.set_off(requests, position as usize),
            (Route::Network, _, Some(network)) if running => network.set_off(requests, peer),
            _ => Ok(()),
        };
        self.or_fail(outcome);
    }

    #[inline(always)]
    pub(super) fn start_send(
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
        if !synchronous && self.try_send(key, signature, span, false) {
            return None;
        }
        let id = self.insert(key, signature, span, owner, Receiving::No);
        self.requests[id.index].synchronous = synchronous;
        self.queue_message(id);
        Some(id)
    }

    /// Starts to trade `span` for the peer's, without a second buffer.
    pub(super) fn start_swap(&mut self, key: MatchKey, signature: u64, span: Span, owner: Owner) {
        if !self.accepts(owner) {
            return;
        }
        let sent = self.try_send(key, signature, span, true);
        let id = self.insert(key, signature, span, owner, Receiving::Posted);
        self.requests[id.index].swap = true;
        if sent {
            self.requests[id.index].settled = span.len();
        } else {
            self.queue_message(id);
        }
        self.post(id.index);
    }

    fn queue_message(&mut self, id: RequestId) {
        let Request { key, span, signature, swap, .. } = self.requests[id.index];
        self.count(key.peer, span);
        self.requests[id.index].place = self.place(key.peer, (span, signature), swap);
        self.requests[id.index].sending = Sending::Queued;
        self.say(key.peer, Outgoing::Message(id));
    }

    #[inline(always)]
    pub(super) fn count(&mut self, peer: Rank, span: Span) {
        let traffic = match self.peers[peer].route {
            Route::Loopback => return,
            Route::Shm(_) => &mut self.counters.node,
            Route::Network => &mut self.counters.network,
        };
        traffic.messages += 1;
        traffic.bytes += span.len() as u64;
    }

    /// The [`Rts::place`] of a new message.
    pub(super) fn place(&self, peer: Rank, (span, signature): (Span, u64), swap: bool) -> u64 {
        let shared = match (self.peers[peer].route, &self.shm) {
            (Route::Shm(at), Some(shm)) => {
                shm.offered_place(&self.requests.regions, at as usize, (span, signature), swap)
            }
            _ => None,
        };
        shared.unwrap_or(if span.contiguous().is_some() { Rts::PRIVATE } else { Rts::STRIDED })
    }

    /// Puts a record in its transport. False if there is no room.
    #[inline(never)]
    pub(super) fn emit(&mut self, peer: Rank, record: Record, payload: Span) -> bool {
        match (self.peers[peer].route, &mut self.network) {
            _ if self.peers[peer].presence() == Presence::Gone => false,
            (Route::Shm(position), _) => match (record, &mut self.shm) {
                (Record::Eager(envelope), Some(shm)) if envelope.len > SMALL_BYTES => {
                    shm.try_send_bulk(&self.requests.regions, position as usize, envelope, payload)
                }
                _ => self.shm().try_send(position as usize, record, payload),
            },
            (Route::Network, network) => {
                let sent = network.as_mut().map_or(Ok(false), |it| it.emit(peer, record, payload));
                self.or_fail(sent)
            }
            (Route::Loopback, _) => {
                self.requests.activity += 1;
                self.handle(peer, record, payload);
                true
            }
        }
    }

    pub(super) fn tell(&mut self, peer: Rank, record: Record) {
        self.say(peer, Outgoing::Control(record));
    }

    /// Sends `outgoing` after all that was said to `peer` before.
    pub(super) fn say(&mut self, peer: Rank, outgoing: Outgoing) {
        if self.peers[peer].is_backlogged() || !self.try_say(peer, outgoing) {
            self.peers.queue(peer, outgoing);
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
                let Some(span) = self.requests.live(sender).map(|request| request.span) else { return true };
                self.emit(peer, Record::Data { receiver }, span.prefix(len)) && (self.end_sending(sender.index), true).1
            }
        }
    }

    fn end_sending(&mut self, index: u32) {
        let Self { requests, peers, .. } = self;
        let peer = requests[index].key.peer;
        match (requests.end_sending(index), peers[peer].route, &mut self.shm, &mut self.network) {
            (true, Route::Shm(position), Some(shm), _) => {
                let consumed = shm.consume_held_fragments(requests, position as usize);
                self.or_fail(consumed);
            }
            (true, Route::Network, _, Some(network)) => {
                let delivered = network.deliver_held_segments(requests);
                self.or_fail(delivered);
            }
            _ => {}
        }
    }

    fn try_message(&mut self, id: RequestId) -> bool {
        let Some(&mut Request { key, signature, span, place, synchronous, .. }) = self.requests.live(id) else {
            return true;
        };
        if !synchronous && !Rts::is_shared(place) && self.try_eager(key, signature, span, |_| place) {
            self.end_sending(id.index);
            return true;
        }
        if let (Route::Network, Some(network)) = (self.peers[key.peer].route, &mut self.network) {
            let sent = network.send_rts(&mut self.requests, id);
            return self.or_fail(sent);
        }
        // First, because a message to this rank itself may be over before `emit` returns.
        self.requests[id.index].sending = Sending::RtsSent;
        let envelope = Envelope { context: key.context, tag: key.tag, len: span.len(), signature };
        let rts = Rts::new(id, place);
        if !Span::lend(bytemuck::bytes_of(&rts), |rts| self.emit(key.peer, Record::Rts(envelope), rts)) {
            self.requests[id.index].sending = Sending::Queued;
            return false;
        }
        if let (Route::Shm(position), Some(shm), false) =
            (self.peers[key.peer].route, &mut self.shm, Rts::is_shared(place))
        {
            shm.send_fragments_ahead(&mut self.requests, position as usize, id);
        }
        true
    }

    /// Empties outboxes as far as the transports allow. What was for a peer that is gone is dropped.
    pub(super) fn drain_outboxes(&mut self) -> bool {
        let mut worked = false;
        for position in (0..self.peers.backlogged()).rev() {
            loop {
                let (peer, outgoing) = self.peers.next_outgoing(position);
                let said = self.peers[peer].presence() == Presence::Gone || self.try_say(peer, outgoing);
                worked |= said;
                if !said || !self.peers.pop_outgoing(position) {
                    break;
                }
            }
        }
        worked
    }
}

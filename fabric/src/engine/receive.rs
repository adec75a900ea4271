//! Starts receives and probes, and brings each together with its message.

use super::{Engine, Presence, RequestId, Route, Status};
use crate::engine::matching::{Arrival, Body};
use crate::engine::request::{Owner, Receiving, Request};
use crate::engine::send::credits_for;
use crate::health::mismatches::CallStage;
use crate::wire::{Envelope, Record, Rts, Wait};
use crate::{Error, Fold, MatchKey, Rank, Span};

/// A message that a probe has taken out of matching, so that no other receive can get it.
#[derive(Debug)]
#[must_use = "its sender may wait until it is received"]
pub struct Claimed(Arrival);

impl Claimed {
    /// What the message is.
    pub fn status(&self) -> Status {
        status_of(&self.0)
    }
}

fn status_of(arrival: &Arrival) -> Status {
    Status { peer: arrival.source, tag: arrival.envelope.tag, len: arrival.envelope.len }
}

impl Engine {
    /// Starts to receive into `span` the oldest message that `key` matches. Its peer is a rank of the job, or any.
    #[inline(always)]
    pub fn recv(&mut self, key: MatchKey, span: Span) -> RequestId {
        let id = self.start_recv(key, 0, span, None, Owner::Caller);
        self.set_off_receive(id);
        id
    }

    #[inline(always)]
    fn set_off_receive(&mut self, id: RequestId) {
        if let Some(&mut Request { receiving: Receiving::Matched, key, .. }) = self.live(id) {
            self.set_off(key.peer);
        }
    }

    #[inline(always)]
    pub(crate) fn start_recv(
        &mut self,
        key: MatchKey,
        signature: u64,
        span: Span,
        fold: Option<Fold>,
        owner: Owner,
    ) -> RequestId {
        if !self.accepts(owner) {
            return self.refuse(key.rebuilt(), owner);
        }
        let id = self.insert(key, signature, span, owner, Receiving::Posted);
        if fold.is_some() {
            self.op(id.index).fold = fold;
        }
        self.post(id.index);
        id
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, index: u32) {
        if self.unexpected.is_empty() || !self.take_unexpected(index) {
            self.posted.push(index, |index| self.ops[index as usize].key.rebuilt());
        }
    }

    #[inline(never)]
    fn take_unexpected(&mut self, index: u32) -> bool {
        let arrival = self.unexpected.take(self.ops[index as usize].key.rebuilt());
        arrival.map(|arrival| self.take_arrival(index, arrival)).is_some()
    }

    /// Prepares for receives with the wildcards of `key`, so that they allocate nothing.
    pub fn prepare_recv(&mut self, key: MatchKey) {
        self.unexpected.prepare(key);
    }

    /// The message that a receive with `key` would take, if it has come. An error if it never will.
    pub fn probe(&mut self, key: MatchKey) -> Result<Option<Status>, Error> {
        if !self.accepts(Owner::Caller) {
            return Err(self.closed_error());
        }
        let found = self.unexpected.peek(key).map(|arrival| status_of(&arrival));
        let named = self.peers.get(key.peer as usize).map(|peer| (peer.presence, peer.route));
        if found.is_none() && named.map_or_else(|| self.probe_is_unmatchable(key), |peer| peer.0 != Presence::Running) {
            return Err(Error::PeerFinished(key.peer));
        }
        if found.is_none() && named.is_none_or(|peer| peer.1 == Route::Network) {
            self.poll_network_soon();
            self.note_awaited(key.peer);
        }
        Ok(found)
    }

    /// Notes that the caller waits for a message that a probe has not found.
    pub fn note_probing(&mut self, key: MatchKey) {
        self.note_idle_wait(Wait::RECEIVE, key);
    }

    /// Like [`probe`](Self::probe), but the message is then the caller's alone.
    pub fn claim(&mut self, key: MatchKey) -> Result<Option<Claimed>, Error> {
        Ok(self.probe(key)?.and_then(|_| self.unexpected.take(key)).map(Claimed))
    }

    /// Starts to receive a message that was claimed from this engine.
    pub fn recv_claimed(&mut self, Claimed(arrival): Claimed, span: Span) -> RequestId {
        if !self.accepts(Owner::Caller) {
            return self.refuse(arrival.key(), Owner::Caller);
        }
        let id = self.insert(arrival.key(), 0, span, Owner::Caller, Receiving::Matched);
        self.take_arrival(id.index, arrival);
        self.set_off_receive(id);
        id
    }

    fn take_arrival(&mut self, index: u32, Arrival { source, envelope, body }: Arrival) {
        match body {
            Body::Inline(bytes) => {
                Span::lend(&bytes[..envelope.len], |data| self.take_eager(index, source, envelope, data));
            }
            Body::Buffered(buffered) => {
                self.take_eager(index, source, envelope, self.unexpected_buffer.span(buffered));
                self.unexpected_buffer.free(buffered);
            }
            Body::WithSender(rts) => self.take_announced(index, source, envelope, rts),
        }
    }

    /// Fetches the receives of messages that are about to be matched, so that their cache misses overlap.
    pub(crate) fn foresee(&self, peer: Rank, envelopes: impl Iterator<Item = Envelope>) {
        for Envelope { context, tag, .. } in envelopes {
            self.posted.foresee(MatchKey { context, tag, peer }).inspect(|&index| self.ops.prefetch(index));
        }
    }

    #[inline(always)]
    fn find_receive(&mut self, peer: Rank, envelope: Envelope) -> Option<u32> {
        let key = MatchKey { context: envelope.context, tag: envelope.tag, peer };
        self.posted.take_match(key, |index| {
            let op = &self.ops[index as usize];
            (op.key.rebuilt(), op.serial)
        })
    }

    #[inline(always)]
    pub(crate) fn on_eager(&mut self, source: Rank, envelope: Envelope, data: Span) {
        match self.find_receive(source, envelope) {
            Some(index) => self.take_eager(index, source, envelope, data),
            None => self.keep_eager(source, envelope.rebuilt(), data.rebuilt()),
        }
    }

    #[inline(never)]
    fn keep_eager(&mut self, source: Rank, envelope: Envelope, data: Span) {
        let body = if data.len() <= Body::INLINE_BYTES {
            Ok(Body::Inline(data.to_array()))
        } else {
            self.unexpected_buffer.put(data).map(Body::Buffered)
        };
        match body {
            Ok(body) => self.unexpected.push(Arrival { source, envelope, body }),
            Err(error) => self.fail_with(error.into()),
        }
    }

    pub(crate) fn on_rts(&mut self, source: Rank, envelope: Envelope, rts: Rts) {
        match self.find_receive(source, envelope) {
            Some(index) => self.take_announced(index, source, envelope, rts),
            None => self.unexpected.push(Arrival { source, envelope, body: Body::WithSender(rts) }),
        }
    }

    /// Gives a receive its message. False if the two ranks disagree on it, which fails the job.
    #[inline(always)]
    fn pair(&mut self, index: u32, source: Rank, envelope: Envelope) -> bool {
        let op = self.op(index);
        (op.key.peer, op.key.tag) = (source, envelope.tag);
        (op.receiving, op.message_len) = (Receiving::Matched, envelope.len);
        let agreed = !matches!(op.owner, Owner::Step { .. })
            || (op.signature == envelope.signature && op.capacity() == envelope.len);
        if !agreed {
            self.refuse_message(index, source, envelope.rebuilt());
        }
        agreed
    }

    #[cold]
    fn refuse_message(&mut self, index: u32, source: Rank, envelope: Envelope) {
        let op = self.op(index);
        let deed = match (envelope.len, op.capacity()) {
            (sent, expected) if sent == expected => format!("sent {sent} bytes"),
            (sent, expected) => format!("sent {sent} bytes where {expected} were expected"),
        };
        let stage = CallStage::In(op.signature);
        self.disagree((source, envelope.signature, &deed), (self.rank, stage), envelope.tag);
    }

    #[inline(always)]
    fn take_eager(&mut self, index: u32, source: Rank, envelope: Envelope, data: Span) {
        if self.pair(index, source, envelope) {
            self.deliver_whole(index, data);
        }
        self.return_credits(source, envelope.len);
    }

    /// Notes that an eager message of `len` bytes is no longer held.
    #[inline(always)]
    pub(crate) fn return_credits(&mut self, source: Rank, len: usize) {
        let (credits, peer) = (self.credits, self.peer(source));
        peer.credits_due += credits_for(len);
        if peer.credits_due >= credits / 4 {
            let bytes = std::mem::take(&mut peer.credits_due);
            self.tell(source, Record::Credit { bytes });
        }
    }

    /// Ends a receive with all of its message, or keeps that until a swap's own has gone.
    #[inline(always)]
    pub(crate) fn deliver_whole(&mut self, index: u32, data: Span) {
        let op = &mut self.ops[index as usize];
        if op.may_overwrite(data.len()) {
            op.deliver(0, data);
            return self.end_receiving(index);
        }
        self.hold_whole(index, data.rebuilt());
    }

    #[inline(never)]
    fn hold_whole(&mut self, index: u32, data: Span) {
        let op = &mut self.ops[index as usize];
        op.requested = data.len();
        match self.unexpected_buffer.put(data) {
            Ok(buffered) => op.held = Some(buffered),
            Err(error) => self.fail_with(error.into()),
        }
    }

    /// Delivers what a swap had to hold back, now that more of its own bytes have gone.
    pub(crate) fn resume_swap(&mut self, index: u32) {
        let op = self.op(index);
        let (peer, ready) = (op.key.peer, op.may_overwrite(op.message_len));
        if let Some(buffered) = op.held.take_if(|_| ready) {
            self.deliver_whole(index, self.unexpected_buffer.span(buffered));
            return self.unexpected_buffer.free(buffered);
        }
        match self.peer(peer).route {
            Route::Shm(position) => self.consume_held_fragments(peer, position as usize),
            _ => self.deliver_held_segments(),
        }
    }

    fn take_announced(&mut self, index: u32, source: Rank, envelope: Envelope, rts: Rts) {
        if !self.pair(index, source, envelope) {
            return;
        }
        let op = self.op(index);
        op.rts = rts;
        let direct = Rts::is_shared(rts.place) && (!op.swap || Rts::is_shared(op.place));
        match self.peer(source).route {
            Route::Shm(_) if direct => self.start_direct(index),
            Route::Shm(position) => self.expect_fragments(index, position as usize),
            Route::Network => self.start_rendezvous(index),
            Route::Loopback => self.take_own(index, rts.sender),
        }
    }

    fn take_own(&mut self, index: u32, sender: RequestId) {
        // A send to this rank itself is withdrawn only when the rank has stopped receiving.
        if let Some(span) = self.live(sender).map(|op| op.span) {
            self.deliver_whole(index, span);
            self.end_sending(sender.index);
        }
    }
}

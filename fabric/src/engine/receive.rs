//! Starts receives and probes, and brings each together with its message.

use super::matching::{Arrival, Body};
use super::{Engine, Owner, Receiving, Request, RequestId, Status};
use crate::health::CallStage;
use crate::transport::{Fault, Presence, Route};
use crate::wire::{Envelope, Rts, Wait};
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
        if let Some(&mut Request { receiving: Receiving::Matched, key, .. }) = self.requests.live(id) {
            self.set_off(key.peer);
        }
    }

    #[inline(always)]
    pub(super) fn start_recv(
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
            self.requests[id.index].fold = fold;
        }
        self.post(id.index);
        id
    }

    #[inline(always)]
    pub(super) fn post(&mut self, index: u32) {
        if self.unexpected.is_empty() || !self.take_unexpected(index) {
            self.requests.posted.push(index, |index| self.requests.table[index].key.rebuilt());
        }
    }

    #[inline(never)]
    fn take_unexpected(&mut self, index: u32) -> bool {
        let arrival = self.unexpected.take(self.requests.table[index].key.rebuilt());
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
        let named = self.peers.get(key.peer).map(|peer| (peer.presence(), peer.route));
        if found.is_none()
            && named.map_or_else(|| self.unmatchable.fails_probe(key.context), |peer| peer.0 != Presence::Running)
        {
            return Err(Error::PeerFinished(key.peer));
        }
        if found.is_none() && named.is_none_or(|peer| peer.1 == Route::Network) {
            self.poll_network_soon();
            self.liveness.note_awaited(key.peer);
        }
        Ok(found)
    }

    /// Notes that the caller waits for a message that a probe has not found.
    pub fn note_probing(&mut self, key: MatchKey) {
        self.stalls.note_idle_wait(Wait::RECEIVE, key);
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

    fn take_arrival(&mut self, index: u32, arrival: Arrival) {
        let Arrival { source, envelope, body } = arrival;
        match body {
            Body::WithSender(rts) => self.take_rts(index, source, envelope, rts),
            _ => self.release(arrival, |engine, data| engine.take_eager(index, source, envelope, data)),
        }
    }

    /// Fetches the receives of messages that are about to be matched, so that their cache misses overlap.
    pub(super) fn foresee(&self, peer: Rank, envelopes: impl Iterator<Item = Envelope>) {
        for Envelope { context, tag, .. } in envelopes {
            self.requests
                .posted
                .foresee(MatchKey { context, tag, peer })
                .inspect(|&index| self.requests.table.prefetch(index));
        }
    }

    #[inline(always)]
    fn find_receive(&mut self, peer: Rank, envelope: Envelope) -> Option<u32> {
        let key = MatchKey { context: envelope.context, tag: envelope.tag, peer };
        self.requests.posted.take_match(key, |index| {
            let request = &self.requests.table[index];
            (request.key.rebuilt(), request.serial)
        })
    }

    #[inline(always)]
    pub(super) fn on_eager(&mut self, source: Rank, envelope: Envelope, data: Span) {
        match self.find_receive(source, envelope) {
            Some(index) => {
                self.take_eager(index, source, envelope, data);
                self.return_credits(source, envelope.len);
            }
            None => self.keep_eager(source, envelope.rebuilt(), data.rebuilt()),
        }
    }

    #[inline(never)]
    fn keep_eager(&mut self, source: Rank, envelope: Envelope, data: Span) {
        let body = if data.len() <= Body::INLINE_BYTES {
            Ok(Body::Inline(data.to_array()))
        } else {
            self.requests.buffer.put(data).map(Body::Buffered)
        };
        match body {
            Ok(body) => self.unexpected.push(Arrival { source, envelope, body }),
            Err(error) => self.fail_with(error.into()),
        }
    }

    pub(super) fn on_rts(&mut self, source: Rank, envelope: Envelope, rts: Rts) {
        match self.find_receive(source, envelope) {
            Some(index) => self.take_rts(index, source, envelope, rts),
            None => self.unexpected.push(Arrival { source, envelope, body: Body::WithSender(rts) }),
        }
    }

    /// Gives a receive its message. False if the two ranks disagree on it, which fails the job.
    #[inline(always)]
    fn pair(&mut self, index: u32, source: Rank, envelope: Envelope) -> bool {
        let request = &mut self.requests[index];
        (request.key.peer, request.key.tag) = (source, envelope.tag);
        (request.receiving, request.message_len) = (Receiving::Matched, envelope.len);
        let agreed = !matches!(request.owner, Owner::Step { .. })
            || (request.signature == envelope.signature && request.capacity() == envelope.len);
        if !agreed {
            self.refuse_message(index, source, envelope.rebuilt());
        }
        agreed
    }

    #[cold]
    fn refuse_message(&mut self, index: u32, source: Rank, envelope: Envelope) {
        let request = &mut self.requests[index];
        let deed = match (envelope.len, request.capacity()) {
            (sent, expected) if sent == expected => format!("sent {sent} bytes"),
            (sent, expected) => format!("sent {sent} bytes where {expected} were expected"),
        };
        let stage = CallStage::In(request.signature);
        let failure =
            self.calls.disagreement((source, envelope.signature, &deed), (self.peers.own(), stage), envelope.tag);
        self.fail_with(Fault::Failed(failure));
    }

    #[inline(always)]
    fn take_eager(&mut self, index: u32, source: Rank, envelope: Envelope, data: Span) {
        if self.pair(index, source, envelope) {
            let delivered = self.requests.deliver_whole(index, data);
            self.or_fail(delivered);
        }
    }

    fn take_rts(&mut self, index: u32, source: Rank, envelope: Envelope, rts: Rts) {
        if !self.pair(index, source, envelope) {
            return;
        }
        let Self { requests, peers, .. } = self;
        requests[index].rts = rts;
        let outcome = match (peers[source].route, &mut self.shm, &mut self.network) {
            (Route::Shm(position), Some(shm), _) => shm.start_receiving(requests, peers, position as usize, index),
            (Route::Network, _, Some(network)) => network.start_receiving(requests, peers, index),
            // A send to this rank itself is withdrawn only when the rank has stopped receiving.
            _ => requests.live(rts.sender).map(|send| send.span).map_or(Ok(()), |span| {
                requests.deliver_whole(index, span)?;
                requests.end_sending(rts.sender.index);
                Ok(())
            }),
        };
        self.or_fail(outcome);
    }
}

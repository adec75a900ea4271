//! Starts receives and probes, and brings each together with its message.

use super::matching::{Arrival, Body};
use super::{End, Engine, Owner, Receiving, Request, RequestId, Status};
use crate::health::{CallStage, Deed};
use crate::transport::{Presence, Route};
use crate::wire::{Envelope, Rts, Wait};
use crate::{Error, MatchKey, Rank, Span};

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
        let id = self.start_recv(key, span, Owner::Caller, |_| {});
        self.set_off_receive(id);
        id
    }

    /// The same, for a contiguous span. If the receive is [abandoned](Self::abandon), its message goes to the next.
    #[inline(always)]
    pub fn recv_droppable(&mut self, key: MatchKey, span: Span) -> RequestId {
        let id = self.start_recv(key, span, Owner::Caller, |receive| receive.is_droppable = true);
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
        span: Span,
        owner: Owner,
        complete: impl FnOnce(&mut Request),
    ) -> RequestId {
        if !self.accepts(owner) {
            return self.refuse(key.rebuilt(), owner);
        }
        let id = self.insert(key, 0, span, owner, Receiving::Posted);
        complete(&mut self.requests[id.index]);
        self.post(id.index);
        id
    }

    #[inline(always)]
    pub(super) fn post(&mut self, index: u32) {
        if self.unexpected.is_empty() || !self.take_unexpected(index) {
            self.requests.posted.push(index, |index| self.requests.table[index].key.rebuilt());
            if self.requests[index].remote {
                self.expect_remote(index);
            }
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

    /// Starts a request that is done once a [probe](Self::probe) with `key` would find a message.
    ///
    /// It is a receive under a context that no message has, so it is cancelled and supervised as any other is.
    pub fn watch(&mut self, key: MatchKey) -> RequestId {
        if self.accepts(Owner::Caller) && self.unexpected.peek(key).is_some() {
            return self.requests.insert_ended(key, Owner::Caller, End::Success);
        }
        self.has_watched = true;
        self.recv(MatchKey { context: key.context ^ MatchKey::WATCHING, ..key }, Span::EMPTY)
    }

    /// Notes that the caller waits for a message that a probe has not found.
    pub fn note_probing(&mut self, key: MatchKey) {
        self.stalls.note_idle_wait(Wait::RECEIVE, key);
    }

    /// Like [`probe`](Self::probe), but the message is then the caller's alone.
    pub fn claim(&mut self, key: MatchKey) -> Result<Option<Claimed>, Error> {
        Ok(self.probe(key)?.and_then(|_| self.unexpected.take(key)).map(Claimed))
    }

    /// Starts to receive a message that was claimed from this engine, as a [droppable](Self::recv_droppable) receive.
    pub fn recv_claimed(&mut self, Claimed(arrival): Claimed, span: Span) -> RequestId {
        if !self.accepts(Owner::Caller) {
            return self.refuse(arrival.key(), Owner::Caller);
        }
        let id = self.insert(arrival.key(), 0, span, Owner::Caller, Receiving::Matched);
        self.requests[id.index].is_droppable = true;
        self.take_arrival(id.index, arrival);
        self.set_off_receive(id);
        id
    }

    fn take_arrival(&mut self, index: u32, arrival: Arrival) {
        let Arrival { source, envelope, body, order } = arrival;
        self.requests[index].order = order;
        match body {
            Body::WithSender(rts) => self.take_rts(index, source, envelope, rts),
            Body::Kept(kept) => {
                self.requests[index].note_match(source, envelope);
                self.requests.take_kept(index, kept);
            }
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
    pub(super) fn find_receive(&mut self, peer: Rank, envelope: Envelope) -> Option<u32> {
        let key = MatchKey { context: envelope.context, tag: envelope.tag, peer };
        self.requests.posted.take_match(key, |index| {
            let request = &self.requests.table[index];
            (request.key.rebuilt(), request.order)
        })
    }

    #[inline(always)]
    pub(super) fn on_eager(&mut self, source: Rank, envelope: Envelope, data: Span) {
        match self.find_receive(source, envelope) {
            Some(index) => {
                self.requests[index].order = self.unexpected.next_order();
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
        let order = self.unexpected.next_order();
        match body {
            Ok(body) => self.keep(Arrival { source, envelope, body, order }),
            Err(error) => self.fail_with(error.into()),
        }
    }

    pub(super) fn on_rts(&mut self, source: Rank, envelope: Envelope, rts: Rts) {
        let order = self.unexpected.next_order();
        self.on_arrival(Arrival { source, envelope, body: Body::WithSender(rts), order });
    }

    pub(super) fn on_arrival(&mut self, mut arrival: Arrival) {
        if let Some(index) = self.find_receive(arrival.source, arrival.envelope) {
            return self.take_arrival(index, arrival);
        }
        if let (Body::WithSender(rts), Route::Shm(position), Some(shm)) =
            (&mut arrival.body, self.peers[arrival.source].route, &mut self.shm)
        {
            shm.decline(&mut self.peers, position as usize, arrival.envelope, rts);
        }
        self.keep(arrival);
    }

    /// Makes a message unexpected, which ends the watches for it.
    #[inline]
    fn keep(&mut self, arrival: Arrival) {
        self.unexpected.push(arrival);
        let watched = Envelope { context: arrival.envelope.context ^ MatchKey::WATCHING, ..arrival.envelope };
        while self.has_watched
            && let Some(watch) = self.find_receive(arrival.source, watched)
        {
            self.requests.end_receiving(watch);
        }
    }

    /// Gives a receive its message, and says which request the bytes go to. `None` if the two ranks disagree on it,
    /// which fails the job.
    #[inline(always)]
    pub(super) fn pair(&mut self, index: u32, source: Rank, envelope: Envelope) -> Option<u32> {
        let receive = &mut self.requests[index];
        receive.note_match(source, envelope);
        if !matches!(receive.owner, Owner::Step { .. }) {
            return Some(if envelope.len > receive.span.len() && receive.is_droppable {
                self.spill(index)
            } else {
                index
            });
        }
        if receive.signature != envelope.signature || receive.capacity() != envelope.len {
            self.refuse_message(index, source, envelope.rebuilt());
            return None;
        }
        Some(index)
    }

    #[cold]
    fn refuse_message(&mut self, index: u32, source: Rank, envelope: Envelope) {
        let request = &mut self.requests[index];
        let deed = Deed::SentForExpected(envelope.len, request.capacity());
        let stage = CallStage::In(request.signature);
        let (sender, own) = ((source, envelope.signature, deed), (self.peers.own(), stage));
        self.fail_with(self.calls.disagreement(sender, own, (envelope.context, envelope.tag)));
    }

    #[inline(always)]
    fn take_eager(&mut self, index: u32, source: Rank, envelope: Envelope, data: Span) {
        if let Some(index) = self.pair(index, source, envelope) {
            let delivered = self.requests.deliver_whole(index, data);
            self.or_fail(delivered);
        }
    }

    fn take_rts(&mut self, index: u32, source: Rank, envelope: Envelope, rts: Rts) {
        let Some(index) = self.pair(index, source, envelope) else { return };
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

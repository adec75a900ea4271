//! The engine's side of the network transport: polls it, and brings what has come to the receives.

use super::matching::{Arrival, Body};
use super::{Engine, Miss};
use crate::transport::net::{Assembly, Destination, Event, Packet};
use crate::transport::{Fault, Outgoing, Route};
use crate::wire::{Envelope, Record, split_record};
use crate::{Fold, MatchKey, Rank, Span};

/// A network with nothing outstanding is polled once in this many turns: one poll costs three small alltoalls.
const IDLE_TURNS: u32 = 1024;
/// How often a receive polls before it makes a request. That outlasts a round trip through the kernel.
const INLINE_POLLS: u32 = 128;

/// A receive that has no request, and whose message no posted one could take.
pub(super) struct InlineReceive<'a> {
    pub key: MatchKey,
    /// What a collective's message must have. It must then also fill the span.
    pub signature: Option<u64>,
    pub span: Span,
    pub fold: Option<&'a Fold>,
    /// [`Miss::NotYet`] until the first message with its key has come.
    pub outcome: Result<usize, Miss>,
}

impl InlineReceive<'_> {
    fn capacity(&self) -> usize {
        self.fold.map_or(self.span.len(), |fold| fold.message_bytes(self.span))
    }

    /// Whether the record was its message, which it has then taken.
    #[inline(always)]
    fn takes(&mut self, source: Rank, record: Record, data: Span) -> bool {
        let (Record::Eager(envelope) | Record::Head(envelope) | Record::Rts(envelope)) = record else { return false };
        let key = MatchKey { context: envelope.context, tag: envelope.tag, peer: source };
        if self.outcome != Err(Miss::NotYet) || key != self.key {
            return false;
        }
        let (len, capacity) = (envelope.len, self.capacity());
        let fits = self.signature.map_or(len <= capacity, |ours| ours == envelope.signature && len == capacity);
        self.outcome = if fits && matches!(record, Record::Eager(_)) { Ok(len) } else { Err(Miss::Unfit) };
        self.outcome.is_ok() && (self.span.accept(self.fold, 0, data), true).1
    }
}

impl Engine {
    /// Sends the small messages that were waiting for more to join them.
    #[inline(always)]
    pub fn flush(&mut self) -> bool {
        let Some(transport) = self.network.as_mut().filter(|transport| transport.has_unflushed()) else { return false };
        let flushed = transport.flush_all();
        self.or_fail(flushed)
    }

    /// Also starts the segments that a task has made ready, since its caller may be about to compute.
    #[inline(always)]
    pub(super) fn set_off_task(&mut self) {
        if self.network.as_ref().is_some_and(|network| network.is_streaming()) && self.is_running() {
            let streamed = self.network.as_mut().map_or(Ok(false), |network| network.stream(&mut self.requests));
            self.or_fail(streamed);
        }
        self.flush();
    }

    pub(crate) fn poll_network_soon(&mut self) {
        self.idle_turns = 0;
    }

    pub(crate) fn poll_network(&mut self) -> bool {
        let worked = self.flush();
        let outstanding = self.requests.any_is_remote() || self.shm.is_none() || self.network().is_busy();
        if !outstanding && self.idle_turns > 0 {
            self.idle_turns -= 1;
            return worked;
        }
        self.idle_turns = IDLE_TURNS;
        self.take_events(None) | worked
    }

    #[inline(never)]
    pub(super) fn try_eager_remote(&mut self, key: MatchKey, signature: u64, span: Span) -> bool {
        let envelope = Envelope { context: key.context, tag: key.tag, len: span.len(), signature };
        let sent = self.network.as_mut().map_or(Ok(false), |network| network.try_eager(key.peer, envelope, span));
        self.or_fail(sent)
    }

    /// [`try_recv`](Self::try_recv) from a peer on the network, whose message is not among the unexpected ones.
    #[inline(never)]
    pub(super) fn try_recv_remote(&mut self, mut receive: InlineReceive<'_>, polling: bool) -> Result<usize, Miss> {
        let (peer, len) = (receive.key.peer, receive.capacity());
        // A message of which a part has come is older than any that is yet to. One in parts needs a request to go to.
        if self.network().is_assembling(peer) || len > self.network().packet_payload() {
            return Err(Miss::Unfit);
        }
        if receive.signature.is_some() {
            self.network().expect_eager(peer, len);
        }
        let is_alone = !self.oversubscribed && !crate::runtime::os::is_simulated();
        self.flush();
        for _ in 0..if is_alone && polling { INLINE_POLLS } else { polling.into() } {
            if self.take_events(Some(&mut receive)) {
                self.requests.activity += 1;
                if receive.outcome != Err(Miss::NotYet) {
                    break;
                }
                if !self.is_idle() {
                    return Err(Miss::Unfit);
                }
                self.flush();
            }
        }
        self.flush();
        receive.outcome
    }

    /// Polls once. True if anything came of it.
    fn take_events(&mut self, mut inline: Option<&mut InlineReceive<'_>>) -> bool {
        let polled = self.network.as_mut().map_or(Ok(()), |network| network.poll(&mut self.requests.deferred));
        self.or_fail(polled);
        let mut worked = false;
        while let Some(event) = self.network().next_event() {
            worked = true;
            self.poll_network_soon();
            let is_running = self.is_running();
            let outcome = match (event, &mut self.network) {
                (Event::Packet { slot, bytes }, _) => {
                    let read = self.read_packet(bytes, &mut inline);
                    self.network().repost(slot);
                    read
                }
                (Event::Transferred(id), Some(network)) if is_running => network.on_transferred(&mut self.requests, id),
                (Event::Stray, _) => {
                    self.counters.dropped_packets += 1;
                    Ok(())
                }
                (Event::Fault(fault), _) => Err(fault),
                (Event::Transferred(_) | Event::Nothing, _) => Ok(()),
            };
            self.or_fail(outcome);
        }
        worked
    }

    fn read_packet(&mut self, bytes: Span, inline: &mut Option<&mut InlineReceive<'_>>) -> Result<(), Fault> {
        let Some(transport) = &mut self.network else { return Ok(()) };
        let mut next = transport.admit(bytes, &mut self.counters.dropped_packets)?;
        while let Some(Packet { source, mut records, buffered }) = next {
            self.liveness.note_heard(source);
            if self.requests.posted.is_vast() {
                let all = std::iter::successors(split_record(records), |&(.., rest)| split_record(rest));
                let eager = |record| if let Record::Eager(envelope) = record { Some(envelope) } else { None };
                self.foresee(source, all.filter_map(|(record, ..)| eager(record)));
            }
            while let Some((record, payload, rest)) = split_record(records) {
                if self.is_running() && inline.as_mut().is_some_and(|receive| receive.takes(source, record, payload)) {
                    self.network().return_credits(source, payload.len());
                } else if let (Record::Question { about, context, tag, following }, Some(_)) = (record, &inline) {
                    // A call that runs inline has no task yet, and would pass for one that is over.
                    self.peers.queue(source, Outgoing::Answer { about, context, tag, following });
                } else if self.is_running() || record == Record::Failure {
                    let outcome = self.on_network_record(source, record, payload);
                    self.or_fail(outcome);
                }
                records = rest;
            }
            next = self.network.as_mut().and_then(|network| network.next_early(source, buffered));
        }
        Ok(())
    }

    #[inline(always)]
    fn on_network_record(&mut self, source: Rank, record: Record, payload: Span) -> Result<(), Fault> {
        let Self { network: Some(network), requests, peers, .. } = self else { return Ok(()) };
        if peers[source].route != Route::Network {
            return Err(Fault::Garbled(source));
        }
        match record {
            // Its receive may have memory open to the sender.
            Record::Eager(envelope) if envelope.signature != 0 && network.is_bulk(envelope.len) => {
                return Err(Fault::Garbled(source));
            }
            Record::Eager(envelope) => self.on_eager(source, envelope, payload),
            Record::Rts(envelope) => {
                network.note_rts(source, envelope, peers[source].eager_bytes);
                self.on_rts(source, envelope, payload.get(0));
            }
            Record::Head(envelope) => self.on_head(source, envelope, payload)?,
            Record::Tail => self.on_tail(source, payload)?,
            Record::Cts { .. }
            | Record::EarlyCts(_)
            | Record::Fetch { .. }
            | Record::Data { .. }
            | Record::Fin { .. }
            | Record::Recall
            | Record::Repay { .. } => network.on_record(requests, peers, source, record, payload)?,
            _ => self.handle(source, record, payload),
        }
        Ok(())
    }

    fn on_head(&mut self, source: Rank, envelope: Envelope, data: Span) -> Result<(), Fault> {
        if envelope.len > self.network().largest_payload() || self.network().is_assembling(source) {
            return Err(Fault::Garbled(source));
        }
        let into = match self.find_receive(source, envelope) {
            Some(index) => {
                self.requests[index].order = self.unexpected.next_order();
                let Some(index) = self.pair(index, source, envelope) else { return Ok(()) };
                self.requests[index].requested = envelope.len;
                Destination::Receive(self.requests.id_of(index))
            }
            None => Destination::Buffer(self.requests.buffer.take(envelope.len)?),
        };
        *self.network().assembly(source) = Some(Assembly { envelope, done: 0, into });
        self.on_tail(source, data)
    }

    fn on_tail(&mut self, source: Rank, data: Span) -> Result<(), Fault> {
        let fits = |assembly: &Assembly| data.len() <= assembly.envelope.len - assembly.done;
        let assembly = self.network().assembly(source).take().filter(fits);
        let Assembly { envelope, done, into } = assembly.ok_or(Fault::Garbled(source))?;
        let end = done + data.len();
        match into {
            Destination::Receive(id) => {
                let receive = self.requests.live(id).ok_or(Fault::Garbled(source))?;
                receive.deliver(done, data);
                receive.received = end;
            }
            Destination::Buffer(buffered) => data.copy_to(0, self.requests.buffer.span(buffered), done, data.len()),
        }
        match into {
            _ if end < envelope.len => *self.network().assembly(source) = Some(Assembly { envelope, done: end, into }),
            Destination::Receive(id) => {
                self.requests.end_receiving(id.index);
                self.network().return_credits(source, envelope.len);
            }
            Destination::Buffer(buffered) => {
                let order = self.unexpected.next_order();
                self.on_arrival(Arrival { source, envelope, body: Body::Buffered(buffered), order });
            }
        }
        Ok(())
    }

    /// Lets the sender of a collective's receive, which has just been posted, do without a handshake.
    #[inline(never)]
    pub(super) fn expect_remote(&mut self, index: u32) {
        let Self { network: Some(network), requests, peers, .. } = self else { return };
        if requests[index].signature != 0 {
            let expected = network.expect(requests, index, peers[requests[index].key.peer].eager_bytes);
            self.or_fail(expected);
        }
    }
}

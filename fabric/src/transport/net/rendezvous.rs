//! Large messages on a network, after their RTS.
//!
//! Where the RTS carries a key, the receiver reads the message and sends a FIN, and the sender need do nothing meanwhile.
//! Otherwise the receiver makes room for a segment and sends a CTS, and the sender writes or sends just that. So the
//! provider never holds a message that has no receive, nor one longer than its receive.
//!
//! A request whose memory a peer has the key of ends only when that peer has used it, has said that it never will, or
//! has been shut out by the closing of the endpoint.

use super::NetTransport;
use super::credits::Amount;
use super::early::Ahead;
use super::transfers::{MOST_TRANSFERS, Segment, Stage, Transfer};
use crate::endpoint::Access;
use crate::engine::{NETWORK_EAGER_BYTES, Receiving, Request, Requests, Sending};
use crate::queue::{Queue, Queues, Worklist};
use crate::transport::{Fault, Outgoing, Peers};
use crate::wire::{Envelope, Record, Rts, Target};
use crate::{Rank, RequestId, Span};

const CLEARED_FOR_A_PEER: usize = 16;
/// Each of these limits holds in each direction.
const TRANSFERS: usize = 128;
/// Swaps are outside this limit: they wait on each other, so sharing would let them deadlock.
const STAGED_TRANSFERS: usize = 8;
const STAGED_FOR_A_RECEIVE: u8 = 2;

/// A segment that the receiver has asked for.
#[derive(Clone, Copy)]
pub(super) struct Cts {
    pub sender: RequestId,
    pub target: Target,
    pub offset: usize,
    pub len: usize,
}

/// What a link knows of them.
#[derive(Default)]
pub(super) struct Segments {
    /// Receives with segments still to ask for.
    receives: Queue,
    /// The peer's CTSs that are still to be served.
    to_send: Queue,
    /// Segments of matched receives that have been asked for, and have not come.
    expected: usize,
    pub ahead: Ahead,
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

pub(super) struct Rendezvous {
    /// Each with whether it is staged.
    receives: Queues<(u32, bool)>,
    to_send: Queues<Cts>,
    /// Peers with entries in either.
    streaming: Worklist,
    incoming: Window,
    outgoing: Window,
    /// Segments of swaps that have arrived before the bytes that they replace have gone.
    held: Vec<u32>,
}

impl Rendezvous {
    pub(super) fn new(size: usize) -> Self {
        let (incoming, outgoing) = Default::default();
        let (streaming, held) = (Worklist::new(size), Vec::with_capacity(TRANSFERS));
        Self { receives: Queues::new(), to_send: Queues::new(), streaming, incoming, outgoing, held }
    }

    pub(super) fn reserve(&mut self, requests: usize) {
        self.receives.reserve(2 * requests);
    }

    /// How many segments are expected, and how many of them in staging.
    pub(super) fn incoming(&self) -> (usize, usize) {
        (self.incoming.transfers, self.incoming.staged)
    }
}

impl Request {
    pub(super) fn must_stage(&self) -> bool {
        self.swap || self.fold.is_some() || self.span.contiguous().is_none()
    }
}

impl NetTransport {
    /// Up to this length, the receiver fetches a message in a packet.
    fn fetched_bytes(&self) -> usize {
        self.packet_payload().min(NETWORK_EAGER_BYTES)
    }

    pub(super) fn has_spare_transfers(&self) -> bool {
        self.transfers.len() + TRANSFERS < MOST_TRANSFERS
    }

    /// Sends the RTS of a message. False if there is no room.
    pub(crate) fn send_rts(&mut self, requests: &mut Requests, sender: RequestId) -> Result<bool, Fault> {
        let Request { key, signature, span, swap, .. } = requests[sender.index];
        if !self.make_room(key.peer, size_of::<Rts>())? {
            return Ok(false);
        }
        // A swap has no need of its bytes once they have gone, and must know of each segment that has.
        let is_pinned = span.len() > self.fetched_bytes() && self.pin(requests, sender.index, span.len(), Access::Read);
        let offered = if is_pinned && !swap && self.limits.remote_access {
            self.pinned(requests, sender.index, span)
        } else {
            None
        };
        let send = &mut requests[sender.index];
        (send.sending, send.place) = (Sending::RtsSent, if is_pinned { Rts::PRIVATE } else { Rts::STRIDED });
        let rts = offered.map_or(Rts::new(sender, send.place), |memory| Rts::readable(sender, memory.remote()));
        let envelope = Envelope { context: key.context, tag: key.tag, len: span.len(), signature };
        Span::lend(bytemuck::bytes_of(&rts), |rts| self.tell(key.peer, Record::Rts(envelope), rts))?;
        if signature != 0 && self.is_bulk(span.len()) {
            self.on_bulk_rts_sent(requests, sender)?;
        }
        Ok(true)
    }

    /// Starts to move the message whose RTS a receive has matched.
    pub(crate) fn start_receiving(
        &mut self,
        requests: &mut Requests,
        peers: &mut Peers,
        index: u32,
    ) -> Result<(), Fault> {
        let (receiver, receive) = (requests.id_of(index), &requests[index]);
        let (peer, sender, len) = (receive.key.peer, receive.rts.sender, receive.wanted());
        let expected = self.take_expected(requests, index);
        let is_staged = match expected {
            Some(Some(id)) => self.transfers[id as usize].staging.is_some(),
            Some(None) => receive.must_stage() || self.pinned(requests, index, receive.span).is_none(),
            None if len <= self.fetched_bytes() => {
                // No window bounds these, so they wait for room as messages do.
                let fetch = Record::Fetch { sender, receiver, len };
                if !(peers[peer].is_open() && self.emit(peer, fetch, Span::EMPTY)?) {
                    peers.queue_record(peer, fetch);
                }
                return Ok(());
            }
            None => !self.pin_receive(requests, index, len),
        };
        if let Some(id) = expected.flatten() {
            // The sender writes, so the rest is not read either.
            let receive = &mut requests[index];
            receive.rts.place = if receive.rts.place == Rts::STRIDED { Rts::STRIDED } else { Rts::PRIVATE };
            self.note_asked(receive, self.transfers[id as usize].len, is_staged);
        }
        if requests[index].requested < len {
            self.rendezvous.receives.push(&mut self.links[peer].segments.receives, (index, is_staged));
            self.rendezvous.streaming.add(peer);
        }
        expected.flatten().filter(|&id| self.has_landed(id)).map_or(Ok(()), |id| self.on_landed(requests, id))
    }

    fn note_asked(&mut self, receive: &mut Request, len: usize, is_staged: bool) {
        receive.requested += len;
        receive.staged += u8::from(is_staged);
        self.links[receive.key.peer].segments.expected += 1;
        self.rendezvous.incoming.enter(is_staged && !receive.swap);
    }

    /// Acts on a record that only a network carries.
    pub(crate) fn on_record(
        &mut self,
        requests: &mut Requests,
        peers: &mut Peers,
        peer: Rank,
        record: Record,
        payload: Span,
    ) -> Result<(), Fault> {
        let id = match record {
            Record::Recall => return self.on_recall(peer),
            Record::Repay { packets, bytes } => return self.on_repay(peer, Amount { packets, bytes }),
            Record::EarlyCts(envelope) => return self.on_early_cts(requests, peer, envelope, payload.get(0)),
            Record::Fetch { sender, .. } | Record::Cts { sender, .. } | Record::Fin { sender } => sender,
            Record::Data { receiver } => receiver,
            _ => return Err(Fault::Garbled(peer)),
        };
        let request = requests.live(id).filter(|request| request.key.peer == peer).ok_or(Fault::Garbled(peer))?;
        if request.signature != 0 && request.sending == Sending::RtsSent && !matches!(record, Record::Data { .. }) {
            self.forget_uncleared(peer, id);
        }
        match record {
            Record::Fetch { sender, receiver, len }
                if request.sending == Sending::RtsSent && len <= request.span.len().min(self.fetched_bytes()) =>
            {
                request.sending = Sending::Cleared;
                self.unpin_send(request, id.index);
                peers.queue(peer, Outgoing::Data { sender, receiver, len });
            }
            Record::Data { .. }
                if request.receiving == Receiving::Matched
                    && request.requested == 0
                    && payload.len() == request.wanted()
                    && payload.len() <= self.fetched_bytes() =>
            {
                requests.deliver_whole(id.index, payload)?;
            }
            Record::Cts { sender, offset, len, last } => {
                self.on_cts(requests, Cts { sender, target: payload.get(0), offset, len }, last)?;
            }
            Record::Fin { .. } if request.sending == Sending::RtsSent && !request.swap => {
                self.unpin(id.index);
                requests.end_sending(id.index);
            }
            _ => return Err(Fault::Garbled(peer)),
        }
        Ok(())
    }

    fn unpin_send(&mut self, send: &Request, index: u32) {
        if send.place != Rts::STRIDED {
            self.unpin(index);
        }
    }

    pub(super) fn on_cts(&mut self, requests: &mut Requests, cts: Cts, last: bool) -> Result<(), Fault> {
        let send = &mut requests[cts.sender.index];
        let peer = send.key.peer;
        if !matches!(send.sending, Sending::RtsSent | Sending::Matched)
            || !(1..=self.segment_bytes(send.place == Rts::STRIDED)).contains(&cts.len)
            || cts.offset.checked_add(cts.len).is_none_or(|end| end > send.span.len())
        {
            return Err(Fault::Garbled(peer));
        }
        send.sending = if last { Sending::Cleared } else { Sending::Matched };
        send.segments_out += 1;
        self.rendezvous.to_send.push(&mut self.links[peer].segments.to_send, cts);
        self.rendezvous.streaming.add(peer);
        Ok(())
    }

    /// Whether data that this rank has asked `peer` for has yet to come.
    pub(crate) fn expects_data(&self, peer: Rank) -> bool {
        self.links.get(peer).is_some_and(|link| link.segments.expected > 0)
    }

    #[inline(always)]
    pub(crate) fn is_streaming(&self) -> bool {
        !self.rendezvous.streaming.is_empty()
    }

    /// Starts all the segments that there is room for.
    pub(crate) fn stream(&mut self, requests: &mut Requests) -> Result<bool, Fault> {
        let mut worked = false;
        for position in (0..self.rendezvous.streaming.len()).rev() {
            let peer = self.rendezvous.streaming.get(position);
            worked |= self.stream_with(requests, peer)?;
            let Segments { receives, to_send, .. } = &self.links[peer].segments;
            if receives.is_empty() && to_send.is_empty() {
                self.rendezvous.streaming.take(position);
            }
        }
        Ok(worked)
    }

    /// The same for one peer, whose packet then goes too, unless more messages are likely to join it.
    #[inline]
    pub(crate) fn set_off(&mut self, requests: &mut Requests, peer: Rank) -> Result<(), Fault> {
        if self.is_streaming() && self.links.get(peer).is_some() {
            self.stream_with(requests, peer)?;
        }
        self.flush_first(peer)
    }

    fn stream_with(&mut self, requests: &mut Requests, peer: Rank) -> Result<bool, Fault> {
        let mut worked = false;
        while self.ask_for_segment(requests, peer)? || self.serve_cts(requests, peer)? {
            worked = true;
        }
        Ok(worked)
    }

    /// Starts one read or sends `peer` one CTS, if there is a segment to ask for and room for it.
    fn ask_for_segment(&mut self, requests: &mut Requests, peer: Rank) -> Result<bool, Fault> {
        let has_spare = self.has_spare_transfers();
        let (Rendezvous { receives, incoming, .. }, segments) = (&mut self.rendezvous, &mut self.links[peer].segments);
        for _ in 0..segments.receives.len() {
            let Some((index, is_staged)) = receives.front(&segments.receives) else { break };
            let receive = &requests[index];
            if receive.swap && receive.staged == STAGED_FOR_A_RECEIVE {
                // The peer may be waiting for a swap that is further back.
                receives.rotate(&mut segments.receives);
                continue;
            }
            let has_room = has_spare
                && segments.expected < CLEARED_FOR_A_PEER
                && receive.staged < STAGED_FOR_A_RECEIVE
                && incoming.has_room(is_staged && !receive.swap);
            return Ok(has_room && self.try_asking(requests, index, is_staged)?);
        }
        Ok(false)
    }

    fn try_asking(&mut self, requests: &mut Requests, index: u32, is_staged: bool) -> Result<bool, Fault> {
        let Request { key, rts, requested: offset, .. } = requests[index];
        let left = requests[index].wanted() - offset;
        let len = self.segment_bytes(is_staged || rts.place == Rts::STRIDED).min(left);
        let segment = Segment { request: index, offset, len, is_staged };
        let target = match rts.remote() {
            Some(_) if !self.limits.remote_access => return Err(Fault::Garbled(key.peer)),
            Some(from) if self.read_segment(requests, segment, from)? => None,
            Some(_) => return Ok(false),
            None => match self.expect_segment(requests, segment)? {
                Some((_, target)) => Some(target),
                None => return Ok(false),
            },
        };
        self.note_asked(&mut requests[index], len, is_staged);
        if len == left {
            self.rendezvous.receives.pop(&mut self.links[key.peer].segments.receives);
        }
        if let Some(target) = target {
            let cts = Record::Cts { sender: rts.sender, offset, len, last: len == left };
            Span::lend(bytemuck::bytes_of(&target), |target| self.tell(key.peer, cts, target))?;
        }
        Ok(true)
    }

    /// Sends one segment that `peer` has asked for, if there is room.
    fn serve_cts(&mut self, requests: &mut Requests, peer: Rank) -> Result<bool, Fault> {
        let next = self.rendezvous.to_send.front(&self.links[peer].segments.to_send);
        let Some(Cts { sender, target, offset, len }) = next else { return Ok(false) };
        let is_staged = requests[sender.index].place == Rts::STRIDED;
        if !self.rendezvous.outgoing.has_room(is_staged) || self.transfers.len() == MOST_TRANSFERS {
            return Ok(false);
        }
        // This rank's own records go first, or they would queue behind the data.
        self.flush(peer)?;
        if !self.send_segment(requests, Segment { request: sender.index, offset, len, is_staged }, target)? {
            return Ok(false);
        }
        requests[sender.index].sent = offset + len;
        self.rendezvous.outgoing.enter(is_staged);
        self.rendezvous.to_send.pop(&mut self.links[peer].segments.to_send);
        Ok(true)
    }

    pub(crate) fn on_transferred(&mut self, requests: &mut Requests, id: u32) -> Result<(), Fault> {
        let Transfer { request, stage, .. } = self.transfers[id as usize];
        match stage {
            Stage::Out => self.on_segment_sent(requests, id),
            // It has overtaken its RTS, or that is in dispute.
            _ if self.early_cts.is_unclaimed(request, id) => Ok(()),
            _ => self.on_landed(requests, id),
        }
    }

    fn on_landed(&mut self, requests: &mut Requests, id: u32) -> Result<(), Fault> {
        let Transfer { request, peer, stage, len, staging, .. } = self.transfers[id as usize];
        if let Stage::Landed(Some(got)) = stage
            && got != len
        {
            return Err(Fault::Lost(peer, format!("{got} bytes came of {len}")));
        }
        self.rendezvous.incoming.leave(staging.is_some() && !requests[request].swap);
        self.links[peer].segments.expected -= 1;
        if !self.try_deliver_segment(requests, id)? {
            self.rendezvous.held.push(id);
        }
        Ok(())
    }

    fn on_segment_sent(&mut self, requests: &mut Requests, id: u32) -> Result<(), Fault> {
        let Transfer { request: index, staging, .. } = self.end_transfer(id);
        let send = &mut requests[index];
        self.rendezvous.outgoing.leave(staging.is_some());
        send.segments_out -= 1;
        let (swap, over) = (send.swap, send.segments_out == 0 && send.sending == Sending::Cleared);
        if over {
            self.unpin_send(send, index);
            requests.end_sending(index);
        } else if swap {
            // Segments start in order, but complete in any.
            let in_flight =
                self.transfers.iter().filter(|(_, other)| other.request == index && other.stage == Stage::Out);
            send.settled = in_flight.map(|(_, other)| other.offset).min().unwrap_or(send.sent);
        }
        if swap { self.deliver_held_segments(requests) } else { Ok(()) }
    }

    fn try_deliver_segment(&mut self, requests: &mut Requests, id: u32) -> Result<bool, Fault> {
        let Transfer { request: index, peer, offset, len, .. } = self.transfers[id as usize];
        let receive = &mut requests[index];
        if !receive.may_overwrite(offset + len) {
            return Ok(false);
        }
        if let Some(data) = self.staged(id) {
            receive.deliver(offset, data);
            receive.staged -= 1;
        }
        self.end_transfer(id);
        receive.received += len;
        if receive.received == receive.wanted() {
            let rts = receive.rts;
            // A swap's registration is its send's.
            if !receive.swap {
                self.unpin(index);
            }
            requests.end_receiving(index);
            if rts.remote().is_some() {
                self.tell(peer, Record::Fin { sender: rts.sender }, Span::EMPTY)?;
            }
        }
        Ok(true)
    }

    pub(crate) fn deliver_held_segments(&mut self, requests: &mut Requests) -> Result<(), Fault> {
        for position in (0..self.rendezvous.held.len()).rev() {
            if self.try_deliver_segment(requests, self.rendezvous.held[position])? {
                self.rendezvous.held.swap_remove(position);
            }
        }
        Ok(())
    }
}

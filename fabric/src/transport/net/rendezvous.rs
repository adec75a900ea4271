//! Large messages on a network. The receiver posts a segment's receive and sends a CTS; the sender sends just that.
//!
//! So the provider never holds a message that has no receive, nor one longer than its receive. A segment is
//! staged where it must be packed, unpacked, reduced, or held until a swap's own bytes have gone.

use super::{Direction, NetTransport, Transfer};
use crate::engine::{NETWORK_EAGER_BYTES, Receiving, Request, Requests, Sending};
use crate::queue::{Queue, Queues, Worklist};
use crate::transport::{Fault, Outgoing, Peers};
use crate::wire::{Record, Rts};
use crate::{Rank, RequestId, Span};

const CLEARED_FOR_A_PEER: usize = 16;
/// Each of these limits holds in each direction.
const TRANSFERS: usize = 128;
/// Swaps are outside this limit: they wait on each other, so sharing would let them deadlock.
const STAGED_TRANSFERS: usize = 8;
const STAGED_FOR_A_RECEIVE: u8 = 2;

/// A segment that the receiver has asked for.
#[derive(Clone, Copy)]
struct Cts {
    sender: RequestId,
    wire_tag: u64,
    offset: usize,
    len: usize,
}

#[derive(Default)]
struct Segments {
    /// Receives with segments still to ask for.
    receives: Queue,
    /// The peer's CTSs that are still to be served.
    to_send: Queue,
    /// This rank's CTSs whose data has not come.
    expected: usize,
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
    peers: Vec<Segments>,
    receives: Queues<RequestId>,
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
        let (peers, (incoming, outgoing)) = ((0..size).map(|_| Segments::default()).collect(), Default::default());
        let (streaming, held) = (Worklist::new(size), Vec::with_capacity(TRANSFERS));
        Self { peers, receives: Queues::new(), to_send: Queues::new(), streaming, incoming, outgoing, held }
    }
}

impl Request {
    fn receives_staged(&self) -> bool {
        self.swap || self.fold.is_some() || self.span.contiguous().is_none()
    }
}

impl NetTransport {
    pub(crate) fn reserve(&mut self, requests: usize) {
        self.rendezvous.receives.reserve(2 * requests);
    }

    /// Starts to move the message whose RTS a receive has matched.
    pub(crate) fn start_receiving(&mut self, requests: &Requests, peers: &mut Peers, index: u32) -> Result<(), Fault> {
        let (receiver, receive) = (requests.id_of(index), &requests[index]);
        let (peer, sender, len) = (receive.key.peer, receive.rts.sender, receive.wanted());
        if len <= peers[peer].eager_bytes.min(NETWORK_EAGER_BYTES) {
            return self.tell(peers, peer, Record::Fetch { sender, receiver, len });
        }
        self.rendezvous.receives.push(&mut self.rendezvous.peers[peer as usize].receives, receiver);
        self.rendezvous.streaming.add(peer);
        Ok(())
    }

    /// Acts on a record of a rendezvous.
    pub(crate) fn on_record(
        &mut self,
        requests: &mut Requests,
        peers: &mut Peers,
        peer: Rank,
        record: Record,
        payload: Span,
    ) -> Result<(), Fault> {
        let (Record::Fetch { sender: id, .. } | Record::Cts { sender: id, .. } | Record::Data { receiver: id }) =
            record
        else {
            return Err(Fault::Garbled(peer));
        };
        let request = requests.live(id).filter(|request| request.key.peer == peer).ok_or(Fault::Garbled(peer))?;
        match record {
            Record::Fetch { sender, receiver, len }
                if request.sending == Sending::RtsSent && len <= request.span.len().min(self.largest_payload()) =>
            {
                request.sending = Sending::Cleared;
                peers.queue(peer, Outgoing::Data { sender, receiver, len });
            }
            Record::Data { .. }
                if request.receiving == Receiving::Matched
                    && request.requested == 0
                    && payload.len() == request.wanted() =>
            {
                requests.deliver_whole(id.index, payload)?;
            }
            Record::Cts { sender, wire_tag, offset, len, last }
                if matches!(request.sending, Sending::RtsSent | Sending::Matched)
                    && (1..=self.segment_bytes(request.place == Rts::STRIDED)).contains(&len)
                    && offset.checked_add(len).is_some_and(|end| end <= request.span.len()) =>
            {
                request.sending = if last { Sending::Cleared } else { Sending::Matched };
                request.segments_out += 1;
                let Rendezvous { peers, to_send, streaming, .. } = &mut self.rendezvous;
                to_send.push(&mut peers[peer as usize].to_send, Cts { sender, wire_tag, offset, len });
                streaming.add(peer);
            }
            _ => return Err(Fault::Garbled(peer)),
        }
        Ok(())
    }

    /// Whether data that this rank has asked `peer` for has yet to come.
    pub(crate) fn expects_data(&self, peer: Rank) -> bool {
        self.rendezvous.peers[peer as usize].expected > 0
    }

    #[inline(always)]
    pub(crate) fn is_streaming(&self) -> bool {
        !self.rendezvous.streaming.is_empty()
    }

    /// Starts all the segments that there is room for.
    pub(crate) fn stream(&mut self, requests: &mut Requests, peers: &mut Peers) -> Result<bool, Fault> {
        let mut worked = false;
        for position in (0..self.rendezvous.streaming.len()).rev() {
            let peer = self.rendezvous.streaming.get(position);
            worked |= self.stream_with(requests, peers, peer)?;
            let Segments { receives, to_send, .. } = &self.rendezvous.peers[peer as usize];
            if receives.is_empty() && to_send.is_empty() {
                self.rendezvous.streaming.take(position);
            }
        }
        Ok(worked)
    }

    /// The same for one peer, whose packet then goes too, unless more messages are likely to join it.
    pub(crate) fn set_off(&mut self, requests: &mut Requests, peers: &mut Peers, peer: Rank) -> Result<(), Fault> {
        self.stream_with(requests, peers, peer)?;
        self.flush_first(peer).map(drop)
    }

    fn stream_with(&mut self, requests: &mut Requests, peers: &mut Peers, peer: Rank) -> Result<bool, Fault> {
        let mut worked = false;
        while self.ask_for_segment(requests, peers, peer)? || self.send_segment(requests, peer)? {
            worked = true;
        }
        Ok(worked)
    }

    /// Sends `peer` one CTS, if there is a segment to ask for and room for it.
    fn ask_for_segment(&mut self, requests: &mut Requests, peers: &mut Peers, peer: Rank) -> Result<bool, Fault> {
        let Rendezvous { peers: all, receives, incoming, .. } = &mut self.rendezvous;
        let segments = &mut all[peer as usize];
        for _ in 0..segments.receives.len() {
            let Some(id) = receives.front(&segments.receives) else { break };
            let receive = &requests[id.index];
            if receive.swap && receive.staged == STAGED_FOR_A_RECEIVE {
                // The peer may be waiting for a swap that is further back.
                receives.rotate(&mut segments.receives);
                continue;
            }
            let has_room = segments.expected < CLEARED_FOR_A_PEER
                && receive.staged < STAGED_FOR_A_RECEIVE
                && incoming.has_room(receive.receives_staged() && !receive.swap);
            return Ok(has_room && self.try_cts(requests, peers, peer, id.index)?);
        }
        Ok(false)
    }

    fn try_cts(&mut self, requests: &mut Requests, peers: &mut Peers, peer: Rank, index: u32) -> Result<bool, Fault> {
        let receive = &requests[index];
        let (staged, offset) = (receive.receives_staged(), receive.requested);
        let len = self.segment_bytes(staged || receive.rts.place == Rts::STRIDED).min(receive.wanted() - offset);
        let transfer = Transfer::new(index, peer, Direction::In, offset, len);
        let Some(wire_tag) = self.start_transfer(transfer, None, (receive.span, staged), &requests.regions)? else {
            return Ok(false);
        };
        let (receive, segments) = (&mut requests[index], &mut self.rendezvous.peers[peer as usize]);
        receive.requested += len;
        receive.staged += u8::from(staged);
        segments.expected += 1;
        self.rendezvous.incoming.enter(staged && !receive.swap);
        let (sender, last) = (receive.rts.sender, receive.requested == receive.wanted());
        if last {
            self.rendezvous.receives.pop(&mut segments.receives);
        }
        self.tell(peers, peer, Record::Cts { sender, wire_tag, offset, len, last }).map(|()| true)
    }

    /// Sends one segment that `peer` has asked for, if there is room.
    fn send_segment(&mut self, requests: &mut Requests, peer: Rank) -> Result<bool, Fault> {
        let next = self.rendezvous.to_send.front(&self.rendezvous.peers[peer as usize].to_send);
        let Some(Cts { sender, wire_tag, offset, len }) = next else { return Ok(false) };
        let (span, staged) = (requests[sender.index].span, requests[sender.index].place == Rts::STRIDED);
        if !self.rendezvous.outgoing.has_room(staged) {
            return Ok(false);
        }
        // This rank's own CTSs go first, or they would queue behind the data.
        self.flush(peer)?;
        let transfer = Transfer::new(sender.index, peer, Direction::Out, offset, len);
        if self.start_transfer(transfer, Some(wire_tag), (span, staged), &requests.regions)?.is_none() {
            return Ok(false);
        }
        requests[sender.index].sent = offset + len;
        self.rendezvous.outgoing.enter(staged);
        self.rendezvous.to_send.pop(&mut self.rendezvous.peers[peer as usize].to_send);
        Ok(true)
    }

    pub(crate) fn on_transferred(&mut self, requests: &mut Requests, id: u32) {
        let &Transfer { request: index, peer, direction, .. } = self.transfer(id);
        if direction == Direction::Out {
            return self.on_segment_sent(requests, id, index);
        }
        self.rendezvous.incoming.leave(requests[index].receives_staged() && !requests[index].swap);
        self.rendezvous.peers[peer as usize].expected -= 1;
        if !self.try_deliver_segment(requests, id) {
            self.rendezvous.held.push(id);
        }
    }

    fn on_segment_sent(&mut self, requests: &mut Requests, id: u32, index: u32) {
        self.end_transfer(id);
        let send = &mut requests[index];
        self.rendezvous.outgoing.leave(send.place == Rts::STRIDED);
        send.segments_out -= 1;
        let (swap, over) = (send.swap, send.segments_out == 0 && send.sending == Sending::Cleared);
        if over {
            requests.end_sending(index);
        } else if swap {
            // Segments start in order, but complete in any.
            let in_flight =
                self.transfers().filter(|other| other.request == index && other.direction == Direction::Out);
            send.settled = in_flight.map(|other| other.offset).min().unwrap_or(send.sent);
        }
        if swap {
            self.deliver_held_segments(requests);
        }
    }

    fn try_deliver_segment(&mut self, requests: &mut Requests, id: u32) -> bool {
        let &Transfer { request: index, offset, len, .. } = self.transfer(id);
        let receive = &mut requests[index];
        if !receive.may_overwrite(offset + len) {
            return false;
        }
        if let Some(data) = self.staged(id) {
            receive.deliver(offset, data);
            receive.staged -= 1;
        }
        self.end_transfer(id);
        receive.received += len;
        if receive.received == receive.wanted() {
            requests.end_receiving(index);
        }
        true
    }

    pub(crate) fn deliver_held_segments(&mut self, requests: &mut Requests) {
        for position in (0..self.rendezvous.held.len()).rev() {
            if self.try_deliver_segment(requests, self.rendezvous.held[position]) {
                self.rendezvous.held.swap_remove(position);
            }
        }
    }
}

//! Large messages on a node, as a pipeline of fragments through the sender's pool.
//!
//! The sender does not wait to hear of a match: it sends fragments ahead as far as its pool allows, and they lie there
//! until the receive is posted. The receiver consumes each fragment where it lies.

use hashbrown::HashMap;

use super::ShmTransport;
use super::bulk::Note;
use super::pool::MOST_SLOTS_FOR_A_PEER;
use crate::engine::{Receiving, Request, Requests, Sending};
use crate::queue::{Queue, Queues, Worklist};
use crate::transport::{Fault, Peers};
use crate::wire::Record;
use crate::{INITIAL_REQUESTS, Rank, RequestId, Span};

#[derive(Clone, Copy)]
pub(super) struct Fragment {
    pub sender: RequestId,
    pub note: Note,
    pub offset: usize,
    pub data: Span,
}

#[derive(Default)]
struct Pipeline {
    /// Sends that the peer has not yet matched, and those that it has. Either may list ones that have moved on.
    ahead: Queue,
    matched: Queue,
    /// The peer's fragments that cannot be consumed yet. Its pool bounds them.
    held: Queue,
    /// The length of `ahead` when it was last pruned.
    pruned: usize,
}

pub(super) struct Fragments {
    pipelines: Vec<Pipeline>,
    sends: Queues<RequestId>,
    held: Queues<Fragment>,
    /// The receives that await fragments, by the send that they matched.
    receives: HashMap<(usize, RequestId), u32>,
    /// Peers with fragments still to be sent.
    streaming: Worklist,
}

impl Fragments {
    pub(super) fn new(peers: usize) -> Self {
        let (pipelines, mut held) = ((0..peers).map(|_| Pipeline::default()).collect(), Queues::new());
        held.reserve(peers * MOST_SLOTS_FOR_A_PEER);
        let receives = HashMap::with_capacity(2 * INITIAL_REQUESTS);
        Self { pipelines, sends: Queues::new(), held, receives, streaming: Worklist::new(peers) }
    }

    pub(super) fn reserve(&mut self, requests: usize) {
        self.sends.reserve(2 * requests);
        self.receives.reserve(2 * requests);
    }

    #[inline(always)]
    pub(super) fn is_streaming(&self) -> bool {
        !self.streaming.is_empty()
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

/// Whether the send is unmatched, and has fragments left to send.
fn is_ahead(requests: &mut Requests, id: RequestId) -> bool {
    requests.live(id).is_some_and(|send| send.sending == Sending::RtsSent && send.sent < send.span.len())
}

impl ShmTransport {
    /// Follows the RTS of a message that is not in shared memory.
    pub(crate) fn send_fragments_ahead(&mut self, requests: &mut Requests, peer: usize, id: RequestId) {
        let Fragments { pipelines, sends, streaming, .. } = &mut self.fragments;
        let Pipeline { ahead, pruned, .. } = &mut pipelines[peer];
        // A send that nobody matches stays at the front, and would keep all that have moved on behind it.
        if ahead.len() > 2 * *pruned + 16 {
            for _ in 0..ahead.len() {
                if let Some(other) = sends.pop(ahead).filter(|&other| is_ahead(requests, other)) {
                    sends.push(ahead, other);
                }
            }
            *pruned = ahead.len();
        }
        sends.push(ahead, id);
        streaming.add(peer as Rank);
    }

    pub(super) fn on_matched(
        &mut self,
        requests: &mut Requests,
        peer: usize,
        id: RequestId,
        offset: usize,
    ) -> Result<(), Fault> {
        // The send may have gone whole into the pool, and ended.
        let Some(send) = requests.live(id).filter(|send| send.sending == Sending::RtsSent) else { return Ok(()) };
        (send.sending, send.sent) = (Sending::Matched, offset.clamp(send.sent, send.span.len()));
        if send.sent == send.span.len() {
            return self.end_sending(requests, peer, id.index);
        }
        self.fragments.sends.push(&mut self.fragments.pipelines[peer].matched, id);
        self.fragments.streaming.add(peer as Rank);
        Ok(())
    }

    pub(super) fn end_sending(&mut self, requests: &mut Requests, peer: usize, index: u32) -> Result<(), Fault> {
        if requests.end_sending(index) { self.consume_held_fragments(requests, peer) } else { Ok(()) }
    }

    /// Sends one fragment to each peer that has any to come.
    pub(super) fn stream_fragments(&mut self, requests: &mut Requests) -> Result<bool, Fault> {
        let mut worked = false;
        for position in (0..self.fragments.streaming.len()).rev() {
            let peer = self.fragments.streaming.get(position) as usize;
            worked |= self.send_fragment(requests, peer)?;
            if self.fragments.pipelines[peer].ahead.is_empty() && self.fragments.pipelines[peer].matched.is_empty() {
                self.fragments.streaming.take(position);
            }
        }
        Ok(worked)
    }

    /// Sends `peer` all the fragments that there is room for.
    pub(crate) fn set_off(&mut self, requests: &mut Requests, peer: usize) -> Result<(), Fault> {
        while self.send_fragment(requests, peer)? {}
        Ok(())
    }

    /// Sends one fragment to `peer`, if there is one to send and room for it.
    fn send_fragment(&mut self, requests: &mut Requests, peer: usize) -> Result<bool, Fault> {
        for _ in 0..self.fragments.pipelines[peer].matched.len() {
            let (sends, matched) = (&mut self.fragments.sends, &mut self.fragments.pipelines[peer].matched);
            let Some(id) = sends.front(matched) else { break };
            let Some(send) = requests.live(id).filter(|send| send.sending == Sending::Matched) else {
                sends.pop(matched);
                continue;
            };
            let ready = send.next_fragment_is_ready(self.rank);
            let sent = self.try_fragment(requests, id, peer, ready)?;
            if sent || ready {
                return Ok(sent);
            }
            // The peer may be waiting for a swap that is further back.
            self.fragments.sends.rotate(&mut self.fragments.pipelines[peer].matched);
        }
        while let Some(id) = self.fragments.sends.front(&self.fragments.pipelines[peer].ahead) {
            if is_ahead(requests, id) {
                return self.try_fragment(requests, id, peer, false);
            }
            self.fragments.sends.pop(&mut self.fragments.pipelines[peer].ahead);
        }
        Ok(false)
    }

    fn try_fragment(
        &mut self,
        requests: &mut Requests,
        id: RequestId,
        peer: usize,
        ready: bool,
    ) -> Result<bool, Fault> {
        let Request { span, signature, sent, .. } = requests[id.index];
        let class = Self::class_of(&requests.regions, span, signature);
        let Some(len) = self.try_send_fragment(peer, (id, class, ready), (span, sent)) else { return Ok(false) };
        let send = &mut requests[id.index];
        (send.sent, send.settled) = (sent + len, sent + len);
        if send.sent == send.span.len() && (!send.synchronous || send.sending == Sending::Matched) {
            self.end_sending(requests, peer, id.index)?;
        } else if send.swap {
            self.consume_held_fragments(requests, peer)?;
        }
        Ok(true)
    }

    pub(super) fn expect_fragments(
        &mut self,
        requests: &mut Requests,
        peers: &mut Peers,
        peer: usize,
        index: u32,
    ) -> Result<(), Fault> {
        let Request { rts, message_len, received, .. } = requests[index];
        self.tell(peers, peer, Record::Matched { sender: rts.sender, offset: received });
        if message_len == received {
            requests.end_receiving(index);
            return Ok(());
        }
        self.fragments.receives.insert((peer, rts.sender), index);
        self.consume_held_fragments(requests, peer)
    }

    /// Consumes a fragment, or holds it until it can be.
    pub(super) fn on_fragment(
        &mut self,
        requests: &mut Requests,
        peer: usize,
        fragment: Fragment,
    ) -> Result<(), Fault> {
        let Fragment { sender, note, offset, data } = fragment;
        if let Some(&index) = self.fragments.receives.get(&(peer, sender)) {
            let (receive, end) = (&mut requests[index], offset.saturating_add(data.len()));
            if end > receive.message_len || receive.receiving != Receiving::Matched {
                return Err(Fault::Garbled(self.rank_of(peer)));
            }
            receive.requested = receive.requested.max(end);
            if receive.may_overwrite(end) {
                let began = note.start_reading();
                receive.deliver_bulk(offset, data, self.result_stores(peer, note.class));
                receive.received += data.len();
                self.end_reading(peer, note, began, [data.len(), receive.message_len]);
                if receive.received == receive.message_len {
                    self.fragments.receives.remove(&(peer, sender));
                    requests.end_receiving(index);
                }
                return Ok(());
            }
        }
        self.fragments.held.push(&mut self.fragments.pipelines[peer].held, fragment);
        Ok(())
    }

    pub(crate) fn consume_held_fragments(&mut self, requests: &mut Requests, peer: usize) -> Result<(), Fault> {
        for _ in 0..self.fragments.pipelines[peer].held.len() {
            if let Some(fragment) = self.fragments.held.pop(&mut self.fragments.pipelines[peer].held) {
                self.on_fragment(requests, peer, fragment)?;
            }
        }
        Ok(())
    }
}

//! Early CTSs. The receiver of a collective's [bulk](NetTransport::is_bulk) message knows its source, length and place
//! when it starts, so it clears the first segment then, and a sender that comes later needs no handshake.
//!
//! The sender still sends its RTS, and that is matched and checked as any other: a segment that has landed counts only
//! once it has been. The two may cross. So a CTS says how many bulk RTSs its sender had seen, and is for the first after
//! those that has its context and tag. The sender writes only if signature and length agree too. If they do not, its RTS
//! fails the job.

use hashbrown::HashMap;

use super::rendezvous::Cts;
use super::transfers::{Segment, Stage};
use super::{Fault, NetTransport};
use crate::endpoint::Access;
use crate::engine::{Requests, Sending};
use crate::queue::{Queue, Queues};
use crate::wire::{EarlyCts, Envelope, Record, Rts};
use crate::{Rank, RequestId, Span};

/// Early CTSs have limits of their own, or those for ranks that are late could starve all other messages.
const MOST_FOR_A_PEER: usize = 16;
const MOST_OPEN: usize = 256;
/// Under tags, each is also a receive in the provider's list.
const MOST_POSTED: usize = 64;
const MOST_STAGED: usize = 8;

/// What a link knows of them.
#[derive(Default)]
pub(super) struct Ahead {
    /// Bulk RTSs sent to the peer, and seen from it. They wrap.
    sent: u32,
    seen: u32,
    /// The sends among those that no CTS has answered, with their numbers.
    uncleared: Queue,
    /// The peer's early CTSs whose messages have not started.
    unused: Queue,
    /// Unmatched bulk receives from the peer: those that have sent one, and those that have not.
    cleared: usize,
    passed_over: usize,
}

pub(super) struct Early {
    uncleared: Queues<(RequestId, u32)>,
    unused: Queues<(Envelope, EarlyCts)>,
    /// Each unmatched bulk receive, with its transfer if it has sent a CTS.
    receives: HashMap<u32, Option<u32>>,
    pub transfers: usize,
    staged: usize,
}

impl Early {
    pub(super) fn new() -> Self {
        let receives = HashMap::with_capacity(MOST_OPEN);
        Self { uncleared: Queues::new(), unused: Queues::new(), receives, transfers: 0, staged: 0 }
    }

    pub(super) fn reserve(&mut self, requests: usize) {
        self.uncleared.reserve(requests);
        self.receives.reserve(requests);
    }

    /// Whether `transfer` is that of an early CTS, and no RTS has been accepted for its `receive`.
    pub(super) fn is_unclaimed(&self, receive: u32, transfer: u32) -> bool {
        self.receives.get(&receive) == Some(&Some(transfer))
    }
}

impl NetTransport {
    /// Prepares the way for the message of a collective's receive that has been posted and not matched.
    pub(crate) fn expect(&mut self, requests: &mut Requests, index: u32, eager_bytes: usize) -> Result<(), Fault> {
        let (peer, len) = (requests[index].key.peer, requests[index].capacity());
        if !self.is_bulk(len) {
            if len <= eager_bytes {
                self.expect_eager(peer, len);
            }
            return Ok(());
        }
        let is_staged = !self.pin_receive(requests, index, len);
        let most = if self.writes() { MOST_OPEN } else { MOST_POSTED };
        let ahead = &self.links.make(peer, &self.lender).segments.ahead;
        let (transfers, staged) = self.rendezvous.incoming();
        // After a receive that has sent none, the sender could not tell which message of the same tag a CTS is for.
        let has_room = ahead.passed_over == 0
            && ahead.cleared < MOST_FOR_A_PEER
            && self.early_cts.transfers + transfers < most
            && self.has_spare_transfers()
            && (!is_staged || self.early_cts.staged + staged < MOST_STAGED);
        let segment = Segment { request: index, offset: 0, len: len.min(self.segment_bytes(is_staged)), is_staged };
        let expected = if has_room { self.expect_segment(requests, segment)? } else { None };
        self.early_cts.receives.insert(index, expected.map(|(id, _)| id));
        let ahead = &mut self.links[peer].segments.ahead;
        let Some((_, target)) = expected else {
            ahead.passed_over += 1;
            return Ok(());
        };
        ahead.cleared += 1;
        self.early_cts.transfers += 1;
        self.early_cts.staged += usize::from(is_staged);
        let (key, signature) = (requests[index].key, requests[index].signature);
        let envelope = Envelope { context: key.context, tag: key.tag, len, signature };
        let cts = EarlyCts { target, len: segment.len as u32, seen: ahead.seen };
        Span::lend(bytemuck::bytes_of(&cts), |cts| self.tell(peer, Record::EarlyCts(envelope), cts))
    }

    /// Whether a receive's own span can take the bytes. Asked once for each.
    pub(super) fn pin_receive(&mut self, requests: &Requests, index: u32, len: usize) -> bool {
        !requests[index].must_stage() && self.pin(requests, index, len, Access::ReadWrite)
    }

    /// Counts an RTS that has come, before it is matched.
    pub(crate) fn note_rts(&mut self, source: Rank, envelope: Envelope, eager_bytes: usize) {
        if envelope.signature != 0 && self.is_bulk(envelope.len) {
            let ahead = &mut self.links[source].segments.ahead;
            ahead.seen = ahead.seen.wrapping_add(1);
        } else if envelope.len <= eager_bytes {
            self.expect_eager(source, envelope.len);
        }
    }

    /// For a receive that has just matched an RTS: `Some` if it was [expected](Self::expect), with the transfer of its
    /// early CTS, which is now one like any other.
    pub(super) fn take_expected(&mut self, requests: &Requests, index: u32) -> Option<Option<u32>> {
        let receive = &requests[index];
        let expected = if receive.signature == 0 { None } else { self.early_cts.receives.remove(&index) }?;
        let longest = self.segment_bytes(receive.rts.place == Rts::STRIDED);
        let ahead = &mut self.links[receive.key.peer].segments.ahead;
        match expected {
            Some(id) => {
                let transfer = &mut self.transfers[id as usize];
                // A sender that stages sends no more than it can.
                transfer.len = transfer.len.min(longest);
                ahead.cleared -= 1;
                self.early_cts.transfers -= 1;
                self.early_cts.staged -= usize::from(transfer.staging.is_some());
            }
            None => ahead.passed_over -= 1,
        }
        Some(expected)
    }

    pub(super) fn has_landed(&self, id: u32) -> bool {
        matches!(self.transfers[id as usize].stage, Stage::Landed(_))
    }

    /// Uses the early CTS for a bulk send whose RTS has just gone, or else waits for one.
    pub(super) fn on_bulk_rts_sent(&mut self, requests: &mut Requests, sender: RequestId) -> Result<(), Fault> {
        let key = requests[sender.index].key;
        let ahead = &mut self.links[key.peer].segments.ahead;
        let number = ahead.sent;
        ahead.sent = number.wrapping_add(1);
        let is_for_it =
            |(envelope, _): (Envelope, EarlyCts)| (envelope.context, envelope.tag) == (key.context, key.tag);
        match self.early_cts.unused.remove_first(&mut ahead.unused, is_for_it) {
            Some((envelope, cts)) => self.use_early_cts(requests, sender, envelope, cts),
            None => {
                self.early_cts.uncleared.push(&mut ahead.uncleared, (sender, number));
                Ok(())
            }
        }
    }

    /// Notes that a send's RTS has been answered in the ordinary way.
    pub(super) fn forget_uncleared(&mut self, peer: Rank, sender: RequestId) {
        let ahead = &mut self.links[peer].segments.ahead;
        self.early_cts.uncleared.remove_first(&mut ahead.uncleared, |(id, _)| id == sender);
    }

    pub(super) fn on_early_cts(
        &mut self,
        requests: &mut Requests,
        peer: Rank,
        envelope: Envelope,
        cts: EarlyCts,
    ) -> Result<(), Fault> {
        let ahead = &mut self.links[peer].segments.ahead;
        let has_crossed = |(id, number): (RequestId, u32)| {
            number.wrapping_sub(cts.seen) < u32::MAX / 2
                && requests.live(id).is_some_and(|send| {
                    (send.key.context, send.key.tag, send.sending) == (envelope.context, envelope.tag, Sending::RtsSent)
                })
        };
        match self.early_cts.uncleared.remove_first(&mut ahead.uncleared, has_crossed) {
            Some((sender, _)) => self.use_early_cts(requests, sender, envelope, cts),
            None => {
                self.early_cts.unused.push(&mut ahead.unused, (envelope, cts));
                Ok(())
            }
        }
    }

    fn use_early_cts(
        &mut self,
        requests: &mut Requests,
        sender: RequestId,
        envelope: Envelope,
        cts: EarlyCts,
    ) -> Result<(), Fault> {
        let send = &requests[sender.index];
        if (send.signature, send.span.len()) != (envelope.signature, envelope.len) {
            return Ok(());
        }
        let len = (cts.len as usize).min(self.segment_bytes(send.place == Rts::STRIDED));
        self.on_cts(requests, Cts { sender, target: cts.target, offset: 0, len }, len == envelope.len)
    }
}

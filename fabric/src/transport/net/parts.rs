//! Eager messages: in one record, or if they are longer than a packet, in a head and the tails that follow it.

use super::credits::Amount;
use super::{Fault, NetTransport};
use crate::engine::{NETWORK_EAGER_BYTES, credits_for};
use crate::memory::Buffered;
use crate::wire::{Envelope, Record};
use crate::{Rank, RequestId, Span};

/// Up to here, copying a message at both ends takes less time than the two more flights of a rendezvous.
const MEDIUM_BYTES: usize = 128 << 10;

/// Where the parts of a message go.
#[derive(Clone, Copy)]
pub(crate) enum Destination {
    Receive(RequestId),
    /// It was unexpected when its head came.
    Buffer(Buffered),
}

/// A message of which some parts have come. No other from its sender comes before the rest.
#[derive(Clone, Copy)]
pub(crate) struct Assembly {
    pub envelope: Envelope,
    pub done: usize,
    pub into: Destination,
}

impl NetTransport {
    /// The longest eager message. It takes at most half of the packets that a peer can be lent.
    #[inline]
    pub(crate) fn largest_payload(&self) -> usize {
        let packet = self.packet_payload();
        MEDIUM_BYTES.min(packet * (self.lender.most.packets as usize / 2)).max(packet)
    }

    /// The longest message of a collective that is tried with no request.
    pub(crate) fn inline_bytes(&self) -> usize {
        self.packet_payload().min(NETWORK_EAGER_BYTES)
    }

    /// Whether a collective's message of this length is never eager, so that its receiver may send a CTS at once.
    /// It depends only on what all ranks have alike.
    #[inline]
    pub(crate) fn is_bulk(&self, len: usize) -> bool {
        len > self.packet_payload()
    }

    #[inline]
    fn cost_of(&self, len: usize) -> Amount {
        let packets = if len > self.packet_payload() { len.div_ceil(self.packet_payload()) } else { 1 };
        Amount { packets: packets as u32, bytes: credits_for(len) as u32 }
    }

    /// Sends a message of at most [`largest_payload`](Self::largest_payload), if it can best go eagerly now.
    #[inline]
    pub(crate) fn try_eager(&mut self, peer: Rank, envelope: Envelope, message: Span) -> Result<bool, Fault> {
        let (len, cost) = (envelope.len, self.cost_of(envelope.len));
        // Where the kernel copies too, two more copies save a round trip, which a stream hides anyway.
        let is_streamed = len > NETWORK_EAGER_BYTES && !self.limits.remote_access && self.has_packets_for(peer);
        if cost.bytes > self.links.make(peer, &self.lender).credits.held.bytes
            || is_streamed
            || (envelope.signature != 0 && self.is_bulk(len))
        {
            return Ok(false);
        }
        let sent = match cost.packets {
            1 => self.emit(peer, Record::Eager(envelope), message)?,
            packets => self.has_credit(peer, packets as usize) && self.send_parts(peer, envelope, message)?,
        };
        if sent {
            self.links[peer].credits.held.bytes -= cost.bytes;
            // A collective has one message at a time for a peer, and that peer is waiting.
            if envelope.signature != 0 {
                self.flush_now(peer)?;
            }
        }
        Ok(sent)
    }

    /// Each packet sets off while the next is filled.
    fn send_parts(&mut self, peer: Rank, envelope: Envelope, message: Span) -> Result<bool, Fault> {
        let part_bytes = self.packet_payload();
        for start in (0..message.len()).step_by(part_bytes) {
            let record = if start == 0 { Record::Head(envelope) } else { Record::Tail };
            self.tell_part(peer, record, message, start..message.len().min(start + part_bytes))?;
        }
        self.flush_now(peer).map(|()| true)
    }

    /// Notes that an eager message is no longer held.
    #[inline]
    pub(crate) fn return_credits(&mut self, source: Rank, len: usize) {
        self.release_credits(source, Amount { packets: 0, bytes: credits_for(len) as u32 });
    }

    /// Lends `source` the credits to send messages of this length eagerly, if it lacks them.
    #[inline]
    pub(crate) fn expect_eager(&mut self, source: Rank, len: usize) {
        let cost = self.cost_of(len);
        let credits = &mut self.links.make(source, &self.lender).credits;
        self.lender.expect(source, credits, cost);
        if credits.is_pressing {
            self.unflushed.add(source);
        }
    }

    #[inline]
    pub(crate) fn is_assembling(&self, source: Rank) -> bool {
        self.links.get(source).is_some_and(|link| link.assembly.is_some())
    }

    pub(crate) fn assembly(&mut self, source: Rank) -> &mut Option<Assembly> {
        &mut self.links[source].assembly
    }
}

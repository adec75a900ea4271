//! Gathers records into packets, and keeps each peer's packets in order and within its credit.

use super::{Fault, NetTransport, Posting, RING_SLOTS};
use crate::endpoint::{EndpointError, Post};
use crate::memory::Buffered;
use crate::transport::Peers;
use crate::wire::{Header, PacketHeader, Record, record_bytes, split_record};
use crate::{Rank, Span};

const PACKET_TAG: u64 = 0;
/// A packet and its headers fit one 64 KiB segment, unless a single record does not.
const SHARED_BYTES: usize = 60 << 10;

/// A packet that records can still be added to.
#[derive(Clone, Copy)]
struct Open {
    block: u32,
    len: usize,
}

/// The state of the traffic with one peer.
#[derive(Default)]
pub(super) struct NetPeer {
    /// Its address has been given.
    pub known: bool,
    /// Something has gone to it or come from it.
    contacted: bool,
    /// Nothing more is sent to it.
    abandoned: bool,
    /// The endpoint has refused a packet, and taken or brought none since.
    refused: bool,
    open: Option<Open>,
    /// Packets whose sends have not completed.
    pub in_flight: usize,
    /// The poll after which a packet last went out.
    flushed_after: u64,
    credits: u32,
    credits_due: u32,
    next_out: u32,
    next_in: u32,
}

impl NetPeer {
    pub(super) fn new(credits: u32) -> Self {
        Self { credits, ..Self::default() }
    }
}

/// A valid packet whose turn has come.
pub(crate) struct Packet {
    pub source: Rank,
    pub records: Span,
    /// To be freed once the records are read.
    pub buffered: Option<Buffered>,
}

impl NetTransport {
    pub(super) fn post_ring(&mut self) -> Result<(), EndpointError> {
        while let Some(&slot) = self.unposted.front() {
            let into = self.ring.registered(slot, self.ring.block_bytes());
            // SAFETY: a slot is read only between its completion and its reposting, and outlives the endpoint.
            match unsafe { self.endpoint.recv(PACKET_TAG, into, Posting::RingSlot(slot).pack()) } {
                Ok(Post::Accepted) => self.unposted.pop_front(),
                Ok(Post::Retry) => break,
                Err(error) => return Err(error),
            };
            // Slots fill in turn, so the next has not been touched for a long time.
            self.ring.prefetch_after(slot);
        }
        Ok(())
    }

    /// The slot goes back to the endpoint at the next poll, after whatever its packet caused has been sent.
    pub(crate) fn repost(&mut self, slot: u32) {
        debug_assert!(self.unposted.len() < RING_SLOTS);
        self.unposted.push_back(slot);
    }

    /// Adds a record to the peer's open packet. False if there is no room or no credit.
    pub(crate) fn emit(&mut self, peers: &mut Peers, peer: Rank, record: Record, payload: Span) -> Result<bool, Fault> {
        let (sent, bytes) = (self.try_send(peer, record, payload)?, peers[peer].credits_due);
        // Eager credits ride along where they can, so that they seldom need a packet of their own.
        if sent && bytes >= peers.full_credits() / 16 && self.try_add(peer, Record::Credit { bytes }) {
            peers[peer].credits_due = 0;
        }
        Ok(sent)
    }

    /// Sends a record now, or after all that was said to `peer` before.
    pub(super) fn tell(&mut self, peers: &mut Peers, peer: Rank, record: Record) -> Result<(), Fault> {
        if !(peers[peer].is_open() && self.emit(peers, peer, record, Span::EMPTY)?) {
            peers.queue_record(peer, record);
        }
        Ok(())
    }

    fn try_send(&mut self, peer: Rank, record: Record, payload: Span) -> Result<bool, Fault> {
        let bytes = record_bytes(payload.len());
        let most = self.packets.block_bytes().min(if bytes > SHARED_BYTES { usize::MAX } else { SHARED_BYTES });
        let full = |open: Open| open.len + bytes > most;
        if self.links[peer as usize].open.is_some_and(full) && !self.flush(peer)? {
            return Ok(false);
        }
        let link = &mut self.links[peer as usize];
        let open = match link.open {
            Some(open) => open,
            None if link.credits == 0 || link.abandoned => return Ok(false),
            None => {
                let block = self.packets.take(&mut *self.endpoint)?;
                link.credits -= 1;
                self.unflushed.add(peer);
                Open { block, len: PacketHeader::BYTES }
            }
        };
        self.links[peer as usize].open = Some(self.append(open, record, payload));
        Ok(true)
    }

    /// Adds a record with no payload to the peer's open packet, if there is one and it has room.
    fn try_add(&mut self, peer: Rank, record: Record) -> bool {
        let open = self.links[peer as usize].open.filter(|open| open.len + Header::BYTES <= self.packets.block_bytes());
        open.map(|open| self.links[peer as usize].open = Some(self.append(open, record, Span::EMPTY))).is_some()
    }

    fn append(&self, Open { block, len }: Open, record: Record, payload: Span) -> Open {
        let end = len + record_bytes(payload.len());
        let packet = self.packets.span(block, end);
        Header::new(record, payload).write(packet, len);
        payload.copy_to(0, packet, len + Header::BYTES, payload.len());
        Open { block, len: end }
    }

    /// Sends a packet that takes no credit and no place in the order. False if the endpoint refused it.
    pub(crate) fn try_send_urgent(&mut self, peer: Rank, record: Option<(Record, Span)>) -> Result<bool, Fault> {
        let empty = Open { block: self.packets.take(&mut *self.endpoint)?, len: PacketHeader::BYTES };
        let open = record.map_or(empty, |(record, payload)| self.append(empty, record, payload));
        // A rank may close once its final messages have completed, which an injection never does.
        let is_last = matches!(record, Some((Record::Acknowledge | Record::Failure, _)));
        let sent = self.post_packet(peer, open, false, !is_last);
        if !matches!(sent, Ok(true)) {
            self.packets.give_back(open.block);
        }
        sent
    }

    fn post_packet(
        &mut self,
        peer: Rank,
        Open { block, len }: Open,
        ordered: bool,
        may_inject: bool,
    ) -> Result<bool, Fault> {
        let link = &mut self.links[peer as usize];
        if !link.known {
            return Ok(false);
        }
        let (job_key, source, sequence, credits) = (self.job_key, self.rank, link.next_out, link.credits_due);
        self.packets
            .span(block, len)
            .set(0, PacketHeader { job_key, source, sequence, credits, ordered: ordered.into() });
        let packet = self.packets.registered(block, len);
        let inject = may_inject && len <= self.limits.inject_bytes;
        // SAFETY: the block is initialised, and stays untouched until it is given back: below, or on completion.
        let posted = unsafe {
            if inject {
                self.endpoint.inject(peer, PACKET_TAG, std::slice::from_raw_parts(packet.start(), len))
            } else {
                self.endpoint.send(peer, PACKET_TAG, packet, Posting::Packet { block, peer }.pack())
            }
        };
        link.contacted = true;
        link.refused = posted.map_err(|error| Fault::new(Some(peer), error))? == Post::Retry;
        if !link.refused {
            link.credits_due = 0;
            link.next_out = sequence.wrapping_add(ordered.into());
            if inject {
                self.packets.give_back(block);
            } else {
                self.packets_in_flight += 1;
                link.in_flight += 1;
            }
        }
        Ok(!link.refused)
    }

    /// Sends the peer's open packet, or the credits that are due to it. False if something is still to be sent.
    pub(super) fn flush(&mut self, peer: Rank) -> Result<bool, Fault> {
        let link = &self.links[peer as usize];
        let Some(open) = link.open else {
            return Ok(link.credits_due < self.window / 2 || link.abandoned || self.try_send_urgent(peer, None)?);
        };
        let sent = self.post_packet(peer, open, true, true)?;
        if sent {
            let link = &mut self.links[peer as usize];
            (link.open, link.flushed_after) = (None, self.polls);
        }
        Ok(sent)
    }

    /// Flushes unless a packet has gone to the peer since the last poll: then more are likely to follow.
    pub(super) fn flush_first(&mut self, peer: Rank) -> Result<bool, Fault> {
        Ok(self.links[peer as usize].flushed_after != self.polls && self.flush(peer)?)
    }

    /// True if anything was sent.
    pub(crate) fn flush_all(&mut self) -> Result<bool, Fault> {
        let mut sent = false;
        for position in (0..self.unflushed.len()).rev() {
            let peer = self.unflushed.take(position);
            match self.flush(peer)? {
                true => sent = true,
                false => self.unflushed.add(peer),
            }
        }
        Ok(sent)
    }

    #[inline]
    pub(crate) fn has_unflushed(&self) -> bool {
        !self.unflushed.is_empty()
    }

    pub(crate) fn has_open_packets(&self) -> bool {
        self.has_unflushed() && self.links.iter().any(|link| link.open.is_some())
    }

    pub(crate) fn has_packets_for(&self, peer: Rank) -> bool {
        self.links[peer as usize].open.is_some() || self.links[peer as usize].in_flight > 0
    }

    /// Whether a packet has yet to complete. One to a peer that is gone may never.
    pub(crate) fn is_sending_packets(&self) -> bool {
        self.packets_in_flight > 0 && self.links.iter().any(|link| link.in_flight > 0 && !link.abandoned)
    }

    /// Whether a final message to a peer that has left has yet to complete.
    pub(crate) fn is_sending_to(&self, peer: Rank) -> bool {
        self.links[peer as usize].in_flight > 0
    }

    /// Drops what was to go to a peer that is gone.
    pub(crate) fn abandon(&mut self, peer: Rank) {
        let link = &mut self.links[peer as usize];
        (link.abandoned, link.refused) = (true, false);
        if let Some(open) = link.open.take() {
            self.packets.give_back(open.block);
        }
    }

    pub(crate) fn has_contacted(&self, peer: Rank) -> bool {
        self.links[peer as usize].contacted
    }

    /// Whether a packet has come from the peer, so that a connection has been open.
    pub(crate) fn has_heard(&self, peer: Rank) -> bool {
        self.links[peer as usize].next_in != 0
    }

    pub(crate) fn is_refused(&self, peer: Rank) -> bool {
        self.links[peer as usize].refused
    }

    /// The header and records of a packet of this job, if every part of it is well formed.
    fn validate(&self, bytes: Span) -> Option<(PacketHeader, Span)> {
        let records = bytes.len().checked_sub(PacketHeader::BYTES).map(|len| bytes.part(PacketHeader::BYTES, len))?;
        let header: PacketHeader = bytes.get(0);
        let link = self.links.get(header.source as usize).filter(|_| header.source != self.rank)?;
        let in_window = header.ordered == 0 || header.sequence.wrapping_sub(link.next_in) < self.window;
        if header.job_key != self.job_key || header.credits > self.window - link.credits || !in_window {
            return None;
        }
        let mut rest = records;
        while !rest.is_empty() {
            rest = split_record(rest)?.2;
        }
        Some((header, records))
    }

    /// Takes in a packet. It comes back if its turn has come, and is put by if it is early.
    /// A stranger's, or a malformed one, is counted in `dropped`.
    pub(crate) fn admit(&mut self, bytes: Span, dropped: &mut u64) -> Result<Option<Packet>, Fault> {
        let Some((header, records)) = self.validate(bytes) else {
            *dropped += 1;
            return Ok(None);
        };
        let source = header.source;
        let link = &mut self.links[source as usize];
        (link.contacted, link.refused) = (true, false);
        link.credits += header.credits;
        if header.ordered != 0 {
            if header.sequence != link.next_in {
                self.early.insert((source, header.sequence), self.early_bytes.put(records)?);
                return Ok(None);
            }
            self.count_in(source);
        }
        Ok(Some(Packet { source, records, buffered: None }))
    }

    /// The next packet from `source`, if it came early. `read` is the `buffered` of the one before.
    pub(crate) fn next_early(&mut self, source: Rank, read: Option<Buffered>) -> Option<Packet> {
        read.into_iter().for_each(|read| self.early_bytes.free(read));
        if self.early.is_empty() {
            return None;
        }
        let buffered = self.early.remove(&(source, self.links[source as usize].next_in))?;
        self.count_in(source);
        Some(Packet { source, records: self.early_bytes.span(buffered), buffered: Some(buffered) })
    }

    fn count_in(&mut self, source: Rank) {
        let link = &mut self.links[source as usize];
        link.next_in = link.next_in.wrapping_add(1);
        link.credits_due += 1;
        if link.credits_due >= self.window / 2 {
            self.unflushed.add(source);
        }
    }
}

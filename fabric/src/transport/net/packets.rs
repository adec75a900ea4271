//! Gathers records into packets, and keeps each peer's packets in order and within its credits.

use super::credits::Amount;
use super::links::Link;
use super::{Fault, NetTransport, Posting, RING_SLOTS};
use crate::endpoint::{EndpointError, Post};
use crate::memory::Buffered;
use crate::wire::{Header, PacketHeader, Record, record_bytes, split_record};
use crate::{Rank, Span};

const PACKET_TAG: u64 = 0;
/// A packet and its headers fit one 64 KiB segment, unless a single record does not.
const SHARED_BYTES: usize = 60 << 10;
/// With this many packets unsent or in flight, to however many peers, messages wait. That bounds pinned memory.
const MOST_PACKETS: usize = 512;

/// A packet that has not been posted.
#[derive(Clone, Copy)]
pub(super) struct Unsent {
    block: u32,
    len: usize,
}

/// A valid packet whose turn has come.
pub(crate) struct Packet {
    pub source: Rank,
    pub records: Span,
    /// Where it was put by, if it came early.
    pub buffered: Option<Buffered>,
}

impl NetTransport {
    pub(super) fn post_ring(&mut self) -> Result<(), EndpointError> {
        while let Some(&slot) = self.unposted.front() {
            let into = self.ring.registered(slot, self.ring.block_bytes());
            // SAFETY: a slot is read only between its completion and its reposting, and outlives the endpoint.
            match unsafe { self.endpoint.recv(PACKET_TAG, into, Posting::RingSlot(slot).pack()) }? {
                Post::Accepted => self.unposted.pop_front(),
                Post::Retry => break,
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

    /// The longest payload of a record.
    #[inline]
    pub(crate) fn packet_payload(&self) -> usize {
        self.packets.block_bytes() - PacketHeader::BYTES - Header::BYTES
    }

    /// Adds a record to the peer's open packet. False if there is no room or no credit.
    #[inline]
    pub(crate) fn emit(&mut self, peer: Rank, record: Record, payload: Span) -> Result<bool, Fault> {
        Ok(self.make_room(peer, payload.len())? && self.tell(peer, record, payload).map(|()| true)?)
    }

    /// Whether a record with this much payload fits the open packet, or there is credit for a new one.
    #[inline]
    pub(super) fn make_room(&mut self, peer: Rank, payload_bytes: usize) -> Result<bool, Fault> {
        self.links.make(peer, &self.lender);
        Ok(self.seal_unless_it_fits(peer, payload_bytes)? || self.has_credit(peer, 1))
    }

    /// Whether so many more packets may be made for the peer.
    #[inline]
    pub(super) fn has_credit(&self, peer: Rank, packets: usize) -> bool {
        let link = &self.links[peer];
        link.unsent() + packets <= link.credits.held.packets as usize
            && self.packets.taken() + packets <= MOST_PACKETS
            && !link.abandoned
    }

    /// True if there is an open packet, and it stays so.
    #[inline]
    fn seal_unless_it_fits(&mut self, peer: Rank, payload_bytes: usize) -> Result<bool, Fault> {
        let Some(open) = self.links[peer].open else { return Ok(false) };
        let bytes = record_bytes(payload_bytes);
        let most = self.packets.block_bytes().min(if bytes > SHARED_BYTES { usize::MAX } else { SHARED_BYTES });
        if open.len + bytes <= most {
            return Ok(true);
        }
        self.seal(peer).map(|()| false)
    }

    /// Sends the open packet, or has it wait.
    pub(super) fn seal(&mut self, peer: Rank) -> Result<(), Fault> {
        self.flush(peer)?;
        let link = &mut self.links[peer];
        if let Some(open) = link.open.take() {
            self.sealed.push(&mut link.sealed, open);
        }
        Ok(())
    }

    /// Adds a record whatever the credits: its packet then waits for one. The transport's own records are few and go
    /// this way, so they are never behind what is still in an outbox.
    #[inline]
    pub(super) fn tell(&mut self, peer: Rank, record: Record, payload: Span) -> Result<(), Fault> {
        self.tell_part(peer, record, payload, 0..payload.len())
    }

    /// The same, with a part of `message` as the payload.
    #[inline]
    pub(super) fn tell_part(
        &mut self,
        peer: Rank,
        record: Record,
        message: Span,
        part: std::ops::Range<usize>,
    ) -> Result<(), Fault> {
        if self.links[peer].abandoned {
            return Ok(());
        }
        self.seal_unless_it_fits(peer, part.len())?;
        let open = match self.links[peer].open {
            Some(open) => open,
            None => self.new_packet()?,
        };
        self.links[peer].open = Some(self.append(open, record, message, part));
        self.unflushed.add(peer);
        Ok(())
    }

    #[inline]
    fn new_packet(&mut self) -> Result<Unsent, Fault> {
        Ok(Unsent { block: self.packets.take(&mut *self.endpoint)?, len: PacketHeader::BYTES })
    }

    #[inline]
    fn append(
        &self,
        Unsent { block, len }: Unsent,
        record: Record,
        message: Span,
        part: std::ops::Range<usize>,
    ) -> Unsent {
        let end = len + record_bytes(part.len());
        let packet = self.packets.span(block, end);
        Header::new(record, message.prefix(part.len())).write(packet, len);
        message.copy_to(part.start, packet, len + Header::BYTES, part.len());
        Unsent { block, len: end }
    }

    /// Sends a packet that takes no credit and no place in the order. False if the endpoint refused it.
    pub(crate) fn try_send_urgent(&mut self, peer: Rank, record: Option<(Record, Span)>) -> Result<bool, Fault> {
        self.links.make(peer, &self.lender);
        let empty = self.new_packet()?;
        let packet = record.map_or(empty, |(record, payload)| self.append(empty, record, payload, 0..payload.len()));
        // A rank may close once its final messages have completed, which an injection never does.
        let is_last = matches!(record, Some((Record::Acknowledge | Record::Failure, _)));
        let sent = self.post_packet(peer, packet, false, !is_last);
        if !matches!(sent, Ok(true)) {
            self.packets.give_back(packet.block);
        }
        sent
    }

    /// If this ping or its answer is lost, the next round's takes its place.
    #[cold]
    fn greet(&mut self, peer: Rank) -> Result<(), Fault> {
        if !self.links[peer].greeted {
            self.links[peer].greeted = self.try_send_urgent(peer, Some((Record::Ping, Span::EMPTY)))?;
        }
        Ok(())
    }

    #[inline]
    fn post_packet(
        &mut self,
        peer: Rank,
        Unsent { block, len }: Unsent,
        ordered: bool,
        may_inject: bool,
    ) -> Result<bool, Fault> {
        if !self.links.is_known(peer) || (ordered && self.links[peer].credits.held.packets == 0) {
            return Ok(false);
        }
        if ordered && self.limits.needs_greeting && !self.links[peer].answered {
            return self.greet(peer).map(|()| false);
        }
        let link = &mut self.links[peer];
        let header = PacketHeader {
            job_key: self.job_key,
            source: self.rank,
            sequence: link.next_out,
            credit_bytes: link.credits.due.bytes,
            credit_packets: link.credits.due.packets as u16,
            ordered: ordered.into(),
        };
        self.packets.span(block, len).set(0, header);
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
            link.credits.settle();
            link.credits.held.packets -= u32::from(ordered);
            link.next_out = link.next_out.wrapping_add(ordered.into());
            if inject {
                self.packets.give_back(block);
            } else {
                self.packets_in_flight += 1;
                link.in_flight += 1;
            }
        }
        Ok(!link.refused)
    }

    /// Sends what it can of the peer's packets, or else the credits that are pressing. True if anything went.
    #[inline]
    pub(super) fn flush(&mut self, peer: Rank) -> Result<bool, Fault> {
        let mut sent = false;
        while let Some(packet) = self.sealed.front(&self.links[peer].sealed).or(self.links[peer].open)
            && self.post_packet(peer, packet, true, true)?
        {
            let link = &mut self.links[peer];
            if self.sealed.pop(&mut link.sealed).is_none() {
                link.open = None;
            }
            (link.flushed_after, sent) = (self.polls, true);
        }
        let link = &self.links[peer];
        // They must not wait behind packets that themselves wait for the peer's credits.
        let goes_alone = link.unsent() == 0 || link.credits.held.packets == 0;
        if link.credits.is_pressing && !link.abandoned && goes_alone && self.packets_in_flight <= MOST_PACKETS {
            sent |= self.try_send_urgent(peer, None)?;
        }
        Ok(sent)
    }

    /// Flushes now, as nothing more is likely to follow.
    #[inline]
    pub(super) fn flush_now(&mut self, peer: Rank) -> Result<(), Fault> {
        self.flush(peer)?;
        if self.unflushed.len() == 1 && self.unflushed.get(0) == peer && !self.is_unflushed(peer) {
            self.unflushed.take(0);
        }
        Ok(())
    }

    /// Flushes unless a packet has gone to the peer since the last poll: then more are likely to follow.
    #[inline]
    pub(crate) fn flush_first(&mut self, peer: Rank) -> Result<(), Fault> {
        if self.links.get(peer).is_some_and(|link| link.flushed_after != self.polls) {
            self.flush_now(peer)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn is_unflushed(&self, peer: Rank) -> bool {
        let link = &self.links[peer];
        link.unsent() > 0 || (link.credits.is_pressing && !link.abandoned)
    }

    /// True if anything was sent.
    pub(crate) fn flush_all(&mut self) -> Result<bool, Fault> {
        let mut sent = false;
        for position in (0..self.unflushed.len()).rev() {
            let peer = self.unflushed.get(position);
            sent |= self.flush(peer)?;
            if !self.is_unflushed(peer) {
                self.unflushed.take(position);
            }
        }
        Ok(sent)
    }

    #[inline]
    pub(crate) fn has_unflushed(&self) -> bool {
        !self.unflushed.is_empty()
    }

    pub(crate) fn has_open_packets(&self) -> bool {
        self.has_unflushed() && self.links.iter().any(|link| link.unsent() > 0)
    }

    #[inline]
    pub(crate) fn has_packets_for(&self, peer: Rank) -> bool {
        self.links.get(peer).is_some_and(|link| link.unsent() > 0 || link.in_flight > 0)
    }

    /// Whether a packet has yet to complete. One to a peer that is gone may never.
    pub(crate) fn is_sending_packets(&self) -> bool {
        self.packets_in_flight > 0 && self.links.iter().any(|link| link.in_flight > 0 && !link.abandoned)
    }

    /// Whether a final message to a peer that has left has yet to complete.
    pub(crate) fn is_sending_to(&self, peer: Rank) -> bool {
        self.links.get(peer).is_some_and(|link| link.in_flight > 0)
    }

    /// Drops what was to go to a peer that is gone.
    pub(crate) fn abandon(&mut self, peer: Rank) {
        let link = self.links.make(peer, &self.lender);
        (link.abandoned, link.refused) = (true, false);
        while let Some(packet) = self.sealed.pop(&mut link.sealed).or_else(|| link.open.take()) {
            self.packets.give_back(packet.block);
        }
    }

    pub(crate) fn has_contacted(&self, peer: Rank) -> bool {
        self.links.get(peer).is_some_and(|link| link.contacted)
    }

    /// Whether a packet has come from the peer, so that a connection has been open.
    pub(crate) fn has_heard(&self, peer: Rank) -> bool {
        self.links.get(peer).is_some_and(|link| link.next_in != 0)
    }

    pub(crate) fn is_refused(&self, peer: Rank) -> bool {
        self.links.get(peer).is_some_and(|link| link.refused)
    }

    /// The header and records of a packet of this job, if every part of it is well formed. Its credits are then taken.
    #[inline]
    fn validate(&mut self, bytes: Span) -> Option<(PacketHeader, Span)> {
        let records = bytes.len().checked_sub(PacketHeader::BYTES).map(|len| bytes.part(PacketHeader::BYTES, len))?;
        let header: PacketHeader = bytes.get(0);
        if header.job_key != self.job_key || header.source as usize >= self.links.size() || header.source == self.rank {
            return None;
        }
        let mut rest = records;
        while !rest.is_empty() {
            rest = split_record(rest)?.2;
        }
        let Link { next_in, credits, .. } = self.links.make(header.source, &self.lender);
        let in_window = header.ordered == 0 || header.sequence.wrapping_sub(*next_in) < self.lender.most.packets;
        let given = Amount { packets: header.credit_packets.into(), bytes: header.credit_bytes };
        (in_window && self.lender.receive(credits, given)).then_some((header, records))
    }

    /// Takes in a packet. It comes back if its turn has come, and is put by if it is early.
    /// A stranger's, or a malformed one, is counted in `dropped`.
    #[inline]
    pub(crate) fn admit(&mut self, bytes: Span, dropped: &mut u64) -> Result<Option<Packet>, Fault> {
        let Some((header, records)) = self.validate(bytes) else {
            *dropped += 1;
            return Ok(None);
        };
        let source = header.source;
        let link = &mut self.links[source];
        (link.contacted, link.answered, link.refused) = (true, true, false);
        if header.ordered != 0 {
            if header.sequence != link.next_in {
                self.early.insert((source, header.sequence), self.early_bytes.put(records)?);
                return Ok(None);
            }
            self.count_in(source);
        }
        Ok(Some(Packet { source, records, buffered: None }))
    }

    /// Frees a packet that has been read, and gives the next from `source`, if that came early.
    #[inline]
    pub(crate) fn next_early(&mut self, source: Rank, read: Option<Buffered>) -> Option<Packet> {
        read.into_iter().for_each(|read| self.early_bytes.free(read));
        if self.early.is_empty() {
            return None;
        }
        let buffered = self.early.remove(&(source, self.links[source].next_in))?;
        self.count_in(source);
        Some(Packet { source, records: self.early_bytes.span(buffered), buffered: Some(buffered) })
    }

    #[inline]
    fn count_in(&mut self, source: Rank) {
        self.links[source].next_in = self.links[source].next_in.wrapping_add(1);
        self.release_credits(source, Amount { packets: 1, bytes: 0 });
    }

    #[inline]
    pub(super) fn release_credits(&mut self, source: Rank, used: Amount) {
        let credits = &mut self.links[source].credits;
        self.lender.release(source, credits, used);
        if credits.is_pressing {
            self.unflushed.add(source);
        }
    }

    /// Once a round: if the pool of credits is short, asks the idle peers for theirs.
    pub(crate) fn recall_credits(&mut self) -> Result<(), Fault> {
        let (borrowers, is_short) = self.lender.start_round();
        for position in (0..borrowers).rev() {
            let peer = self.lender.borrower(position);
            if self.lender.review(position, &mut self.links[peer].credits) && is_short && self.has_credit(peer, 1) {
                self.tell(peer, Record::Recall, Span::EMPTY)?;
            }
        }
        Ok(())
    }

    pub(super) fn on_recall(&mut self, peer: Rank) -> Result<(), Fault> {
        let Amount { packets, bytes } = self.lender.give_up(&mut self.links[peer].credits);
        self.tell(peer, Record::Repay { packets, bytes }, Span::EMPTY)
    }

    pub(super) fn on_repay(&mut self, peer: Rank, repaid: Amount) -> Result<(), Fault> {
        self.unflushed.add(peer);
        self.lender.on_repay(&mut self.links[peer].credits, repaid).then_some(()).ok_or(Fault::Garbled(peer))
    }
}

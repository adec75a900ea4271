//! Segments of large messages, which travel apart from the packets: straight between callers' buffers, or through
//! staging where they must be packed, reduced or held back, or have no registration.

use super::{Fault, NetTransport, Posting};
use crate::endpoint::{Post, Registered, Remote};
use crate::engine::Requests;
use crate::wire::Target;
use crate::{Rank, Span};

/// A segment's tag has its transfer's id in so many low bits, and random ones above them.
const ID_BITS: u32 = 14;
pub(super) const MOST_TRANSFERS: usize = (1 << ID_BITS) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It is being sent or written.
    Out,
    /// It is being read, or its receive is posted.
    In,
    /// The peer is to write it.
    Open,
    /// It has come, with this length if the provider tells.
    Landed(Option<usize>),
}

/// One segment of one request's message.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub request: u32,
    pub peer: Rank,
    pub stage: Stage,
    pub offset: usize,
    pub len: usize,
    pub staging: Option<u32>,
    /// What the peer must name it by.
    tag: u64,
}

/// The part of a request's message that is to move.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub request: u32,
    pub offset: usize,
    pub len: usize,
    pub is_staged: bool,
}

impl NetTransport {
    pub(super) fn writes(&self) -> bool {
        self.limits.remote_access && self.limits.writes
    }

    /// The longest segment.
    pub(super) fn segment_bytes(&self, staged: bool) -> usize {
        if staged { self.staging.block_bytes() } else { self.limits.message_bytes.min(1 << 30) }
    }

    fn new_transfer(
        &mut self,
        requests: &Requests,
        segment: Segment,
        stage: Stage,
    ) -> Result<(u32, Registered), Fault> {
        let Segment { request, offset, len, is_staged } = segment;
        let (peer, span) = (requests[request].key.peer, requests[request].span);
        let staging = is_staged.then(|| self.staging.take(&mut *self.endpoint)).transpose()?;
        let memory = match staging {
            Some(block) => self.staging.registered(block, len),
            None => self.pinned(requests, request, span.part(offset, len)).ok_or(Fault::Garbled(peer))?,
        };
        let id = self.transfers.insert(Transfer { request, peer, stage, offset, len, staging, tag: 0 });
        Ok((id as u32, memory))
    }

    /// Keeps the transfer if the endpoint took it.
    fn keep(&mut self, id: u32, posted: Result<Post, crate::endpoint::EndpointError>) -> Result<bool, Fault> {
        if posted == Ok(Post::Accepted) {
            return Ok(true);
        }
        let peer = self.end_transfer(id).peer;
        posted.map(|_| false).map_err(|error| Fault::new(Some(peer), error))
    }

    /// Makes room for a segment that the peer is to send, and says how it must. `None` if the endpoint refused.
    pub(super) fn expect_segment(
        &mut self,
        requests: &Requests,
        segment: Segment,
    ) -> Result<Option<(u32, Target)>, Fault> {
        let is_written = self.writes();
        let (id, memory) = self.new_transfer(requests, segment, if is_written { Stage::Open } else { Stage::In })?;
        // No two transfers have one id, tag 0 is the packets', and another job cannot guess the rest.
        let bits = if is_written { u32::BITS } else { self.limits.tag_bits.min(48) };
        let tag = (self.random.u64(..) << ID_BITS | u64::from(id + 1)) & (u64::MAX >> (u64::BITS - bits));
        self.transfers[id as usize].tag = tag;
        if is_written {
            return Ok(Some((id, Target { tag, remote: memory.remote() })));
        }
        // SAFETY: a request is not done, nor its staging or registration released, before its transfers have
        // completed or the endpoint has closed.
        let posted = unsafe { self.endpoint.recv(tag, memory, Posting::Transfer(id).pack()) };
        Ok(self.keep(id, posted)?.then_some((id, Target { tag, remote: Remote::default() })))
    }

    /// Starts to read a segment of the message at `from`. False if the endpoint refused.
    pub(super) fn read_segment(&mut self, requests: &Requests, segment: Segment, from: Remote) -> Result<bool, Fault> {
        let (id, memory) = self.new_transfer(requests, segment, Stage::In)?;
        let (peer, token) = (requests[segment.request].key.peer, Posting::Read(id).pack());
        // SAFETY: as in `expect_segment`.
        let posted = unsafe { self.endpoint.read(peer, from.offset(segment.offset), memory, token) };
        self.keep(id, posted)
    }

    /// Starts to send or write a segment. False if the endpoint refused.
    pub(super) fn send_segment(&mut self, requests: &Requests, segment: Segment, to: Target) -> Result<bool, Fault> {
        let (id, memory) = self.new_transfer(requests, segment, Stage::Out)?;
        let (send, token) = (&requests[segment.request], Posting::Transfer(id).pack());
        if let Some(room) = self.staged(id) {
            send.span.copy_to(segment.offset, room, 0, segment.len);
        }
        // SAFETY: as in `expect_segment`.
        let posted = unsafe {
            match self.writes() {
                true => self.endpoint.write(send.key.peer, memory, to.remote, to.tag as u32, token),
                false => self.endpoint.send(send.key.peer, to.tag, memory, token),
            }
        };
        self.keep(id, posted)
    }

    /// The transfer that a peer's write with this note fills, if there is one.
    pub(super) fn written(&self, note: u64) -> Option<u32> {
        let id = (note as usize & MOST_TRANSFERS).checked_sub(1)?;
        self.transfers.get(id).is_some_and(|it| it.stage == Stage::Open && it.tag == note).then_some(id as u32)
    }

    /// The bytes of a staged transfer.
    pub(super) fn staged(&self, id: u32) -> Option<Span> {
        let transfer = &self.transfers[id as usize];
        transfer.staging.map(|block| self.staging.span(block, transfer.len))
    }

    /// Releases a transfer that neither the endpoint nor the peer holds any more.
    pub(super) fn end_transfer(&mut self, id: u32) -> Transfer {
        let transfer = self.transfers.remove(id as usize);
        transfer.staging.into_iter().for_each(|block| self.staging.give_back(block));
        transfer
    }
}

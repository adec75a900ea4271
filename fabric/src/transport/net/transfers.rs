//! Segments of large messages, which travel under wire tags of their own: straight between callers' buffers,
//! or through staging where they must be packed, reduced or held back.

use super::{Fault, NetTransport, Posting};
use crate::endpoint::{Access, Post, Registered, Registration};
use crate::memory::RegionTable;
use crate::{Rank, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    In,
    Out,
}

/// One segment of one request's message.
pub(super) struct Transfer {
    pub request: u32,
    pub peer: Rank,
    pub direction: Direction,
    pub offset: usize,
    pub len: usize,
    memory: Memory,
}

impl Transfer {
    pub(super) fn new(request: u32, peer: Rank, direction: Direction, offset: usize, len: usize) -> Self {
        Self { request, peer, direction, offset, len, memory: Memory::Region }
    }
}

/// What must be released when a transfer ends.
enum Memory {
    Region,
    Registered(Registration),
    Staged(u32),
}

impl NetTransport {
    /// The longest segment.
    pub(super) fn segment_bytes(&self, staged: bool) -> usize {
        if staged { self.staging.block_bytes() } else { self.limits.message_bytes.min(1 << 30) }
    }

    fn prepare(
        &mut self,
        transfer: &mut Transfer,
        span: Span,
        staged: bool,
        regions: &RegionTable,
    ) -> Result<Registered, Fault> {
        let Transfer { offset, len, direction, .. } = *transfer;
        if staged {
            let block = self.staging.take(&mut *self.endpoint)?;
            transfer.memory = Memory::Staged(block);
            if direction == Direction::Out {
                span.copy_to(offset, self.staging.span(block, len), 0, len);
            }
            return Ok(self.staging.registered(block, len));
        }
        let part = span.part(offset, len);
        if let Some(registered) = regions.registered(part) {
            return Ok(registered);
        }
        let access = if direction == Direction::In { Access::ReadWrite } else { Access::Read };
        let registration = self.register(part, access)?;
        let registered = part.contiguous().and_then(|start| registration.slice(start, len));
        transfer.memory = Memory::Registered(registration);
        Ok(registered.expect("a registration covers what was registered"))
    }

    /// Posts a segment of `span`: a send under `wire_tag`, or without one a receive. Returns the tag it went under,
    /// or `None` if the endpoint refused it.
    pub(super) fn start_transfer(
        &mut self,
        mut transfer: Transfer,
        wire_tag: Option<u64>,
        (span, staged): (Span, bool),
        regions: &RegionTable,
    ) -> Result<Option<u64>, Fault> {
        let memory = self.prepare(&mut transfer, span, staged, regions)?;
        let (peer, direction) = (transfer.peer, transfer.direction);
        let id = self.transfers.insert(transfer) as u32;
        // No two transfers in flight have one id, and tag 0 is the packets'.
        let (tag, token) = (wire_tag.unwrap_or(u64::from(id) + 1), Posting::Transfer(id).pack());
        // SAFETY: a request is not done, nor its staging or registration released, before its transfers have
        // completed or the endpoint has closed.
        let posted = unsafe {
            match direction {
                Direction::In => self.endpoint.recv(tag, memory, token),
                Direction::Out => self.endpoint.send(peer, tag, memory, token),
            }
        };
        if posted == Ok(Post::Accepted) {
            return Ok(Some(tag));
        }
        self.end_transfer(id);
        posted.map(|_| None).map_err(|error| Fault::new(Some(peer), error))
    }

    pub(super) fn transfer(&self, id: u32) -> &Transfer {
        &self.transfers[id as usize]
    }

    pub(super) fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.transfers.iter().map(|(_, transfer)| transfer)
    }

    /// The bytes of a staged transfer.
    pub(super) fn staged(&self, id: u32) -> Option<Span> {
        let transfer = self.transfer(id);
        if let Memory::Staged(block) = transfer.memory { Some(self.staging.span(block, transfer.len)) } else { None }
    }

    /// Releases a transfer that the endpoint no longer holds.
    pub(super) fn end_transfer(&mut self, id: u32) {
        match self.transfers.remove(id as usize).memory {
            Memory::Region => {}
            Memory::Registered(registration) => self.endpoint.deregister(registration),
            Memory::Staged(block) => self.staging.give_back(block),
        }
    }
}

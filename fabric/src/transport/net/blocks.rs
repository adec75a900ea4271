//! Equal blocks of registered memory, for packets and for staging. The pool grows when it must, and never shrinks.

use crate::endpoint::{Access, Endpoint, Registered, Registration};
use crate::memory::Mapping;
use crate::{ResourceError, Span};

/// Blocks start this far into a page. The kernel copies a packet to just past the start of one, and on AMD's Zen that
/// is several times slower if its source lies just before the same place in another.
const SKEW_BYTES: usize = 2048;

/// The endpoint must be dropped first.
pub(super) struct BlockPool {
    access: Access,
    block_bytes: usize,
    chunk_blocks: usize,
    chunks: Vec<(Mapping, Registration)>,
    free: Vec<u32>,
}

impl BlockPool {
    pub(super) fn new(
        endpoint: &mut dyn Endpoint,
        access: Access,
        block_bytes: usize,
        chunk_blocks: usize,
    ) -> Result<Self, ResourceError> {
        let (chunks, free) = (Vec::with_capacity(64), Vec::with_capacity(64 * chunk_blocks));
        let mut pool = Self { access, block_bytes, chunk_blocks, chunks, free };
        pool.grow(endpoint)?;
        Ok(pool)
    }

    fn grow(&mut self, endpoint: &mut dyn Endpoint) -> Result<(), ResourceError> {
        let mapping = Mapping::private(SKEW_BYTES + self.stride_bytes() * self.chunk_blocks)?;
        // SAFETY: the pool keeps the mapping, and outlives the endpoint.
        let registration = unsafe { endpoint.register(mapping.start(), mapping.len(), self.access) }?;
        let first = self.chunks.len() * self.chunk_blocks;
        self.chunks.push((mapping, registration));
        self.free.extend((first..first + self.chunk_blocks).rev().map(|block| block as u32));
        Ok(())
    }

    /// Blocks a whole number of pages apart would all compete for the same few places in the cache.
    #[inline]
    fn stride_bytes(&self) -> usize {
        self.block_bytes + 320
    }

    /// Starts to fetch the front of the block after this one.
    pub(super) fn prefetch_after(&self, block: u32) {
        let next = (block as usize + 1) % (self.chunks.len() * self.chunk_blocks);
        if let Some(start) = self.span(next as u32, 0).contiguous() {
            [0, 64].into_iter().for_each(|offset| crate::transport::shm::copy::claim_line(start.wrapping_add(offset)));
        }
    }

    pub(super) fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    #[inline]
    pub(super) fn taken(&self) -> usize {
        self.chunks.len() * self.chunk_blocks - self.free.len()
    }

    #[inline]
    pub(super) fn take(&mut self, endpoint: &mut dyn Endpoint) -> Result<u32, ResourceError> {
        loop {
            match self.free.pop() {
                Some(block) => return Ok(block),
                None => self.grow(endpoint)?,
            }
        }
    }

    pub(super) fn give_back(&mut self, block: u32) {
        self.free.push(block);
    }

    /// The first `len` bytes of a block.
    #[inline]
    pub(super) fn span(&self, block: u32, len: usize) -> Span {
        let (chunk, within) = (block as usize / self.chunk_blocks, block as usize % self.chunk_blocks);
        self.chunks[chunk].0.span(SKEW_BYTES + within * self.stride_bytes(), self.block_bytes).part(0, len)
    }

    pub(super) fn registered(&self, block: u32, len: usize) -> Registered {
        let registration = &self.chunks[block as usize / self.chunk_blocks].1;
        let start = self.span(block, len).contiguous();
        start.and_then(|start| registration.slice(start, len)).expect("a block lies in its chunk")
    }
}

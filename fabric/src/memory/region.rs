//! Long-lived memory that is registered once, and that transfers find again by its address.
//!
//! Each entry belongs to a value that owns the memory, so an address can never find a stale registration.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::Mapping;
use crate::endpoint::{Registered, Registration};
use crate::transport::shm::SharedBlock;
use crate::{ResourceError, Span, Worker};

/// What the engine knows of one region.
pub(crate) struct RegionEntry {
    pub len: usize,
    pub registration: Option<Registration>,
    pub shared: Option<Arc<SharedBlock>>,
}

/// The live regions, by their first address.
#[derive(Default)]
pub(crate) struct RegionTable {
    regions: BTreeMap<usize, RegionEntry>,
}

impl RegionTable {
    pub(crate) fn insert(&mut self, start: *mut u8, tracked: RegionEntry) {
        self.regions.insert(start.addr(), tracked);
    }

    pub(crate) fn remove(&mut self, start: *mut u8) -> Option<RegionEntry> {
        self.regions.remove(&start.addr())
    }

    /// The region that holds all of a contiguous `span`, and how far into it the span starts.
    #[inline]
    fn find(&self, span: Span) -> Option<(&RegionEntry, usize)> {
        let start = span.contiguous()?.addr();
        let (base, tracked) = self.regions.range(..=start).next_back()?;
        (start - base + span.len() <= tracked.len).then_some((tracked, start - base))
    }

    pub(crate) fn covers(&self, span: Span) -> bool {
        self.find(span).is_some()
    }

    pub(crate) fn registered(&self, span: Span) -> Option<Registered> {
        self.find(span)?.0.registration.as_ref()?.slice(span.contiguous()?, span.len())
    }

    /// The shared block that holds `span`, and where the span lies in the node's memory.
    #[inline]
    pub(crate) fn shared(&self, span: Span) -> Option<(&SharedBlock, u64)> {
        let (tracked, offset) = self.find(span)?;
        tracked.shared.as_deref().map(|block| (block, block.place() + offset as u64))
    }
}

#[expect(dead_code, reason = "most variants only keep memory alive")]
enum Backing {
    Private(Mapping),
    Shared(Arc<SharedBlock>),
    Foreign(Arc<dyn Any + Send + Sync>),
}

/// Memory that stays registered with one worker for as long as this value lives.
pub struct Region {
    start: *mut u8,
    len: usize,
    /// `None` if empty, or part of a region that `backing` keeps alive.
    tracked_by: Option<Worker>,
    backing: Backing,
}

// SAFETY: it owns the memory, and hands out only a raw pointer.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// `len` zeroed, page-aligned bytes, present on the calling thread's NUMA node.
    /// If `shared`, the node's other ranks can map them, where there are any.
    pub fn zeroed(worker: &Worker, len: usize, shared: bool) -> Result<Self, ResourceError> {
        let prepare = |mapping: &Mapping| {
            super::prefer_huge_pages(mapping.start(), mapping.len());
            mapping.touch();
            mapping.start()
        };
        // Shared pages are not counted against the system's limit when mapped; this refuses an absurd size early.
        let private = Mapping::private(len)?;
        let block = if shared && len > 0 { worker.lock().allocate_shared(len)? } else { None };
        match block.map(Arc::new) {
            Some(block) => Self::track(worker, prepare(block.mapping()), len, Backing::Shared(block)),
            None => Self::track(worker, prepare(&private), len, Backing::Private(private)),
        }
    }

    /// Registers memory that `owner` keeps alive.
    ///
    /// # Safety
    /// The `len` bytes at `start` stay mapped and writable until `owner` is dropped, and are its alone.
    pub unsafe fn wrap(
        worker: &Worker,
        start: *mut u8,
        len: usize,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Self, ResourceError> {
        Self::track(worker, start, len, Backing::Foreign(owner))
    }

    fn track(worker: &Worker, start: *mut u8, len: usize, backing: Backing) -> Result<Self, ResourceError> {
        let shared = if let Backing::Shared(block) = &backing { Some(block.clone()) } else { None };
        // SAFETY: `backing` keeps the bytes mapped, and `drop` untracks them before it goes.
        let tracked = worker.lock().track(unsafe { Span::new(start, len) }, shared)?;
        Ok(Self { start, len, tracked_by: tracked.then(|| worker.clone()), backing })
    }

    /// What it was given to [`wrap`](Self::wrap).
    pub fn owner(&self) -> Option<&Arc<dyn Any + Send + Sync>> {
        if let Backing::Foreign(owner) = &self.backing { Some(owner) } else { None }
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The length.
    #[inline]
    pub fn len_bytes(&self) -> usize {
        self.len
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(worker) = self.tracked_by.as_ref().filter(|worker| !worker.is_forked()) {
            worker.lock().untrack(self.start);
        }
    }
}

//! Pages mapped for as long as a value lives.

use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, Ordering};

use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

use crate::{ResourceError, Span};

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);
const HUGE_PAGE_BYTES: usize = 2 << 20;

pub(crate) fn page_bytes() -> usize {
    nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |bytes| bytes as usize)
}

/// Asks for huge pages for an allocation. A kernel that offers none refuses, which changes nothing.
pub(crate) fn prefer_huge_pages(start: *mut u8, len: usize) {
    let before = start.addr() % page_bytes();
    if let Some(page) = NonNull::new(start.wrapping_sub(before)).filter(|_| len >= HUGE_PAGE_BYTES) {
        // SAFETY: the advice changes no contents.
        let _ = unsafe { mman::madvise(page.cast(), before + len, MmapAdvise::MADV_HUGEPAGE) };
    }
}

/// Page-aligned memory that starts as zeros, or as a file's contents. Pages cost nothing until they are touched.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns plain memory, and hands out only raw access.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn private(len: usize) -> Result<Self, ResourceError> {
        // SAFETY: the kernel picks the address, so nothing is overwritten.
        Self::made(len, |len| unsafe { mman::mmap_anonymous(None, len, READ_WRITE, MapFlags::MAP_PRIVATE) })
    }

    pub(crate) fn shared(file: BorrowedFd<'_>, offset: u64, len: usize) -> Result<Self, ResourceError> {
        // SAFETY: the kernel picks the address, so nothing is overwritten.
        Self::made(len, |len| unsafe { mman::mmap(None, len, READ_WRITE, MapFlags::MAP_SHARED, file, offset as _) })
    }

    fn made(
        len: usize,
        map: impl FnOnce(NonZeroUsize) -> nix::Result<NonNull<std::ffi::c_void>>,
    ) -> Result<Self, ResourceError> {
        let length = NonZeroUsize::new(len).unwrap_or(NonZeroUsize::MIN);
        let start = map(length).map_err(|errno| ResourceError::new(format_args!("map {len} bytes"), errno))?;
        Ok(Self { start: start.cast(), len: length.get() })
    }

    /// Keeps it out of core dumps, which would make every page of it present.
    pub(crate) fn undumped(self) -> Self {
        // SAFETY: the advice changes no contents.
        let _ = unsafe { mman::madvise(self.start.cast(), self.len, MmapAdvise::MADV_DONTDUMP) };
        self
    }

    /// Makes every page present, on the calling thread's NUMA node.
    pub(crate) fn touch(&self) {
        for offset in (0..self.len).step_by(page_bytes()) {
            // SAFETY: the byte is mapped, and the write leaves it as it is, whoever else writes it.
            let byte = unsafe { AtomicU8::from_ptr(self.start().add(offset)) };
            byte.fetch_or(std::hint::black_box(0), Ordering::Relaxed);
        }
    }

    /// Replaces a shared mapping of `file` at `offset` with a private copy, which other processes cannot write.
    pub(crate) fn unshare(&self, file: BorrowedFd<'_>, offset: u64) -> Result<(), Errno> {
        let (at, len) = (self.start.addr(), NonZeroUsize::new(self.len).unwrap_or(NonZeroUsize::MIN));
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED;
        // SAFETY: the same bytes appear at the same address, in one step, so no other thread's write is lost.
        unsafe { mman::mmap(Some(at), len, READ_WRITE, flags, file, offset as _) }?;
        self.touch();
        Ok(())
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Part of the mapping. The owner drops the span before the mapping, and its protocol says who may write.
    #[inline]
    pub(crate) fn span(&self, offset: usize, len: usize) -> Span {
        // SAFETY: mapped pages are initialised and writable; the rest is the owner's duty, as above.
        unsafe { Span::new(self.start(), self.len) }.part(offset, len)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value made the mapping, and nothing uses it any more.
        let _ = unsafe { mman::munmap(self.start.cast(), self.len) };
    }
}

//! Buffers that the node's other ranks can reach: making this rank's, and mapping theirs.
//!
//! All lie in the node's one sparse file, each rank's in a range of its own. No place is used twice, so a peer's
//! mapping never needs to be withdrawn.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use hashbrown::HashMap;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{Whence, lseek};

use super::segment::Geometry;
use crate::memory::{Mapping, page_bytes};
use crate::{ResourceError, Span};

const FILE_BYTES: u64 = 1 << 62;
/// Peers' buffers are mapped in windows of this size, as they are reached.
const WINDOW_BYTES: u64 = 2 << 20;
const MOST_WINDOWS: usize = 4096;
/// The most that one [`Heap::view`] shows. Windows overlap by this much.
pub(crate) const VIEW_BYTES: usize = 256 << 10;

/// One shared buffer of this rank.
pub(crate) struct SharedBlock {
    mapping: Mapping,
    file: Arc<OwnedFd>,
    place: u64,
    /// A forked child must not free its parent's pages.
    process: u32,
}

impl SharedBlock {
    pub(crate) fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    /// Where it starts in the node's file.
    pub(crate) fn place(&self) -> u64 {
        self.place
    }

    /// Moves the contents to pages that no peer can write.
    pub(crate) fn unshare(&self) -> Result<(), Errno> {
        self.mapping.unshare(self.file.as_fd(), self.place)
    }
}

impl Drop for SharedBlock {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let _ = fallocate(&self.file, punch, self.place as _, self.mapping.len() as _);
        }
    }
}

pub(super) struct Heap {
    file: Arc<OwnedFd>,
    /// What is left of this rank's range.
    unused: Range<u64>,
    /// The range of all ranks.
    whole: Range<u64>,
    windows: HashMap<u64, Mapping>,
    /// How many were left when those on freed buffers were last unmapped.
    swept_to: usize,
}

impl Heap {
    /// Gives the node's file its length, as every rank does, and takes this rank's range.
    pub(super) fn new(file: OwnedFd, geometry: Geometry, rank: usize) -> Result<Self, ResourceError> {
        let refused = |errno| ResourceError::new("size the node's shared memory", errno);
        let share = FILE_BYTES / (geometry.ranks + 1).next_power_of_two() as u64;
        let (limit, _) = getrlimit(Resource::RLIMIT_FSIZE).map_err(refused)?;
        // Growing a file past the limit raises a signal. Under one, shared buffers are private ones.
        let (len, unused) = match geometry.total_bytes() as u64 {
            _ if limit >= FILE_BYTES => (FILE_BYTES, (rank as u64 + 1) * share..(rank as u64 + 2) * share),
            needed if limit >= needed => (needed, 0..0),
            _ => return Err(refused(Errno::EFBIG)),
        };
        // Unlike truncation, this cannot shorten what a rank with another limit has grown.
        fallocate(&file, FallocateFlags::empty(), len as i64 - 1, 1).map_err(refused)?;
        Ok(Self {
            file: Arc::new(file),
            unused,
            whole: share..FILE_BYTES,
            windows: HashMap::with_capacity(MOST_WINDOWS),
            swept_to: 0,
        })
    }

    pub(super) fn file(&self) -> &OwnedFd {
        &self.file
    }

    /// `None` if this rank has no range, or has used it up.
    pub(super) fn allocate(&mut self, len: usize) -> Result<Option<SharedBlock>, ResourceError> {
        let (place, len) = (self.unused.start, len.next_multiple_of(page_bytes()));
        if len as u64 > self.unused.end - place {
            return Ok(None);
        }
        let mapping = Mapping::shared(self.file.as_fd(), place, len)?;
        self.unused.start += len as u64;
        Ok(Some(SharedBlock { mapping, file: self.file.clone(), place, process: std::process::id() }))
    }

    /// Whether a peer could have offered these bytes.
    pub(super) fn holds(&self, place: u64, len: usize) -> bool {
        self.whole.contains(&place) && len as u64 <= self.whole.end - place
    }

    /// At most [`VIEW_BYTES`] of a peer's buffer, until the next call.
    pub(super) fn view(&mut self, place: u64, len: usize) -> Result<Span, ResourceError> {
        let start = place - place % WINDOW_BYTES;
        let offset = (place - start) as usize;
        if let Some(window) = self.windows.get(&start) {
            return Ok(window.span(offset, len));
        }
        if self.windows.len() >= (2 * self.swept_to + 8).min(MOST_WINDOWS) {
            self.sweep();
        }
        let map = || Mapping::shared(self.file.as_fd(), start, WINDOW_BYTES as usize + VIEW_BYTES);
        // Under a limit on address space, one window at a time still gets the data across.
        let window = map().or_else(|_| (self.windows.clear(), map()).1)?;
        Ok(self.windows.entry(start).or_insert(window.undumped()).span(offset, len))
    }

    /// Unmaps the windows whose buffers their owners have freed, which leaves a hole in the file.
    fn sweep(&mut self) {
        let has_data = |start: u64| {
            lseek(&self.file, start as _, Whence::SeekData).is_ok_and(|at| (at as u64) < start + WINDOW_BYTES)
        };
        self.windows.retain(|&start, _| has_data(start));
        if self.windows.len() > MOST_WINDOWS / 4 * 3 {
            let mut random = fastrand::Rng::with_seed(self.windows.len() as u64);
            self.windows.retain(|_, _| random.u8(..4) > 0);
        }
        self.swept_to = self.windows.len();
    }
}

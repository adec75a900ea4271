//! A call that is ready to start: its schedule, its scratch and its identity.

use std::ptr::NonNull;
use std::sync::Arc;

use selvedge_fabric::{Engine, OpId, Rank, Region, Standing, Task};

use super::ExecError;
use super::cache::CallKey;
use super::lengths::Lengths;
use super::local::Bases;
use super::run::Run;

/// The caller's memory for one call. A call in place has only `recv`.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    /// What is read.
    pub send: *const [u8],
    /// What is written.
    pub recv: *mut [u8],
}

impl Buffers {
    /// With the two sides exchanged, if `swap`.
    #[inline]
    #[must_use]
    pub fn swapped_if(self, swap: bool) -> Self {
        if swap { Self { send: self.recv, recv: self.send.cast_mut() } } else { self }
    }
}

/// The `needed` bytes of a plan that cannot start.
pub(super) const UNPLANNED: (usize, usize) = (usize::MAX, usize::MAX);

pub(super) struct Parts {
    pub run: Run,
    pub lengths: Lengths,
    pub key: CallKey,
    pub scratch: Option<Region>,
    /// A plan's room in the engine.
    pub room: Option<Standing>,
    /// The least (send, receive) bytes.
    pub needed: (usize, usize),
    pub context: u64,
    /// Of the next start.
    pub number: u64,
}

/// A collective that can be started. It keeps its address when moved, since the engine points to it while it runs.
pub struct Prepared(NonNull<Parts>);

// SAFETY: it owns its parts as a box would, and they are `Send`.
unsafe impl Send for Prepared {}
// SAFETY: a shared reference gives nothing outside this crate, which uses one only on an entry that is not running.
unsafe impl Sync for Prepared {}

impl Prepared {
    pub(super) fn new(members: Arc<[Rank]>) -> Self {
        let parts = Parts {
            run: Run::new(members),
            lengths: Lengths::new(),
            key: CallKey::default(),
            scratch: None,
            room: None,
            needed: (0, 0),
            context: 0,
            number: 0,
        };
        Self(NonNull::from(Box::leak(Box::new(parts))))
    }

    #[inline]
    pub(super) fn key(&self) -> &CallKey {
        // SAFETY: the parts are this value's, and the engine does not use the key.
        unsafe { &(*self.0.as_ptr()).key }
    }

    #[inline]
    pub(super) fn parts(&mut self) -> &mut Parts {
        // SAFETY: the parts are this value's, and `start` forbids using it while the engine does.
        unsafe { self.0.as_mut() }
    }

    /// Starts it on the engine of the group that prepared it. If the buffers are too short, nothing is sent.
    ///
    /// # Safety
    /// Until the operation is done, this value is moved at most; the buffers are initialised and disjoint; nothing
    /// else writes either; and nothing else reads `recv`.
    #[inline]
    pub unsafe fn start(&mut self, engine: &mut Engine, Buffers { send, recv }: Buffers) -> Result<OpId, ExecError> {
        let Parts { run, lengths, scratch, needed, context, number, .. } = self.parts();
        *number += 1;
        for (side, len_bytes, needed_bytes) in [("send", send.len(), needed.0), ("receive", recv.len(), needed.1)] {
            if len_bytes < needed_bytes {
                let short = ExecError::TooShort { side, len_bytes, needed_bytes };
                return Err(if *needed == UNPLANNED { ExecError::Unplanned } else { short });
            }
        }
        let scratch = scratch.as_ref().map_or(std::ptr::null_mut(), Region::start);
        // SAFETY: the caller's promise; `needed` and the scratch cover the schedule's extents.
        run.rewind(*context, *number, unsafe { Bases::new(send.cast(), recv.cast(), scratch) });
        // SAFETY: the lengths are those of this schedule, which has just been rewound.
        let task: &mut dyn Task = if lengths.are_carried() { unsafe { lengths.wrap(run, scratch) } } else { run };
        // SAFETY: the parts are on the heap, and the caller leaves them alone until the operation is done.
        Ok(unsafe { engine.start_task(NonNull::from(task)) })
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and `start` forbids dropping this while the engine uses it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

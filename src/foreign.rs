//! Memory that belongs to another language or allocator, for nonblocking calls.

use std::fmt;
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::memory::sealed::{Elements, Held, Token, Writable};
use crate::{Memory, MemoryMut};

/// Bytes that an `owner` keeps alive, such as a NumPy array's. A call takes them as the whole elements that fit.
///
/// Unlike [`Buf::wrap`](crate::Buf::wrap) it registers nothing, so it is cheap enough to make for each call.
///
/// ```
/// # let job = selvedge::init()?;
/// # let world = job.world();
/// let mut owner = vec![world.rank() as u32; 4];
/// let bytes = std::ptr::NonNull::from(selvedge::bytemuck::cast_slice_mut(&mut owner));
/// // SAFETY: moving a `Vec` leaves its elements where they are, and they are aligned for `u32`.
/// let data = unsafe { selvedge::Foreign::new(bytes, owner) };
/// let data = world.iallreduce_in_place::<u32, _>(data, selvedge::Min)?.wait()?;
/// assert_eq!(data.into_owner(), [0; 4]);
/// # Ok::<(), selvedge::Error>(())
/// ```
pub struct Foreign<O> {
    bytes: NonNull<[u8]>,
    owner: O,
}

// SAFETY: the bytes are plain data, which the owner keeps alive on any thread.
unsafe impl<O: Send> Send for Foreign<O> {}
// SAFETY: a shared reference gives no way to the bytes.
unsafe impl<O: Sync> Sync for Foreign<O> {}

impl<O> Foreign<O> {
    /// If its request is dropped, any thread may drop `owner` later, so that must not block.
    ///
    /// # Safety
    /// `bytes` stay where they are, initialised, until `owner` is dropped, however it is moved or forgotten. For each
    /// call that is given this value, they are aligned for its elements, and nothing else writes them while it is in
    /// flight. If the call writes them, they are writable and nothing else reads them either.
    pub unsafe fn new(bytes: NonNull<[u8]>, owner: O) -> Self {
        Self { bytes, owner }
    }

    /// What [`new`](Self::new) was given.
    pub fn into_owner(self) -> O {
        self.owner
    }
}

impl<O: Send + 'static> Held for Foreign<O> {
    fn keep(self, _: Token) -> Box<dyn Send> {
        Box::new(self)
    }
}

impl<T: Pod, O: Send + 'static> Elements<T> for Foreign<O> {
    #[inline]
    fn elements(&mut self, _: Token) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.bytes.as_ptr().cast(), self.bytes.len() / size_of::<T>())
    }
}

impl<O> Writable for Foreign<O> {}
impl<T: Pod, O: Send + 'static> Memory<T> for Foreign<O> {}
impl<T: Pod, O: Send + 'static> MemoryMut<T> for Foreign<O> {}

impl<O> fmt::Debug for Foreign<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Foreign").field(&self.bytes).finish()
    }
}

//! Memory that is registered with the network once, and that the node's other ranks can be allowed to reach.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use selvedge_fabric::Region;

use crate::error::Cause;
use crate::{Comm, Result};

/// An owned array that stays registered, so that no transfer pays for registering it.
///
/// It derefs to a slice, and blocking calls recognise any part of it. Nonblocking calls take it by value:
///
/// ```compile_fail,E0382
/// # let job = selvedge::init().unwrap();
/// let buf = selvedge::Buf::<u8>::new(job.world(), 8).unwrap();
/// let receive = job.world().irecv(buf, 0, 0).unwrap();
/// let first = buf[0]; // in flight
/// ```
pub struct Buf<T> {
    region: Arc<Region>,
    elements: NonNull<[T]>,
}

// SAFETY: it owns its elements as a box would: no other piece of the region overlaps them.
unsafe impl<T: Send> Send for Buf<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Buf<T> {}

impl<T: Pod> Buf<T> {
    /// `len` zeros: page-aligned, on this rank's NUMA node, and on huge pages where the system offers them.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut data = selvedge::Buf::<f64>::new(world, 1024)?;
    /// data.fill(1.0);
    /// world.allreduce_in_place(&mut data, selvedge::Sum)?;
    /// assert_eq!(data[0], world.size() as f64);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `Resource` if the memory cannot be allocated or registered, and `InvalidArgument` if it would be over
    /// `isize::MAX` bytes. The job goes on.
    #[doc(alias = "MPI_Alloc_mem")]
    pub fn new(comm: &Comm, len: usize) -> Result<Self> {
        Self::zeroed(comm, len, false).map_err(|cause| comm.error("Buf::new", cause))
    }

    /// The same, in memory that the node's other ranks copy, swap and reduce straight out of, which saves a copy.
    ///
    /// Only this rank calls it, and its peers' buffers may be of any kind. A forked child shares the pages too.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut data = selvedge::Buf::<f32>::shared(world, 1024 * world.size())?;
    /// data.fill(1.0);
    /// let data = world.ialltoall_in_place(data)?.wait()?;
    /// assert_eq!(data[0], 1.0);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    #[doc(alias = "MPI_Alloc_mem")]
    pub fn shared(comm: &Comm, len: usize) -> Result<Self> {
        Self::zeroed(comm, len, true).map_err(|cause| comm.error("Buf::shared", cause))
    }

    fn zeroed(comm: &Comm, len: usize, shared: bool) -> Result<Self, Cause> {
        const { assert!(align_of::<T>() <= 4096, "a page must align the elements") };
        let layout = std::alloc::Layout::array::<T>(len);
        let layout = layout.map_err(|_| Cause::invalid(format_args!("{len} elements do not fit in memory")))?;
        Ok(Self::over(Region::zeroed(comm.worker(), layout.size(), shared)?, len))
    }

    fn over(region: Region, len: usize) -> Self {
        let start = NonNull::new(region.start().cast()).unwrap_or(NonNull::dangling());
        Self { region: Arc::new(region), elements: NonNull::slice_from_raw_parts(start, len) }
    }

    /// Registers memory that the caller already has, such as a `Vec` or a mapping, without copying it.
    ///
    /// [`into_owner`](Self::into_owner) gives it back. So does failure, when the memory cannot be registered.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let data = selvedge::Buf::<usize>::wrap(world, vec![1; 1024])?;
    /// let data = world.iallreduce_in_place(data, selvedge::Sum)?.wait()?;
    /// let data: Vec<usize> = data.into_owner().expect("it is the only piece");
    /// assert_eq!(data[0], world.size());
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `Resource` if the memory cannot be registered. The job goes on.
    pub fn wrap<O>(comm: &Comm, owner: O) -> Result<Self, crate::Failed<O>>
    where
        O: AsMut<[T]> + Send + Sync + 'static,
    {
        let mut owner = Arc::new(owner);
        let elements = NonNull::from(Arc::get_mut(&mut owner).expect("the only handle").as_mut());
        let (start, len) = (elements.as_ptr().cast(), elements.len());
        // SAFETY: the owner has lent the elements, and is neither moved nor used until the region has gone.
        match unsafe { Region::wrap(comm.worker(), start, len * size_of::<T>(), owner.clone()) } {
            Ok(region) => Ok(Self::over(region, len)),
            Err(error) => {
                let buffers = Arc::into_inner(owner).expect("the region has dropped its handle");
                Err(crate::Failed { error: comm.error("Buf::wrap", error), buffers })
            }
        }
    }

    /// What [`wrap`](Self::wrap) was given. The `Buf` comes back instead if that was no `O`, or other pieces remain.
    pub fn into_owner<O: Any + Send + Sync>(mut self) -> Result<O, Self> {
        let owner = Arc::get_mut(&mut self.region).and_then(|region| region.owner()?.clone().downcast::<O>().ok());
        let Some(owner) = owner else { return Err(self) };
        drop(self);
        Ok(Arc::into_inner(owner).expect("the region has dropped its handle"))
    }

    /// Takes the elements from `at` onwards as a piece of their own, or `None` if `at` is past the end.
    ///
    /// Pieces can be in flight at the same time. The memory is freed with the last of them.
    pub fn split_off(&mut self, at: usize) -> Option<Self> {
        let (start, rest) = (self.elements.cast::<T>(), self.elements.len().checked_sub(at)?);
        self.elements = NonNull::slice_from_raw_parts(start, at);
        // SAFETY: `at` is at most the length.
        let elements = NonNull::slice_from_raw_parts(unsafe { start.add(at) }, rest);
        Some(Self { region: self.region.clone(), elements })
    }

    /// Undoes [`split_off`](Self::split_off). `next` comes back if it is not the piece that follows this one.
    pub fn join(&mut self, next: Self) -> Result<(), Self> {
        if !Arc::ptr_eq(&self.region, &next.region) || self.as_ptr_range().end != next.as_ptr() {
            return Err(next);
        }
        let Some(len) = self.len().checked_add(next.len()) else { return Err(next) };
        self.elements = NonNull::slice_from_raw_parts(self.elements.cast(), len);
        Ok(())
    }
}

impl<T> Deref for Buf<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the region keeps the elements alive, they are initialised, and they are this piece's alone.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for Buf<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { self.elements.as_mut() }
    }
}

impl<T> AsRef<[T]> for Buf<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for Buf<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: fmt::Debug> fmt::Debug for Buf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

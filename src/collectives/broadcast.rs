//! Broadcast, which copies a root's data to every rank.

use bytemuck::Pod;
use selvedge_coll::call::Call;

use super::styles::{Checked, Holding, bytes_of};
use crate::{Comm, Failed, InPlacePlan, MemoryMut, Request, Result};

#[inline]
fn broadcast<T>(len: usize, root: usize) -> Checked<'static> {
    Ok(Call::Broadcast { bytes: bytes_of::<T>(len)?, root })
}

impl Comm {
    /// Copies the `data` of rank `root` over every other rank's, which is equally long.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut seed = [if world.rank() == 0 { 42 } else { 0 }];
    /// world.broadcast(&mut seed, 0)?;
    /// assert_eq!(seed, [42]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if there is no rank `root`. Also [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Bcast")]
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        self.blocking("broadcast", (broadcast::<T>(data.len(), root), None), &[], data)
    }

    /// Starts a [`broadcast`](Self::broadcast).
    #[doc(alias = "MPI_Ibcast")]
    pub fn ibroadcast<T: Pod, B: MemoryMut<T>>(&self, data: B, root: usize) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        self.nonblocking("ibroadcast", (broadcast::<T>(holding.lens::<T>().1, root), None), holding)
    }

    /// Plans a [`broadcast`](Self::broadcast) of `len` elements.
    #[doc(alias = "MPI_Bcast_init")]
    pub fn broadcast_plan<T: Pod>(&self, len: usize, root: usize) -> Result<InPlacePlan<T>> {
        self.planned("broadcast_plan", (broadcast::<T>(len, root), None))
    }
}

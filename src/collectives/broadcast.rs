//! Barrier and broadcast.

use bytemuck::Pod;
use selvedge_coll::call::Call;

use super::styles::{Checked, Holding, bytes_of};
use crate::{BarrierPlan, Comm, Failed, InPlacePlan, MemoryMut, Request, Result};

#[inline]
fn broadcast<T>(len: usize, root: usize) -> Checked<'static> {
    Ok(Call::Broadcast { bytes: bytes_of::<T>(len)?, root })
}

impl Comm {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.blocking::<u8>("barrier", (Ok(Call::Barrier), None), &[], &mut [])
    }

    /// Starts a [`barrier`](Self::barrier).
    pub fn ibarrier(&self) -> Result<Request<()>> {
        Ok(self.nonblocking("ibarrier", (Ok(Call::Barrier), None), Holding::nothing())?)
    }

    /// Plans a [`barrier`](Self::barrier).
    pub fn barrier_plan(&self) -> Result<BarrierPlan> {
        self.planned("barrier_plan", (Ok(Call::Barrier), None))
    }

    /// Copies the `data` of rank `root` over every other rank's, which is equally long.
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        self.blocking("broadcast", (broadcast::<T>(data.len(), root), None), &[], data)
    }

    /// Starts a [`broadcast`](Self::broadcast).
    pub fn ibroadcast<T: Pod, B: MemoryMut<T>>(&self, data: B, root: usize) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        self.nonblocking("ibroadcast", (broadcast::<T>(holding.lens::<T>().1, root), None), holding)
    }

    /// Plans a [`broadcast`](Self::broadcast) of `len` elements.
    pub fn broadcast_plan<T: Pod>(&self, len: usize, root: usize) -> Result<InPlacePlan<T>> {
        self.planned("broadcast_plan", (broadcast::<T>(len, root), None))
    }
}

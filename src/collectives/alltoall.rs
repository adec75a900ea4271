//! The exchanges in which every rank sends a block to every rank.

use bytemuck::Pod;
use selvedge_coll::call::Call;

use super::styles::{Checked, Holding, bytes_of, same_len};
use crate::error::Cause;
use crate::{Blocks, Comm, Failed, InPlacePlan, Memory, MemoryMut, Plan, Request, Result};

#[inline]
fn equal<T>(block: Result<usize, Cause>, in_place: bool) -> Checked<'static> {
    Ok(Call::Alltoall { block_bytes: bytes_of::<T>(block?)?, in_place })
}

#[inline]
fn varying<'a, T>(send: impl Into<Blocks<'a>>, recv: impl Into<Blocks<'a>>) -> Checked<'a> {
    Ok(Call::Alltoallv { send: send.into().of::<T>(), recv: recv.into().of::<T>(), largest_block_bytes: None })
}

#[inline]
fn symmetric<'a, T>(blocks: impl Into<Blocks<'a>>) -> Checked<'a> {
    Ok(Call::AlltoallvInPlace { blocks: blocks.into().of::<T>() })
}

impl Comm {
    /// Sends the `i`th of `send`'s equal blocks to rank `i`, and receives rank `i`'s as the `i`th of `recv`.
    #[inline]
    pub fn alltoall<T: Pod>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        let block = same_len((send.len(), recv.len())).and_then(|len| self.block_of(len));
        self.blocking("alltoall", (equal::<T>(block, false), None), send, recv)
    }

    /// Starts an [`alltoall`](Self::alltoall).
    pub fn ialltoall<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        let block = same_len(holding.lens::<T>()).and_then(|len| self.block_of(len));
        self.nonblocking("ialltoall", (equal::<T>(block, false), None), holding)
    }

    /// Plans an [`alltoall`](Self::alltoall) with `block` elements for each rank.
    pub fn alltoall_plan<T: Pod>(&self, block: usize) -> Result<Plan<T>> {
        self.planned("alltoall_plan", (equal::<T>(Ok(block), false), None))
    }

    /// An [`alltoall`](Self::alltoall) in which the received blocks replace the sent ones.
    pub fn alltoall_in_place<T: Pod>(&self, data: &mut [T]) -> Result<()> {
        self.blocking("alltoall_in_place", (equal::<T>(self.block_of(data.len()), true), None), &[], data)
    }

    /// Starts an [`alltoall_in_place`](Self::alltoall_in_place).
    pub fn ialltoall_in_place<T: Pod, B: MemoryMut<T>>(&self, data: B) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        let call = equal::<T>(self.block_of(holding.lens::<T>().1), true);
        self.nonblocking("ialltoall_in_place", (call, None), holding)
    }

    /// Plans an [`alltoall_in_place`](Self::alltoall_in_place) with `block` elements for each rank.
    pub fn alltoall_in_place_plan<T: Pod>(&self, block: usize) -> Result<InPlacePlan<T>> {
        self.planned("alltoall_in_place_plan", (equal::<T>(Ok(block), true), None))
    }

    /// An [`alltoall`](Self::alltoall) whose blocks each have their own length and place.
    ///
    /// The block that rank `i` sends to rank `j` is as long as the one that `j` receives from `i`.
    #[inline]
    pub fn alltoallv<'a, T: Pod>(
        &self,
        send: &[T],
        send_blocks: impl Into<Blocks<'a>>,
        recv: &mut [T],
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        self.blocking("alltoallv", (varying::<T>(send_blocks, recv_blocks), None), send, recv)
    }

    /// Starts an [`alltoallv`](Self::alltoallv).
    pub fn ialltoallv<'a, T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        send_blocks: impl Into<Blocks<'a>>,
        recv: R,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        self.nonblocking("ialltoallv", (varying::<T>(send_blocks, recv_blocks), None), Holding::both(send, recv))
    }

    /// Plans an [`alltoallv`](Self::alltoallv).
    pub fn alltoallv_plan<'a, T: Pod>(
        &self,
        send_blocks: impl Into<Blocks<'a>>,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<Plan<T>> {
        self.planned("alltoallv_plan", (varying::<T>(send_blocks, recv_blocks), None))
    }

    /// Trades the `i`th block of `data` with rank `i`, whose block for this rank is equally long.
    ///
    /// The extra memory that it needs is small and fixed, however long the blocks are.
    #[inline]
    pub fn alltoallv_in_place<'a, T: Pod>(&self, data: &mut [T], blocks: impl Into<Blocks<'a>>) -> Result<()> {
        self.blocking("alltoallv_in_place", (symmetric::<T>(blocks), None), &[], data)
    }

    /// Starts an [`alltoallv_in_place`](Self::alltoallv_in_place).
    pub fn ialltoallv_in_place<'a, T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        blocks: impl Into<Blocks<'a>>,
    ) -> Result<Request<B>, Failed<B>> {
        self.nonblocking("ialltoallv_in_place", (symmetric::<T>(blocks), None), Holding::in_place(data))
    }

    /// Plans an [`alltoallv_in_place`](Self::alltoallv_in_place).
    pub fn alltoallv_in_place_plan<'a, T: Pod>(&self, blocks: impl Into<Blocks<'a>>) -> Result<InPlacePlan<T>> {
        self.planned("alltoallv_in_place_plan", (symmetric::<T>(blocks), None))
    }
}

//! Allgather, which collects every rank's block on every rank.

use bytemuck::Pod;
use selvedge_coll::call::Call;

use super::styles::{Checked, Holding, bytes_of};
use crate::error::Cause;
use crate::{Blocks, Comm, Failed, InPlacePlan, Memory, MemoryMut, Plan, Request, Result};

fn equal<T>(block: Result<usize, Cause>, in_place: bool) -> Checked<'static> {
    Ok(Call::Allgather { block_bytes: bytes_of::<T>(block?)?, in_place })
}

fn varying<'a, T>(blocks: impl Into<Blocks<'a>>, in_place: bool) -> Checked<'a> {
    Ok(Call::Allgatherv { recv: blocks.into().of::<T>(), in_place })
}

impl Comm {
    /// Collects each rank's `send`, all equally long, one after another in every rank's `recv`.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut ranks = vec![0; world.size()];
    /// world.allgather(&[world.rank()], &mut ranks)?;
    /// assert!(ranks.into_iter().eq(0..world.size()));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` unless `recv` is exactly as long as one `send` for each rank. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Allgather")]
    pub fn allgather<T: Pod>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.allgather_as("allgather", send, recv)
    }

    pub(crate) fn allgather_as<T: Pod>(&self, name: &'static str, send: &[T], recv: &mut [T]) -> Result<()> {
        self.blocking(name, (equal::<T>(self.block_in_whole((send.len(), recv.len())), false), None), send, recv)
    }

    /// Starts an [`allgather`](Self::allgather).
    #[doc(alias = "MPI_Iallgather")]
    pub fn iallgather<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        self.nonblocking("iallgather", (equal::<T>(self.block_in_whole(holding.lens::<T>()), false), None), holding)
    }

    /// Plans an [`allgather`](Self::allgather) of `block` elements from each rank.
    #[doc(alias = "MPI_Allgather_init")]
    pub fn allgather_plan<T: Pod>(&self, block: usize) -> Result<Plan<T>> {
        self.planned("allgather_plan", (equal::<T>(Ok(block), false), None))
    }

    /// An [`allgather`](Self::allgather) whose `data` has this rank's block in place already.
    ///
    /// # Errors
    /// `InvalidArgument` if `data` does not divide equally among the ranks. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Allgather", "MPI_IN_PLACE"))]
    pub fn allgather_in_place<T: Pod>(&self, data: &mut [T]) -> Result<()> {
        self.blocking("allgather_in_place", (equal::<T>(self.block_of(data.len()), true), None), &[], data)
    }

    /// Starts an [`allgather_in_place`](Self::allgather_in_place).
    #[doc(alias = "MPI_Iallgather")]
    pub fn iallgather_in_place<T: Pod, B: MemoryMut<T>>(&self, data: B) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        self.nonblocking("iallgather_in_place", (equal::<T>(self.block_of(holding.lens::<T>().1), true), None), holding)
    }

    /// Plans an [`allgather_in_place`](Self::allgather_in_place) of `block` elements from each rank.
    #[doc(alias = "MPI_Allgather_init")]
    pub fn allgather_in_place_plan<T: Pod>(&self, block: usize) -> Result<InPlacePlan<T>> {
        self.planned("allgather_in_place_plan", (equal::<T>(Ok(block), true), None))
    }

    /// An [`allgather`](Self::allgather) whose blocks each have their own length and place. All ranks give the same
    /// counts. This rank's block is the front of `send`.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// // Rank i gives i + 1 elements.
    /// let counts = Vec::from_iter(1..=world.size());
    /// let mut all = vec![0; counts.iter().sum()];
    /// world.allgatherv(&vec![world.rank(); world.rank() + 1], &mut all, &counts)?;
    /// assert!(all.into_iter().eq((0..world.size()).flat_map(|rank| vec![rank; rank + 1])));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if the blocks [do not fit](Blocks#errors), or `send` is shorter than this rank's block. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Allgatherv")]
    pub fn allgatherv<'a, T: Pod>(&self, send: &[T], recv: &mut [T], blocks: impl Into<Blocks<'a>>) -> Result<()> {
        self.blocking("allgatherv", (varying::<T>(blocks, false), None), send, recv)
    }

    /// Starts an [`allgatherv`](Self::allgatherv).
    #[doc(alias = "MPI_Iallgatherv")]
    pub fn iallgatherv<'a, T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        blocks: impl Into<Blocks<'a>>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        self.nonblocking("iallgatherv", (varying::<T>(blocks, false), None), Holding::both(send, recv))
    }

    /// Plans an [`allgatherv`](Self::allgatherv).
    #[doc(alias = "MPI_Allgatherv_init")]
    pub fn allgatherv_plan<'a, T: Pod>(&self, blocks: impl Into<Blocks<'a>>) -> Result<Plan<T>> {
        self.planned("allgatherv_plan", (varying::<T>(blocks, false), None))
    }

    /// An [`allgatherv`](Self::allgatherv) whose `data` has this rank's block in place already.
    #[doc(alias("MPI_Allgatherv", "MPI_IN_PLACE"))]
    pub fn allgatherv_in_place<'a, T: Pod>(&self, data: &mut [T], blocks: impl Into<Blocks<'a>>) -> Result<()> {
        self.blocking("allgatherv_in_place", (varying::<T>(blocks, true), None), &[], data)
    }

    /// Starts an [`allgatherv_in_place`](Self::allgatherv_in_place).
    #[doc(alias = "MPI_Iallgatherv")]
    pub fn iallgatherv_in_place<'a, T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        blocks: impl Into<Blocks<'a>>,
    ) -> Result<Request<B>, Failed<B>> {
        self.nonblocking("iallgatherv_in_place", (varying::<T>(blocks, true), None), Holding::in_place(data))
    }

    /// Plans an [`allgatherv_in_place`](Self::allgatherv_in_place).
    #[doc(alias = "MPI_Allgatherv_init")]
    pub fn allgatherv_in_place_plan<'a, T: Pod>(&self, blocks: impl Into<Blocks<'a>>) -> Result<InPlacePlan<T>> {
        self.planned("allgatherv_in_place_plan", (varying::<T>(blocks, true), None))
    }
}

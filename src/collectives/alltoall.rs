//! The exchanges in which every rank sends a block to every rank.

use bytemuck::Pod;
use selvedge_coll::call::Call;

use super::styles::{Checked, Holding, borrowed, bytes_of, same_len};
use crate::error::Cause;
use crate::{Blocks, Comm, Failed, InPlacePlan, Memory, MemoryMut, Plan, Request, Result};

#[inline]
fn equal<T>(block: Result<usize, Cause>, in_place: bool) -> Checked<'static> {
    Ok(Call::Alltoall { block_bytes: bytes_of::<T>(block?)?, in_place })
}

#[inline]
pub(super) fn varying<'a, T>(send: impl Into<Blocks<'a>>, recv: impl Into<Blocks<'a>>) -> Checked<'a> {
    let (send, recv) = (send.into(), recv.into());
    let largest_block_bytes = send.bound_bytes::<T>().max(recv.bound_bytes::<T>());
    Ok(Call::Alltoallv { send: send.of::<T>(), recv: recv.of::<T>(), largest_block_bytes })
}

#[inline]
fn symmetric<'a, T>(blocks: impl Into<Blocks<'a>>) -> Checked<'a> {
    Ok(Call::AlltoallvInPlace { blocks: blocks.into().of::<T>() })
}

impl Comm {
    /// Sends the `i`th of `send`'s equal blocks to rank `i`, and receives rank `i`'s as the `i`th of `recv`.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let send = vec![world.rank(); world.size()];
    /// let mut recv = vec![0; world.size()];
    /// world.alltoall(&send, &mut recv)?;
    /// assert!(recv.into_iter().eq(0..world.size()));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if the buffers differ in length, or do not divide equally among the ranks. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Alltoall")]
    #[inline]
    pub fn alltoall<T: Pod>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        let block = same_len((send.len(), recv.len())).and_then(|len| self.block_of(len));
        self.blocking("alltoall", (equal::<T>(block, false), None), send, recv)
    }

    /// Starts an [`alltoall`](Self::alltoall).
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let request = world.ialltoall(vec![7; world.size()], vec![0; world.size()])?;
    /// // Compute here.
    /// let (send, recv) = request.wait()?;
    /// assert_eq!(recv, send);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    #[doc(alias = "MPI_Ialltoall")]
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
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut plan = world.alltoall_plan::<u32>(100)?;
    /// let (mut send, mut recv) = (vec![0; 100 * world.size()], vec![0; 100 * world.size()]);
    /// for step in 1..=3 {
    ///     send.fill(step);
    ///     (send, recv) = plan.start(send, recv)?.wait()?;
    ///     assert_eq!(recv, send);
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    #[doc(alias = "MPI_Alltoall_init")]
    pub fn alltoall_plan<T: Pod>(&self, block: usize) -> Result<Plan<T>> {
        self.planned("alltoall_plan", (equal::<T>(Ok(block), false), None))
    }

    /// An [`alltoall`](Self::alltoall) in which the received blocks replace the sent ones.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut data = vec![world.rank(); world.size()];
    /// world.alltoall_in_place(&mut data)?;
    /// assert!(data.into_iter().eq(0..world.size()));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if `data` does not divide equally among the ranks. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Alltoall", "MPI_IN_PLACE"))]
    pub fn alltoall_in_place<T: Pod>(&self, data: &mut [T]) -> Result<()> {
        self.blocking("alltoall_in_place", (equal::<T>(self.block_of(data.len()), true), None), &[], data)
    }

    /// Starts an [`alltoall_in_place`](Self::alltoall_in_place).
    #[doc(alias = "MPI_Ialltoall")]
    pub fn ialltoall_in_place<T: Pod, B: MemoryMut<T>>(&self, data: B) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        let call = equal::<T>(self.block_of(holding.lens::<T>().1), true);
        self.nonblocking("ialltoall_in_place", (call, None), holding)
    }

    /// Plans an [`alltoall_in_place`](Self::alltoall_in_place) with `block` elements for each rank.
    #[doc(alias = "MPI_Alltoall_init")]
    pub fn alltoall_in_place_plan<T: Pod>(&self, block: usize) -> Result<InPlacePlan<T>> {
        self.planned("alltoall_in_place_plan", (equal::<T>(Ok(block), true), None))
    }

    /// An [`alltoall`](Self::alltoall) whose blocks each have their own length and place.
    ///
    /// The block that rank `i` sends to rank `j` is as long as the one that `j` receives from `i`.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// // Rank i sends i + 1 elements to each rank.
    /// let (send_counts, recv_counts) = (vec![world.rank() + 1; world.size()], Vec::from_iter(1..=world.size()));
    /// let send = vec![1.5; send_counts.iter().sum()];
    /// let mut recv = vec![0.0; recv_counts.iter().sum()];
    /// world.alltoallv(&send, &send_counts, &mut recv, &recv_counts)?;
    /// assert!(recv.iter().all(|&x| x == 1.5));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if the blocks [do not fit](Blocks#errors), one is over their [bound](Blocks::at_most), or this
    /// rank's two counts for itself differ. Also [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Alltoallv", "MPI_Alltoallw"))]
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
    #[doc(alias("MPI_Ialltoallv", "MPI_Ialltoallw"))]
    pub fn ialltoallv<'a, T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        send_blocks: impl Into<Blocks<'a>>,
        recv: R,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        self.nonblocking("ialltoallv", (varying::<T>(send_blocks, recv_blocks), None), Holding::both(send, recv))
    }

    /// Plans an [`alltoallv`](Self::alltoallv). [`Plan::recount`] gives it other blocks.
    #[doc(alias("MPI_Alltoallv_init", "MPI_Alltoallw_init"))]
    pub fn alltoallv_plan<'a, T: Pod>(
        &self,
        send_blocks: impl Into<Blocks<'a>>,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<Plan<T>> {
        self.planned("alltoallv_plan", (varying::<T>(send_blocks, recv_blocks), None)).map(Plan::recountable)
    }

    /// An [`alltoallv`](Self::alltoallv) that hands each block to `arrived`, with its source, as soon as it is whole.
    ///
    /// `arrived` is called on this thread, once for each rank and in no set order, while other blocks are in flight. It
    /// must make no collective call on this communicator. If it panics, the exchange ends before unwinding goes on.
    /// The receive blocks must have no gaps. Under the algorithm `nodes`, blocks are handed over only at the end.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let counts = vec![2; world.size()];
    /// let (send, mut recv) = (vec![world.rank(); 2 * world.size()], vec![0; 2 * world.size()]);
    /// let mut sums = vec![0; world.size()];
    /// world.alltoallv_each(&send, &counts, &mut recv, &counts, |source, block| sums[source] = block.iter().sum())?;
    /// assert!(sums.into_iter().eq((0..world.size()).map(|source| 2 * source)));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if the blocks [do not fit](Blocks#errors), a receive block has gaps, or this rank's two counts
    /// for itself differ. Also [those of any collective](Comm#errors-of-collectives).
    pub fn alltoallv_each<'a, T: Pod>(
        &self,
        send: &[T],
        send_blocks: impl Into<Blocks<'a>>,
        recv: &mut [T],
        recv_blocks: impl Into<Blocks<'a>>,
        mut arrived: impl FnMut(usize, &mut [T]),
    ) -> Result<()> {
        let (buffers, blocks) = (borrowed(send, recv), (send_blocks.into().of::<T>(), recv_blocks.into().of::<T>()));
        let call = Call::Alltoallv { send: blocks.0, recv: blocks.1, largest_block_bytes: None };
        let hand_over = |source, bytes: std::ops::Range<usize>| {
            let start = buffers.recv.cast::<T>().wrapping_byte_add(bytes.start);
            // SAFETY: a block is whole elements of `recv`, apart from the others, and the exchange is done with it.
            arrived(source, unsafe { std::slice::from_raw_parts_mut(start, bytes.len() / size_of::<T>()) });
        };
        // SAFETY: both slices are borrowed until the call returns, and `Pod` elements take any bytes.
        unsafe { self.core().run_reporting(&call, buffers, hand_over) }
            .map_err(|error| self.latest_call_error("alltoallv_each", error))
    }

    /// Trades the `i`th block of `data` with rank `i`, whose block for this rank is equally long.
    ///
    /// The extra memory that it needs is small and fixed, however long the blocks are.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let counts = Vec::from_iter((0..world.size()).map(|peer| peer + world.rank() + 1));
    /// let mut data = vec![world.rank(); counts.iter().sum()];
    /// world.alltoallv_in_place(&mut data, &counts)?;
    /// assert_eq!(data.last(), Some(&(world.size() - 1)));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if the blocks [do not fit](Blocks#errors). Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Alltoallv", "MPI_Alltoallw", "MPI_IN_PLACE"))]
    #[inline]
    pub fn alltoallv_in_place<'a, T: Pod>(&self, data: &mut [T], blocks: impl Into<Blocks<'a>>) -> Result<()> {
        self.blocking("alltoallv_in_place", (symmetric::<T>(blocks), None), &[], data)
    }

    /// Starts an [`alltoallv_in_place`](Self::alltoallv_in_place).
    #[doc(alias("MPI_Ialltoallv", "MPI_Ialltoallw"))]
    pub fn ialltoallv_in_place<'a, T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        blocks: impl Into<Blocks<'a>>,
    ) -> Result<Request<B>, Failed<B>> {
        self.nonblocking("ialltoallv_in_place", (symmetric::<T>(blocks), None), Holding::in_place(data))
    }

    /// Plans an [`alltoallv_in_place`](Self::alltoallv_in_place).
    #[doc(alias("MPI_Alltoallv_init", "MPI_Alltoallw_init"))]
    pub fn alltoallv_in_place_plan<'a, T: Pod>(&self, blocks: impl Into<Blocks<'a>>) -> Result<InPlacePlan<T>> {
        self.planned("alltoallv_in_place_plan", (symmetric::<T>(blocks), None))
    }
}

//! Gather, which collects every rank's block on a root.

use bytemuck::Pod;
use selvedge_coll::call::Call;

use super::styles::{Checked, Holding, bytes_of, lone};
use crate::error::Cause;
use crate::{Blocks, Comm, Failed, InPlacePlan, Memory, MemoryMut, Plan, Request, Result};

fn equal<T>(block: Result<usize, Cause>, root: usize, in_place: bool) -> Checked<'static> {
    Ok(Call::Gather { block_bytes: bytes_of::<T>(block?)?, root, in_place })
}

fn varying<'a, T>(len: usize, blocks: impl Into<Blocks<'a>>, root: usize, in_place: bool) -> Checked<'a> {
    Ok(Call::Gatherv { bytes: bytes_of::<T>(len)?, recv: Some(blocks.into().of::<T>()), root, in_place })
}

impl Comm {
    /// Collects each rank's `send`, all equally long, one after another in the `recv` of `root`. Other ranks' `recv` is
    /// not used, and may be empty.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let mut ranks = vec![0; if world.rank() == 0 { world.size() } else { 0 }];
    /// world.gather(&[world.rank()], &mut ranks, 0)?;
    /// if world.rank() == 0 {
    ///     assert!(ranks.into_iter().eq(0..world.size()));
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if there is no rank `root`, or the root's `recv` is not exactly as long as one `send` for each
    /// rank. Also [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Gather")]
    pub fn gather<T: Pod>(&self, send: &[T], recv: &mut [T], root: usize) -> Result<()> {
        let call = equal::<T>(self.block_at_root(send.len(), recv.len(), root), root, false);
        self.blocking("gather", (call, None), send, recv)
    }

    /// Starts a [`gather`](Self::gather).
    #[doc(alias = "MPI_Igather")]
    pub fn igather<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        root: usize,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        let (send, recv) = holding.lens::<T>();
        let call = equal::<T>(self.block_at_root(send, recv, root), root, false);
        self.nonblocking("igather", (call, None), holding)
    }

    /// Plans a [`gather`](Self::gather) of `block` elements from each rank.
    #[doc(alias = "MPI_Gather_init")]
    pub fn gather_plan<T: Pod>(&self, block: usize, root: usize) -> Result<Plan<T>> {
        self.planned("gather_plan", (equal::<T>(Ok(block), root, false), None))
    }

    /// A [`gather`](Self::gather) in which the root's `data` is the result, with its own block in place already.
    /// Another rank's `data` is its block.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no rank `root`, or the root's `data` does not divide equally among the ranks. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Gather", "MPI_IN_PLACE"))]
    pub fn gather_in_place<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        let call = equal::<T>(self.lone_block(data.len(), root), root, true);
        let (send, recv) = lone(data, self.rank() != root);
        self.blocking("gather_in_place", (call, None), send, recv)
    }

    /// Starts a [`gather_in_place`](Self::gather_in_place).
    #[doc(alias = "MPI_Igather")]
    pub fn igather_in_place<T: Pod, B: MemoryMut<T>>(&self, data: B, root: usize) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        let call = equal::<T>(self.lone_block(holding.lens::<T>().1, root), root, true);
        self.nonblocking("igather_in_place", (call, None), holding.read_if(self.rank() != root))
    }

    /// Plans a [`gather_in_place`](Self::gather_in_place) of `block` elements from each rank.
    #[doc(alias = "MPI_Gather_init")]
    pub fn gather_in_place_plan<T: Pod>(&self, block: usize, root: usize) -> Result<InPlacePlan<T>> {
        self.planned::<InPlacePlan<T>>("gather_in_place_plan", (equal::<T>(Ok(block), root, true), None))
            .map(|plan| plan.read_if(self.rank() != root))
    }

    /// A [`gather`](Self::gather) whose blocks each have their own length and place. Only the root's `blocks` are used.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// // Rank i gives i + 1 elements.
    /// let counts = Vec::from_iter(1..=world.size());
    /// let mut all = vec![0; if world.rank() == 0 { counts.iter().sum() } else { 0 }];
    /// world.gatherv(&vec![world.rank(); world.rank() + 1], &mut all, &counts, 0)?;
    /// if world.rank() == 0 {
    ///     assert!(all.into_iter().eq((0..world.size()).flat_map(|rank| vec![rank; rank + 1])));
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if there is no rank `root`, and on the root if the blocks [do not fit](Blocks#errors) or its
    /// own is not as long as `send`. Another rank's `send` of the wrong length is a `Disagreement`. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Gatherv")]
    pub fn gatherv<'a, T: Pod>(
        &self,
        send: &[T],
        recv: &mut [T],
        blocks: impl Into<Blocks<'a>>,
        root: usize,
    ) -> Result<()> {
        self.blocking("gatherv", (varying::<T>(send.len(), blocks, root, false), None), send, recv)
    }

    /// Starts a [`gatherv`](Self::gatherv).
    #[doc(alias = "MPI_Igatherv")]
    pub fn igatherv<'a, T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        blocks: impl Into<Blocks<'a>>,
        root: usize,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        let call = varying::<T>(holding.lens::<T>().0, blocks, root, false);
        self.nonblocking("igatherv", (call, None), holding)
    }

    /// Plans a [`gatherv`](Self::gatherv) to which this rank gives `len` elements.
    #[doc(alias = "MPI_Gatherv_init")]
    pub fn gatherv_plan<'a, T: Pod>(&self, len: usize, blocks: impl Into<Blocks<'a>>, root: usize) -> Result<Plan<T>> {
        self.planned("gatherv_plan", (varying::<T>(len, blocks, root, false), None))
    }

    /// A [`gatherv`](Self::gatherv) in which the root's `data` is the result, with its own block in place already.
    /// Another rank's `data` is its block.
    #[doc(alias("MPI_Gatherv", "MPI_IN_PLACE"))]
    pub fn gatherv_in_place<'a, T: Pod>(
        &self,
        data: &mut [T],
        blocks: impl Into<Blocks<'a>>,
        root: usize,
    ) -> Result<()> {
        let call = varying::<T>(data.len(), blocks, root, true);
        let (send, recv) = lone(data, self.rank() != root);
        self.blocking("gatherv_in_place", (call, None), send, recv)
    }

    /// Starts a [`gatherv_in_place`](Self::gatherv_in_place).
    #[doc(alias = "MPI_Igatherv")]
    pub fn igatherv_in_place<'a, T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        blocks: impl Into<Blocks<'a>>,
        root: usize,
    ) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        let call = varying::<T>(holding.lens::<T>().1, blocks, root, true);
        self.nonblocking("igatherv_in_place", (call, None), holding.read_if(self.rank() != root))
    }

    /// Plans a [`gatherv_in_place`](Self::gatherv_in_place) to which this rank gives `len` elements.
    #[doc(alias = "MPI_Gatherv_init")]
    pub fn gatherv_in_place_plan<'a, T: Pod>(
        &self,
        len: usize,
        blocks: impl Into<Blocks<'a>>,
        root: usize,
    ) -> Result<InPlacePlan<T>> {
        self.planned::<InPlacePlan<T>>("gatherv_in_place_plan", (varying::<T>(len, blocks, root, true), None))
            .map(|plan| plan.read_if(self.rank() != root))
    }
}

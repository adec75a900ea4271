//! Scatter, which hands each rank its block from a root.

use bytemuck::Pod;
use selvedge_coll::call::Call;

use super::styles::{Checked, Holding, bytes_of, lone};
use crate::error::Cause;
use crate::{Blocks, Comm, Failed, InPlacePlan, Memory, MemoryMut, Plan, Request, Result};

fn equal<T>(block: Result<usize, Cause>, root: usize, in_place: bool) -> Checked<'static> {
    Ok(Call::Scatter { block_bytes: bytes_of::<T>(block?)?, root, in_place })
}

fn varying<'a, T>(len: usize, blocks: impl Into<Blocks<'a>>, root: usize, in_place: bool) -> Checked<'a> {
    Ok(Call::Scatterv { bytes: bytes_of::<T>(len)?, send: Some(blocks.into().of::<T>()), root, in_place })
}

impl Comm {
    /// Fills rank `i`'s `recv` with the `i`th equal block of the `send` of `root`. Other ranks' `send` is not used, and
    /// may be empty.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let all = if world.rank() == 0 { Vec::from_iter(0..world.size()) } else { Vec::new() };
    /// let mut own = [0];
    /// world.scatter(&all, &mut own, 0)?;
    /// assert_eq!(own, [world.rank()]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if there is no rank `root`, or the root's `send` is not exactly as long as one `recv` for each
    /// rank. Also [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Scatter")]
    pub fn scatter<T: Pod>(&self, send: &[T], recv: &mut [T], root: usize) -> Result<()> {
        let call = equal::<T>(self.block_at_root(recv.len(), send.len(), root), root, false);
        self.blocking("scatter", (call, None), send, recv)
    }

    /// Starts a [`scatter`](Self::scatter).
    #[doc(alias = "MPI_Iscatter")]
    pub fn iscatter<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        root: usize,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        let (send, recv) = holding.lens::<T>();
        let call = equal::<T>(self.block_at_root(recv, send, root), root, false);
        self.nonblocking("iscatter", (call, None), holding)
    }

    /// Plans a [`scatter`](Self::scatter) of `block` elements to each rank.
    #[doc(alias = "MPI_Scatter_init")]
    pub fn scatter_plan<T: Pod>(&self, block: usize, root: usize) -> Result<Plan<T>> {
        self.planned("scatter_plan", (equal::<T>(Ok(block), root, false), None))
    }

    /// A [`scatter`](Self::scatter) in which the root's `data` is all the blocks, and stays as it is. Another rank's
    /// `data` is filled with its block.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no rank `root`, or the root's `data` does not divide equally among the ranks. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Scatter", "MPI_IN_PLACE"))]
    pub fn scatter_in_place<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        let call = equal::<T>(self.lone_block(data.len(), root), root, true);
        let (send, recv) = lone(data, self.rank() == root);
        self.blocking("scatter_in_place", (call, None), send, recv)
    }

    /// Starts a [`scatter_in_place`](Self::scatter_in_place).
    #[doc(alias = "MPI_Iscatter")]
    pub fn iscatter_in_place<T: Pod, B: MemoryMut<T>>(&self, data: B, root: usize) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        let call = equal::<T>(self.lone_block(holding.lens::<T>().1, root), root, true);
        self.nonblocking("iscatter_in_place", (call, None), holding.read_if(self.rank() == root))
    }

    /// Plans a [`scatter_in_place`](Self::scatter_in_place) of `block` elements to each rank.
    #[doc(alias = "MPI_Scatter_init")]
    pub fn scatter_in_place_plan<T: Pod>(&self, block: usize, root: usize) -> Result<InPlacePlan<T>> {
        self.planned::<InPlacePlan<T>>("scatter_in_place_plan", (equal::<T>(Ok(block), root, true), None))
            .map(|plan| plan.read_if(self.rank() == root))
    }

    /// A [`scatter`](Self::scatter) whose blocks each have their own length and place. Only the root's `blocks` are
    /// used, and each rank's `recv` is exactly as long as its block.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// // Rank i gets i + 1 elements.
    /// let counts = Vec::from_iter(1..=world.size());
    /// let all = Vec::from_iter((0..world.size()).flat_map(|rank| vec![rank; rank + 1]));
    /// let mut own = vec![0; world.rank() + 1];
    /// world.scatterv(&all, &mut own, &counts, 0)?;
    /// assert_eq!(own, vec![world.rank(); world.rank() + 1]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if there is no rank `root`, and on the root if the blocks [do not fit](Blocks#errors) or its
    /// own is not as long as `recv`. Another rank's `recv` of the wrong length is a `Disagreement`. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Scatterv")]
    pub fn scatterv<'a, T: Pod>(
        &self,
        send: &[T],
        recv: &mut [T],
        blocks: impl Into<Blocks<'a>>,
        root: usize,
    ) -> Result<()> {
        self.blocking("scatterv", (varying::<T>(recv.len(), blocks, root, false), None), send, recv)
    }

    /// Starts a [`scatterv`](Self::scatterv).
    #[doc(alias = "MPI_Iscatterv")]
    pub fn iscatterv<'a, T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
        blocks: impl Into<Blocks<'a>>,
        root: usize,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        let call = varying::<T>(holding.lens::<T>().1, blocks, root, false);
        self.nonblocking("iscatterv", (call, None), holding)
    }

    /// Plans a [`scatterv`](Self::scatterv) from which this rank gets `len` elements.
    #[doc(alias = "MPI_Scatterv_init")]
    pub fn scatterv_plan<'a, T: Pod>(&self, len: usize, blocks: impl Into<Blocks<'a>>, root: usize) -> Result<Plan<T>> {
        self.planned("scatterv_plan", (varying::<T>(len, blocks, root, false), None))
    }

    /// A [`scatterv`](Self::scatterv) in which the root's `data` is all the blocks, and stays as it is. Another rank's
    /// `data` is filled with its block.
    #[doc(alias("MPI_Scatterv", "MPI_IN_PLACE"))]
    pub fn scatterv_in_place<'a, T: Pod>(
        &self,
        data: &mut [T],
        blocks: impl Into<Blocks<'a>>,
        root: usize,
    ) -> Result<()> {
        let call = varying::<T>(data.len(), blocks, root, true);
        let (send, recv) = lone(data, self.rank() == root);
        self.blocking("scatterv_in_place", (call, None), send, recv)
    }

    /// Starts a [`scatterv_in_place`](Self::scatterv_in_place).
    #[doc(alias = "MPI_Iscatterv")]
    pub fn iscatterv_in_place<'a, T: Pod, B: MemoryMut<T>>(
        &self,
        data: B,
        blocks: impl Into<Blocks<'a>>,
        root: usize,
    ) -> Result<Request<B>, Failed<B>> {
        let holding = Holding::in_place(data);
        let call = varying::<T>(holding.lens::<T>().1, blocks, root, true);
        self.nonblocking("iscatterv_in_place", (call, None), holding.read_if(self.rank() == root))
    }

    /// Plans a [`scatterv_in_place`](Self::scatterv_in_place) from which this rank gets `len` elements.
    #[doc(alias = "MPI_Scatterv_init")]
    pub fn scatterv_in_place_plan<'a, T: Pod>(
        &self,
        len: usize,
        blocks: impl Into<Blocks<'a>>,
        root: usize,
    ) -> Result<InPlacePlan<T>> {
        self.planned::<InPlacePlan<T>>("scatterv_in_place_plan", (varying::<T>(len, blocks, root, true), None))
            .map(|plan| plan.read_if(self.rank() == root))
    }
}

//! The exchanges in which a rank sends to, and receives from, only its neighbours in a graph.

use bytemuck::Pod;
use selvedge_coll::call::{Call, Neighbors};

use super::styles::{Checked, Holding};
use crate::error::Cause;
use crate::{Blocks, Comm, Failed, InPlacePlan, Memory, MemoryMut, Plan, Request, Result};

/// One rank's edges in a directed graph over a communicator. Made by [`Comm::neighborhood`] or [`Comm::grid`].
///
/// A send buffer has a block for each destination, and a receive buffer one for each source, in the order listed.
/// The calls are collective calls of [`comm`](Self::comm), so all its ranks make them, even those without neighbours.
/// A buffer that does not fit its blocks is refused, and neighbours that disagree on a length fail the job.
///
/// ```
/// # let job = selvedge::init()?;
/// # let world = job.world();
/// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
/// let ring = world.neighborhood(&[previous], &[next])?;
/// let mut got = [0];
/// ring.alltoall(&[world.rank()], &mut got)?;
/// assert_eq!(got, [previous]);
/// # Ok::<(), selvedge::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Neighborhood {
    comm: Comm,
    sources: Vec<usize>,
    destinations: Vec<usize>,
    grid: bool,
    /// A 1 for each block of either side, and a 0, so that equal blocks are rows and need no lists of their own.
    ones: Vec<usize>,
    zeros: Vec<usize>,
}

impl Comm {
    /// The graph in which this rank receives from `sources` and sends to `destinations`. It sends nothing.
    ///
    /// Each edge is listed at both of its ends. Several edges between two ranks match in the order listed, and a rank
    /// may list itself. To keep heavy edges within nodes, first [`reorder`](Self::reorder).
    ///
    /// See the example of [`Neighborhood`].
    ///
    /// # Errors
    /// `InvalidArgument` if a listed rank is not in the communicator.
    #[doc(alias = "MPI_Dist_graph_create_adjacent")]
    pub fn neighborhood(&self, sources: &[usize], destinations: &[usize]) -> Result<Neighborhood> {
        let listed = sources.iter().chain(destinations).try_for_each(|&rank| self.member(rank).map(drop));
        listed.map_err(|cause| self.error("neighborhood", cause))?;
        Ok(Neighborhood::new(self.clone(), sources.to_vec(), destinations.to_vec(), false))
    }
}

impl Neighborhood {
    pub(crate) fn new(comm: Comm, sources: Vec<usize>, destinations: Vec<usize>, grid: bool) -> Self {
        let degree = sources.len().max(destinations.len());
        Self { comm, sources, destinations, grid, ones: vec![1; degree], zeros: vec![0; degree] }
    }

    /// The communicator whose ranks it names.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// The source of each receive block. Beyond the edge of a grid there is none, and the block is left alone.
    #[doc(alias = "MPI_Dist_graph_neighbors")]
    pub fn sources(&self) -> impl ExactSizeIterator<Item = Option<usize>> {
        self.sources.iter().map(|&rank| (rank != Neighbors::NONE).then_some(rank))
    }

    /// The destination of each send block.
    #[doc(alias = "MPI_Dist_graph_neighbors")]
    pub fn destinations(&self) -> impl ExactSizeIterator<Item = Option<usize>> {
        self.destinations.iter().map(|&rank| (rank != Neighbors::NONE).then_some(rank))
    }

    fn call<'a, T>(&'a self, send: Blocks<'a>, recv: Blocks<'a>, in_place: bool) -> Checked<'a> {
        let neighbors = Neighbors { sources: &self.sources, destinations: &self.destinations, grid: self.grid };
        Ok(Call::NeighborAlltoallv { neighbors, send: send.of::<T>(), recv: recv.of::<T>(), in_place })
    }

    fn rows(&self, peers: &[usize], block: usize) -> Blocks<'_> {
        Blocks::new(&self.ones[..peers.len()]).width(block)
    }

    /// Equal blocks that fill a buffer of `len` elements.
    fn divided(&self, peers: &[usize], len: usize) -> Result<Blocks<'_>, Cause> {
        let degree = peers.len();
        let uneven = format_args!("{len} elements do not divide among {degree} neighbors; give each an equal block");
        let fits = degree == 0 || len.is_multiple_of(degree);
        if fits { Ok(self.rows(peers, len / degree.max(1))) } else { Err(Cause::invalid(uneven)) }
    }

    fn equal<T>(&self, (send, recv): (usize, usize)) -> Checked<'_> {
        self.call::<T>(self.divided(&self.destinations, send)?, self.divided(&self.sources, recv)?, false)
    }

    /// The same `len` elements for each destination.
    fn repeated<'a, T>(&'a self, len: usize, recv: Result<Blocks<'a>, Cause>) -> Checked<'a> {
        self.call::<T>(self.rows(&self.destinations, len).at(&self.zeros[..self.destinations.len()]), recv?, false)
    }

    /// Sends the `i`th of `send`'s equal blocks to the `i`th destination, and receives the `i`th of `recv` from the
    /// `i`th source.
    ///
    /// See the example of [`Neighborhood`].
    ///
    /// # Errors
    /// `InvalidArgument` if a buffer does not divide equally among its neighbours, or an edge from this rank to itself
    /// has two lengths or only one end. Also [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Neighbor_alltoall")]
    pub fn alltoall<T: Pod>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.comm.blocking("Neighborhood::alltoall", (self.equal::<T>((send.len(), recv.len())), None), send, recv)
    }

    /// Starts an [`alltoall`](Self::alltoall).
    #[doc(alias = "MPI_Ineighbor_alltoall")]
    pub fn ialltoall<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        self.comm.nonblocking("Neighborhood::ialltoall", (self.equal::<T>(holding.lens::<T>()), None), holding)
    }

    /// Plans an [`alltoall`](Self::alltoall) with `block` elements for each neighbour.
    #[doc(alias = "MPI_Neighbor_alltoall_init")]
    pub fn alltoall_plan<T: Pod>(&self, block: usize) -> Result<Plan<T>> {
        let call = self.call::<T>(self.rows(&self.destinations, block), self.rows(&self.sources, block), false);
        self.comm.planned("Neighborhood::alltoall_plan", (call, None))
    }

    /// An [`alltoall`](Self::alltoall) whose blocks each have their own length and place.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let ring = world.neighborhood(&[previous], &[next])?;
    /// // Rank i sends i + 1 elements.
    /// let (send, mut recv) = (vec![world.rank(); world.rank() + 1], vec![0; previous + 1]);
    /// ring.alltoallv(&send, &[world.rank() + 1], &mut recv, &[previous + 1])?;
    /// assert_eq!(recv, vec![previous; previous + 1]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if the blocks [do not fit](Blocks#errors), or an edge from this rank to itself has two lengths
    /// or only one end. Also [those of any collective](Comm#errors-of-collectives).
    #[doc(alias("MPI_Neighbor_alltoallv", "MPI_Neighbor_alltoallw"))]
    pub fn alltoallv<'a, T: Pod>(
        &'a self,
        send: &[T],
        send_blocks: impl Into<Blocks<'a>>,
        recv: &mut [T],
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        let call = self.call::<T>(send_blocks.into(), recv_blocks.into(), false);
        self.comm.blocking("Neighborhood::alltoallv", (call, None), send, recv)
    }

    /// Starts an [`alltoallv`](Self::alltoallv).
    #[doc(alias("MPI_Ineighbor_alltoallv", "MPI_Ineighbor_alltoallw"))]
    pub fn ialltoallv<'a, T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &'a self,
        send: S,
        send_blocks: impl Into<Blocks<'a>>,
        recv: R,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let call = self.call::<T>(send_blocks.into(), recv_blocks.into(), false);
        self.comm.nonblocking("Neighborhood::ialltoallv", (call, None), Holding::both(send, recv))
    }

    /// Plans an [`alltoallv`](Self::alltoallv).
    #[doc(alias("MPI_Neighbor_alltoallv_init", "MPI_Neighbor_alltoallw_init"))]
    pub fn alltoallv_plan<'a, T: Pod>(
        &'a self,
        send_blocks: impl Into<Blocks<'a>>,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<Plan<T>> {
        let call = self.call::<T>(send_blocks.into(), recv_blocks.into(), false);
        self.comm.planned("Neighborhood::alltoallv_plan", (call, None))
    }

    /// An [`alltoallv`](Self::alltoallv) within one buffer, such as an array with ghost cells. With
    /// [`Subarrays`](crate::Subarrays) it is a halo exchange that needs no packing.
    ///
    /// Send blocks may overlap each other. One that overlaps a receive block is refused.
    ///
    /// ```
    /// use selvedge::Blocks;
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let ring = world.neighborhood(&[previous], &[next])?;
    /// // A ghost cell, and then two of this rank's own, of which the last is sent.
    /// let mut cells = [0, world.rank(), world.rank()];
    /// ring.alltoallv_in_place(&mut cells, Blocks::new(&[1]).at(&[2]), Blocks::new(&[1]).at(&[0]))?;
    /// assert_eq!(cells, [previous, world.rank(), world.rank()]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`alltoallv`](Self::alltoallv), and `InvalidArgument` for such an overlap.
    #[doc(alias = "halo")]
    pub fn alltoallv_in_place<'a, T: Pod>(
        &'a self,
        data: &mut [T],
        send_blocks: impl Into<Blocks<'a>>,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        let call = self.call::<T>(send_blocks.into(), recv_blocks.into(), true);
        self.comm.blocking("Neighborhood::alltoallv_in_place", (call, None), &[], data)
    }

    /// Starts an [`alltoallv_in_place`](Self::alltoallv_in_place).
    pub fn ialltoallv_in_place<'a, T: Pod, B: MemoryMut<T>>(
        &'a self,
        data: B,
        send_blocks: impl Into<Blocks<'a>>,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<Request<B>, Failed<B>> {
        let call = self.call::<T>(send_blocks.into(), recv_blocks.into(), true);
        self.comm.nonblocking("Neighborhood::ialltoallv_in_place", (call, None), Holding::in_place(data))
    }

    /// Plans an [`alltoallv_in_place`](Self::alltoallv_in_place).
    pub fn alltoallv_in_place_plan<'a, T: Pod>(
        &'a self,
        send_blocks: impl Into<Blocks<'a>>,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<InPlacePlan<T>> {
        let call = self.call::<T>(send_blocks.into(), recv_blocks.into(), true);
        self.comm.planned("Neighborhood::alltoallv_in_place_plan", (call, None))
    }

    /// Sends all of `send` to each destination, and receives the `i`th of `recv`'s equal blocks from the `i`th source.
    ///
    /// See the example of [`Grid`](crate::Grid).
    ///
    /// # Errors
    /// `InvalidArgument` if `recv` does not divide equally among the sources, or an edge from this rank to itself has
    /// two lengths or only one end. Also [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Neighbor_allgather")]
    pub fn allgather<T: Pod>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        let call = self.repeated::<T>(send.len(), self.divided(&self.sources, recv.len()));
        self.comm.blocking("Neighborhood::allgather", (call, None), send, recv)
    }

    /// Starts an [`allgather`](Self::allgather).
    #[doc(alias = "MPI_Ineighbor_allgather")]
    pub fn iallgather<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        let call = self.repeated::<T>(holding.lens::<T>().0, self.divided(&self.sources, holding.lens::<T>().1));
        self.comm.nonblocking("Neighborhood::iallgather", (call, None), holding)
    }

    /// Plans an [`allgather`](Self::allgather) of `block` elements from each rank.
    #[doc(alias = "MPI_Neighbor_allgather_init")]
    pub fn allgather_plan<T: Pod>(&self, block: usize) -> Result<Plan<T>> {
        let call = self.repeated::<T>(block, Ok(self.rows(&self.sources, block)));
        self.comm.planned("Neighborhood::allgather_plan", (call, None))
    }

    /// An [`allgather`](Self::allgather) whose receive blocks each have their own length and place.
    ///
    /// # Errors
    /// As for [`alltoallv`](Self::alltoallv).
    #[doc(alias = "MPI_Neighbor_allgatherv")]
    pub fn allgatherv<'a, T: Pod>(&'a self, send: &[T], recv: &mut [T], blocks: impl Into<Blocks<'a>>) -> Result<()> {
        self.comm.blocking(
            "Neighborhood::allgatherv",
            (self.repeated::<T>(send.len(), Ok(blocks.into())), None),
            send,
            recv,
        )
    }

    /// Starts an [`allgatherv`](Self::allgatherv).
    #[doc(alias = "MPI_Ineighbor_allgatherv")]
    pub fn iallgatherv<'a, T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &'a self,
        send: S,
        recv: R,
        blocks: impl Into<Blocks<'a>>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        let call = self.repeated::<T>(holding.lens::<T>().0, Ok(blocks.into()));
        self.comm.nonblocking("Neighborhood::iallgatherv", (call, None), holding)
    }

    /// Plans an [`allgatherv`](Self::allgatherv) to which this rank gives `len` elements.
    #[doc(alias = "MPI_Neighbor_allgatherv_init")]
    pub fn allgatherv_plan<'a, T: Pod>(&'a self, len: usize, blocks: impl Into<Blocks<'a>>) -> Result<Plan<T>> {
        self.comm.planned("Neighborhood::allgatherv_plan", (self.repeated::<T>(len, Ok(blocks.into())), None))
    }
}

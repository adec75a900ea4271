//! Exchanges between two groups of ranks, as an alltoallv over both in which nothing travels within either.

use std::ops::Range;

use bytemuck::Pod;
use selvedge_fabric::Shape;

use super::alltoall::varying;
use super::styles::{Checked, Holding};
use crate::error::Cause;
use crate::{Blocks, Comm, Failed, Memory, MemoryMut, Plan, Request, Result};

/// Two groups of ranks, of any sizes, each of which exchanges with the other. Made by [`Comm::between`].
///
/// Its calls are those of a [`Comm`], except that a buffer has a block for each rank of the other group. All ranks of
/// both groups make them in one order.
#[derive(Clone, Debug)]
pub struct InterComm {
    both: Comm,
    local: Comm,
    /// The other group's ranks in `both`.
    remote: Range<usize>,
}

impl Comm {
    /// Joins two disjoint lists of ranks, in which a rank's position is its rank in its group. `None` on other ranks.
    ///
    /// It sends nothing, and only the listed ranks need call it, each with the same two lists in either order.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// // Rank 0 hears from all the others.
    /// if world.size() > 1 {
    ///     let link = world.between(&[0], &Vec::from_iter(1..world.size()))?.expect("every rank is listed");
    ///     let (send, mut recv) = (vec![world.rank(); link.remote_size()], vec![0; link.remote_size()]);
    ///     link.alltoall(&send, &mut recv)?;
    ///     assert_eq!(recv, if world.rank() == 0 { Vec::from_iter(1..world.size()) } else { vec![0] });
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if a list is empty, or a rank is listed twice or is not in the communicator.
    #[doc(alias = "MPI_Intercomm_create")]
    pub fn between(&self, one: &[usize], other: &[usize]) -> Result<Option<InterComm>> {
        let join = || {
            if one.is_empty() || other.is_empty() {
                return Err(Cause::invalid("a group is empty; list at least one rank in each"));
            }
            let (first, second) = (one.min(other), one.max(other));
            let Some(both) = self.listed(&[first, second].concat())? else { return Ok(None) };
            let (front, back) = (0..first.len(), first.len()..both.size());
            let (own, remote) = if front.contains(&both.rank()) { (front, back) } else { (back, front) };
            Ok(both.listed(&Vec::from_iter(own))?.map(|local| InterComm { both, local, remote }))
        };
        join().map_err(|cause| self.error("between", cause))
    }
}

/// One side's lists, with an empty block for each rank of the own group.
struct Widened<'a> {
    blocks: Blocks<'a>,
    counts: Vec<usize>,
    displacements: Option<Vec<usize>>,
    shapes: Option<Vec<Shape>>,
}

impl Widened<'_> {
    fn blocks(&self) -> Blocks<'_> {
        let (displacements, shapes) = (self.displacements.as_deref(), self.shapes.as_deref());
        Blocks { counts: &self.counts, displacements, shapes, ..self.blocks }
    }
}

type Sides<'a> = Result<[Widened<'a>; 2], String>;

fn exchange<'a, T>(sides: &'a Sides) -> Checked<'a> {
    let [send, recv] = sides.as_ref().map_err(Cause::invalid)?;
    varying::<T>(send.blocks(), recv.blocks())
}

impl InterComm {
    /// This rank's own group, with its rank and size.
    pub fn local(&self) -> &Comm {
        &self.local
    }

    /// How many ranks the other group has.
    #[doc(alias = "MPI_Comm_remote_size")]
    pub fn remote_size(&self) -> usize {
        self.remote.len()
    }

    fn widen_list<E: Copy>(&self, list: &[E], empty: E) -> Result<Vec<E>, String> {
        let (len, size) = (list.len(), self.remote_size());
        if len != size {
            return Err(format!("a list has {len} entries for the other group's {size} ranks; give each its own"));
        }
        let mut all = vec![empty; self.both.size()];
        all[self.remote.clone()].copy_from_slice(list);
        Ok(all)
    }

    fn varying<'a>(&self, send: impl Into<Blocks<'a>>, recv: impl Into<Blocks<'a>>) -> Sides<'a> {
        let widen = |blocks: Blocks<'a>| {
            Ok::<_, String>(Widened {
                blocks,
                counts: self.widen_list(blocks.counts, 0)?,
                displacements: blocks.displacements.map(|list| self.widen_list(list, 0)).transpose()?,
                shapes: blocks.shapes.map(|list| self.widen_list(list, Shape::contiguous(0))).transpose()?,
            })
        };
        Ok([widen(send.into())?, widen(recv.into())?])
    }

    fn equal(&self, send_block: usize, recv_block: usize) -> Sides<'static> {
        Ok([send_block, recv_block].map(|block| {
            let counts = (0..self.both.size()).map(|rank| if self.remote.contains(&rank) { block } else { 0 });
            Widened { blocks: Blocks::new(&[]), counts: counts.collect(), displacements: None, shapes: None }
        }))
    }

    fn divided(&self, (send, recv): (usize, usize)) -> Sides<'static> {
        let size = self.remote_size();
        match [send, recv].into_iter().find(|len| !len.is_multiple_of(size)) {
            None => self.equal(send / size, recv / size),
            Some(len) => Err(format!("{len} elements do not divide among {size} ranks; give each an equal block")),
        }
    }

    /// Sends the `i`th of `send`'s equal blocks to the other group's rank `i`, and receives that rank's as the `i`th of
    /// `recv`. The blocks that travel one way may be longer than those that travel the other.
    ///
    /// See the example of [`Comm::between`].
    ///
    /// # Errors
    /// `InvalidArgument` if a buffer does not divide equally among the other group's ranks. Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Alltoall")]
    pub fn alltoall<T: Pod>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        let sides = self.divided((send.len(), recv.len()));
        self.both.blocking("InterComm::alltoall", (exchange::<T>(&sides), None), send, recv)
    }

    /// Starts an [`alltoall`](Self::alltoall).
    #[doc(alias = "MPI_Ialltoall")]
    pub fn ialltoall<T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        recv: R,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let holding = Holding::both(send, recv);
        let sides = self.divided(holding.lens::<T>());
        self.both.nonblocking("InterComm::ialltoall", (exchange::<T>(&sides), None), holding)
    }

    /// Plans an [`alltoall`](Self::alltoall) with `send_block` elements for each remote rank and `recv_block` from each.
    #[doc(alias = "MPI_Alltoall_init")]
    pub fn alltoall_plan<T: Pod>(&self, send_block: usize, recv_block: usize) -> Result<Plan<T>> {
        self.both.planned("InterComm::alltoall_plan", (exchange::<T>(&self.equal(send_block, recv_block)), None))
    }

    /// An [`alltoall`](Self::alltoall) whose blocks each have their own length and place.
    ///
    /// # Errors
    /// `InvalidArgument` if the blocks [do not fit](Blocks#errors), or one is over their [bound](Blocks::at_most). Also
    /// [those of any collective](Comm#errors-of-collectives).
    #[doc(alias = "MPI_Alltoallv")]
    pub fn alltoallv<'a, T: Pod>(
        &self,
        send: &[T],
        send_blocks: impl Into<Blocks<'a>>,
        recv: &mut [T],
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<()> {
        let sides = self.varying(send_blocks, recv_blocks);
        self.both.blocking("InterComm::alltoallv", (exchange::<T>(&sides), None), send, recv)
    }

    /// Starts an [`alltoallv`](Self::alltoallv).
    #[doc(alias = "MPI_Ialltoallv")]
    pub fn ialltoallv<'a, T: Pod, S: Memory<T>, R: MemoryMut<T>>(
        &self,
        send: S,
        send_blocks: impl Into<Blocks<'a>>,
        recv: R,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<Request<(S, R)>, Failed<(S, R)>> {
        let sides = self.varying(send_blocks, recv_blocks);
        self.both.nonblocking("InterComm::ialltoallv", (exchange::<T>(&sides), None), Holding::both(send, recv))
    }

    /// Plans an [`alltoallv`](Self::alltoallv).
    #[doc(alias = "MPI_Alltoallv_init")]
    pub fn alltoallv_plan<'a, T: Pod>(
        &self,
        send_blocks: impl Into<Blocks<'a>>,
        recv_blocks: impl Into<Blocks<'a>>,
    ) -> Result<Plan<T>> {
        self.both.planned("InterComm::alltoallv_plan", (exchange::<T>(&self.varying(send_blocks, recv_blocks)), None))
    }
}

//! The call that stands for a collective at a size: equal blocks of bytes, sums of `f32`, root 0, and a ring.

use selvedge_coll::call::{BlockLayout, Call, Neighbors, ReductionTraits, Shares};
use selvedge_coll::select::Collective;

pub const ELEMENT_BYTES: usize = size_of::<f32>();

pub struct Typical {
    pub collective: Collective,
    pub size: usize,
    pub in_place: bool,
    pub reproducible: bool,
    /// Whether an alltoallv states its largest block.
    pub bounded: bool,
}

impl Typical {
    /// Gives `visit` the call of each of `ranks` ranks.
    pub fn with_calls<R>(&self, ranks: usize, visit: impl FnOnce(&[Call]) -> R) -> R {
        let counts = vec![self.size; ranks.max(2)];
        let ring = Vec::from_iter((0..ranks).map(|rank| [(rank + ranks - 1) % ranks, (rank + 1) % ranks]));
        let listed = if self.collective == Collective::NeighborAlltoallv { 2 } else { ranks };
        visit(&Vec::from_iter((0..ranks).map(|rank| self.call(rank, &counts[..listed], &ring[rank]))))
    }

    fn call<'a>(&self, rank: usize, counts: &'a [usize], ring: &'a [usize]) -> Call<'a> {
        let (bytes, block_bytes, count, root) = (self.size, self.size, self.size / ELEMENT_BYTES, 0);
        let blocks = BlockLayout { element_bytes: 1, counts, displacements: None, shapes: None };
        let (in_place, on_root) = (self.in_place, (rank == root).then_some(blocks));
        let root_in_place = in_place && rank == root;
        let reduction = ReductionTraits {
            element_bytes: ELEMENT_BYTES,
            partial_bytes: ELEMENT_BYTES,
            ordered: self.reproducible,
            fused: true,
            average: false,
        };
        match self.collective {
            Collective::Barrier => Call::Barrier,
            Collective::Alltoall => Call::Alltoall { block_bytes, in_place },
            Collective::Alltoallv if !in_place => {
                Call::Alltoallv { send: blocks, recv: blocks, largest_block_bytes: self.bounded.then_some(bytes) }
            }
            Collective::Alltoallv | Collective::AlltoallvInPlace => Call::AlltoallvInPlace { blocks },
            Collective::ReduceScatter => Call::ReduceScatter { shares: Shares::Equal(count), reduction, in_place },
            Collective::Allreduce => Call::Allreduce { count, reduction, in_place },
            Collective::Reduce => Call::Reduce { count, root, reduction, in_place: root_in_place },
            Collective::Scan => Call::Scan { count, reduction, inclusive: true, in_place },
            Collective::Broadcast => Call::Broadcast { bytes, root },
            Collective::Gather => Call::Gather { block_bytes, root, in_place: root_in_place },
            Collective::Gatherv => Call::Gatherv { bytes, recv: on_root, root, in_place: root_in_place },
            Collective::Scatter => Call::Scatter { block_bytes, root, in_place: root_in_place },
            Collective::Scatterv => Call::Scatterv { bytes, send: on_root, root, in_place: root_in_place },
            Collective::Allgather => Call::Allgather { block_bytes, in_place },
            Collective::NeighborAlltoallv => {
                let neighbors = Neighbors { sources: ring, destinations: ring, grid: true };
                Call::NeighborAlltoallv { neighbors, send: blocks, recv: blocks, in_place: false }
            }
            Collective::Allgatherv => Call::Allgatherv { recv: blocks, in_place },
        }
    }
}

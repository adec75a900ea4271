//! The call that stands for a collective at a size: equal blocks of bytes, sums of `f32`, and root 0.

use selvedge_coll::call::{BlockLayout, Call, ReductionTraits, Shares};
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
    /// The call on `rank`. `counts` has the size for each rank.
    pub fn call<'a>(&self, rank: usize, counts: &'a [usize]) -> Call<'a> {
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
            Collective::Allgatherv => Call::Allgatherv { recv: blocks, in_place },
        }
    }
}

//! The collectives by name.

use std::fmt;

use super::{Call, ReductionTraits};

/// A kind of [`Call`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "`Call` explains them")]
pub enum Collective {
    Barrier,
    Alltoall,
    Alltoallv,
    AlltoallvInPlace,
    ReduceScatter,
    Allreduce,
    Reduce,
    Scan,
    Broadcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    NeighborAlltoallv,
}

impl Collective {
    /// Each with its name, in the order declared.
    pub const ALL: [(Self, &str); 16] = [
        (Self::Barrier, "barrier"),
        (Self::Alltoall, "alltoall"),
        (Self::Alltoallv, "alltoallv"),
        (Self::AlltoallvInPlace, "alltoallv_inplace"),
        (Self::ReduceScatter, "reduce_scatter"),
        (Self::Allreduce, "allreduce"),
        (Self::Reduce, "reduce"),
        (Self::Scan, "scan"),
        (Self::Broadcast, "broadcast"),
        (Self::Gather, "gather"),
        (Self::Gatherv, "gatherv"),
        (Self::Scatter, "scatter"),
        (Self::Scatterv, "scatterv"),
        (Self::Allgather, "allgather"),
        (Self::Allgatherv, "allgatherv"),
        (Self::NeighborAlltoallv, "neighbor_alltoallv"),
    ];

    /// Its name in settings and messages.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Call<'_> {
    /// Which collective this is.
    pub fn collective(&self) -> Collective {
        match self {
            Self::Barrier => Collective::Barrier,
            Self::Alltoall { .. } => Collective::Alltoall,
            Self::Alltoallv { .. } => Collective::Alltoallv,
            Self::AlltoallvInPlace { .. } => Collective::AlltoallvInPlace,
            Self::ReduceScatter { .. } => Collective::ReduceScatter,
            Self::Allreduce { .. } => Collective::Allreduce,
            Self::Reduce { .. } => Collective::Reduce,
            Self::Scan { .. } => Collective::Scan,
            Self::Broadcast { .. } => Collective::Broadcast,
            Self::Gather { .. } => Collective::Gather,
            Self::Gatherv { .. } => Collective::Gatherv,
            Self::Scatter { .. } => Collective::Scatter,
            Self::Scatterv { .. } => Collective::Scatterv,
            Self::Allgather { .. } => Collective::Allgather,
            Self::Allgatherv { .. } => Collective::Allgatherv,
            Self::NeighborAlltoallv { .. } => Collective::NeighborAlltoallv,
        }
    }

    /// Its reduction, if it has one.
    pub fn reduction(&self) -> Option<ReductionTraits> {
        match *self {
            Self::ReduceScatter { reduction, .. }
            | Self::Allreduce { reduction, .. }
            | Self::Reduce { reduction, .. }
            | Self::Scan { reduction, .. } => Some(reduction),
            _ => None,
        }
    }

    /// Its root, if it has one.
    pub fn root(&self) -> Option<usize> {
        match *self {
            Self::Reduce { root, .. }
            | Self::Broadcast { root, .. }
            | Self::Gather { root, .. }
            | Self::Gatherv { root, .. }
            | Self::Scatter { root, .. }
            | Self::Scatterv { root, .. } => Some(root),
            _ => None,
        }
    }
}

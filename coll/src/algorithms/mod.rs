//! The algorithms: pure functions from a rank, a layout and a call's arguments to steps.
#![forbid(unsafe_code)]

pub(crate) mod allgather;
pub(crate) mod allreduce;
pub(crate) mod alltoall;
pub(crate) mod alltoallv;
pub(crate) mod alltoallv_inplace;
pub(crate) mod barrier;
pub(crate) mod broadcast;
pub(crate) mod exchange;
pub(crate) mod neighbors;
pub(crate) mod reduce;
pub(crate) mod reduce_scatter;
pub(crate) mod rooted;
pub(crate) mod scan;
mod vector;

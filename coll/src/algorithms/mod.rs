//! The algorithms: pure functions from a rank, a layout and a call's arguments to steps.
#![forbid(unsafe_code)]

pub(crate) mod alltoall;
pub(crate) mod alltoallv;
pub(crate) mod alltoallv_inplace;
pub(crate) mod barrier;
pub(crate) mod exchange;

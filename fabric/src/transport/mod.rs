//! The two ways to another rank: shared memory, and a network through libfabric.

pub(crate) mod net;
pub mod ofi;
pub(crate) mod shm;

//! The collectives' typed face. Each says what its call is, and [`styles`] runs that in any of the three ways.
#![allow(clippy::type_complexity, reason = "a signature that names both buffers says more than an alias would")]

mod allgather;
mod allreduce;
mod alltoall;
mod barrier;
mod blocks;
mod broadcast;
mod gather;
mod inter;
mod neighbors;
mod plan;
mod reduce;
mod reduce_scatter;
mod routes;
mod scan;
mod scatter;
mod shuffle;
mod styles;
mod values;

pub use blocks::{Blocks, Subarrays};
pub use inter::InterComm;
pub use neighbors::Neighborhood;
pub use plan::{BarrierPlan, InPlacePlan, Plan};
pub use routes::Routes;
pub use shuffle::{ShufflePlan, Shuffling};

//! The collectives' typed face. Each says what its call is, and [`styles`] runs that in any of the three ways.

mod allgather;
mod alltoall;
mod blocks;
mod broadcast;
mod gather;
mod plan;
mod reduce;
mod reduce_scatter_block;
mod reductions;
mod scan;
mod scatter;
mod styles;

pub use blocks::Blocks;
pub use plan::{BarrierPlan, InPlacePlan, Plan};

//! The collectives' typed face. Each says what its call is, and [`styles`] runs that in any of the three ways.

mod alltoall;
mod blocks;
mod broadcast;
mod plan;
mod reductions;
mod styles;

pub use blocks::Blocks;
pub use plan::{BarrierPlan, InPlacePlan, Plan};

//! The schedules, algorithms, reduction kernels and executor of selvedge.

mod algorithms;
pub mod call;
pub mod check;
pub mod exec;
pub mod plan;
pub mod reduction;
pub mod schedule;
pub mod sequence;

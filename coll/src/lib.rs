//! The schedules, algorithms, reduction kernels and executor of selvedge.

mod algorithm;
mod algorithms;
pub mod call;
#[cfg(feature = "check")]
pub mod check;
mod cost;
pub mod exec;
pub mod multiphase;
pub mod reduction;
pub mod schedule;
pub mod select;

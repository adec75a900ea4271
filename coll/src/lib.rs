//! The schedules, algorithms, reduction kernels and executor of selvedge.

mod algorithms;
pub mod call;
pub mod check;
pub mod exec;
pub mod multiphase;
pub mod reduction;
pub mod schedule;
pub mod select;

//! The schedules, algorithms, reduction kernels and executor of selvedge.

pub mod call;
pub mod reduction;
pub mod schedule;

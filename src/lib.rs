//! Tagged messages and fast collectives for cluster jobs.

mod options;
pub mod testing;

pub use options::{OptionError, Options, Shm};
pub use selvedge_topo::{Bind, Map};

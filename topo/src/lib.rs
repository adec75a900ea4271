//! The machine, rank placement, NIC choice and job layout of selvedge.
//!
//! A launcher calls [`Machine::discover`], [`Machine::place`] and [`Placement::binding`]. A rank that joins a job
//! calls [`settle`].

mod binding;
mod cpuset;
mod error;
mod hwloc;
mod layout;
mod machine;
mod nic;
mod placement;
mod policy;
mod settle;
mod shares;
mod sysfs;

pub use binding::Binding;
pub use cpuset::{CpuSet, ranges};
pub use error::Error;
pub use layout::{Layout, Location};
pub use machine::{Core, Machine, NumaNode};
pub use nic::{Link, Nic};
pub use placement::Placement;
pub use policy::{Bind, Map, Policy};
pub use settle::{Settled, settle};

//! The machine, rank placement, NIC choice and job layout of selvedge.
//!
//! A launcher calls [`Machine::discover`], [`Machine::place`] and [`Placement::binding`]. A rank that joins a job
//! calls [`place_self`].

mod binding;
mod cpuset;
mod error;
mod float_traps;
mod hierarchy;
mod hwloc;
mod layout;
mod machine;
mod nic;
mod own_placement;
mod placement;
mod policy;
mod reorder;
mod resource;
mod shares;
mod sysfs;

pub use binding::Binding;
pub use cpuset::{CpuSet, ranges};
pub use error::Error;
pub use float_traps::without_float_traps;
pub use hierarchy::{Hierarchy, Lineage, Tier};
pub use layout::{Domain, Layout, Location};
pub use machine::{Core, Machine, NumaNode};
pub use nic::{LinkLayer, Nic};
pub use own_placement::{OwnPlacement, place_self};
pub use placement::Placement;
pub use policy::{Bind, Map, Policy};
pub use resource::{Resource, own_resource};
pub use sysfs::{RdmaPort, rdma_ports};

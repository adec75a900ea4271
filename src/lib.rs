//! Tagged messages and fast collectives for cluster jobs.
//!
//! ```
//! use selvedge::Sum;
//!
//! let job = selvedge::init()?; // under `selvedge run`, srun or mpirun, or alone
//! let world = job.world();
//! let send = vec![world.rank() as f32; world.size()];
//! let mut recv = vec![0.0; world.size()];
//! world.alltoall(&send, &mut recv)?;
//! world.allreduce_in_place(&mut recv, Sum)?;
//! job.finish()?;
//! # Ok::<(), selvedge::Error>(())
//! ```
//!
//! Most calls come in three styles:
//!
//! | Style | Example | Memory |
//! |---|---|---|
//! | blocking | [`Comm::alltoall`] | borrows slices until it returns |
//! | nonblocking | [`Comm::ialltoall`] | takes a [`Buf`], a `Vec` or a slice lent by a [`scope`], and gives it back |
//! | persistent | [`Comm::alltoall_plan`] | the same at each start, which allocates nothing |
//!
//! Memory in flight is therefore always owned by a request or borrowed by a call that has not returned. No drop,
//! `mem::forget`, panic or error lets the network touch freed memory.
//!
//! Messages and collectives are methods of [`Comm`]. [`Options`] configures a job, and [`testing`] runs a test on
//! several ranks. The manual is in the package's `docs` folder.
//!
//! Search these pages for an MPI name, such as `MPI_Bcast`, to find its counterpart. The errors that all messages and
//! all collectives share are [listed on `Comm`](Comm#errors).

mod buf;
mod collectives;
mod comm;
mod error;
mod foreign;
mod grid;
mod halo;
mod irregular;
mod job;
mod join;
mod memory;
mod messages;
mod options;
#[doc(hidden)]
pub mod raw;
mod request;
mod scope;
#[cfg(feature = "serde")]
mod serialized;
#[cfg(feature = "sim")]
#[doc(hidden)]
pub mod sim;
mod splitting;
mod summary;
pub mod testing;
#[doc(hidden)]
pub mod tuning;
mod variables;
mod waiting;

pub use buf::Buf;
pub use bytemuck;
pub use collectives::{
    BarrierPlan, Blocks, InPlacePlan, InterComm, Neighborhood, Plan, Routes, ShufflePlan, Shuffling, Subarrays,
};
pub use comm::Comm;
pub use error::{Error, ErrorKind, Failed, Result};
pub use foreign::Foreign;
pub use grid::Grid;
pub use half::{bf16, f16};
pub use halo::{Halo, Interior};
pub use irregular::Shuffler;
pub use job::{Counters, Job};
pub use join::{init, init_with, init_with_allgather};
pub use memory::sealed::Held;
pub use memory::{Memory, MemoryMut};
pub use messages::{Inbox, MAX_TAG, Persistent, Receive, Source, Status, Tag, start_all};
pub use num_complex::Complex;
pub use options::{OptionError, Options, Shm};
#[doc(hidden)]
pub use options::{parse_size, parse_time};
pub use request::Request;
pub use scope::{Lent, LentMut, Scope, scope};
pub use selvedge_coll::reduction::Indexed;
pub use selvedge_coll::reduction::typed::{
    Average, BitAnd, BitOr, BitXor, Custom, Max, Min, Op, Product, Reproducible, Sum,
};
pub use selvedge_derive::{Pod, Zeroable};
pub use selvedge_topo::{Bind, Domain, Map};
#[doc(hidden)]
pub use variables::unknown_variables;
pub use waiting::{Pending, test_all, test_any, test_some, wait_all, wait_any, wait_some};

/// A glob, so that the derives above hide bytemuck's of the same names, and leave its traits.
pub use element_traits::*;
mod element_traits {
    pub use bytemuck::{Pod, Zeroable};
}

/// Runs the manual's programs as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/getting-started.md")]
    struct GettingStarted;
    #[doc = include_str!("../docs/from-mpi.md")]
    struct FromMpi;
    #[doc = include_str!("../docs/messages.md")]
    struct Messages;
    #[doc = include_str!("../docs/reductions.md")]
    struct Reductions;
}

//! The endpoint that libfabric provides, and the choice of provider, device and interface behind it.

mod addresses;
mod choose;
mod contexts;
mod endpoint;
mod environment;
mod fault;
pub mod interfaces;
mod objects;
mod offer;
mod provider;
mod regions;
mod strict;
mod survey;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use choose::open;
pub use environment::{job_environment, prepare_environment};
pub use fault::{MEMLOCK_REMEDY, memlock_limit_bytes};
pub use selvedge_libfabric_sys::LoadError;
pub use survey::{Available, DeviceLimits, Survey, device_limits, survey};

use crate::Rank;

/// Where a provider that uses IP sockets listens. Other providers ignore it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Listen {
    /// On 127.0.0.1 only: all ranks share this host.
    #[default]
    Loopback,
    /// On this address of this host.
    Address(IpAddr),
    /// Wherever the provider likes.
    ProviderDefault,
    /// That is not known yet, and [`OpenError::NeedsAddress`] says if it matters.
    Undecided,
}

/// What a rank wants of its endpoint.
#[derive(Clone, Default)]
pub struct OpenOptions {
    /// The library file; with none, the system's.
    pub library: Option<PathBuf>,
    /// A provider, or several with commas between to try in turn; with none, the fastest that works.
    pub provider: Option<String>,
    /// Fail rather than use a provider that runs on sockets or shared memory.
    pub require_rdma: bool,
    /// Where to listen.
    pub listen: Listen,
    /// The RDMA device nearest this rank, such as `mlx5_1`.
    pub device: Option<String>,
    /// For each RDMA port of this node, its device and whether it is active.
    pub ports: Vec<(String, bool)>,
    /// The job's public name, in hex. The shm provider's file is `selvedge-<job_id>-<rank>`.
    pub job_id: String,
    /// The job's secret, given to providers that keep jobs apart by a key.
    pub job_key: u128,
    /// This rank.
    pub rank: Rank,
    /// How many ranks the job has.
    pub size: u32,
    /// Whether to use remote access where the provider has it; with `None`, where it is known to pay.
    pub remote_access: Option<bool>,
    /// How long a peer may be stopped before the job gives up on it, if there is a limit.
    pub silence: Option<Duration>,
    /// Demand all that the most exacting provider does, and shrink the limits. For tests.
    pub strict: bool,
}

/// What [`open`] chose, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// The provider as libfabric names it, such as `verbs;ofi_rxm`. Ranks can talk only if theirs are equal.
    pub provider: String,
    /// The device or interface.
    pub domain: String,
    /// libfabric's release, such as `1.17`.
    pub library_version: String,
    /// Whether long messages go by remote reads and writes.
    #[serde(default)]
    pub remote_access: bool,
    /// Whether the provider drives RDMA hardware.
    pub rdma: bool,
    /// Why the better providers were passed over and this one taken, a clause each.
    pub reasons: Vec<String>,
    /// What the user should be told once: a fallback on a node with RDMA hardware.
    pub warning: Option<String>,
}

/// Why no endpoint could be opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    /// There is no library to call.
    #[error(transparent)]
    Library(#[from] LoadError),
    /// The library has no provider that meets the request; the text says why, and what to do.
    #[error("{0}")]
    Provider(String),
    /// The best provider that is left uses IP sockets, and [`Listen::Undecided`] was given.
    #[error("no address to listen on has been chosen")]
    NeedsAddress,
}

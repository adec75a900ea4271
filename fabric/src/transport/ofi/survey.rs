//! Lists what libfabric offers on this node, opening nothing.

use std::collections::BTreeMap;
use std::path::Path;

use selvedge_libfabric_sys::{FI_MR_LOCAL, Library, LoadError};
use serde::{Deserialize, Serialize};

use super::endpoint::limits_of;
use super::offer::all_offers;
use crate::endpoint::Limits;

/// A library and its providers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    /// The library's file.
    pub path: String,
    /// Its release, such as `1.17`.
    pub version: String,
    /// The providers that can carry a job here, by name.
    pub available: BTreeMap<String, Available>,
}

/// A provider that can carry a job. The limits are those of its first domain; see [`Limits`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Available {
    /// Its devices or interfaces, each with its link's MTU if the provider tells.
    pub domains: BTreeMap<String, Option<usize>>,
    pub inject_bytes: usize,
    pub packet_bytes: usize,
    pub message_bytes: usize,
    pub tag_bits: u32,
    /// Whether selvedge has to register, and so pin, the memory that it transfers.
    pub registers_memory: bool,
}

/// What an RDMA device has room for, among all the processes that use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct DeviceLimits {
    pub queue_pairs: u32,
    /// In one completion queue.
    pub completion_entries: u32,
    pub registrations: u32,
    /// That of its first port.
    pub mtu_bytes: u32,
}

/// Opens the device to ask it. `None` if libibverbs cannot.
pub fn device_limits(device: &str) -> Option<DeviceLimits> {
    let queried = selvedge_libfabric_sys::verbs::query_device(device)?;
    Some(DeviceLimits {
        queue_pairs: queried.max_qp.try_into().ok()?,
        completion_entries: queried.max_cqe.try_into().ok()?,
        registrations: queried.max_mr.try_into().ok()?,
        mtu_bytes: 128 << queried.active_mtu.clamp(1, 8),
    })
}

/// Loads `library`, or the system's, and asks every provider what it has.
pub fn survey(library: Option<&Path>) -> Result<Survey, LoadError> {
    let library = Library::load(library)?;
    let mut available = BTreeMap::new();
    for offer in all_offers(library) {
        let Limits { inject_bytes, packet_bytes, message_bytes, tag_bits, .. } = limits_of(&offer);
        let registers_memory = offer.domain().mr_mode & FI_MR_LOCAL != 0;
        let first = Available {
            domains: BTreeMap::new(),
            inject_bytes,
            packet_bytes,
            message_bytes,
            tag_bits,
            registers_memory,
        };
        available.entry(offer.provider().0).or_insert(first).domains.insert(offer.domain_name(), offer.link_mtu());
    }
    let path = library.path.display().to_string();
    Ok(Survey { path, version: library.version.to_string(), available })
}

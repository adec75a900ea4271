//! The running machine's RDMA devices, read from the kernel.
//!
//! This is cheaper than hwloc's scan of every PCI and block device, gives each port's link layer, and finds devices
//! with no PCI parent, such as Soft-RoCE's.

use std::fs;
use std::path::{Path, PathBuf};

use crate::nic::Port;
use crate::{CpuSet, Nic};

/// The devices under `class`, which is laid out as `/sys/class/infiniband`, on a machine with `all_cpus`.
pub(crate) fn nics(class: &Path, all_cpus: &CpuSet) -> Vec<Nic> {
    let nic = |device: PathBuf| {
        let ports: Vec<Port> = entries(&device.join("ports")).iter().map(|path| port(path)).collect();
        let cpus = line(&device.join("device/local_cpulist")).and_then(|list| CpuSet::parse(&list));
        Some(Nic::new(device.file_name()?.to_str()?.to_owned(), &ports, cpus.unwrap_or_else(|| all_cpus.clone())))
    };
    entries(class).into_iter().filter_map(nic).collect()
}

fn port(path: &Path) -> Port {
    Port {
        // The file holds, for example, "4: ACTIVE".
        state: line(&path.join("state")).and_then(|state| state.split(':').next()?.parse().ok()),
        // EFA and usNIC report "Unknown".
        ethernet: line(&path.join("link_layer")).is_some_and(|layer| layer != "InfiniBand"),
        first_gid: line(&path.join("gids/0")),
    }
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn line(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

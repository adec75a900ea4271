//! The running machine's RDMA devices, read from the kernel.
//!
//! This is cheaper than hwloc's scan of every PCI and block device, gives each port's link layer, and finds devices
//! with no PCI parent, such as Soft-RoCE's.

use std::collections::HashMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::nic::NicPort;
use crate::{CpuSet, Nic};

pub(crate) const CLASSES: &str = "/sys/class";

/// One port of an InfiniBand, RoCE, iWARP or Omni-Path device. What the kernel does not say is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RdmaPort {
    /// The device, such as `mlx5_0`.
    pub device: String,
    /// The port's number, from 1.
    pub number: u32,
    /// `ACTIVE`, `DOWN`, `INIT` and so on.
    pub state: Option<String>,
    /// Such as `100 Gb/sec (4X EDR)`.
    pub rate: Option<String>,
    /// `InfiniBand` or `Ethernet`. EFA and usNIC report `Unknown`.
    pub link_layer: Option<String>,
    /// The IP interface on this port, through which verbs connections are made.
    pub interface: Option<String>,
    /// The MTU of that interface. Only a provider tells the port's own.
    pub interface_mtu: Option<u32>,
}

impl RdmaPort {
    /// Whether it can carry traffic. A port with no recorded state is taken to.
    pub fn is_usable(&self) -> bool {
        self.state.as_deref().is_none_or(|state| state.starts_with("ACTIVE"))
    }
}

/// Every RDMA port of this machine, by device and number.
pub fn rdma_ports() -> Vec<RdmaPort> {
    let (classes, subnets) = (Path::new(CLASSES), ip_subnets());
    let devices = entries(&classes.join("infiniband"));
    devices.iter().flat_map(|device| ports(classes, device, &subnets)).map(|(port, _)| port).collect()
}

/// The first IPv4 subnet of each interface.
pub(crate) type IpSubnets = HashMap<String, Ipv4Addr>;

pub(crate) fn ip_subnets() -> IpSubnets {
    let mut subnets = IpSubnets::new();
    for found in nix::ifaddrs::getifaddrs().into_iter().flatten() {
        if let [Some(address), Some(mask)] = [found.address, found.netmask].map(|ip| Some(ip?.as_sockaddr_in()?.ip())) {
            subnets.entry(found.interface_name).or_insert(address & mask);
        }
    }
    subnets
}

/// The devices under `classes`, which is laid out as [`CLASSES`], on a machine with `all_cpus`.
pub(crate) fn nics(classes: &Path, all_cpus: &CpuSet, ip_subnets: &IpSubnets) -> Vec<Nic> {
    let summary = |(port, first_gid): (RdmaPort, _)| NicPort {
        down: !port.is_usable(),
        ethernet: port.link_layer.is_some_and(|layer| layer != "InfiniBand"),
        ip_subnet: port.interface.and_then(|interface| ip_subnets.get(&interface).copied()),
        first_gid,
    };
    let nic = |device: PathBuf| {
        let ports: Vec<NicPort> = ports(classes, &device, ip_subnets).into_iter().map(summary).collect();
        let cpus = line(&device.join("device/local_cpulist")).and_then(|list| CpuSet::parse(&list));
        Some(Nic::new(name(&device)?, &ports, cpus.unwrap_or_else(|| all_cpus.clone())))
    };
    entries(&classes.join("infiniband")).into_iter().filter_map(nic).collect()
}

/// The ports of `device`, each with its first GID. Of a port's interfaces, one with an address is preferred.
fn ports(classes: &Path, device: &Path, ip_subnets: &IpSubnets) -> Vec<(RdmaPort, Option<String>)> {
    let port = |path: PathBuf| {
        let number: u32 = name(&path)?.parse().ok()?;
        // RoCE names its interface. IPoIB's hang from the same PCI device, and count their ports from 0.
        let is_ours = |at: &PathBuf| line(&at.join("dev_port")).is_none_or(|n| n.parse().ok() == number.checked_sub(1));
        let beside = entries(&device.join("device/net")).into_iter().filter(is_ours).filter_map(|at| name(&at));
        let interfaces = line(&path.join("gid_attrs/ndevs/0")).into_iter().chain(beside);
        let interface = interfaces.min_by_key(|interface| !ip_subnets.contains_key(interface));
        let port = RdmaPort {
            device: name(device)?,
            number,
            // The file reads "4: ACTIVE".
            state: line(&path.join("state")).and_then(|state| state.rsplit(' ').next().map(String::from)),
            rate: line(&path.join("rate")),
            link_layer: line(&path.join("link_layer")),
            interface_mtu: interface
                .as_ref()
                .and_then(|name| line(&classes.join(format!("net/{name}/mtu")))?.parse().ok()),
            interface,
        };
        Some((port, line(&path.join("gids/0"))))
    };
    entries(&device.join("ports")).into_iter().filter_map(port).collect()
}

fn name(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_str()?.to_owned())
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn line(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LinkLayer, Machine};

    /// A directory whose class of RDMA devices holds `files`.
    fn classes_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let classes = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = classes.path().join("infiniband").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        classes
    }

    #[test]
    fn a_port_is_read_with_its_interface() {
        let classes = classes_with(&[
            ("mlx4_0/ports/1/state", "1: DOWN"),
            ("mlx4_0/ports/2/state", "4: ACTIVE"),
            ("mlx4_0/ports/2/rate", "56 Gb/sec (4X FDR)"),
            ("mlx4_0/device/net/ib1/dev_port", "1"),
            ("../net/ib1/mtu", "2044"),
        ]);
        let ports = ports(classes.path(), &classes.path().join("infiniband/mlx4_0"), &IpSubnets::new());
        let seen: Vec<_> =
            ports.iter().map(|(port, _)| (port.number, port.is_usable(), port.interface.as_deref())).collect();
        assert_eq!(seen, [(1, false, None), (2, true, Some("ib1"))]);
        assert_eq!((ports[1].0.rate.as_deref(), ports[1].0.interface_mtu), (Some("56 Gb/sec (4X FDR)"), Some(2044)));
    }

    /// A machine of two packages, with CPUs 0-3 and 4-7, whose device class holds `files`.
    fn machine_with(files: &[(&str, &str)]) -> Machine {
        let class = classes_with(files);
        let machine = Machine::synthetic("package:2 numa:1 core:4 pu:1").unwrap();
        let subnets = [("low", 1), ("low2", 1), ("high", 2)].map(|(name, net)| (name.into(), [10, 0, net, 0].into()));
        Machine { nics: nics(class.path(), &machine.cpus(), &subnets.into()), ..machine }
    }

    fn nics_of_ranks_bound_to(machine: &Machine, cpus: &[&str]) -> Vec<String> {
        let placements = machine.describe(cpus.iter().map(|list| CpuSet::parse(list).unwrap()).collect());
        placements.into_iter().map(|placement| placement.nic.unwrap().name).collect()
    }

    #[test]
    fn ranks_spread_over_devices_with_no_pci_parent() {
        let machine = machine_with(&[
            ("rxe1/ports/1/state", "4: ACTIVE"),
            ("rxe1/ports/1/link_layer", "Ethernet"),
            ("rxe1/ports/1/gids/0", "0000:0000:0000:0000:0000:ffff:c000:0201"),
            ("rxe0/ports/1/state", "4: ACTIVE"),
            ("rxe0/ports/1/link_layer", "Ethernet"),
            ("rxe0/ports/1/gids/0", "fe80:0000:0000:0000:0200:0000:0000:0001"),
        ]);
        assert_eq!(nics_of_ranks_bound_to(&machine, &["0", "1", "4", "5"]), ["rxe0", "rxe1", "rxe0", "rxe1"]);
    }

    #[test]
    fn ranks_keep_to_one_ip_subnet_and_the_other_rails_are_named() {
        let roce = ["a/ports/1/gid_attrs/ndevs/0", "b/ports/1/gid_attrs/ndevs/0", "c/ports/1/gid_attrs/ndevs/0"];
        for (interfaces, chosen, idle) in [
            (["high", "low", "low2"], ["b", "c"], Some("no rank uses a, on another IP subnet than b")),
            (["high", "low", "bare"], ["b", "b"], Some("no rank uses a, on another IP subnet than b")),
            (["bare", "bare", "high"], ["c", "c"], None),
        ] {
            let machine = machine_with(&roce.into_iter().zip(interfaces).collect::<Vec<_>>());
            assert_eq!(nics_of_ranks_bound_to(&machine, &["0", "4"]), chosen);
            assert_eq!(machine.idle_rails().as_deref().and_then(|notice| notice.split(", since").next()), idle);
        }
        let ipoib = [("a/device/net/high/mtu", ""), ("b/device/net/low/mtu", "")];
        let machine = machine_with(&[&ipoib[..], &[("a/ports/1/lid", ""), ("b/ports/1/lid", "")]].concat());
        assert_eq!(nics_of_ranks_bound_to(&machine, &["0", "4"]), ["b", "b"]);
        // The live port is on b's subnet, though the card's other one is not.
        let two_ports = [
            ("a/device/net/high/dev_port", "0"),
            ("a/device/net/low2/dev_port", "1"),
            ("a/ports/1/state", "1: DOWN"),
            ("a/ports/2/state", "4: ACTIVE"),
            ("b/device/net/low/dev_port", "0"),
            ("b/ports/1/state", "4: ACTIVE"),
        ];
        assert_eq!(nics_of_ranks_bound_to(&machine_with(&two_ports), &["0", "4"]), ["a", "b"]);
    }

    #[test]
    fn a_device_is_described_by_its_live_port() {
        let machine = machine_with(&[
            ("mlx4_0/device/local_cpulist", "4-5,7"),
            ("mlx4_0/ports/1/state", "1: DOWN"),
            ("mlx4_0/ports/1/link_layer", "Ethernet"),
            ("mlx4_0/ports/2/state", "4: ACTIVE"),
            ("mlx4_0/ports/2/link_layer", "InfiniBand"),
            ("mlx4_0/ports/2/gids/0", "fec0:0000:0000:0002:0200:0000:0000:0001"),
            ("mlx5_0/ports/1/state", "2: INIT"),
        ]);
        let [two_ports, unmanaged] = machine.nics() else { panic!("{:?}", machine.nics()) };
        assert_eq!((two_ports.link, two_ports.subnet), (LinkLayer::InfiniBand, Some(0xfec0_0000_0000_0002)));
        assert_eq!(two_ports.cpus.to_string(), "4-5,7");
        assert_eq!((two_ports.live, unmanaged.live), (true, false));
    }

    #[test]
    fn ranks_that_a_launcher_bound_even_out_the_devices_near_them() {
        let machine = machine_with(&[("a/device/local_cpulist", "0-3"), ("b/device/local_cpulist", "4-7")]);
        assert_eq!(nics_of_ranks_bound_to(&machine, &["0-7", "0", "0-7", "1"]), ["b", "a", "b", "a"]);
    }
}

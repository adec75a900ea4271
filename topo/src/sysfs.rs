//! The running machine's RDMA devices, read from the kernel.
//!
//! This is cheaper than hwloc's scan of every PCI and block device, gives each port's link layer, and finds devices
//! with no PCI parent, such as Soft-RoCE's.

use std::collections::HashMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use crate::nic::NicPort;
use crate::{CpuSet, Nic};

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

/// The devices under `class`, which is laid out as `/sys/class/infiniband`, on a machine with `all_cpus`.
pub(crate) fn nics(class: &Path, all_cpus: &CpuSet, ip_subnets: &IpSubnets) -> Vec<Nic> {
    let nic = |device: PathBuf| {
        let ports: Vec<NicPort> =
            entries(&device.join("ports")).iter().map(|at| port(&device, at, ip_subnets)).collect();
        let cpus = line(&device.join("device/local_cpulist")).and_then(|list| CpuSet::parse(&list));
        Some(Nic::new(device.file_name()?.to_str()?.to_owned(), &ports, cpus.unwrap_or_else(|| all_cpus.clone())))
    };
    entries(class).into_iter().filter_map(nic).collect()
}

fn port(device: &Path, path: &Path, ip_subnets: &IpSubnets) -> NicPort {
    // RoCE names its interface. IPoIB's hang from the same PCI device, and count their ports from 0.
    let number = path.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok()?.checked_sub(1));
    let is_ours =
        |interface: &PathBuf| line(&interface.join("dev_port")).is_none_or(|port| port.parse().ok() == number);
    let beside = entries(&device.join("device/net")).into_iter().filter(is_ours);
    let beside = beside.filter_map(|interface| Some(interface.file_name()?.to_str()?.to_owned()));
    let mut interfaces = line(&path.join("gid_attrs/ndevs/0")).into_iter().chain(beside);
    NicPort {
        ip_subnet: interfaces.find_map(|interface| ip_subnets.get(&interface).copied()),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LinkLayer, Machine};

    /// A machine of two packages, with CPUs 0-3 and 4-7, whose device class holds `files`.
    fn machine_with(files: &[(&str, &str)]) -> Machine {
        let class = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = class.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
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

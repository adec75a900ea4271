//! Fabric devices, and the choice of one for each rank.

use std::cmp::Reverse;
use std::fmt;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::machine::group_by;
use crate::{Core, CpuSet, Machine};

/// Says whether devices on different IP subnets reach each other.
const RAILS_VARIABLE: &str = "SELVEDGE_RAILS";

/// What the site has said of its rails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rails {
    Unknown,
    Routed,
    Separate,
}

impl Rails {
    pub(crate) fn from_env() -> Self {
        match std::env::var(RAILS_VARIABLE).unwrap_or_default().trim().to_lowercase().as_str() {
            "routed" => Self::Routed,
            "separate" => Self::Separate,
            // Wherever another word would have mattered, the notice of idle rails lists these two.
            _ => Self::Unknown,
        }
    }
}

/// The kind of network that a device is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LinkLayer {
    /// InfiniBand.
    InfiniBand,
    /// Omni-Path.
    OmniPath,
    /// RoCE, iWARP and other RDMA over Ethernet.
    Ethernet,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::OmniPath => "Omni-Path",
            Self::Ethernet => "Ethernet",
        })
    }
}

/// An RDMA device. Live devices with an equal [`network`](Self::network) are taken to reach each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Nic {
    /// The kernel's name for it, such as `mlx5_0`.
    pub name: String,
    /// Its kind of network.
    pub link: LinkLayer,
    /// Its subnet prefix. Ethernet devices have none.
    pub subnet: Option<u64>,
    /// The IPv4 subnet of its interface, through which verbs connects, if that is known and matters.
    pub ip_subnet: Option<Ipv4Addr>,
    /// Whether a port is active, or none has a recorded state.
    pub live: bool,
    /// The CPUs that it is attached beside: all of them, if nothing says.
    pub cpus: CpuSet,
}

/// What hwloc or the kernel records about one port.
#[derive(Clone, Debug, Default)]
pub(crate) struct NicPort {
    pub(crate) down: bool,
    pub(crate) ethernet: bool,
    pub(crate) first_gid: Option<String>,
    pub(crate) ip_subnet: Option<Ipv4Addr>,
}

impl Nic {
    /// The device as its best port shows it.
    pub(crate) fn new(name: String, ports: &[NicPort], cpus: CpuSet) -> Self {
        let port = ports.iter().min_by_key(|port| (port.down, port.ethernet)).cloned().unwrap_or_default();
        // The kernel reports Omni-Path's link layer as InfiniBand, so only the name tells them apart.
        let link = match (name.starts_with("hfi") || name.starts_with("opa"), port.ethernet) {
            (true, _) => LinkLayer::OmniPath,
            (false, true) => LinkLayer::Ethernet,
            (false, false) => LinkLayer::InfiniBand,
        };
        let prefix = |gid: &str| u64::from_str_radix(&gid.split(':').take(4).collect::<String>(), 16).ok();
        let subnet = port.first_gid.as_deref().filter(|_| link != LinkLayer::Ethernet).and_then(prefix);
        let ip_subnet = port.ip_subnet.filter(|_| link != LinkLayer::OmniPath);
        Self { name, link, subnet, ip_subnet, live: !port.down, cpus }
    }

    /// What devices that reach each other have alike.
    pub fn network(&self) -> (LinkLayer, Option<u64>, Option<Ipv4Addr>) {
        (self.link, self.subnet, self.ip_subnet)
    }
}

impl Machine {
    /// For each rank's CPUs, the position in [`Self::nics`] of the device that it should use.
    pub(crate) fn choose_nics(&self, ranks: &[CpuSet]) -> Vec<Option<usize>> {
        let rails = self.rails();
        let mut nearest: Vec<(usize, Vec<usize>)> =
            ranks.iter().map(|cpus| self.nearest(&rails, cpus)).enumerate().collect();
        // Ranks with little choice go first, so that the others can even out the load.
        nearest.sort_by_key(|(_, candidates)| candidates.len());
        let mut loads = vec![0; self.nics.len()];
        let mut chosen = vec![None; ranks.len()];
        for (rank, candidates) in nearest {
            if let Some(nic) = candidates.into_iter().min_by_key(|&nic| loads[nic]) {
                loads[nic] += 1;
                chosen[rank] = Some(nic);
            }
        }
        chosen
    }

    /// The live devices of the best network. All ranks stay on it, since a rank opens only one device.
    fn rails(&self) -> Vec<usize> {
        let network = |&nic: &usize| self.nics[nic].network();
        let live = (0..self.nics.len()).filter(|&nic| self.nics[nic].live);
        let best = group_by(live, network).into_iter().min_by_key(|rails| {
            let (link, subnet, ip_subnet) = network(&rails[0]);
            let unaddressed = ip_subnet.is_none() && link != LinkLayer::OmniPath;
            (link == LinkLayer::Ethernet, unaddressed, Reverse(rails.len()), link, subnet, ip_subnet)
        });
        best.unwrap_or_default()
    }

    /// Names the live devices that no rank uses only because they are on another IP subnet.
    pub(crate) fn idle_rails(&self) -> Option<String> {
        let used = &self.nics[*self.rails().first()?];
        let alike = self.nics.iter().filter(|nic| nic.live && (nic.link, nic.subnet) == (used.link, used.subnet));
        let idle = alike.filter(|nic| nic.ip_subnet.is_some() && nic.ip_subnet != used.ip_subnet);
        let names: Vec<&str> = idle.map(|nic| nic.name.as_str()).collect();
        (!names.is_empty()).then(|| {
            format!(
                "no rank uses {}, on another IP subnet than {}, since ranks there might not reach the others; set \
                 {RAILS_VARIABLE}=routed if every device can reach every other, or {RAILS_VARIABLE}=separate to \
                 accept this",
                names.join(", "),
                used.name
            )
        })
    }

    /// Those of `rails` that are nearest to any of `cpus`.
    fn nearest(&self, rails: &[usize], cpus: &CpuSet) -> Vec<usize> {
        let distances: Vec<_> = rails.iter().map(|&nic| self.distance(&self.nics[nic], cpus)).collect();
        let least = distances.iter().min();
        rails.iter().zip(&distances).filter(|(_, distance)| Some(*distance) == least).map(|(&nic, _)| nic).collect()
    }

    /// A ranking only: a far device is still better than none.
    fn distance(&self, nic: &Nic, cpus: &CpuSet) -> (u64, bool) {
        if nic.cpus.intersects(cpus) {
            return (0, false);
        }
        let from_home = |home: &Core| {
            let latency = |core: &Core| self.latencies.get(&(core.numa, home.numa)).copied().unwrap_or(u64::MAX);
            self.cores_of(cpus).map(|core| (latency(core), core.package != home.package)).min()
        };
        self.cores_of(&nic.cpus).next().and_then(from_home).unwrap_or((u64::MAX, true))
    }
}

//! Chooses the IP network over which a job's hosts reach each other.
//!
//! Each host makes its [`list`], one of them calls [`choose`] on the lists, and each finds its own address in the result.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::{fs, io};

use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use serde::{Deserialize, Serialize};

/// One address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    /// Such as `ib0`.
    pub name: String,
    /// The address, with the length of its subnet's prefix.
    pub address: IpNet,
    /// The link's speed, if it has a device of its own or is a bond of such. Virtual links claim any speed.
    pub speed_mbps: Option<u32>,
    /// Whether the host's default route leaves by it.
    pub default_route: bool,
}

/// A host's name, for messages, and its [`list`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Host {
    pub name: String,
    pub interfaces: Vec<Interface>,
}

/// The network that a job uses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    rule: Rule,
    /// Why, in a sentence with no full stop.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Rule {
    Loopback,
    /// An address with just this subnet, but for the repeated ones.
    Shared(IpNet, BTreeSet<IpAddr>),
    /// The first of these that a host has.
    Matching(Vec<Pattern>),
    /// A host's best address but these.
    Routed(BTreeSet<IpAddr>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Pattern {
    Name(String),
    Subnet(IpNet),
    /// On the same subnet as this address.
    Beside(IpAddr),
}

/// No network suits; the text says why and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InterfaceError(String);

/// This host's addresses, less the link-local ones, which lead to a management controller or need a scope.
pub fn list() -> io::Result<Vec<Interface>> {
    let ip = |address: Option<SockaddrStorage>| {
        let address = address?;
        address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip())).or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let usable = nix::ifaddrs::getifaddrs()?.filter_map(|entry| {
        let address = IpNet::with_netmask(ip(entry.address)?, ip(entry.netmask)?).ok()?;
        let link_local = match address.addr() {
            IpAddr::V4(v4) => v4.is_link_local(),
            IpAddr::V6(v6) => v6.is_unicast_link_local(),
        };
        let (name, up) = (entry.interface_name, InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING);
        let folder = Path::new("/sys/class/net").join(&name);
        let physical = folder.join("device").exists() || folder.join("bonding").exists();
        (entry.flags.contains(up) && !link_local).then(|| Interface {
            address,
            speed_mbps: physical.then(|| fs::read_to_string(folder.join("speed")).ok()?.trim().parse().ok()).flatten(),
            default_route: routes.lines().any(|route| route.starts_with(&format!("{name}\t00000000\t"))),
            name,
        })
    });
    Ok(usable.collect())
}

/// Picks the fastest subnet that all `hosts` share, or what `wanted` names: interfaces or subnets, with commas between.
///
/// Hosts with the very same addresses are taken to be containers on one network stack.
pub fn choose(hosts: &[Host], wanted: Option<&str>) -> Result<Network, InterfaceError> {
    let network = match wanted.map(str::trim).filter(|wanted| !wanted.is_empty()) {
        Some(wanted) => {
            let patterns = wanted.split([',', ' ']).filter(|part| !part.is_empty()).map(Pattern::parse);
            let rule = Rule::Matching(patterns.collect::<Result<_, _>>()?);
            Network { rule, reason: format!("{wanted} is what was asked for") }
        }
        None => unprompted(hosts),
    };
    hosts.iter().try_for_each(|host| network.address_of(host).map(drop))?;
    Ok(network)
}

fn unprompted(hosts: &[Host]) -> Network {
    let addresses = |host: &Host| host.outward().map(|interface| interface.address.addr()).collect::<BTreeSet<_>>();
    let stacks: BTreeMap<_, _> = hosts.iter().map(|host| (addresses(host), host)).collect();
    if stacks.len() <= 1 {
        return Network {
            rule: Rule::Loopback,
            reason: "all ranks share one network stack, so loopback joins them".into(),
        };
    }

    let mut seen = BTreeSet::new();
    let repeated: BTreeSet<IpAddr> =
        stacks.keys().flatten().copied().filter(|&address| !seen.insert(address)).collect();
    // For each subnet, its first interface on each stack that has one.
    let mut subnets: BTreeMap<IpNet, BTreeMap<usize, &Interface>> = BTreeMap::new();
    let mut ignored = BTreeMap::new();
    for (stack, host) in stacks.values().enumerate() {
        for interface in host.outward() {
            if repeated.contains(&interface.address.addr()) {
                ignored.insert(interface.address.addr(), &interface.name);
            } else {
                subnets.entry(interface.address.trunc()).or_default().entry(stack).or_insert(interface);
            }
        }
    }
    let shared: Vec<_> = subnets.iter().filter(|(_, members)| members.len() == stacks.len()).collect();
    let best = shared.iter().max_by_key(|(_, members)| members.values().map(|interface| interface.merit()).min());

    let (rule, mut reason) = match best {
        Some(&(&subnet, _)) => (
            Rule::Shared(subnet, repeated),
            match shared.len() {
                1 => format!("{subnet} is the only subnet that all hosts share"),
                count => {
                    format!("{subnet} is the best of {count} shared subnets, by link speed, IPv4 and default route")
                }
            },
        ),
        None => (Rule::Routed(repeated), "the hosts share no subnet, so each uses its routed address".to_owned()),
    };
    for (address, name) in ignored.iter().take(3) {
        reason += &format!("; {name} is ignored, because different hosts have its address {address}");
    }
    Network { rule, reason }
}

impl Network {
    /// The address at which `host` listens.
    pub fn address_of(&self, host: &Host) -> Result<IpAddr, InterfaceError> {
        // Reversed, since the last of equals is the maximum, and an interface's first address is its main one.
        let found = match &self.rule {
            Rule::Loopback => return Ok(Ipv4Addr::LOCALHOST.into()),
            Rule::Shared(subnet, repeated) => (host.outward()).find(|interface| {
                interface.address.trunc() == *subnet && !repeated.contains(&interface.address.addr())
            }),
            Rule::Matching(patterns) => patterns.iter().find_map(|pattern| {
                host.interfaces
                    .iter()
                    .rev()
                    .filter(|interface| pattern.matches(interface))
                    .max_by_key(|found| found.merit())
            }),
            Rule::Routed(repeated) => {
                (host.outward().rev()).filter(|interface| !repeated.contains(&interface.address.addr())).max_by_key(
                    |interface| (interface.default_route, interface.address.addr().is_ipv4(), interface.speed_mbps),
                )
            }
        };
        found.map(|interface| interface.address.addr()).ok_or_else(|| {
            let has: Vec<_> = host.interfaces.iter().map(|has| format!("{} {}", has.name, has.address)).collect();
            InterfaceError(format!(
                "host {} has no address on the job's network ({}); it has [{}]. Name an interface or subnet that all \
                 hosts have in SELVEDGE_INTERFACE",
                host.name,
                self.reason,
                has.join(", ")
            ))
        })
    }
}

impl Host {
    fn outward(&self) -> impl DoubleEndedIterator<Item = &Interface> {
        self.interfaces.iter().filter(|interface| !interface.address.addr().is_loopback())
    }
}

impl Interface {
    fn merit(&self) -> (Option<u32>, bool, bool) {
        (self.speed_mbps, self.address.addr().is_ipv4(), self.default_route)
    }
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, InterfaceError> {
        if text.contains('/') {
            let malformed = |_| InterfaceError(format!("{text:?} is not a subnet; write one like 10.1.0.0/16"));
            return text.parse().map(Self::Subnet).map_err(malformed);
        }
        Ok(text.parse().map_or_else(|_| Self::Name(text.to_owned()), Self::Beside))
    }

    fn matches(&self, interface: &Interface) -> bool {
        match self {
            Self::Name(name) => interface.name.eq_ignore_ascii_case(name),
            Self::Subnet(subnet) => subnet.contains(&interface.address.addr()),
            Self::Beside(address) => interface.address.contains(address),
        }
    }
}

#[cfg(test)]
mod tests;

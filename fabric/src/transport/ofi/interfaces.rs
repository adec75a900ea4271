//! Chooses the IP network over which a job's hosts reach each other.
//!
//! Each host makes its [`list`], one of them calls [`choose`] on the lists, and each finds its own address in the result.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::{fs, io};

use ipnet::IpNet;
use nix::libc::{RTF_GATEWAY, RTF_REJECT};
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
    /// Whether the default route of its address's family leaves by it. On a host with none, any route to a gateway.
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
    /// A host's best address but these. All hosts should take IPv6, if the flag is set.
    Routed(BTreeSet<IpAddr>, bool),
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
    let [v4, v6] =
        ["route", "ipv6_route"].map(|file| fs::read_to_string(format!("/proc/net/{file}")).unwrap_or_default());
    let exits = exits(&v4, &v6);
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
            default_route: exits.contains(&(&name, address.addr().is_ipv6())),
            name,
        })
    });
    Ok(usable.collect())
}

/// The interfaces that lead off the host, each with whether for IPv6, given the kernel's two tables of routes.
fn exits<'a>(ipv4: &'a str, ipv6: &'a str) -> Vec<(&'a str, bool)> {
    let is_zero = |hex: &str| hex.bytes().all(|digit| digit == b'0');
    let route = |line: &'a str, is_ipv6| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        let [name, prefix, flags] = if is_ipv6 { [9, 1, 8] } else { [0, 7, 3] }.map(|at| columns.get(at).copied());
        let flags = u16::from_str_radix(flags?.get(flags?.len().saturating_sub(4)..)?, 16).ok()?;
        let leads_away = flags & RTF_REJECT == 0 && (is_zero(prefix?) || flags & RTF_GATEWAY != 0);
        leads_away.then_some((is_zero(prefix?), (name?, is_ipv6)))
    };
    let ipv6 = ipv6.lines().filter_map(|line| route(line, true));
    let routes: Vec<_> = ipv4.lines().filter_map(|line| route(line, false)).chain(ipv6).collect();
    let has_default = routes.iter().any(|&(is_default, _)| is_default);
    routes.into_iter().filter(|&(is_default, _)| is_default == has_default).map(|(_, exit)| exit).collect()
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

    let all_route = |ipv6: bool| {
        let routes = |interface: &Interface| interface.default_route && interface.address.addr().is_ipv6() == ipv6;
        hosts.iter().all(|host| host.outward().any(routes))
    };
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
        None => (
            Rule::Routed(repeated, all_route(true) && !all_route(false)),
            "the hosts share no subnet, so each uses its routed address".to_owned(),
        ),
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
            Rule::Routed(repeated, ipv6) => (host.outward().rev())
                .filter(|interface| !repeated.contains(&interface.address.addr()))
                .max_by_key(|interface| {
                    (interface.default_route, interface.address.addr().is_ipv6() == *ipv6, interface.speed_mbps)
                }),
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

//! Inspects one node, and finds what is wrong with it.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;

use selvedge_fabric::ofi::interfaces::{self, Host, Interface};
use selvedge_fabric::ofi::{self, Choice, MEMLOCK_REMEDY, OpenOptions, Survey};
use selvedge_topo::{Machine, Policy, RdmaPort, rdma_ports};
use serde::{Deserialize, Serialize};

use super::Args;

/// A verbs endpoint alone needs over 100 MiB, and each buffer in flight adds its own size.
const ENOUGH_MEMLOCK_BYTES: u64 = 1 << 30;

/// What one rank found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub host: String,
    pub selvedge: String,
    pub libfabric: Option<Survey>,
    /// What a job would use. An endpoint was really opened on it.
    pub choice: Option<Choice>,
    pub ports: Vec<RdmaPort>,
    pub interfaces: Vec<Interface>,
    /// `None` is no limit.
    pub memlock_bytes: Option<u64>,
    pub topology: Option<Topology>,
    /// By device, where libibverbs tells.
    pub device_limits: BTreeMap<String, ofi::DeviceLimits>,
    /// Each with its remedy.
    pub problems: Vec<String>,
}

/// The part of the machine that this process may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topology {
    pub packages: usize,
    pub numa_nodes: usize,
    pub cores: usize,
    pub cpus: usize,
    pub nearest_device: Option<String>,
}

impl Node {
    pub fn inspect(args: &Args, job_size: u32) -> Self {
        let mut node = Self {
            host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            selvedge: env!("CARGO_PKG_VERSION").to_owned(),
            ports: rdma_ports(),
            memlock_bytes: ofi::memlock_limit_bytes(),
            ..Self::default()
        };
        let limits_of = |port: &RdmaPort| Some((port.device.clone(), ofi::device_limits(&port.device)?));
        node.device_limits = node.ports.iter().filter_map(limits_of).collect();
        node.interfaces = node.note(interfaces::list(), "cannot list the network interfaces").unwrap_or_default();
        node.topology = node.note(Topology::discover(), "ranks will run unbound");

        let library = env::var_os("SELVEDGE_LIBFABRIC").map(PathBuf::from);
        node.libfabric = node.note(ofi::survey(library.as_deref()), "only jobs on one node can run");
        if node.libfabric.is_some() {
            let request = OpenOptions {
                library,
                provider: args.provider.clone().filter(|name| !name.trim().is_empty()).or(env::var("FI_PROVIDER").ok()),
                require_rdma: args.require_rdma,
                device: node
                    .named_device(args)
                    .or(node.topology.as_ref().and_then(|found| found.nearest_device.clone())),
                ports: node.ports.iter().map(|port| (port.device.clone(), port.is_usable())).collect(),
                job_id: format!("{:x}", fastrand::u64(..)),
                job_key: fastrand::u128(..),
                size: job_size,
                ..OpenOptions::default()
            };
            node.choice = node.note(ofi::open(&request), "no endpoint opens").map(|(_, choice)| choice);
        }
        let network = interfaces::choose(&[node.as_host()], node.named_network(args));
        node.note(network, "the interface cannot be used");
        node.problems.extend(node.hardware_problems());
        node.problems.extend(node.choice.as_ref().and_then(|choice| choice.warning.clone()));
        node
    }

    pub fn as_host(&self) -> Host {
        Host { name: self.host.clone(), interfaces: self.interfaces.clone() }
    }

    /// `--interface`, unless it names an RDMA device.
    pub fn named_network<'a>(&self, args: &'a Args) -> Option<&'a str> {
        args.interface.as_deref().filter(|_| self.named_device(args).is_none())
    }

    fn named_device(&self, args: &Args) -> Option<String> {
        let name = args.interface.as_deref()?.trim();
        self.ports.iter().map(|port| port.device.clone()).find(|device| device.eq_ignore_ascii_case(name))
    }

    /// The port's MTU, which sysfs does not tell.
    pub fn mtu_of(&self, port: &RdmaPort) -> Option<usize> {
        let own = self.device_limits.get(&port.device).filter(|_| port.number == 1);
        own.map(|limits| limits.mtu_bytes as usize).or_else(|| {
            self.libfabric.as_ref()?.available.values().find_map(|provider| *provider.domains.get(&port.device)?)
        })
    }

    fn note<T>(&mut self, result: Result<T, impl std::fmt::Display>, consequence: &str) -> Option<T> {
        result.map_err(|error| self.problems.push(format!("{consequence}: {error}"))).ok()
    }

    fn hardware_problems(&self) -> Vec<String> {
        if self.ports.is_empty() {
            return Vec::new();
        }
        let mut problems: Vec<_> = self.ports.iter().filter_map(|port| self.port_problem(port)).collect();
        if let Some(bytes) = self.memlock_bytes.filter(|&bytes| bytes < ENOUGH_MEMLOCK_BYTES) {
            problems.push(format!("the memlock limit of {} KiB is low for RDMA: {MEMLOCK_REMEDY}", bytes >> 10));
        }
        problems
    }

    fn port_problem(&self, port: &RdmaPort) -> Option<String> {
        let addressed = self.interfaces.iter().any(|interface| Some(&interface.name) == port.interface.as_ref());
        let on_verbs = !["hfi1", "efa", "rdmap"].iter().any(|prefix| port.device.starts_with(prefix));
        let problem = match port.state.as_deref() {
            Some(state @ ("INIT" | "ARMED")) => {
                format!("is in state {state}: start a subnet manager (opensm, or opafm on Omni-Path)")
            }
            Some(state) if !port.is_usable() => format!("is {state}: if it is meant to be used, check its cable and switch"),
            _ if on_verbs && !addressed => {
                "has no IP address, through which verbs connects: bring up its interface (on InfiniBand, load ib_ipoib) \
                 and give it one"
                    .to_owned()
            }
            _ => return None,
        };
        Some(format!("port {} of {} {problem}", port.number, port.device))
    }
}

impl Topology {
    fn discover() -> Result<Self, selvedge_topo::Error> {
        let machine = Machine::discover()?;
        let placement = machine.place(1, &Policy::default()).unwrap_or_default().pop();
        Ok(Self {
            packages: machine.cores().iter().map(|core| core.package).collect::<BTreeSet<_>>().len(),
            numa_nodes: machine.numa_nodes().len(),
            cores: machine.cores().len(),
            cpus: machine.cpus().len(),
            nearest_device: placement.and_then(|placement| placement.nic).map(|nic| nic.name),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(device: &str, state: &str) -> RdmaPort {
        let (device, state, interface) = (device.to_owned(), Some(state.to_owned()), Some(format!("if-{device}")));
        RdmaPort { device, number: 1, state, interface, ..RdmaPort::default() }
    }

    #[test]
    fn each_fault_of_the_hardware_gets_its_remedy() {
        let ports = [("good", "ACTIVE"), ("hfi1_0", "ACTIVE"), ("a", "DOWN"), ("b", "INIT"), ("c", "ACTIVE")];
        let address = "10.0.0.1/24".parse().unwrap();
        let mut node = Node {
            ports: ports.map(|(device, state)| port(device, state)).to_vec(),
            interfaces: vec![Interface { name: "if-good".into(), address, speed_mbps: None, default_route: false }],
            memlock_bytes: Some(8 << 20),
            ..Node::default()
        };
        let problems = node.hardware_problems();
        let expected = [["of a", "cable"], ["of b", "subnet manager"], ["of c", "ib_ipoib"], ["8192 KiB", "ulimit -l"]];
        assert_eq!(problems.len(), expected.len(), "{problems:?}");
        for (problem, words) in problems.iter().zip(expected) {
            assert!(words.iter().all(|word| problem.contains(word)), "{problem}");
        }

        node.ports.clear();
        assert!(node.hardware_problems().is_empty(), "a low memlock limit harms only RDMA");
    }
}

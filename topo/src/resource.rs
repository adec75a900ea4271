//! Which one package, NUMA node, cache, core or CPU a thread is confined to.

use std::sync::OnceLock;

use crate::{CpuSet, Machine};

/// A kind of thing that a node has several of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// A socket.
    Package,
    /// A NUMA node of ordinary memory.
    Numa,
    /// A last-level cache.
    Cache,
    /// A core.
    Core,
    /// A hardware thread.
    Cpu,
}

impl Machine {
    /// A number for the `resource` that has all of `cpus`, if there is one.
    pub fn resource_of(&self, resource: Resource, cpus: &CpuSet) -> Option<u32> {
        let mut numbers = self.cores_of(cpus).map(|core| match resource {
            Resource::Package => Some(core.package),
            Resource::Numa => Some(core.numa),
            Resource::Cache => Some(core.cache),
            Resource::Core => core.cpus.iter().next(),
            Resource::Cpu => cpus.iter().next().filter(|_| cpus.len() == 1),
        });
        numbers.next().filter(|first| numbers.all(|number| number == *first))?
    }
}

/// The same for the CPUs that the calling thread may use now. `None` too if the machine cannot be discovered.
pub fn own_resource(resource: Resource) -> Option<u32> {
    static MACHINE: OnceLock<Option<Machine>> = OnceLock::new();
    MACHINE.get_or_init(|| Machine::discover_whole().ok()).as_ref()?.resource_of(resource, &CpuSet::inherited())
}

#[cfg(test)]
mod tests {
    use super::Resource::*;
    use super::*;

    #[test]
    fn cpus_have_a_resource_only_if_one_holds_them_all() {
        let machine = Machine::synthetic("package:2 numa:2 l3:2 core:2 pu:2").unwrap();
        let of = |cpus: std::ops::Range<u32>| {
            [Package, Numa, Cache, Core, Cpu].map(|resource| machine.resource_of(resource, &cpus.clone().collect()))
        };
        assert_eq!(of(31..32), [Some(1), Some(3), Some(7), Some(30), Some(31)]);
        assert_eq!(of(10..12), [Some(0), Some(1), Some(2), Some(10), None]);
        assert_eq!(of(3..5), [Some(0), Some(0), None, None, None]);
        assert_eq!(of(15..17), [None; 5]);
    }
}

//! Copying hwloc's tree into plain data.

use std::collections::{BTreeMap, HashMap};

use hwlocality::Topology;
use hwlocality::cpu::kind::CpuKind;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::distance::DistancesKind;
use hwlocality::object::types::{OSDeviceType, ObjectType};

use super::LoadError;
use crate::machine::group_by;
use crate::nic::NicPort;
use crate::{Core, CpuSet, Machine, Nic, NumaNode};

/// A tier ends below this part of its best core's speed. Turbo bins of one design differ by less.
const SLOW_BELOW: f64 = 0.85;
/// `IBV_PORT_ACTIVE` and `IBV_PORT_ACTIVE_DEFER`. The states below them carry no data.
const ACTIVE_STATES: [u32; 2] = [4, 5];
const MAX_PORTS: u32 = 4;
const PCI_CLASS_ETHERNET: u16 = 0x0200;
/// Drivers of RDMA over Ethernet, for devices whose record has nothing but a name.
const ETHERNET_NAMES: [&str; 9] = ["rxe", "siw", "roce", "irdma", "iw", "bnxt", "efa", "rdmap", "usnic"];

pub(super) fn machine(topology: &Topology) -> Result<Machine, LoadError> {
    let all_nodes: Vec<NumaNode> = topology.objects_with_type(ObjectType::NUMANode).map(numa_node).collect();
    let allowed = topology.allowed_nodeset();
    let mut machine = Machine {
        cores: Vec::new(),
        numa_nodes: all_nodes.iter().filter(|node| allowed.is_set(node.id as usize)).cloned().collect(),
        nics: topology.os_devices().filter_map(nic).collect(),
        latencies: latencies(topology),
        slurm_cpus_per_task: None,
    };
    machine.numa_nodes.sort_by_key(|node| node.id);
    machine.nics.sort_by(|a, b| a.name.cmp(&b.name));

    let tiers = tiers(topology);
    let core_of =
        |pu: &&TopologyObject| pu.first_ancestor_with_type(ObjectType::Core).unwrap_or(pu).global_persistent_index();
    for threads in group_by(topology.objects_with_type(ObjectType::PU), core_of) {
        let cpus: CpuSet = threads.iter().map(|pu| id(pu)).collect();
        let package = threads[0].first_ancestor_with_type(ObjectType::Package);
        let package_position = package.map_or(0, TopologyObject::logical_index);
        let last_cache = threads[0].ancestors().filter(|above| above.object_type().is_cpu_data_cache()).last();
        let home = all_nodes.iter().find(|node| node.cpus.intersects(&cpus));
        let memories = nearest_memories(&machine, &cpus, home, &package.map(cpus_under).unwrap_or_default());
        // Packages with no memory of their own take the equally near nodes in turn.
        let turn = package_position.checked_rem(memories.len()).ok_or("it has no usable memory")?;
        machine.cores.push(Core {
            package: package.map_or(0, id),
            numa: memories[turn],
            cache: last_cache.map_or(package_position, TopologyObject::logical_index) as u32,
            tier: tiers.iter().position(|tier| tier.intersects(&cpus)).unwrap_or(0),
            cpus,
        });
    }
    if machine.cores.is_empty() {
        return Err("it has no usable CPU".into());
    }
    Ok(machine)
}

/// The best NUMA nodes for a core with `cpus`, whose own node `home` may be empty or forbidden.
fn nearest_memories(machine: &Machine, cpus: &CpuSet, home: Option<&NumaNode>, package: &CpuSet) -> Vec<u32> {
    let ranking = |node: &NumaNode| {
        // Of the local nodes, the narrowest is nearest, and Linux numbers DRAM before other kinds.
        let local = if node.cpus.intersects(cpus) { (node.cpus.len(), node.id) } else { (usize::MAX, 0) };
        let latency = home.and_then(|home| machine.latencies.get(&(home.id, node.id)));
        let remote = (latency.copied().unwrap_or(u64::MAX), !node.cpus.intersects(package), node.cpus.is_empty());
        (node.memory_bytes.is_none(), node.kind.is_some(), local, remote)
    };
    let best = machine.numa_nodes.iter().map(ranking).min();
    machine.numa_nodes.iter().filter(|node| Some(ranking(node)) == best).map(|node| node.id).collect()
}

fn numa_node(object: &TopologyObject) -> NumaNode {
    let memory_bytes = match object.attributes() {
        Some(ObjectAttributes::NUMANode(node)) => node.local_memory().map(u64::from),
        _ => None,
    };
    let kind = object.subtype().map(|kind| kind.to_string_lossy().into_owned()).filter(|kind| kind != "DRAM");
    NumaNode { id: id(object), cpus: cpus_under(object), memory_bytes, kind }
}

fn latencies(topology: &Topology) -> HashMap<(u32, u32), u64> {
    let matrices = topology.distances_with_type(None, ObjectType::NUMANode).unwrap_or_default();
    let matrix = matrices.iter().find(|matrix| matrix.kind().contains(DistancesKind::MEANS_LATENCY));
    let pairs = matrix.into_iter().flat_map(|matrix| matrix.object_distances());
    pairs.filter_map(|((from, to), latency)| Some(((id(from?), id(to?)), latency))).collect()
}

/// One of the ways in which hwloc may record a kind of core's speed.
type Measure<'a> = &'a dyn Fn(&CpuKind<'_>) -> Option<f64>;

/// The CPUs of each tier of speed, the fastest first.
fn tiers(topology: &Topology) -> Vec<CpuSet> {
    let kinds: Vec<CpuKind<'_>> = topology.cpu_kinds().into_iter().flatten().collect();
    let info = |kind: &CpuKind<'_>, name: &str| {
        let info = kind.infos.iter().find(|info| info.name().to_bytes() == name.as_bytes())?;
        Some(info.value().to_string_lossy().into_owned())
    };
    let measures: [Measure<'_>; 4] = [
        &|kind| match info(kind, "CoreType")? {
            name if name.ends_with("LowPower") => Some(0.25),
            name if name.ends_with("Atom") || name.ends_with("Efficiency") => Some(0.5),
            _ => Some(1.0),
        },
        &|kind| info(kind, "LinuxCapacity")?.parse().ok(),
        &|kind| info(kind, "FrequencyMaxMHz")?.parse().ok(),
        &|kind| kind.efficiency.filter(|_| kind.infos.is_empty()).map(|rank| (rank as f64).exp2()),
    ];
    // The measures count in the order above. A later one parts the kinds that the earlier ones leave equal.
    let mut ranked: BTreeMap<[usize; 4], Vec<u32>> = BTreeMap::new();
    for kind in &kinds {
        let tier_by = |measure: Measure<'_>| {
            let mut speeds: Vec<f64> = kinds.iter().filter_map(measure).collect();
            speeds.sort_by(|a, b| b.total_cmp(a));
            speeds.dedup_by(|speed, best| *speed >= *best * SLOW_BELOW);
            measure(kind).map_or(0, |own| speeds.iter().filter(|&best| own < best * SLOW_BELOW).count())
        };
        ranked.entry(measures.map(tier_by)).or_default().extend(cpus_in(&kind.cpuset));
    }
    ranked.into_values().map(CpuSet::from_iter).collect()
}

fn nic(device: &TopologyObject) -> Option<Nic> {
    let ObjectAttributes::OSDevice(attributes) = device.attributes()? else { return None };
    if attributes.device_type() != OSDeviceType::OpenFabrics {
        return None;
    }
    let name = device.name()?.to_string_lossy().into_owned();
    let ethernet_device = match device.parent().and_then(TopologyObject::attributes) {
        Some(ObjectAttributes::PCIDevice(pci)) if pci.class_id() == PCI_CLASS_ETHERNET => true,
        _ => ETHERNET_NAMES.iter().any(|driver| name.starts_with(driver)),
    };
    let port = |number: u32| {
        let info = |field: &str| Some(device.info(&format!("Port{number}{field}"))?.to_str().ok()?.to_owned());
        let (state, lid) = (info("State").and_then(|state| state.parse().ok()), info("LID"));
        // hwloc records no link layer, but only a subnet manager hands out LIDs.
        let ethernet = lid.as_ref().map_or(ethernet_device, |lid| lid == "0x0");
        (state.is_some() || lid.is_some()).then(|| NicPort {
            down: state.is_some_and(|state| !ACTIVE_STATES.contains(&state)),
            ethernet,
            first_gid: info("GID0"),
            ip_subnet: None,
        })
    };
    let mut ports: Vec<NicPort> = (1..=MAX_PORTS).filter_map(port).collect();
    if ports.is_empty() {
        ports.push(NicPort { ethernet: ethernet_device, ..NicPort::default() });
    }
    Some(Nic::new(name, &ports, cpus_under(device.first_non_io_ancestor()?)))
}

fn id(object: &TopologyObject) -> u32 {
    object.os_index().unwrap_or(object.logical_index()) as u32
}

fn cpus_under(object: &TopologyObject) -> CpuSet {
    object.cpuset().map(|cpus| cpus_in(&cpus).collect()).unwrap_or_default()
}

fn cpus_in(cpus: &hwlocality::cpu::cpuset::CpuSet) -> impl Iterator<Item = u32> {
    // An hwloc bitmap can be infinite, and then has no weight.
    cpus.iter_set().take(cpus.weight().unwrap_or(0)).map(|cpu| usize::from(cpu) as u32)
}

//! What holds for every placement, and a search for ragged machines where it does not.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use selvedge_topo::{Core, CpuSet, LinkLayer, Machine, Map, Placement, Policy};

use crate::described::{self, ACTIVE, DEFAULT_SUBNET, DOWN, core, cpu_kind, group, l3, package};

pub const MAPS: [Map; 4] = [Map::Block, Map::Cyclic, Map::Numa, Map::Cache];

pub fn check(machine: &Machine, ranks: usize, policy: &Policy, placements: &[Placement]) {
    assert_eq!(placements.len(), ranks);
    check_cpus(machine, policy, placements);
    for placement in placements {
        check_memory(machine, placement);
    }
    check_nics(machine, placements);
}

fn check_cpus(machine: &Machine, policy: &Policy, placements: &[Placement]) {
    let (usable, cores) = (machine.cpus(), machine.cores());
    let mut loads: HashMap<u32, usize> = usable.iter().map(|cpu| (cpu, 0)).collect();
    for placement in placements {
        assert!(!placement.cpus.is_empty());
        assert!(policy.cpus_per_rank.is_none_or(|cpus| placement.cpus.len() == cpus), "wrong share: {placement}");
        for cpu in placement.cpus.iter() {
            *loads.get_mut(&cpu).expect("a forbidden CPU") += 1;
        }
    }
    let (least, most) = (loads.values().min().unwrap(), loads.values().max().unwrap());
    assert!(*most == placements.len().div_ceil(usable.len()) && most - least <= 1, "uneven loads: {loads:?}");

    let ranks_on = |core: &Core| placements.iter().filter(|placement| placement.cpus.intersects(&core.cpus)).count();
    let wanted = placements.len() * policy.cpus_per_rank.unwrap_or(1);
    let idle: Vec<&Core> = cores.iter().filter(|core| ranks_on(core) == 0).collect();
    assert!(cores.len() - idle.len() >= wanted.min(cores.len()), "sibling threads came before whole cores");
    assert!(wanted > cores.len() || cores.iter().all(|core| ranks_on(core) <= 1), "ranks share a core needlessly");
    let uses_slow = cores.iter().any(|core| core.tier > 0 && ranks_on(core) > 0);
    let all_fast_are_due = uses_slow || policy.cpus_per_rank.is_none();
    assert!(!all_fast_are_due || idle.iter().all(|core| core.tier > 0), "a fast core is idle");

    if policy.map == Map::Block && policy.cpus_per_rank.is_none() && placements.len() <= cores.len() {
        let shares = || placements.iter().map(|placement| machine.cores_of(&placement.cpus).count());
        assert!(shares().max().unwrap() <= 2 * shares().min().unwrap(), "unequal shares");
    }
}

fn check_memory(machine: &Machine, placement: &Placement) {
    let node = machine.numa_nodes().iter().find(|node| node.id == placement.numa).expect("a forbidden NUMA node");
    assert_eq!(node.kind, None);
    let has_local = |core: &Core| machine.numa_nodes().iter().any(|node| node.cpus.intersects(&core.cpus));
    assert!(node.cpus.intersects(&placement.cpus) || !machine.cores_of(&placement.cpus).all(has_local));
}

fn check_nics(machine: &Machine, placements: &[Placement]) {
    let live = || machine.nics().iter().filter(|nic| nic.live);
    let has_fabric = live().any(|nic| nic.link != LinkLayer::Ethernet);
    let first = placements[0].nic.as_ref();
    let reachable = live().filter(|nic| first.is_none_or(|first| (first.link, first.subnet) == (nic.link, nic.subnet)));
    let fit: Vec<_> = reachable.filter(|nic| (nic.link != LinkLayer::Ethernet) == has_fabric).collect();
    for placement in placements {
        let Some(nic) = &placement.nic else {
            assert!(fit.is_empty(), "no device for {placement}");
            continue;
        };
        assert!(fit.contains(&nic), "an unfit device for {placement}");
        assert!(nic.cpus.intersects(&placement.cpus) || !fit.iter().any(|nic| nic.cpus.intersects(&placement.cpus)));
    }
    let load = |nic| placements.iter().filter(|placement| placement.nic.as_ref() == Some(nic)).count();
    for (a, b) in fit.iter().flat_map(|a| fit.iter().map(move |b| (a, b))) {
        assert!(a.cpus != b.cpus || load(a) <= load(b) + 1, "{} has more ranks than {}", a.name, b.name);
    }
}

/// A NUMA node: each cache's cores as (threads, slow), each device as (Ethernet, live), and whether it has memory.
type NumaSpec = (Vec<Vec<(u32, bool)>>, Vec<(bool, bool)>, bool);

fn packages() -> impl Strategy<Value = Vec<Vec<NumaSpec>>> {
    use proptest::bool::weighted;
    use proptest::collection::vec;
    let caches = vec(vec((1..=4u32, weighted(0.2)), 1..6), 1..4);
    vec(vec((caches, vec((weighted(0.3), weighted(0.8)), 0..3), weighted(0.85)), 1..4), 1..4)
}

/// The machine, and the CPUs that it was given.
fn build(packages: &[Vec<NumaSpec>], hybrid: bool) -> (Machine, CpuSet) {
    let (mut next_cpu, mut next_node) = (3, 0);
    let (mut fast_cpus, mut slow_cpus) = (Vec::new(), Vec::new());
    let mut build_core = |&(threads, slow): &(u32, bool)| {
        let cpus = next_cpu..next_cpu + threads;
        next_cpu += threads + threads % 2;
        if slow && hybrid { &mut slow_cpus } else { &mut fast_cpus }.extend(cpus.clone());
        core(cpus)
    };
    let mut build_node = |(caches, devices, has_memory): &NumaSpec| {
        next_node += 2;
        let node = group(caches.iter().map(|cores| l3(cores.iter().map(&mut build_core))));
        let node = if *has_memory || next_node == 2 { node.dram(next_node) } else { node };
        devices.iter().enumerate().fold(node, |node, (index, &(ethernet, live))| {
            let (name, state) = (format!("mlx5_{next_node}_{index}"), if live { ACTIVE } else { DOWN });
            if ethernet { node.roce(&name, state) } else { node.infiniband(&name, state, DEFAULT_SUBNET) }
        })
    };
    let tree =
        described::machine((0..).zip(packages).map(|(id, nodes)| package(id, nodes.iter().map(&mut build_node))));
    let kinds = [(&slow_cpus, "IntelAtom"), (&fast_cpus, "IntelCore")].into_iter().filter(|(cpus, _)| !cpus.is_empty());
    let kinds: String = kinds.map(|(cpus, kind)| cpu_kind(cpus.clone(), "CoreType", kind)).collect();
    (tree.load_with(&kinds), fast_cpus.into_iter().chain(slow_cpus).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn placement_is_sound_on_ragged_machines(packages in packages(), hybrid: bool, draws: [prop::sample::Index; 4]) {
        let (machine, cpus) = build(&packages, hybrid);
        prop_assert_eq!(&machine.cpus(), &cpus);
        let few = 1 + draws[0].index(machine.cores().len());
        let some = 1 + draws[1].index(cpus.len());
        for map in MAPS {
            for ranks in [few, some, cpus.len() + some] {
                crate::place_by(&machine, ranks, map, None);
            }
            crate::place_by(&machine, few, map, Some(1 + draws[2].index(cpus.len() / few)));
            crate::place_by(&machine, some, map, Some(1 + draws[3].index(cpus.len() / some)));
        }
    }
}

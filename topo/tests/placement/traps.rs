//! Machines that break the usual assumptions, each cut down to its oddity.

use selvedge_topo::{LinkLayer, Map};

use crate::described::*;
use crate::{cpus, nics, numa, place, place_by};

#[test]
fn the_only_fabric_device_serves_both_packages_despite_nearer_ethernet() {
    let ethernet = r#"<object type="OSDev" name="eno1" osdev_type="2"/>"#;
    let machine = machine([
        package(0, cores(0..2)).dram(0).pci("0200", ethernet),
        package(1, cores(2..4)).dram(1).infiniband("hfi1_0", ACTIVE, DEFAULT_SUBNET),
    ])
    .load();
    assert_eq!(nics(&place(&machine, 4)), ["hfi1_0"; 4]);
    assert_eq!(machine.nics().iter().map(|nic| nic.link).collect::<Vec<_>>(), [LinkLayer::OmniPath]);
}

#[test]
fn forbidden_cpus_and_sparse_node_numbers_are_respected() {
    let threaded = |first: u32| (first..first + 3).map(|id| core([id, id + 6]));
    let machine = machine([package(0, threaded(0)).dram(0), package(8, threaded(3)).dram(8)]);
    let machine = machine.allowing([1, 2, 4, 5], &[0, 8]).load();
    assert_eq!(cpus(&place(&machine, 2)), ["1-2", "4-5"]);
    assert_eq!(numa(&place(&machine, 2)), [0, 8]);
    assert_eq!(cpus(&place(&machine, 8)), ["1", "1", "2", "2", "4", "4", "5", "5"]);
}

#[test]
fn ranks_alternate_between_equally_near_devices() {
    let with_two =
        |package: Xml, a, b| package.infiniband(a, ACTIVE, DEFAULT_SUBNET).infiniband(b, ACTIVE, DEFAULT_SUBNET);
    let near = with_two(package(0, cores(0..3)).dram(0), "a", "b");
    let machine = machine([near, with_two(package(1, cores(3..6)).dram(8), "c", "d")]).load();
    let placements = place(&machine, 6);
    assert_eq!(nics(&placements), ["a", "b", "a", "c", "d", "c"]);
    assert_eq!(placements[4].location(7).nic, Some(3));
}

#[test]
fn a_second_kind_of_memory_neither_doubles_cores_nor_takes_the_ranks() {
    let fast_memory = r#"local_memory="4096" subtype="MCDRAM""#;
    let cluster = |cpus, dram, mcdram| group(cores(cpus)).memory(mcdram, fast_memory).dram(dram);
    let no_driver = cluster(0..5, 2, 0).pci("0208", "").infiniband("mlx5_0", ACTIVE, DEFAULT_SUBNET);
    let machine = machine([package(0, [no_driver, cluster(5..9, 3, 1)])]).load();
    assert_eq!(cpus(&place_by(&machine, 2, Map::Numa, None)), ["0-4", "5-8"]);
    assert_eq!(numa(&place_by(&machine, 4, Map::Numa, None)), [2, 3, 2, 3]);
    assert_eq!(nics(&place(&machine, 9)), ["mlx5_0"; 9]);
}

#[test]
fn an_hwloc_1_file_with_objects_out_of_order_loads() {
    let node = |id, cpus: [u32; 2]| version_1_node(id, [package(id, cores(cpus))]);
    let machine = machine([node(1, [3, 2]), node(0, [0, 1])]).load_version_1();
    assert_eq!(cpus(&place(&machine, 2)), ["0-1", "2-3"]);
    assert_eq!(numa(&place(&machine, 2)), [0, 1]);
}

#[test]
fn dead_ports_and_ethernet_are_passed_over_on_a_machine_with_scattered_threads() {
    let threaded = |first: u32| (first..first + 2).map(|id| core([id, id + 2]));
    let first = package(36, threaded(0)).dram(0).infiniband("mlx5_0", ACTIVE, DEFAULT_SUBNET);
    let first = first.roce("mlx5_1", ACTIVE).infiniband("mlx5_2", DOWN, DEFAULT_SUBNET);
    let second = package(3612, threaded(4)).dram(1).infiniband("mlx5_3", ACTIVE, DEFAULT_SUBNET);
    let placements = place(&machine([first, second]).load(), 4);
    assert_eq!(cpus(&placements), ["0,2", "1,3", "4,6", "5,7"]);
    assert_eq!(nics(&placements), ["mlx5_0", "mlx5_0", "mlx5_3", "mlx5_3"]);
    assert_eq!(placements[3].package, 3612);
}

#[test]
fn infiniband_serves_every_uneven_cache_though_ethernet_sorts_first() {
    let node = |id: u32| group([l3(cores(id * 6..id * 6 + 4)), l3(cores(id * 6 + 4..id * 6 + 6))]).dram(id);
    let first = node(0).roce("mlx5_an0", ACTIVE).infiniband("mlx5_ib0", ACTIVE, DEFAULT_SUBNET);
    let machine = machine([package(0, [first, node(1)]), package(1, [node(2), node(3)])]).load();
    let placements = place_by(&machine, 8, Map::Cache, None);
    assert_eq!(cpus(&placements), ["0-3", "4-5", "6-9", "10-11", "12-15", "16-17", "18-21", "22-23"]);
    assert_eq!(nics(&placements), ["mlx5_ib0"; 8]);
}

#[test]
fn cores_without_memory_borrow_allowed_nodes_and_memory_without_cores_gets_no_rank() {
    let machine = machine((0..4).map(|id| package(id, cores(id * 2..id * 2 + 2)).dram(id)));
    let machine = machine.allowing([0, 1, 2, 5], &[1, 2, 3]).load();
    let placements = place(&machine, 4);
    assert_eq!(cpus(&placements), ["0", "1", "2", "5"]);
    assert_eq!(numa(&placements), [1, 1, 1, 2]);
}

fn hybrid() -> Xml {
    machine([package(0, cores(0..4).chain([core([4, 5]), core([6, 7])])).memory(0, "")])
}

#[test]
fn fast_cores_come_before_slow_ones_and_those_before_sibling_threads() {
    for (name, slow, fast) in
        [("CoreType", "IntelAtom", "IntelCore"), ("LinuxCapacity", "400", "1024"), ("FrequencyMaxMHz", "3900", "5200")]
    {
        let machine = hybrid().load_with(&(cpu_kind(0..4, name, slow) + &cpu_kind(4..8, name, fast)));
        assert_eq!(cpus(&place(&machine, 1)), ["0-7"]);
        assert_eq!(cpus(&place(&machine, 2)), ["4-5", "6-7"]);
        assert_eq!(cpus(&place(&machine, 3)), ["4-5", "6-7", "0"]);
        assert_eq!(cpus(&place(&machine, 7)), ["0", "1", "2", "3", "4", "5", "6-7"]);
        assert_eq!(cpus(&place_by(&machine, 1, Map::Block, Some(2))), ["4,6"]);
    }
}

#[test]
fn each_kind_of_core_is_used_only_when_the_better_ones_run_out() {
    for (name, kinds) in [
        ("CoreType", ["IntelLowPower", "IntelAtom", "IntelCore"]),
        ("CoreType", ["AMDLowPower", "AMDEfficiency", "AMDPerformance"]),
        ("LinuxCapacity", ["260", "700", "1024"]),
        ("FrequencyMaxMHz", ["2400", "3800", "4800"]),
    ] {
        let kinds: String = (0..).zip(kinds).map(|(at, kind)| cpu_kind(at * 2..at * 2 + 2, name, kind)).collect();
        let machine = machine([package(0, cores(0..6)).dram(0)]).load_with(&kinds);
        for ranks in 2..=6 {
            assert_eq!(cpus(&place(&machine, ranks)), ["4", "5", "2", "3", "0", "1"][..ranks], "{kinds}");
        }
    }
}

#[test]
fn a_slightly_higher_turbo_does_not_make_the_other_cores_slow() {
    let kinds = cpu_kind(0..4, "FrequencyMaxMHz", "4400") + &cpu_kind(4..8, "FrequencyMaxMHz", "4600");
    assert_eq!(cpus(&place(&hybrid().load_with(&kinds), 2)), ["0-2", "3-7"]);
}

#[test]
fn a_port_with_no_state_is_usable_and_one_that_is_down_is_not() {
    let node = || package(0, cores(0..2)).dram(0).infiniband("dead", DOWN, DEFAULT_SUBNET);
    assert_eq!(nics(&place(&machine([node()]).load(), 2)), ["none"; 2]);
    assert_eq!(nics(&place(&machine([node().roce("eth", ACTIVE)]).load(), 2)), ["eth"; 2]);
    let silent = node().roce("eth", None).infiniband("silent", None, DEFAULT_SUBNET);
    assert_eq!(nics(&place(&machine([silent]).load(), 2)), ["silent"; 2]);
}

#[test]
fn ranks_stay_on_rails_that_reach_each_other() {
    let job = "fec0:0000:0000:0001";
    let first = package(0, cores(0..2)).dram(0).infiniband("storage", ACTIVE, DEFAULT_SUBNET);
    let second = package(1, cores(2..4)).dram(1).infiniband("a", ACTIVE, job).infiniband("b", ACTIVE, job);
    assert_eq!(nics(&place(&machine([first, second]).load(), 4)), ["a", "b", "a", "b"]);
}

#[test]
fn devices_with_no_pci_parent_are_spread_over() {
    let soft = |name| fabric_device(name, ACTIVE, "0x0", DEFAULT_SUBNET);
    let machine = machine([package(0, cores(0..2)).dram(0), package(1, cores(2..4)).dram(1)]);
    assert_eq!(nics(&place(&machine.device(&soft("rxe1")).device(&soft("rxe0")).load(), 2)), ["rxe0", "rxe1"]);
}

#[test]
fn a_node_with_no_device_takes_the_nearest_by_latency_or_else_by_package() {
    let node = |id| group(cores(id * 2..id * 2 + 2)).dram(id);
    let with = |id, name| node(id).infiniband(name, ACTIVE, DEFAULT_SUBNET);
    let machine = machine([package(0, [with(0, "z"), node(1)]), package(1, [node(2), with(3, "a")])]);
    assert_eq!(nics(&place(&machine.load(), 4)), ["z", "z", "a", "a"]);
    let crossed = latencies("0 1 2 3", "10 30 20 30 30 10 30 20 20 30 10 30 30 20 30 10");
    assert_eq!(nics(&place(&machine.load_with(&crossed), 4)), ["z", "a", "z", "a"]);
}

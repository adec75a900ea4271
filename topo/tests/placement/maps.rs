//! What `--map`, `--bind` and `--cpus-per-rank` do on a regular machine.

use selvedge_topo::{Bind, Machine, Map, Policy};

use crate::{cpus, numa, place, place_by};

/// 16 cores of two threads: 8 CPUs a NUMA node, 4 a cache.
fn regular() -> Machine {
    Machine::synthetic("package:2 numa:2 l3:2 core:2 pu:2").unwrap()
}

#[test]
fn by_default_ranks_divide_the_whole_machine() {
    assert_eq!(cpus(&place(&regular(), 1)), ["0-31"]);
    assert_eq!(cpus(&place(&regular(), 2)), ["0-15", "16-31"]);
    assert_eq!(cpus(&place(&regular(), 4)), ["0-7", "8-15", "16-23", "24-31"]);
    assert!(place(&regular(), 2)[0].spans_numa_nodes && !place(&regular(), 4)[0].spans_numa_nodes);
}

#[test]
fn shares_cross_a_numa_boundary_only_rather_than_be_lopsided() {
    let machine = Machine::synthetic("package:2 numa:1 core:18 pu:1").unwrap();
    assert_eq!(cpus(&place(&machine, 5)), ["0-5", "6-11", "12-17", "18-26", "27-35"]);
    assert_eq!(cpus(&place(&machine, 3)), ["0-11", "12-23", "24-35"]);
    assert_eq!(cpus(&place_by(&machine, 3, Map::Numa, None)), ["0-8", "18-35", "9-17"]);
}

#[test]
fn each_map_deals_ranks_over_its_own_domains() {
    assert_eq!(numa(&place_by(&regular(), 8, Map::Block, None)), [0, 0, 1, 1, 2, 2, 3, 3]);
    assert_eq!(numa(&place_by(&regular(), 8, Map::Cyclic, None)), [0, 2, 0, 2, 1, 3, 1, 3]);
    assert_eq!(numa(&place_by(&regular(), 8, Map::Numa, None)), [0, 1, 2, 3, 0, 1, 2, 3]);
    let caches: Vec<u32> = place_by(&regular(), 16, Map::Cache, None).iter().map(|rank| rank.cache).collect();
    assert_eq!(caches, [0, 1, 2, 3, 4, 5, 6, 7].repeat(2));
}

#[test]
fn a_fixed_share_takes_whole_cores_before_sibling_threads() {
    assert_eq!(cpus(&place_by(&regular(), 2, Map::Block, Some(2))), ["0,2", "4,6"]);
    assert_eq!(cpus(&place_by(&regular(), 2, Map::Block, Some(3))), ["0,2,4", "8,10,12"]);
    assert_eq!(cpus(&place_by(&regular(), 2, Map::Cyclic, Some(2))), ["0,2", "16,18"]);
    assert_eq!(cpus(&place_by(&regular(), 4, Map::Block, Some(6)))[..2], ["0-4,6", "8-12,14"]);
}

#[test]
fn bind_widens_each_share() {
    let last_of_16 = |bind| regular().place(16, &Policy { bind, ..Policy::default() }).unwrap()[15].to_string();
    assert_eq!(last_of_16(Bind::Core), "cpus 30-31, numa 3, nic none");
    assert_eq!(last_of_16(Bind::Cache), "cpus 28-31, numa 3, nic none");
    assert_eq!(last_of_16(Bind::Numa), "cpus 24-31, numa 3, nic none");
    assert_eq!(last_of_16(Bind::Package), "cpus 16-31, numa 2 and others, nic none");
    assert_eq!(last_of_16(Bind::None), "cpus 0-31, numa 0 and others, nic none");
}

#[test]
fn impossible_requests_are_refused_with_the_numbers() {
    let refusal = |ranks, cpus_per_rank| {
        regular().place(ranks, &Policy { cpus_per_rank, ..Policy::default() }).unwrap_err().to_string()
    };
    assert!(refusal(0, None).contains("from 1 to 16384"));
    assert!(refusal(usize::MAX, None).contains("from 1 to 16384"));
    assert!(refusal(1, Some(0)).contains("at least 1"));
    assert!(refusal(3, Some(11)).contains("3 ranks with 11 CPUs each do not fit the 32 CPUs"));
    assert!(refusal(2, Some(usize::MAX)).contains("do not fit"));
}

#[test]
fn choices_parse_as_people_type_them_and_as_they_print() {
    assert_eq!(" NUMA-node\r\n".parse::<Map>().unwrap(), Map::Numa);
    assert_eq!("Socket".parse::<Bind>().unwrap(), Bind::Package);
    for bind in [Bind::Core, Bind::Cache, Bind::Numa, Bind::Package, Bind::None] {
        assert_eq!(bind.to_string().parse::<Bind>().unwrap(), bind);
    }
    for map in [Map::Block, Map::Cyclic, Map::Numa, Map::Cache] {
        assert_eq!(map.to_string().parse::<Map>().unwrap(), map);
    }
    assert!("zigzag".parse::<Map>().unwrap_err().to_string().ends_with("block, cyclic, numa, cache"));
}

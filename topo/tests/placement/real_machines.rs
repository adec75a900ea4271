//! Placement on a folder of real machines' hwloc files, which the repository does not carry.
//!
//! The files known by name are test topologies of hwloc, PRRTE and mpibind. Others get the general checks.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

use selvedge_topo::{Machine, Map};

use crate::soundness::MAPS;
use crate::{cpus, nics, numa, place, place_by};

#[test]
#[ignore = "needs SELVEDGE_TEST_TOPOLOGIES, a folder of hwloc XML files"]
fn every_machine_in_the_folder_is_placed_soundly() {
    let folder = env::var_os("SELVEDGE_TEST_TOPOLOGIES").expect("set SELVEDGE_TEST_TOPOLOGIES");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<PathBuf> = paths.filter(|path| path.extension().is_some_and(|ending| ending == "xml")).collect();
    assert!(!files.is_empty(), "the folder has no .xml file");
    for file in files {
        println!("{}", file.display());
        let machine = Machine::from_xml(&file).unwrap();
        let (nodes, cores, cpus) = (machine.numa_nodes().len(), machine.cores().len(), machine.cpus().len());
        for ranks in [1, nodes, cores, cores + 3, cpus, 2 * cpus + 1] {
            for map in MAPS {
                place_by(&machine, ranks, map, None);
            }
        }
        check_trap(file.file_stem().unwrap().to_str().unwrap(), &machine);
    }
}

fn check_trap(name: &str, machine: &Machine) {
    let each_core = place(machine, machine.cores().len());
    match name {
        "cts1-quartz-smt1" => {
            assert_eq!(cpus(&place(machine, 2)), ["0-17", "18-35"]);
            assert_eq!(nics(&each_core), ["hfi1_0"; 36]);
        }
        "coral-lassen" => {
            assert_eq!(cpus(&place(machine, 2)), ["8-87", "96-175"]);
            assert_eq!(numa(&each_core), [[0; 20], [8; 20]].concat());
            assert_eq!(nics(&each_core), [["mlx5_0", "mlx5_1"].repeat(10), ["mlx5_2", "mlx5_3"].repeat(10)].concat());
        }
        "knl-snc4-flat-hwloc1" => {
            let clusters = place(machine, 4);
            assert_eq!(numa(&clusters), [0, 1, 2, 3]);
            assert_eq!(clusters.iter().map(|rank| rank.cpus.len() / 4).collect::<Vec<_>>(), [18, 18, 16, 16]);
            assert_eq!(numa(&place_by(machine, 8, Map::Numa, None)), [0, 1, 2, 3].repeat(2));
            assert_eq!(nics(&each_core), ["mlx5_0"; 68]);
        }
        "arm64-ulna-hwloc1" => {
            assert_eq!(cpus(&each_core)[0], "0,32,64,96");
            assert_eq!((each_core[0].package, each_core[63].package), (36, 3612));
            assert_eq!(nics(&each_core), [["mlx5_0"; 32], ["mlx5_3"; 32]].concat());
        }
        "test-topo" => {
            let each_cache = place_by(machine, 24, Map::Cache, None);
            assert_eq!(each_cache.iter().map(|rank| rank.cache).collect::<BTreeSet<_>>().len(), 24);
            assert_eq!(numa(&each_cache), [[0; 6], [1; 6], [2; 6], [3; 6]].concat());
            assert_eq!(nics(&each_cache), ["mlx5_ib0"; 24]);
        }
        "16amd64-8n2c-cpusets" => {
            let used: Vec<u32> = each_core.iter().flat_map(|rank| rank.cpus.iter()).collect();
            assert_eq!(BTreeSet::from_iter(used), BTreeSet::from([0, 1, 2, 3, 5, 6, 12, 13, 14, 15]));
            assert_eq!(each_core.len(), 10);
            assert!(numa(&each_core).iter().all(|node| (1..=5).contains(node)));
            assert_eq!(numa(&place(machine, 3)), [1, 2, 3]);
        }
        "Intel-RaptorLake-Corei7-1370P" => {
            assert_eq!(cpus(&place(machine, 6)), ["0-1", "2-3", "4-5", "6-7", "8-9", "10-11"]);
            assert_eq!(cpus(&each_core)[5..8], ["10-11", "12", "13"]);
            assert_eq!(cpus(&place(machine, 2)), ["0-5", "6-11"]);
        }
        _ => {}
    }
}

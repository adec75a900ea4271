//! Placement and NIC choice on described machines.

mod described;
mod maps;
mod real_machines;
mod soundness;
mod traps;

use selvedge_topo::{Machine, Map, Placement, Policy};

fn place(machine: &Machine, ranks: usize) -> Vec<Placement> {
    place_by(machine, ranks, Map::Block, None)
}

/// A placement that has passed the checks that hold for all of them.
fn place_by(machine: &Machine, ranks: usize, map: Map, cpus_per_rank: Option<usize>) -> Vec<Placement> {
    let policy = Policy { map, cpus_per_rank, ..Policy::default() };
    let placements = machine.place(ranks, &policy).unwrap();
    soundness::check(machine, ranks, &policy, &placements);
    placements
}

fn cpus(placements: &[Placement]) -> Vec<String> {
    placements.iter().map(|placement| placement.cpus.to_string()).collect()
}

fn numa(placements: &[Placement]) -> Vec<u32> {
    placements.iter().map(|placement| placement.numa).collect()
}

fn nics(placements: &[Placement]) -> Vec<&str> {
    placements.iter().map(|placement| placement.nic.as_ref().map_or("none", |nic| &nic.name)).collect()
}

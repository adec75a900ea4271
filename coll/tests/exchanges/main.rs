//! Tests of schedules, planning and the exchange algorithms, none of which starts a process.

mod builder;
#[path = "../cases/mod.rs"]
mod cases;
mod checker;
mod multiphase;
mod planning;
mod proofs;
mod selection;

use selvedge_coll::call::{BlockLayout, Call};
use selvedge_coll::schedule::{Builder, Schedule};
use selvedge_coll::select::{AlgorithmId, PlanError, plan};
use selvedge_topo::Layout;

fn one_node(ranks: usize) -> Layout {
    Layout::of_nodes(vec![0; ranks])
}

/// Blocks of bytes that follow each other.
fn packed(counts: &[usize]) -> BlockLayout<'_> {
    BlockLayout { element_bytes: 1, counts, displacements: None, shapes: None }
}

fn planned(call: Call, rank: usize, layout: &Layout, settings: &str) -> Result<(AlgorithmId, Schedule), PlanError> {
    let mut schedule = Schedule::default();
    let algorithm = plan(&call, rank, layout, &settings.parse().unwrap(), &mut Builder::default(), &mut schedule)?;
    Ok((algorithm, schedule))
}

fn built(list: impl FnOnce(&mut Builder)) -> Schedule {
    let (mut builder, mut schedule) = (Builder::default(), Schedule::default());
    list(&mut builder);
    builder.finish(&mut schedule).unwrap();
    schedule
}

fn transposed(matrix: &[Vec<usize>]) -> Vec<Vec<usize>> {
    (0..matrix.len()).map(|column| matrix.iter().map(|row| row[column]).collect()).collect()
}

//! Grids and graphs: their order of ranks, and halo exchanges on them.

use selvedge::{Blocks, Comm, ErrorKind, Result, Subarrays};

use crate::case::refusal;
use crate::job::{Job, Nodes, assert_says};

/// Each rank has `side` by `side` cells of a plane that wraps round its first axis, and a frame of ghost cells.
fn halo(world: &Comm, dimensions: [usize; 2], side: usize) -> Result<()> {
    let grid = world.grid(&dimensions, &[true, false], true)?;
    let (rows, columns, pitch) = (dimensions[0] * side, dimensions[1] * side, side + 2);
    let is_inner = |index: usize| (1..=side).contains(&index);
    let value = |at: usize| {
        let (row, column) = (grid.coordinates()[0] * side + at / pitch, grid.coordinates()[1] * side + at % pitch);
        let exists = (is_inner(at / pitch) || is_inner(at % pitch)) && (1..=columns).contains(&column);
        if exists { (row + rows - 1) % rows * columns + column } else { 0 }
    };
    let inner = |at: usize| if is_inner(at / pitch) && is_inner(at % pitch) { value(at) } else { 0 };
    let mut cells = Vec::from_iter((0..pitch * pitch).map(inner));
    let faces = |low: usize, high: usize| {
        let (low, high, all) = (|| low..low + 1, || high..high + 1, || 1..side + 1);
        Subarrays::of::<usize>(&[pitch; 2], [[low(), all()], [high(), all()], [all(), low()], [all(), high()]])
    };
    let (edges, ghosts) = (faces(1, side)?, faces(0, side + 1)?);
    grid.alltoallv_in_place(&mut cells, &edges, &ghosts)?;
    assert!(cells.iter().copied().eq((0..pitch * pitch).map(value)));
    assert!(grid.sources().eq([[-1, 0], [1, 0], [0, -1], [0, 1]].map(|offsets| grid.neighbor(&offsets))));
    let row = Blocks::new(&[1, 1, 0, 0]);
    refusal(grid.alltoallv_in_place(&mut cells, row, row.at(&[2, 0, 0, 0])), "send block 0 overlaps receive block 1");
    Ok(())
}

#[test]
fn ghost_cells_are_filled_even_where_both_neighbors_are_one_rank() {
    for (seed, (dimensions, side)) in (0..).zip([([1, 1], 2), ([2, 1], 3), ([1, 3], 1), ([4, 3], 5), ([2, 2], 200)]) {
        let job = Job::new(seed, dimensions[0] * dimensions[1], Nodes::Cyclic(2));
        job.run(move |world| halo(world, dimensions, side)).assert_all_succeeded();
    }
}

#[test]
fn reordering_puts_neighbors_on_one_node() {
    let program = |world: &Comm| {
        let node_of = |comm: &Comm, rank| comm.job_rank(rank).unwrap() % 4;
        let grid = world.grid(&[4, 4], &[false; 2], true)?;
        let near = grid.sources().flatten().filter(|&rank| node_of(grid.comm(), rank) == world.rank() % 4);
        assert_eq!(near.count(), 2, "each node has a square");
        let pairs = world.reorder(&[(world.rank() ^ 1, 100), (world.rank() ^ 4, 1)])?;
        assert_eq!(node_of(&pairs, pairs.rank() ^ 1), world.rank() % 4);
        refusal(world.reorder(&[(world.rank() + 1, 1)]), "rank 15 has an edge to 16");
        refusal(world.grid(&[4, 3], &[false; 2], true), "is no grid of 16 ranks");
        refusal(world.neighborhood(&[16], &[]), "there is no rank 16");
        pairs.barrier()
    };
    Job::new(0, 16, Nodes::Cyclic(4)).run(program).assert_all_succeeded();
}

#[test]
fn neighbors_that_disagree_on_a_length_fail_the_job_even_if_one_sends_nothing() {
    let outcome = Job::new(0, 2, Nodes::One).run(|world| {
        let peer = [1 - world.rank()];
        world.neighborhood(&peer, &peer)?.alltoall(&vec![0u8; 3 * world.rank()], &mut [0; 3])?;
        world.barrier()
    });
    for error in outcome.errors() {
        assert_eq!(error.kind(), ErrorKind::Disagreement);
        assert_says(&error.to_string(), &["0 bytes", "3 were expected"]);
    }
}

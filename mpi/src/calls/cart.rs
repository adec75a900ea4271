//! Cartesian grids. The last dimension varies fastest.

use selvedge::raw::Neighbors;

use crate::communicator::Communicator;
use crate::constants::*;
use crate::error::{Result, ensure, error};
use crate::ffi::Ptr;
use crate::handles::Handle;
use crate::topology::{Dimension, Form, Topology};

fn grid_of(comm: &Communicator) -> Result<&[Dimension]> {
    match &comm.topology {
        Some(Topology { form: Form::Cart(grid), .. }) => Ok(grid),
        _ => Err(error!(ERR_TOPOLOGY, "the communicator has no grid; make it with MPI_Cart_create")),
    }
}

fn coordinates(grid: &[Dimension], rank: usize) -> Vec<i32> {
    let (mut all, mut rest) = (vec![0; grid.len()], rank as i32);
    for (coordinate, dimension) in all.iter_mut().zip(grid).rev() {
        (*coordinate, rest) = (rest % dimension.len, rest / dimension.len);
    }
    all
}

/// `None` if a coordinate is off an edge that does not wrap.
fn rank_at(grid: &[Dimension], coordinates: impl IntoIterator<Item = i64>) -> Option<i32> {
    grid.iter().zip(coordinates).try_fold(0, |rank, (dimension, coordinate)| {
        let wrapped = coordinate.rem_euclid(dimension.len.into());
        (dimension.periodic || wrapped == coordinate).then_some(rank * dimension.len + wrapped as i32)
    })
}

fn shifted(grid: &[Dimension], rank: usize, dimension: usize, steps: i64) -> Option<i32> {
    let mut at: Vec<i64> = coordinates(grid, rank).into_iter().map(i64::from).collect();
    at[dimension] += steps;
    rank_at(grid, at)
}

fn topology(grid: Vec<Dimension>, rank: usize) -> Topology {
    let sides = (0..grid.len()).flat_map(|dimension| [-1, 1].map(|steps| shifted(&grid, rank, dimension, steps)));
    let sides = sides.map(|side| side.map_or(Neighbors::NONE, |rank| rank as usize)).collect();
    Topology::symmetric(Form::Cart(grid), sides)
}

/// The rank for each cell, so that few edges cross between nodes.
fn best_order(comm: &Communicator, grid: &[Dimension], ranks: usize) -> Vec<usize> {
    let (lens, periodic): (Vec<_>, Vec<_>) = grid.iter().map(|it| (it.len as usize, it.periodic)).unzip();
    comm.all.layout().subset(0..ranks).order_for_grid(&lens, &periodic)
}

/// The grid, and how many of the communicator's ranks it takes.
fn read_grid(comm: &Communicator, count: i32, lens: Ptr<i32>, periodic: Ptr<i32>) -> Result<(Vec<Dimension>, usize)> {
    comm.require_inter(false)?;
    ensure!(count >= 0, ERR_DIMS, "the number of dimensions, {count}, is negative");
    let (lens, size) = (lens.to_vec(count)?, comm.local.len());
    ensure!(lens.iter().all(|&len| len > 0), ERR_DIMS, "the dimensions {lens:?} are not all positive");
    let ranks = lens.iter().fold(1usize, |ranks, &len| ranks.saturating_mul(len as usize));
    ensure!(ranks <= size, ERR_ARG, "a grid of {lens:?} needs {ranks} ranks, but there are {size}");
    let dimension = |(len, periodic): (i32, i32)| Dimension { len, periodic: periodic != 0 };
    Ok((lens.into_iter().zip(periodic.to_vec(count)?).map(dimension).collect(), ranks))
}

fn check_room(grid: &[Dimension], room: i32) -> Result {
    ensure!(
        i64::from(room) >= grid.len() as i64,
        ERR_ARG,
        "the grid has {} dimensions, but there is room for {room}",
        grid.len()
    );
    Ok(())
}

pub fn cart_create(
    comm: Handle,
    count: i32,
    lens: Ptr<i32>,
    periodic: Ptr<i32>,
    reorder: i32,
    made: Ptr<Handle>,
) -> Result {
    let comm = Communicator::of(comm)?;
    let context = comm.all.new_context();
    let (grid, ranks) = read_grid(&comm, count, lens, periodic)?;
    let order = if reorder != 0 { best_order(&comm, &grid, ranks) } else { (0..ranks).collect() };
    made.set(comm.reordered(context, &order, |rank| topology(grid, rank))?)
}

pub fn cart_map(comm: Handle, count: i32, lens: Ptr<i32>, periodic: Ptr<i32>, rank: Ptr<i32>) -> Result {
    let comm = Communicator::of(comm)?;
    let (grid, ranks) = read_grid(&comm, count, lens, periodic)?;
    rank.set(
        best_order(&comm, &grid, ranks).iter().position(|&old| old == comm.rank).map_or(UNDEFINED, |new| new as i32),
    )
}

pub fn cart_sub(comm: Handle, kept: Ptr<i32>, made: Ptr<Handle>) -> Result {
    let comm = Communicator::of(comm)?;
    let (context, grid) = (comm.all.new_context(), grid_of(&comm)?);
    let (kept, own) = (kept.to_vec(grid.len() as i64)?, coordinates(grid, comm.rank));
    let alongside =
        |rank| coordinates(grid, rank).iter().zip(&own).zip(&kept).all(|((a, b), &kept)| kept != 0 || a == b);
    let order = Vec::from_iter((0..comm.local.len()).filter(|&rank| alongside(rank)));
    let grid = grid.iter().zip(&kept).filter(|(_, kept)| **kept != 0).map(|(dimension, _)| *dimension).collect();
    made.set(comm.reordered(context, &order, |rank| topology(grid, rank))?)
}

pub fn topo_test(comm: Handle, kind: Ptr<i32>) -> Result {
    kind.set(Communicator::of(comm)?.topology.as_ref().map_or(UNDEFINED, |topology| match topology.form {
        Form::Cart(_) => CART,
        Form::Graph(..) => GRAPH,
        Form::DistGraph(_) => DIST_GRAPH,
    }))
}

pub fn cartdim_get(comm: Handle, count: Ptr<i32>) -> Result {
    count.set(grid_of(&*Communicator::of(comm)?)?.len() as i32)
}

pub fn cart_get(comm: Handle, room: i32, lens: Ptr<i32>, periodic: Ptr<i32>, own: Ptr<i32>) -> Result {
    let comm = Communicator::of(comm)?;
    let grid = grid_of(&comm)?;
    check_room(grid, room)?;
    lens.set_all(grid.iter().map(|dimension| dimension.len))?;
    periodic.set_all(grid.iter().map(|dimension| dimension.periodic.into()))?;
    own.set_all(coordinates(grid, comm.rank))
}

pub fn cart_coords(comm: Handle, rank: i32, room: i32, into: Ptr<i32>) -> Result {
    let comm = Communicator::of(comm)?;
    let grid = grid_of(&comm)?;
    comm.local.member(rank)?;
    check_room(grid, room)?;
    into.set_all(coordinates(grid, rank as usize))
}

pub fn cart_rank(comm: Handle, at: Ptr<i32>, rank: Ptr<i32>) -> Result {
    let comm = Communicator::of(comm)?;
    let grid = grid_of(&comm)?;
    let at = at.to_vec(grid.len() as i64)?;
    let found = rank_at(grid, at.iter().map(|&coordinate| coordinate.into()));
    rank.set(found.ok_or_else(|| error!(ERR_ARG, "{at:?} is outside the grid, in a dimension that is not periodic"))?)
}

pub fn cart_shift(comm: Handle, dimension: i32, steps: i32, source: Ptr<i32>, destination: Ptr<i32>) -> Result {
    let comm = Communicator::of(comm)?;
    let grid = grid_of(&comm)?;
    ensure!((dimension as usize) < grid.len(), ERR_DIMS, "there is no dimension {dimension} among {}", grid.len());
    let neighbour = |steps| shifted(grid, comm.rank, dimension as usize, steps).unwrap_or(PROC_NULL);
    source.set(neighbour(-i64::from(steps))).and(destination.set(neighbour(steps.into())))
}

pub fn dims_create(ranks: i32, count: i32, lens: Ptr<i32>) -> Result {
    ensure!(ranks > 0 && count >= 0, ERR_DIMS, "{ranks} ranks cannot fill {count} dimensions");
    let given = lens.to_vec(count)?;
    let unfit =
        || error!(ERR_DIMS, "no grid of {ranks} ranks has the dimensions {given:?}; give 0 for those left free");
    let wanted: Vec<usize> = given.iter().map(|&len| len.try_into().map_err(|_| unfit())).collect::<Result<_>>()?;
    let chosen = selvedge::raw::complete_dimensions(ranks as usize, &wanted).ok_or_else(unfit)?;
    lens.set_all(chosen.into_iter().map(|len| len as i32))
}

//! Graph topologies. With `reorder`, a rank takes the vertex, and so the neighbours, of the rank whose number it gets.

use super::splitting::allgather_lists;
use crate::communicator::Communicator;
use crate::constants::*;
use crate::error::{Result, ensure, error};
use crate::ffi::{Address, Ptr, natural};
use crate::handles::Handle;
use crate::topology::{Form, Topology, Weights};

/// `MPI_UNWEIGHTED`.
const NO_WEIGHTS: Address = Address(10);

/// A source, a destination and a weight.
type Edge = (usize, usize, u32);

/// The rank for each of the first `vertices`.
fn order(comm: &Communicator, vertices: usize, edges: &[Edge], reorder: bool) -> Vec<usize> {
    if reorder { comm.all.layout().subset(0..vertices).order_for_graph(edges) } else { (0..vertices).collect() }
}

/// The ends of each vertex's edges, and the edges.
fn read_graph(comm: &Communicator, vertices: i32, ends: Ptr<i32>, edges: Ptr<i32>) -> Result<[Vec<i32>; 2]> {
    comm.require_inter(false)?;
    let size = comm.local.len();
    ensure!(vertices as usize <= size, ERR_ARG, "a graph of {vertices} vertices does not fit {size} ranks");
    let ends = ends.to_vec(vertices)?;
    ensure!([0].iter().chain(&ends).is_sorted(), ERR_ARG, "the index falls or is negative; it counts all edges so far");
    let edges = edges.to_vec(ends.last().copied().unwrap_or(0))?;
    let stray = edges.iter().find(|to| !(0..vertices).contains(to));
    stray.map_or(Ok(()), |to| Err(error!(ERR_RANK, "an edge leads to {to}, but there are {vertices} vertices")))?;
    Ok([ends, edges])
}

fn edges_from<'a>(ends: &[i32], edges: &'a [i32], vertex: usize) -> &'a [i32] {
    &edges[vertex.checked_sub(1).map_or(0, |before| ends[before] as usize)..ends[vertex] as usize]
}

fn graph_order(comm: &Communicator, ends: &[i32], edges: &[i32], reorder: bool) -> Vec<usize> {
    let from = |from| edges_from(ends, edges, from).iter().map(move |&to| (from, to as usize, 1));
    order(comm, ends.len(), &Vec::from_iter((0..ends.len()).flat_map(from)), reorder)
}

pub fn graph_create(
    comm: Handle,
    len: i32,
    ends: Ptr<i32>,
    edges: Ptr<i32>,
    reorder: i32,
    made: Ptr<Handle>,
) -> Result {
    let comm = Communicator::of(comm)?;
    let (context, [ends, edges]) = (comm.all.new_context(), read_graph(&comm, len, ends, edges)?);
    made.set(comm.reordered(context, &graph_order(&comm, &ends, &edges, reorder != 0), |rank| {
        let neighbors = edges_from(&ends, &edges, rank).iter().map(|&to| to as usize).collect();
        Topology::symmetric(Form::Graph(ends, edges), neighbors)
    })?)
}

pub fn graph_map(comm: Handle, len: i32, ends: Ptr<i32>, edges: Ptr<i32>, rank: Ptr<i32>) -> Result {
    let comm = Communicator::of(comm)?;
    let [ends, edges] = read_graph(&comm, len, ends, edges)?;
    let new = graph_order(&comm, &ends, &edges, true).iter().position(|&old| old == comm.rank);
    rank.set(new.map_or(UNDEFINED, |new| new as i32))
}

fn with_graph(comm: Handle, look: impl FnOnce(&Communicator, &[i32], &[i32]) -> Result) -> Result {
    let comm = Communicator::of(comm)?;
    match &comm.topology {
        Some(Topology { form: Form::Graph(ends, edges), .. }) => look(&comm, ends, edges),
        _ => Err(error!(ERR_TOPOLOGY, "the communicator has no graph; make it with MPI_Graph_create")),
    }
}

/// As many of `values` as there is room for.
fn report(values: impl IntoIterator<Item = i32>, room: i32, into: Ptr<i32>) -> Result {
    into.set_all(values.into_iter().take(natural(room)?))
}

pub fn graphdims_get(comm: Handle, vertices: Ptr<i32>, len: Ptr<i32>) -> Result {
    with_graph(comm, |_, ends, edges| vertices.set(ends.len() as i32).and(len.set(edges.len() as i32)))
}

pub fn graph_get(comm: Handle, end_room: i32, edge_room: i32, end_list: Ptr<i32>, edge_list: Ptr<i32>) -> Result {
    with_graph(comm, |_, ends, edges| {
        report(ends.iter().copied(), end_room, end_list).and(report(edges.iter().copied(), edge_room, edge_list))
    })
}

pub fn graph_neighbors_count(comm: Handle, rank: i32, count: Ptr<i32>) -> Result {
    with_graph(comm, |comm, ends, edges| {
        comm.local.member(rank)?;
        count.set(edges_from(ends, edges, rank as usize).len() as i32)
    })
}

pub fn graph_neighbors(comm: Handle, rank: i32, room: i32, into: Ptr<i32>) -> Result {
    with_graph(comm, |comm, ends, edges| {
        comm.local.member(rank)?;
        report(edges_from(ends, edges, rank as usize).iter().copied(), room, into)
    })
}

/// `len` ranks, each with its weight.
fn weighted(comm: &Communicator, len: i64, ranks: Ptr<i32>, weights: Ptr<i32>) -> Result<Vec<[i64; 2]>> {
    let ranks = ranks.to_vec(len)?;
    let weights = if weights.address() == NO_WEIGHTS { vec![1; ranks.len()] } else { weights.to_vec(len)? };
    let checked = |(rank, weight): (i32, i32)| {
        ensure!(weight >= 0, ERR_ARG, "the weight {weight} is negative");
        comm.local.member(rank).map(|_| [rank.into(), weight.into()])
    };
    ranks.into_iter().zip(weights).map(checked).collect()
}

/// The topology of a vertex, given its sources and its destinations with their weights.
fn vertex(sides: [&[[i64; 2]]; 2], has_weights: bool) -> Topology {
    let [sources, destinations] = sides.map(|side| side.iter().map(|&[rank, _]| rank as usize).collect());
    let weights = has_weights.then(|| sides.map(|side| side.iter().map(|&[_, weight]| weight as i32).collect()));
    Topology { form: Form::DistGraph(weights), sources, destinations }
}

/// Every rank's list. One whose arguments are wrong still takes part, so that the others do not wait for it.
fn shared(comm: &Communicator, own: Result<Vec<i64>>) -> Result<(u64, Vec<Vec<i64>>)> {
    let all = allgather_lists(comm, own.as_deref().unwrap_or(&[-1]))?;
    let (context, _) = (comm.all.new_context(), own?);
    let wrong = all.iter().position(|list| list == &[-1]);
    wrong.map_or(Ok((context, all)), |rank| Err(error!(ERR_OTHER, "rank {rank} gave wrong edges; see its error")))
}

pub fn dist_graph_create_adjacent(
    comm: Handle,
    source_count: i32,
    sources: Ptr<i32>,
    source_weights: Ptr<i32>,
    destination_count: i32,
    destinations: Ptr<i32>,
    destination_weights: Ptr<i32>,
    hints: Handle,
    reorder: i32,
    made: Ptr<Handle>,
) -> Result {
    let comm = Communicator::of(comm)?;
    comm.require_inter(false)?;
    let has_weights = source_weights.address() != NO_WEIGHTS && destination_weights.address() != NO_WEIGHTS;
    // The number of sources, and then the sources and the destinations.
    let own = crate::hints::check(hints).and_then(|()| {
        let from = weighted(&comm, source_count.into(), sources, source_weights)?;
        let to = weighted(&comm, destination_count.into(), destinations, destination_weights)?;
        Ok([&[from.len() as i64], from.as_flattened(), to.as_flattened()].concat())
    });
    fn sides(list: &[i64]) -> [&[[i64; 2]]; 2] {
        list[1..].as_chunks().0.split_at(list[0] as usize).into()
    }
    if reorder == 0 {
        let context = comm.all.new_context();
        return made.set(comm.child(context, comm.local.clone(), None, Some(vertex(sides(&own?), has_weights)))?);
    }
    let (context, all) = shared(&comm, own)?;
    let from = |from: usize| sides(&all[from])[1].iter().map(move |&[to, weight]| (from, to as usize, weight as u32));
    let order = order(&comm, all.len(), &Vec::from_iter((0..all.len()).flat_map(from)), true);
    made.set(comm.reordered(context, &order, |rank| vertex(sides(&all[rank]), has_weights))?)
}

pub fn dist_graph_create(
    comm: Handle,
    count: i32,
    sources: Ptr<i32>,
    degrees: Ptr<i32>,
    destinations: Ptr<i32>,
    weights: Ptr<i32>,
    hints: Handle,
    reorder: i32,
    made: Ptr<Handle>,
) -> Result {
    let comm = Communicator::of(comm)?;
    comm.require_inter(false)?;
    let own = crate::hints::check(hints).and_then(|()| {
        let mut from = Vec::new();
        for (source, degree) in sources.to_vec(count)?.into_iter().zip(degrees.to_vec(count)?) {
            comm.local.member(source)?;
            from.extend(std::iter::repeat_n(i64::from(source), natural(degree)?));
        }
        let to = weighted(&comm, from.len() as i64, destinations, weights)?;
        Ok(from.into_iter().zip(to).flat_map(|(from, [to, weight])| [from, to, weight]).collect())
    });
    let (context, all) = shared(&comm, own)?;
    let edges = all.iter().flat_map(|list| list.as_chunks().0);
    let edges = Vec::from_iter(edges.map(|&[from, to, weight]| (from as usize, to as usize, weight as u32)));
    made.set(comm.reordered(context, &order(&comm, all.len(), &edges, reorder != 0), |rank| {
        let sources = Vec::from_iter(edges.iter().filter(|it| it.1 == rank).map(|it| [it.0 as i64, it.2.into()]));
        let destinations = Vec::from_iter(edges.iter().filter(|it| it.0 == rank).map(|it| [it.1 as i64, it.2.into()]));
        vertex([&sources, &destinations], weights.address() != NO_WEIGHTS)
    })?)
}

fn dist_graph_of(comm: &Communicator) -> Result<([&[usize]; 2], Option<&Weights>)> {
    match &comm.topology {
        Some(Topology { form: Form::DistGraph(weights), sources, destinations }) => {
            Ok(([sources, destinations], weights.as_ref()))
        }
        _ => Err(error!(ERR_TOPOLOGY, "the communicator has no distributed graph; make it with MPI_Dist_graph_create")),
    }
}

pub fn dist_graph_neighbors_count(comm: Handle, sources: Ptr<i32>, destinations: Ptr<i32>, flag: Ptr<i32>) -> Result {
    let comm = Communicator::of(comm)?;
    let ([from, to], weights) = dist_graph_of(&comm)?;
    sources.set(from.len() as i32).and(destinations.set(to.len() as i32)).and(flag.set(weights.is_some()))
}

pub fn dist_graph_neighbors(
    comm: Handle,
    source_room: i32,
    sources: Ptr<i32>,
    source_weights: Ptr<i32>,
    destination_room: i32,
    destinations: Ptr<i32>,
    destination_weights: Ptr<i32>,
) -> Result {
    let comm = Communicator::of(comm)?;
    let (sides, weights) = dist_graph_of(&comm)?;
    let lists = [(source_room, sources, source_weights), (destination_room, destinations, destination_weights)];
    for (side, (room, ranks, into)) in lists.into_iter().enumerate() {
        report(sides[side].iter().map(|&rank| rank as i32), room, ranks)?;
        if let Some(weights) = weights.filter(|_| into.address() != NO_WEIGHTS) {
            report(weights[side].iter().copied(), room, into)?;
        }
    }
    Ok(())
}

//! A breadth-first search of a graph that is spread over the ranks.
//!
//! ```text
//! selvedge run -n 4 target/release/examples/bfs
//! ```
//!
//! Each rank has a range of the vertices. At each level it tells the owners of its frontier's neighbours, by a sparse
//! exchange, since no rank knows who will have something for it.

use std::collections::BTreeMap;

use selvedge::{Comm, Max, Result, Sum};

/// Searches a small world, and says how wide it is.
pub fn main() -> Result<()> {
    let job = selvedge::init()?;
    let (world, vertices) = (job.world(), 20_000);
    let depths = search(world, vertices, 0, |vertex| small_world(vertices, vertex))?;
    let reached = world.allreduce_one(depths.iter().flatten().count(), Sum)?;
    let deepest = world.allreduce_one(depths.into_iter().flatten().max().unwrap_or(0), Max)?;
    if world.rank() == 0 {
        println!("reached {reached} of {vertices} vertices within {deepest} steps");
    }
    job.finish()
}

/// The edges from `vertex`: to the next two, and for one vertex in eight, to any.
pub fn small_world(vertices: usize, vertex: usize) -> impl Iterator<Item = usize> {
    let mut random = fastrand::Rng::with_seed(vertex as u64);
    let shortcut = (random.u8(..8) == 0).then(|| random.usize(..vertices));
    (vertex + 1..vertices).take(2).chain(shortcut)
}

/// The distance from `start` of each of this rank's vertices, if it can be reached.
pub fn search<E: IntoIterator<Item = usize>>(
    world: &Comm,
    vertices: usize,
    start: usize,
    edges: impl Fn(usize) -> E,
) -> Result<Vec<Option<u32>>> {
    let share = vertices.div_ceil(world.size());
    let own = world.rank() * share..vertices.min((world.rank() + 1) * share);
    let mut depths = vec![None; own.len()];
    let (mut found, mut depth) = (Vec::from_iter(own.contains(&start).then_some(start)), 0);
    while world.any(!found.is_empty())? {
        let mut by_owner: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for vertex in found {
            if depths[vertex - own.start].is_none() {
                depths[vertex - own.start] = Some(depth);
                edges(vertex).into_iter().for_each(|next| by_owner.entry(next / share).or_default().push(next));
            }
        }
        found = world.exchange(by_owner)?.into_iter().flat_map(|(_source, vertices)| vertices).collect();
        depth += 1;
    }
    Ok(depths)
}

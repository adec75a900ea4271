//! Numbers ranks anew so that the heavy edges of a grid or a graph stay within a node, and within its domains.
//!
//! The ranks are halved at the boundary of their largest domain, the vertices are cut to match, and so on down.
//! A grid is cut across its longest side. A graph is cut by greedy growing, and the cut is then improved after
//! Fiduccia and Mattheyses. Every rank computes the same order, in O(E log E) for each halving.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::Layout;

/// A pass of moves ends after this many in a row that find no better cut.
const FRUITLESS_MOVES: usize = 64;
const MOST_PASSES: usize = 8;

impl Layout {
    /// For each cell of a row-major grid, the rank that should take it. There is a cell for each rank, and `periodic`
    /// says which dimensions wrap round.
    pub fn order_for_grid(&self, dimensions: &[usize], periodic: &[bool]) -> Vec<usize> {
        debug_assert_eq!(dimensions.iter().product::<usize>(), self.size());
        let strides = Vec::from_iter((1..=dimensions.len()).map(|axis| dimensions[axis..].iter().product::<usize>()));
        let coordinate = |cell: usize, axis: usize| cell / strides[axis] % dimensions[axis];
        let mut edges = Vec::new();
        for (cell, axis) in (0..self.size()).flat_map(|cell| (0..dimensions.len()).map(move |axis| (cell, axis))) {
            match coordinate(cell, axis) {
                at if at + 1 < dimensions[axis] => edges.push((cell, cell + strides[axis], 1)),
                at if periodic[axis] => edges.push((cell, cell - at * strides[axis], 1)),
                _ => {}
            }
        }
        self.order_by(&edges, &mut |cells, _| {
            let side = |&axis: &usize| {
                let along = || cells.iter().map(|&cell| coordinate(cell, axis));
                let len = 1 + along().max().unwrap_or(0) - along().min().unwrap_or(0);
                // The first cut of a ring makes two faces.
                Reverse(if periodic[axis] && len == dimensions[axis] { len } else { 2 * len } * usize::from(len > 1))
            };
            if let Some(axis) = (0..dimensions.len()).min_by_key(side) {
                cells.sort_unstable_by_key(|&cell| (coordinate(cell, axis), cell));
            }
        })
    }

    /// For each vertex of a graph, the rank that should take it. There is a vertex for each rank. An edge is two
    /// vertices and a weight; its direction does not matter, and repeated edges add up.
    pub fn order_for_graph(&self, edges: &[(usize, usize, u32)]) -> Vec<usize> {
        let mut graph = Bisection { adjacent: vec![Vec::new(); self.size()], states: vec![None; self.size()] };
        for &(a, b, weight) in edges.iter().filter(|(a, b, _)| a != b) {
            graph.adjacent[a].push((b, weight.into()));
            graph.adjacent[b].push((a, weight.into()));
        }
        self.order_by(edges, &mut |vertices, front| graph.bisect(vertices, front))
    }

    /// `bisect` sorts some vertices so that so many at the front belong together. Rank order stays unless it loses.
    fn order_by(&self, edges: &[(usize, usize, u32)], bisect: &mut dyn FnMut(&mut [usize], usize)) -> Vec<usize> {
        let unchanged = Vec::from_iter(0..self.size());
        let (mut vertices, mut order) = (unchanged.clone(), unchanged.clone());
        self.halve(self.tree_order(), &mut vertices, bisect);
        vertices.iter().zip(self.tree_order()).for_each(|(&vertex, &rank)| order[vertex] = rank);
        let cut = |order: &[usize]| {
            let mut weights = [0_u64; 5];
            edges
                .iter()
                .for_each(|&(a, b, weight)| weights[self.shared_depth(order[a], order[b])] += u64::from(weight));
            weights
        };
        if cut(&order) < cut(&unchanged) { order } else { unchanged }
    }

    /// How many domains two ranks share, counted from the node down.
    fn shared_depth(&self, a: usize, b: usize) -> usize {
        self.location(a).path().into_iter().zip(self.location(b).path()).take_while(|(a, b)| a == b).count()
    }

    fn halve(&self, ranks: &[usize], vertices: &mut [usize], bisect: &mut dyn FnMut(&mut [usize], usize)) {
        let boundaries = (1..ranks.len()).map(|at| (self.shared_depth(ranks[at - 1], ranks[at]), at));
        match boundaries.min_by_key(|&(depth, at)| (depth, at.abs_diff(ranks.len() / 2))) {
            Some((..4, at)) => {
                bisect(vertices, at);
                self.halve(&ranks[..at], &mut vertices[..at], bisect);
                self.halve(&ranks[at..], &mut vertices[at..], bisect);
            }
            _ => vertices.sort_unstable(),
        }
    }
}

/// A vertex of the part that is being cut.
#[derive(Clone, Copy)]
struct Vertex {
    in_front: bool,
    /// How much heavier the cut gets if it changes sides.
    loss: i64,
}

struct Bisection {
    adjacent: Vec<Vec<(usize, i64)>>,
    states: Vec<Option<Vertex>>,
}

/// For the back and the front, the vertices that may still move, by their loss.
type Movable = [BTreeSet<(i64, usize)>; 2];

impl Bisection {
    /// Keeps the best of the cuts that start from the vertices' own order, and that grow from either end of it.
    fn bisect(&mut self, vertices: &mut [usize], front: usize) {
        vertices.sort_unstable();
        let seeds = [&vertices[..front], &vertices[..1], &vertices[vertices.len() - 1..]];
        let cuts = seeds.map(|seed| {
            let mut weight = self.grow(vertices, seed, front);
            for _ in 0..MOST_PASSES {
                match self.improve(vertices) {
                    0 => break,
                    gain => weight -= gain,
                }
            }
            let mut sorted = vertices.to_vec();
            sorted.sort_by_key(|&vertex| self.states[vertex].is_some_and(|state| !state.in_front));
            (weight, sorted)
        });
        vertices.iter().for_each(|&vertex| self.states[vertex] = None);
        vertices.copy_from_slice(&cuts.into_iter().min().unwrap_or_default().1);
    }

    /// Moves `seed` to the front, and then the cheapest of its neighbours until there are `front`. Returns the cut.
    fn grow(&mut self, vertices: &[usize], seed: &[usize], front: usize) -> i64 {
        vertices.iter().for_each(|&vertex| self.states[vertex] = Some(Vertex { in_front: false, loss: 0 }));
        for &vertex in vertices {
            let inside = self.adjacent[vertex].iter().filter(|&&(other, _)| self.states[other].is_some());
            self.states[vertex] = Some(Vertex { in_front: false, loss: inside.map(|&(_, weight)| weight).sum() });
        }
        let (mut movable, mut weight) = (self.movable(vertices), 0);
        for at in 0..front {
            let next = seed.get(at).copied().or(movable[0].first().map(|&(_, vertex)| vertex));
            weight += next.map_or(0, |vertex| self.flip(vertex, &mut movable));
        }
        weight
    }

    /// Trades the cheapest vertices of the two sides, even at a loss, and goes back to the best cut. Returns its gain.
    fn improve(&mut self, vertices: &[usize]) -> i64 {
        let (mut movable, mut moved, mut loss, mut best) = (self.movable(vertices), Vec::new(), 0, (0, 0));
        while moved.len() < best.1 + FRUITLESS_MOVES
            && let Some(&(_, vertex)) = movable[moved.len() % 2].first()
        {
            loss += self.flip(vertex, &mut movable);
            moved.push(vertex);
            if moved.len() % 2 == 0 {
                best = best.min((loss, moved.len()));
            }
        }
        moved[best.1..].iter().for_each(|&vertex| _ = self.flip(vertex, &mut Movable::default()));
        -best.0
    }

    fn movable(&self, vertices: &[usize]) -> Movable {
        let mut movable = Movable::default();
        for (vertex, state) in vertices.iter().filter_map(|&vertex| Some((vertex, self.states[vertex]?))) {
            movable[usize::from(state.in_front)].insert((state.loss, vertex));
        }
        movable
    }

    /// Moves `vertex` to the other side, where it is not movable. Returns its loss.
    fn flip(&mut self, vertex: usize, movable: &mut Movable) -> i64 {
        let Some(Vertex { in_front, loss }) = self.states[vertex] else { return 0 };
        movable[usize::from(in_front)].remove(&(loss, vertex));
        self.states[vertex] = Some(Vertex { in_front: !in_front, loss: -loss });
        for &(other, weight) in &self.adjacent[vertex] {
            let Some(state) = &mut self.states[other] else { continue };
            let side = &mut movable[usize::from(state.in_front)];
            let was_movable = side.remove(&(state.loss, other));
            state.loss += if state.in_front == in_front { -2 * weight } else { 2 * weight };
            side.extend(was_movable.then_some((state.loss, other)));
        }
        loss
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    /// The edges of a grid that does not wrap, each with its axis's weight.
    fn grid([x, y, z]: [usize; 3], weights: [u32; 3]) -> Vec<(usize, usize, u32)> {
        let from = |cell: usize| {
            let steps = [(cell / (y * z) + 1 < x, y * z), (cell / z % y + 1 < y, z), (cell % z + 1 < z, 1)];
            steps
                .into_iter()
                .zip(weights)
                .filter_map(move |((fits, step), weight)| fits.then_some((cell, cell + step, weight)))
        };
        (0..x * y * z).flat_map(from).collect()
    }

    #[track_caller]
    fn between_nodes(layout: &Layout, edges: &[(usize, usize, u32)], order: &[usize]) -> u32 {
        assert!(
            BTreeSet::from_iter(order.iter().copied()).into_iter().eq(0..layout.size()) && order.len() == layout.size()
        );
        edges.iter().filter(|&&(a, b, _)| layout.node_of(order[a]) != layout.node_of(order[b])).map(|edge| edge.2).sum()
    }

    #[test]
    fn a_cube_on_nodes_of_128_keeps_under_two_thirds_of_the_edges_between_nodes() {
        let (layout, edges) = (Layout::of_nodes((0..4096).map(|rank| rank / 128)), grid([16; 3], [1; 3]));
        assert_eq!(between_nodes(&layout, &edges, &Vec::from_iter(0..4096)), 4096);
        // Boxes of 4 by 4 by 8 have 3, 3 and 1 planes between them.
        assert_eq!(between_nodes(&layout, &edges, &layout.order_for_grid(&[16; 3], &[false; 3])), 7 * 256);
        let as_graph = between_nodes(&layout, &edges, &layout.order_for_graph(&edges));
        assert!(as_graph <= 4096 * 2 / 3, "{as_graph}");
    }

    #[test]
    fn heavy_edges_stay_within_nodes() {
        let (layout, edges) = (Layout::of_nodes((0..64).map(|rank| rank / 4)), grid([4; 3], [1000, 1, 1]));
        assert_eq!(between_nodes(&layout, &edges, &layout.order_for_graph(&edges)), 2 * 48);
    }

    #[test]
    fn ragged_nodes_get_a_permutation_that_is_no_worse_than_rank_order() {
        for (nodes, dimensions) in
            (1..9).flat_map(|nodes| [[1, 1, 1], [7, 1, 1], [5, 3, 2], [3, 6, 7]].map(|grid| (nodes, grid)))
        {
            let size = dimensions.iter().product::<usize>();
            let layout = Layout::of_nodes((0..size as u32).map(|rank| rank * rank / 3 % nodes));
            let edges = grid(dimensions, [1; 3]);
            for order in [layout.order_for_grid(&dimensions, &[false; 3]), layout.order_for_graph(&edges)] {
                assert!(
                    between_nodes(&layout, &edges, &order) <= between_nodes(&layout, &edges, &Vec::from_iter(0..size))
                );
            }
        }
    }

    #[test]
    fn a_line_on_ranks_dealt_to_two_packages_crosses_between_them_once() {
        let layout = Layout::new((0..8).map(|rank| Location { package: rank % 2, ..Location::default() }));
        assert_eq!(layout.order_for_grid(&[8], &[false]), [0, 2, 4, 6, 1, 3, 5, 7]);
    }
}

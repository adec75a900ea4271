//! Proves every alltoall, alltoallv and barrier algorithm at 1 to 33 ranks.

use fastrand::Rng;
use selvedge_coll::call::{BlockLayout, Call, Neighbors};
use selvedge_coll::check::prove;
use selvedge_coll::select::{Collective, Settings};
use selvedge_fabric::{Axis, Shape};
use selvedge_topo::Layout;

use crate::cases::ragged_layout;
use crate::{one_node, packed, transposed};

const ELEMENT_BYTES: usize = 2;

struct Case {
    seed: u64,
    layout: Layout,
    algorithm: &'static str,
    settings: Settings,
}

impl Case {
    #[track_caller]
    fn prove<'a>(&self, call_of: impl Fn(usize) -> Call<'a>) {
        match prove(&self.layout, &self.settings, call_of) {
            Ok(algorithm) => assert_eq!(algorithm.name, self.algorithm),
            Err(fault) => panic!("{fault} (seed {}, {})", self.seed, self.settings),
        }
    }
}

fn for_each_case(collective: Collective, test: impl Fn(&Case, &mut Rng, usize)) {
    for algorithm in collective.algorithms() {
        for (ranks, repeat) in (1..=33).flat_map(|ranks| (0..12).map(move |repeat| (ranks, repeat))) {
            let seed = 100 * ranks as u64 + repeat;
            let mut rng = Rng::with_seed(seed);
            let tuning = format!("radix={},throttle={}", rng.usize(2..=ranks + 2), rng.usize(0..=ranks));
            let mut settings: Settings =
                ["", "radix=2,throttle=1", "radix=3,throttle=2", &tuning][repeat as usize % 4].parse().unwrap();
            // Blocks have up to 8 bytes, so some are gathered and some are not, and half the time those are relayed.
            settings.apply(&format!("aggregate={},connections={}", 2 * (repeat % 5), repeat % 2), None).unwrap();
            settings.force(collective, algorithm).unwrap();
            test(&Case { seed, layout: ragged_layout(&mut rng, ranks), algorithm, settings }, &mut rng, ranks);
        }
    }
}

fn random_counts(rng: &mut Rng, ranks: usize) -> Vec<Vec<usize>> {
    let empty = rng.choice([0.0, 0.3, 0.9]).unwrap();
    (0..ranks).map(|_| (0..ranks).map(|_| if rng.f64() < empty { 0 } else { rng.usize(1..=4) }).collect()).collect()
}

/// Where one side of one rank keeps its blocks.
struct Placed {
    counts: Vec<usize>,
    displacements: Option<Vec<usize>>,
    shapes: Option<Vec<Shape>>,
}

impl Placed {
    /// Packed, shuffled with gaps, or as columns that interleave.
    fn new(rng: &mut Rng, counts: &[usize]) -> Self {
        let mut order: Vec<_> = (0..counts.len()).collect();
        rng.shuffle(&mut order);
        let kind = rng.u8(..3);
        let (mut displacements, mut end) = (vec![0; counts.len()], 0);
        for peer in order {
            displacements[peer] = end + rng.usize(..2);
            end = displacements[peer] + if kind == 2 { 1 } else { counts[peer] };
        }
        let column = |&count| Shape::new(ELEMENT_BYTES, [Axis { count, stride: end * ELEMENT_BYTES }]).unwrap();
        let shapes = (kind == 2).then(|| counts.iter().map(column).collect());
        Self { counts: counts.to_vec(), displacements: (kind > 0).then_some(displacements), shapes }
    }

    fn all(rng: &mut Rng, matrix: &[Vec<usize>]) -> Vec<Self> {
        matrix.iter().map(|counts| Self::new(rng, counts)).collect()
    }

    fn blocks(&self) -> BlockLayout<'_> {
        let (displacements, shapes) = (self.displacements.as_deref(), self.shapes.as_deref());
        BlockLayout { element_bytes: ELEMENT_BYTES, counts: &self.counts, displacements, shapes }
    }
}

#[test]
fn every_barrier_holds_all_ranks() {
    for_each_case(Collective::Barrier, |case, _, _| case.prove(|_| Call::Barrier));
}

#[test]
fn every_alltoall_delivers_each_block_in_place_or_not() {
    for_each_case(Collective::Alltoall, |case, rng, _| {
        let block_bytes = rng.choice([0, 1, 2, 3, 3]).unwrap();
        case.prove(|_| Call::Alltoall { block_bytes, in_place: false });
        if case.algorithm != "linear" {
            case.prove(|_| Call::Alltoall { block_bytes, in_place: true });
        }
    });
}

#[test]
fn every_alltoallv_delivers_blocks_wherever_they_lie() {
    for_each_case(Collective::Alltoallv, |case, rng, ranks| {
        let counts = random_counts(rng, ranks);
        let (send, recv) = (Placed::all(rng, &counts), Placed::all(rng, &transposed(&counts)));
        let largest_block_bytes = counts.iter().flatten().max().map(|most| most * ELEMENT_BYTES + rng.usize(..2));
        case.prove(|rank| Call::Alltoallv {
            send: send[rank].blocks(),
            recv: recv[rank].blocks(),
            largest_block_bytes,
        });
    });
}

#[test]
fn every_in_place_alltoallv_trades_blocks_wherever_they_lie() {
    for_each_case(Collective::AlltoallvInPlace, |case, rng, ranks| {
        let any = random_counts(rng, ranks);
        let symmetric: Vec<Vec<_>> =
            (0..ranks).map(|a| (0..ranks).map(|b| any[a.min(b)][a.max(b)]).collect()).collect();
        let placed = Placed::all(rng, &symmetric);
        case.prove(|rank| Call::AlltoallvInPlace { blocks: placed[rank].blocks() });
    });
}

#[test]
fn neighbors_get_the_blocks_of_repeated_edges_and_of_loops_in_order() {
    for_each_case(Collective::NeighborAlltoallv, |case, rng, ranks| {
        let mut ends = vec![[const { (Vec::new(), Vec::new()) }; 2]; ranks];
        for _ in 0..rng.usize(..4 * ranks) {
            let (from, to, count) = (rng.usize(..ranks), rng.usize(..ranks), rng.usize(..4));
            let missing = rng.u8(..8) == 0;
            for (side, (rank, peer)) in [(from, to), (to, from)].into_iter().enumerate() {
                ends[rank][side].0.push(if missing { Neighbors::NONE } else { peer });
                ends[rank][side].1.push(count);
            }
        }
        let placed = Vec::from_iter(ends.iter().map(|sides| sides.each_ref().map(|side| Placed::new(rng, &side.1))));
        case.prove(|rank| Call::NeighborAlltoallv {
            neighbors: Neighbors { destinations: &ends[rank][0].0, sources: &ends[rank][1].0, grid: false },
            send: placed[rank][0].blocks(),
            recv: placed[rank][1].blocks(),
            in_place: false,
        });
    });
}

#[test]
fn an_idle_rank_and_a_lone_receiver_are_served() {
    let idle = |from: usize, to: usize| usize::from(from != 3 && to != 3) * 5;
    let lone = |_, to: usize| usize::from(to == 0) * 5;
    for count in [&idle as &dyn Fn(usize, usize) -> usize, &lone] {
        let send: Vec<Vec<_>> = (0..4).map(|from| (0..4).map(|to| count(from, to)).collect()).collect();
        let recv = transposed(&send);
        let call_of = |rank: usize| Call::Alltoallv {
            send: packed(&send[rank]),
            recv: packed(&recv[rank]),
            largest_block_bytes: None,
        };
        prove(&one_node(4), &Settings::default(), call_of).unwrap();
    }
}

#[test]
fn the_chosen_in_place_alltoall_is_right_on_both_sides_of_each_change_of_choice() {
    let mut chosen = std::collections::BTreeSet::new();
    for (ranks, nodes) in (2..=9).flat_map(|ranks| [(ranks, 1), (ranks, 2), (ranks, ranks)]) {
        let layout = Layout::of_nodes((0..ranks).map(|rank| rank % nodes));
        for block_bytes in [1, 64, 1 << 10, 1 << 13] {
            let call_of = |_| Call::Alltoall { block_bytes, in_place: true };
            chosen.insert(prove(&layout, &Settings::default(), call_of).unwrap().name);
        }
    }
    assert_eq!(Vec::from_iter(chosen), ["bruck", "direct", "hierarchical"]);
}

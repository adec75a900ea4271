//! Proves every algorithm of the collectives that reduce or spread one vector, at 1 to 33 ranks.

mod cases;

use cases::ragged_layout;
use fastrand::Rng;
use selvedge_coll::call::{BlockLayout, Call, ReductionTraits, Shares};
use selvedge_coll::check::{ProofError, prove};
use selvedge_coll::select::{Collective, PlanError, Settings};
use selvedge_fabric::{Axis, Shape};
use selvedge_topo::Layout;

/// The algorithms that must accept an ordered reduction. All others must refuse one.
const KEEP_ORDER: [&str; 4] = ["pairwise", "halving", "binomial", "doubling"];

/// One algorithm on one layout, with one choice of each option.
struct Case {
    rng: Rng,
    layout: Layout,
    ranks: usize,
    algorithm: &'static str,
    settings: Settings,
    reduction: ReductionTraits,
    in_place: bool,
    root: usize,
}

impl Case {
    /// Counts from 0 to more than one for each rank.
    fn count(&mut self) -> usize {
        let most = self.rng.choice([2, self.ranks, 2 * self.ranks + 1]).unwrap();
        self.rng.usize(0..=most)
    }

    fn counts(&mut self) -> Vec<usize> {
        let empty_share = self.rng.choice([0.0, 0.3, 0.9]).unwrap();
        let most = self.rng.choice([2, 5]).unwrap();
        (0..self.ranks).map(|_| if self.rng.f64() < empty_share { 0 } else { self.rng.usize(1..=most) }).collect()
    }

    #[track_caller]
    fn prove<'a>(&self, call_of: impl Fn(usize) -> Call<'a>) {
        let outcome = prove(&self.layout, &self.settings, &call_of);
        let call = call_of(self.root);
        if call.reduction().is_some_and(|traits| traits.ordered) && !KEEP_ORDER.contains(&self.algorithm) {
            assert!(
                matches!(outcome, Err(ProofError::Plan { rank: 0, error: PlanError::Unfit { .. } })),
                "{outcome:?}"
            );
            return;
        }
        let nodes: Vec<_> = (0..self.ranks).map(|rank| self.layout.node_of(rank)).collect();
        match outcome {
            Ok(algorithm) => assert_eq!(algorithm.name, self.algorithm),
            Err(fault) => panic!("{fault}\n{} on nodes {nodes:?}\n{call:?}", self.algorithm),
        }
    }
}

/// Runs `test` on each algorithm and number of ranks, with every combination of options, on seeded layouts.
fn for_each_case(collective: Collective, test: impl Fn(&mut Case)) {
    assert!(!collective.algorithms().is_empty());
    for algorithm in collective.algorithms() {
        let mut settings = Settings::default();
        settings.force(collective, algorithm).unwrap();
        for (ranks, options) in (1..=33).flat_map(|ranks| (0..32).map(move |options| (ranks, options))) {
            let mut rng = Rng::with_seed((ranks * 32 + options) as u64);
            let [in_place, ordered, fused, wide, average] = std::array::from_fn(|bit| options >> bit & 1 == 1);
            let element_bytes = rng.usize(1..=2);
            let partial_bytes = if wide { 2 * element_bytes } else { element_bytes };
            let reduction = ReductionTraits { element_bytes, partial_bytes, ordered, fused, average };
            let (layout, root) = (ragged_layout(&mut rng, ranks), rng.usize(..ranks));
            test(&mut Case { rng, layout, ranks, algorithm, settings: settings.clone(), reduction, in_place, root });
        }
    }
}

/// Blocks of 2-byte elements that are packed, shuffled with gaps, or strided as well.
struct Scattered {
    displacements: Option<Vec<usize>>,
    shapes: Option<Vec<Shape>>,
}

impl Scattered {
    fn new(rng: &mut Rng, counts: &[usize]) -> Self {
        let kind = rng.u8(..3);
        let mut displacements: Vec<_> = (0..counts.len()).map(|slot| 11 * slot).collect();
        rng.shuffle(&mut displacements);
        let shapes = counts.iter().map(|&count| Shape::new(2, [Axis { count, stride: 4 }]).unwrap());
        Self { displacements: (kind > 0).then_some(displacements), shapes: (kind > 1).then(|| shapes.collect()) }
    }

    fn blocks<'a>(&'a self, counts: &'a [usize]) -> BlockLayout<'a> {
        BlockLayout {
            element_bytes: 2,
            counts,
            displacements: self.displacements.as_deref(),
            shapes: self.shapes.as_deref(),
        }
    }
}

#[test]
fn reduce_scatter_leaves_each_rank_its_share() {
    for_each_case(Collective::ReduceScatter, |case| {
        let counts = case.counts();
        let Case { reduction, in_place, .. } = *case;
        for shares in [Shares::Uneven(&counts), Shares::Equal(counts[0].min(2))] {
            case.prove(|_| Call::ReduceScatter { shares, reduction, in_place });
        }
    });
}

#[test]
fn reduce_scatter_in_place_with_counts_1_2_3_ends_at_the_front() {
    for_each_case(Collective::ReduceScatter, |case| {
        if case.ranks == 3 {
            let (shares, reduction) = (Shares::Uneven(&[1, 2, 3]), case.reduction);
            case.prove(|_| Call::ReduceScatter { shares, reduction, in_place: true });
        }
    });
}

#[test]
fn allreduce_gives_every_rank_the_same_expression() {
    for_each_case(Collective::Allreduce, |case| {
        let count = case.count();
        // Ranks need not agree on working in place.
        let in_place = |rank| case.in_place && rank != case.root + 1;
        case.prove(|rank| Call::Allreduce { count, reduction: case.reduction, in_place: in_place(rank) });
    });
}

#[test]
fn reduce_ends_on_any_root() {
    for_each_case(Collective::Reduce, |case| {
        let count = case.count();
        let Case { root, reduction, in_place, .. } = *case;
        case.prove(|rank| Call::Reduce { count, root, reduction, in_place: in_place && rank == root });
    });
}

#[test]
fn scans_reduce_the_ranks_below() {
    for_each_case(Collective::Scan, |case| {
        // A scan has no average, so that option chooses between the two kinds instead.
        let (count, inclusive) = (case.count(), case.reduction.average);
        let reduction = ReductionTraits { average: false, ..case.reduction };
        case.prove(|_| Call::Scan { count, reduction, inclusive, in_place: case.in_place });
    });
}

#[test]
fn broadcast_reaches_every_rank() {
    for_each_case(Collective::Broadcast, |case| {
        let bytes = case.count();
        case.prove(|_| Call::Broadcast { bytes, root: case.root });
    });
}

#[test]
fn equal_blocks_are_gathered_and_scattered() {
    for collective in [Collective::Gather, Collective::Scatter, Collective::Allgather] {
        for_each_case(collective, |case| {
            let block_bytes = case.rng.usize(..4);
            let Case { root, in_place, .. } = *case;
            case.prove(|rank| match collective {
                Collective::Gather => Call::Gather { block_bytes, root, in_place: in_place && rank == root },
                Collective::Scatter => Call::Scatter { block_bytes, root, in_place: in_place && rank == root },
                _ => Call::Allgather { block_bytes, in_place },
            });
        });
    }
}

#[test]
fn uneven_blocks_are_gathered_and_scattered_wherever_they_lie() {
    for collective in [Collective::Gatherv, Collective::Scatterv, Collective::Allgatherv] {
        for_each_case(collective, |case| {
            let (counts, root) = (case.counts(), case.root);
            let scattered: Vec<_> = (0..case.ranks).map(|_| Scattered::new(&mut case.rng, &counts)).collect();
            case.prove(|rank| {
                let (bytes, blocks) = (2 * counts[rank], scattered[rank].blocks(&counts));
                let (roots, in_place) = ((rank == root).then_some(blocks), case.in_place && rank == root);
                match collective {
                    Collective::Gatherv => Call::Gatherv { bytes, recv: roots, root, in_place },
                    Collective::Scatterv => Call::Scatterv { bytes, send: roots, root, in_place },
                    _ => Call::Allgatherv { recv: blocks, in_place: case.in_place },
                }
            });
        });
    }
}

//! Checks what the collectives on one vector cost, which of their algorithms are chosen, and what they refuse.

use selvedge_coll::call::{BlockLayout, Call, ReductionTraits, Shares};
use selvedge_coll::schedule::{Buffer, Builder, Range, Schedule, Step};
use selvedge_coll::select::{Collective, PlanError, Settings, plan, survey};
use selvedge_topo::{Layout, Location};

const MIB: usize = 1 << 20;

const fn sum_of(bytes: usize) -> ReductionTraits {
    ReductionTraits { element_bytes: bytes, partial_bytes: bytes, ordered: false, fused: true, average: false }
}

fn blocked(ranks: u32, per_node: u32) -> Layout {
    Layout::of_nodes((0..ranks).map(|rank| rank / per_node))
}

fn forcing(collective: Collective, algorithm: &str) -> Settings {
    let mut settings = Settings::default();
    settings.force(collective, algorithm).unwrap();
    settings
}

fn schedules(call: &Call, layout: &Layout, settings: &Settings) -> Result<Vec<Schedule>, PlanError> {
    let mut builder = Builder::default();
    let schedule_of = |rank| {
        let mut schedule = Schedule::default();
        plan(call, rank, layout, settings, &mut builder, &mut schedule).map(|_| schedule)
    };
    (0..layout.size()).map(schedule_of).collect()
}

fn sends(schedule: &Schedule) -> impl Iterator<Item = (usize, Range)> {
    schedule.steps().iter().filter_map(|step| match *step {
        Step::Send { peer, from, .. } => Some((peer, from)),
        _ => None,
    })
}

fn reduce_scatter(count: usize, element_bytes: usize, in_place: bool) -> Call<'static> {
    Call::ReduceScatter { shares: Shares::Equal(count), reduction: sum_of(element_bytes), in_place }
}

/// Each collective whose counts all ranks know, on a whole vector of `share_bytes` for each of `ranks`.
fn every_call(ranks: usize, share_bytes: usize, ordered: bool) -> [Call<'static>; 8] {
    let (count, root, in_place) = (ranks * share_bytes / 4, ranks / 3, false);
    let (reduction, block_bytes) = (ReductionTraits { ordered, ..sum_of(4) }, share_bytes);
    [
        Call::ReduceScatter { shares: Shares::Equal(share_bytes / 4), reduction, in_place },
        Call::Allreduce { count, reduction, in_place },
        Call::Reduce { count, root, reduction, in_place },
        Call::Scan { count, reduction, inclusive: true, in_place },
        Call::Broadcast { bytes: 4 * count, root },
        Call::Gather { block_bytes, root, in_place },
        Call::Scatter { block_bytes, root, in_place },
        Call::Allgather { block_bytes, in_place },
    ]
}

#[test]
fn two_ranks_reduce_with_one_send_and_one_fused_receive() {
    let allreduce = Call::Allreduce { count: 512, reduction: sum_of(8), in_place: false };
    for call in [1, 512, 2 * MIB].map(|count| reduce_scatter(count, 8, false)).iter().chain([&allreduce]) {
        for schedule in schedules(call, &blocked(2, 2), &Settings::default()).unwrap() {
            let [Step::Send { from, .. }, Step::RecvReduce { with, into, .. }] = schedule.steps() else {
                panic!("{call:?} takes {:?}", schedule.steps());
            };
            assert_eq!([from.buffer, with.buffer, into.buffer], [Buffer::Send, Buffer::Send, Buffer::Recv]);
            assert_eq!(schedule.waits_for(), [0, 0]);
        }
    }
}

#[test]
fn offsets_past_two_gibibytes_are_exact() {
    for (count, element_bytes) in [(1 << 27, 8), (1 << 30, 1)] {
        let call = reduce_scatter(count, element_bytes, false);
        for algorithm in Collective::ReduceScatter.algorithms() {
            for schedule in schedules(&call, &blocked(3, 2), &forcing(Collective::ReduceScatter, algorithm)).unwrap() {
                assert_eq!([Buffer::Send, Buffer::Recv].map(|buffer| schedule.extent(buffer)), [3 << 30, 1 << 30]);
            }
        }
        let all = schedules(&call, &blocked(3, 3), &forcing(Collective::ReduceScatter, "pairwise")).unwrap();
        assert_eq!(sends(&all[0]).last(), Some((2, Range::new(Buffer::Send, 1 << 31, 1 << 30))));
    }
}

#[test]
fn sizes_that_overflow_are_errors_under_every_algorithm() {
    let (count, reduction, in_place) = (usize::MAX / 2, sum_of(4), false);
    let wide = ReductionTraits { partial_bytes: 64, ..sum_of(1) };
    for call in [
        reduce_scatter(count, 1, false),
        reduce_scatter(count / 4, 8, true),
        Call::ReduceScatter { shares: Shares::Uneven(&[count, count, 1, 1]), reduction: sum_of(1), in_place },
        Call::Allreduce { count, reduction, in_place },
        Call::Allreduce { count, reduction: wide, in_place },
        Call::Reduce { count, root: 0, reduction, in_place },
        Call::Scan { count, reduction, inclusive: true, in_place },
        Call::Gather { block_bytes: count, root: 0, in_place },
        Call::Allgather { block_bytes: count, in_place },
    ] {
        for algorithm in call.collective().algorithms() {
            let planned = schedules(&call, &blocked(4, 2), &forcing(call.collective(), algorithm));
            assert_eq!(planned.err(), Some(PlanError::Overflow), "{algorithm} of {call:?}");
        }
    }
}

#[test]
fn arguments_that_make_no_sense_are_refused() {
    let error = |call| schedules(&call, &blocked(3, 3), &Settings::default()).unwrap_err().to_string();
    let (reduction, in_place) = (sum_of(4), false);
    let short = Call::ReduceScatter { shares: Shares::Uneven(&[1, 2]), reduction, in_place };
    assert!(error(short).contains("have 2 entries where 3 are needed"));
    let average = ReductionTraits { average: true, ..reduction };
    assert!(error(Call::Scan { count: 1, reduction: average, inclusive: true, in_place }).contains("cannot average"));
    assert!(error(Call::Gatherv { bytes: 4, recv: None, root: 1, in_place }).contains("the root has no counts"));
    let send = Some(BlockLayout { element_bytes: 4, counts: &[1, 2, 1], displacements: None, shapes: None });
    assert!(error(Call::Scatterv { bytes: 4, send, root: 1, in_place }).contains("itself 8 bytes but expects 4"));
}

#[test]
fn small_data_takes_few_messages_on_every_rank() {
    for (layout, ordered) in [(blocked(257, 1), false), (blocked(257, 1), true), (blocked(300, 300), false)] {
        for call in every_call(layout.size(), 4, ordered) {
            let all = schedules(&call, &layout, &Settings::default()).unwrap();
            let most_steps = all.iter().map(|schedule| schedule.steps().len()).max().unwrap();
            assert!(most_steps <= 7 * 9, "{call:?} takes {most_steps} steps");
        }
    }
}

#[test]
fn large_data_moves_about_two_vectors_on_every_rank_at_most() {
    for (layout, ordered) in [(blocked(48, 1), false), (blocked(48, 8), false), (blocked(48, 48), true)] {
        for call in every_call(48, 4 * MIB, ordered) {
            for schedule in schedules(&call, &layout, &Settings::default()).unwrap() {
                let sent: usize = sends(&schedule).map(|(_, from)| from.len).sum();
                assert!(sent <= 2 * 49 * 4 * MIB, "{call:?} sends {sent} bytes");
            }
        }
    }
}

#[test]
fn the_hierarchical_reduce_scatter_sends_each_share_once_from_each_other_node() {
    let mut rng = fastrand::Rng::with_seed(5);
    let layout = Layout::of_nodes((0..200).map(|_| rng.u32(..12)));
    let settings = forcing(Collective::ReduceScatter, "hierarchical");
    let all = schedules(&reduce_scatter(MIB / 4, 4, false), &layout, &settings).unwrap();
    let crossing = |rank: usize| -> usize {
        let remote = sends(&all[rank]).filter(|&(peer, _)| layout.node_of(peer) != layout.node_of(rank));
        remote.map(|(_, from)| from.len).sum()
    };
    assert_eq!((0..200).map(crossing).sum::<usize>(), 11 * 200 * MIB);
}

/// A machine of 2 packages, 8 NUMA nodes and 16 caches, with its ranks in order, dealt to packages, or anywhere.
fn two_packages(ranks: u32) -> [Layout; 3] {
    let mut shuffled = Vec::from_iter(0..ranks);
    fastrand::Rng::with_seed(3).shuffle(&mut shuffled);
    let seats =
        [(0..ranks).collect(), (0..ranks).map(|rank| rank % 2 * ranks.div_ceil(2) + rank / 2).collect(), shuffled];
    seats.map(|seats: Vec<u32>| {
        let caches = seats.into_iter().map(|seat| seat * 16 / ranks);
        Layout::new(caches.map(|cache| Location { node: 0, package: cache / 8, numa: cache / 2, cache, nic: None }))
    })
}

#[test]
fn large_vectors_cross_between_packages_hardly_more_than_they_must() {
    for layout in [16, 48, 101, 128].into_iter().flat_map(two_packages) {
        let allreduce = Call::Allreduce { count: MIB / 4, reduction: sum_of(4), in_place: false };
        let (scatter, broadcast) = (reduce_scatter(MIB / 4, 4, false), Call::Broadcast { bytes: MIB, root: 5 });
        for (call, least) in [(scatter, layout.size() * MIB), (allreduce, 2 * MIB), (broadcast, MIB)] {
            let nested = survey(&layout, &forcing(call.collective(), "nested"), |_| call).unwrap();
            assert_eq!(nested.bytes_between[2], least as u128);
            let chosen = survey(&layout, &Settings::default(), |_| call).unwrap();
            assert!(chosen.bytes_between[2] <= least as u128 * 5 / 4, "{} ranks: {chosen:?}", layout.size());
        }
    }
}

#[test]
fn two_signals_of_a_barrier_cross_between_packages() {
    for layout in two_packages(128) {
        let all = schedules(&Call::Barrier, &layout, &Settings::default()).unwrap();
        let package = |rank| layout.location(rank).package;
        let crossing = |rank: usize| sends(&all[rank]).filter(|&(peer, _)| package(peer) != package(rank)).count();
        assert_eq!((0..128).map(crossing).sum::<usize>(), 2);
    }
}

#[test]
fn reduce_scatter_needs_no_more_scratch_than_documented() {
    // In shares, of 16: out of place, and in place.
    let promised = [
        ("pairwise", [0, 0]),
        ("ring", [2, 0]),
        ("circulant", [8, 8]),
        ("halving", [8, 0]),
        ("hierarchical", [4, 0]),
        ("binomial", [16, 0]),
        ("nested", [4, 0]),
    ];
    for (algorithm, shares) in promised {
        let settings = forcing(Collective::ReduceScatter, algorithm);
        let scratch = [false, true].map(|in_place| {
            let all = schedules(&reduce_scatter(MIB, 1, in_place), &blocked(16, 4), &settings).unwrap();
            all.iter().map(Schedule::scratch_bytes).max().unwrap().div_ceil(MIB)
        });
        assert_eq!(scratch, shares, "{algorithm}");
    }
}

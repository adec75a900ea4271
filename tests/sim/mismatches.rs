//! Ranks that make different calls are named with both values, and ranks that make the same calls never are.

use std::time::Duration;

use fastrand::Rng;
use selvedge::{Comm, ErrorKind, Max, Result, Sum};

use crate::job::{Job, TRANSPORTS, assert_says, compute, now, on_both_transports};
use crate::mixed;

const NAMED_WITHIN: Duration = Duration::from_secs(5);
const SIZE: usize = 3;
/// The rank that differs from the others.
const ODD: usize = 1;

/// A call, given whether this rank is the odd one, and what the error must say.
type Case = (fn(&Comm, bool) -> Result<()>, &'static [&'static str]);

fn sum(world: &Comm, len: usize) -> Result<()> {
    world.allreduce_in_place(&mut vec![1u32; len], Sum)
}

fn alltoall(comm: &Comm, block: usize) -> Result<()> {
    comm.alltoall_in_place(&mut vec![0u8; SIZE * block])
}

/// The odd rank sends `sent` bytes to rank 0, which expects `expected`.
fn alltoallv(world: &Comm, sent: usize, expected: usize) -> Result<()> {
    let (mut sends, mut receives) = ([4; SIZE], [4; SIZE]);
    match world.rank() {
        0 => receives[ODD] = expected,
        ODD => sends[0] = sent,
        _ => {}
    }
    world.alltoallv(&vec![0u8; sent + 12], &sends, &mut vec![0; expected + 12], &receives)
}

const CASES: &[Case] = &[
    (|world, odd| if odd { world.barrier() } else { sum(world, 4) }, &["barrier (", "allreduce ("]),
    (
        |world, odd| if odd { world.broadcast(&mut [0u8], 0) } else { alltoall(world, 1) },
        &["broadcast (", "alltoall ("],
    ),
    (|world, odd| alltoall(world, if odd { 24 } else { 16 }), &["24 bytes)", "16 bytes)"]),
    // These two sizes are given different algorithms.
    (|world, odd| sum(world, if odd { 1 << 20 } else { 2 }), &["4194304 bytes)", "; 8 bytes)"]),
    (|world, odd| sum(world, if odd { 0 } else { 2 }), &["; 0 bytes)", "; 8 bytes)"]),
    (|world, odd| alltoall(world, if odd { 8 } else { 0 }), &["; 0 bytes)", "; 8 bytes)"]),
    (|world, odd| world.broadcast(&mut [0u8; 8], if odd { 2 } else { 0 }), &["root 0", "root 2"]),
    (|world, odd| world.gather(&[0u8], &mut [0; SIZE], odd.into()), &["root 0", "root 1"]),
    (
        |world, odd| alltoall(&world.with_algorithms(if odd { "alltoall=bruck" } else { "alltoall=pairwise" })?, 8),
        &["(bruck", "(pairwise"],
    ),
    (
        |world, odd| alltoall(&world.with_algorithms(if odd { "alltoall=bruck:2" } else { "alltoall=bruck:3" })?, 8),
        &["algorithm settings #"],
    ),
    (|world, odd| if odd { world.allreduce_in_place(&mut [1f32], Sum) } else { sum(world, 1) }, &["of f32", "of u32"]),
    (
        |world, odd| if odd { world.allreduce_in_place(&mut [1u32], Max) } else { sum(world, 1) },
        &["maximum of", "sum of"],
    ),
    (
        |world, odd| world.alltoall_in_place(&mut vec![0u8; SIZE + usize::from(odd)]).or_else(|_| world.barrier()),
        &["alltoall (", "refused"],
    ),
    (|world, _| alltoallv(world, 20, 12), &["20 bytes", "12 were expected"]),
    (|world, _| alltoallv(world, 0, 12), &["12 bytes", "alltoallv ("]),
    (|world, _| alltoallv(world, 20, 0), &["20 bytes", "alltoallv ("]),
    (|world, _| alltoallv(world, 1 << 20, 0), &["1048576 bytes", "alltoallv ("]),
];

#[track_caller]
fn assert_named(error: &selvedge::Error, words: &[&str]) {
    assert_eq!(error.kind(), ErrorKind::Disagreement, "{error}");
    let text = error.to_string();
    let cause = text.split_once(": ").unwrap().1;
    assert_says(cause, words);
    assert!(cause.contains("rank 1") && (cause.contains("rank 0") || cause.contains("rank 2")), "{error}");
}

#[test]
fn each_kind_of_disagreement_is_named_on_every_rank() {
    for (seed, nodes, (call, words)) in on_both_transports(CASES) {
        let outcome = Job::new(seed, SIZE, nodes).run(move |world| {
            // A rank whose call returns goes on to wait in a way that shows nothing new.
            let outcome =
                call(world, world.rank() == ODD).and_then(|()| world.recv(&mut [0u8], selvedge::Source::Any, 0));
            assert!(now() < NAMED_WITHIN, "it took {:?}", now());
            outcome.map(drop)
        });
        outcome.errors().for_each(|error| assert_named(error, words));
        outcome.errors().for_each(|error| assert_eq!(error.culprit(), Some(ODD), "{error}"));
    }
}

#[test]
fn every_rank_blames_the_one_that_differs_or_was_refused_wherever_it_stands() {
    let calls: [fn(&Comm, bool) -> Result<()>; 4] = [
        |comm, odd| sum(comm, if odd { 3 } else { 4 }),
        |comm, odd| if odd { comm.barrier() } else { sum(comm, 4) },
        |comm, odd| comm.broadcast(&mut [0u8], odd.into()),
        |comm, odd| comm.alltoall(&vec![0u8; comm.size()], &mut vec![0; comm.size() - usize::from(odd)]).or(Ok(())),
    ];
    for (seed, nodes, call) in on_both_transports(&calls) {
        for (size, odd) in [(3, 0), (4, 2), (7, 6), (7, 0)] {
            let outcome =
                Job::new(seed, size, nodes).run(move |world| call(world, world.rank() == odd).and(world.barrier()));
            outcome.errors().for_each(|error| assert_eq!(error.culprit(), Some(odd), "{error}"));
        }
    }
}

#[test]
fn roots_that_differ_where_nobody_waits_are_named_by_the_next_call_or_at_the_end() {
    for (seed, nodes, goes_on) in on_both_transports(&[false, true]) {
        let outcome = Job::new(seed, 2, nodes).run(move |world| {
            world.broadcast(&mut [0u8; 8], world.rank())?;
            if goes_on {
                compute(NAMED_WITHIN);
                return Err(world.barrier().unwrap_err());
            }
            // A launcher's fence outlasts a packet's flight, but the simulation's takes no time.
            compute(Duration::from_millis(500));
            Ok(())
        });
        let errors = Vec::from_iter(outcome.results.iter().filter_map(|result| result.as_ref().err()));
        assert!(outcome.reports.is_empty() && !errors.is_empty());
        errors.into_iter().for_each(|error| assert_named(error, &["root 0", "root 1"]));
    }
}

/// Each of these keeps ranks waiting for long enough that they ask each other about their calls.
const LEGAL: &[fn(&Comm) -> Result<()>] =
    &[plans_in_any_order, a_late_rank, a_rank_far_ahead, a_rank_late_for_a_shuffle];

fn odd_rank_is_late(world: &Comm) {
    compute(Duration::from_secs(if world.rank() == ODD { 4 } else { 0 }));
}

fn plans_in_any_order(world: &Comm) -> Result<()> {
    let plans = [1, 100, 50_000].map(|len| Ok((world.allreduce_in_place_plan::<u32>(len, Sum)?, len)));
    let mut plans = plans.into_iter().collect::<Result<Vec<_>>>()?;
    plans.rotate_left(world.rank());
    let mut started = Vec::new();
    for (plan, len) in &mut plans {
        started.push(plan.start(vec![1; *len])?);
        odd_rank_is_late(world);
    }
    for request in started {
        assert!(request.wait()?.iter().all(|&sum| sum as usize == SIZE));
    }
    Ok(())
}

fn a_late_rank(world: &Comm) -> Result<()> {
    let started = world.iallreduce_in_place(vec![1u32; 100_000], Sum)?;
    odd_rank_is_late(world);
    let mut random = Rng::with_seed(1);
    (0..10).try_for_each(|_| mixed::call(world, &mut random))?;
    Ok(started.wait().map(drop)?)
}

/// A shuffle is a sequence of steps, which takes its number by a way of its own.
fn a_rank_late_for_a_shuffle(world: &Comm) -> Result<()> {
    world.barrier()?;
    odd_rank_is_late(world);
    world.shuffle(&[world.rank(); SIZE], &[1; SIZE], 1).map(|(rows, _)| assert_eq!(rows, [0, 1, 2]))
}

/// The root makes more calls than a rank remembers, before the odd rank makes its first.
fn a_rank_far_ahead(world: &Comm) -> Result<()> {
    odd_rank_is_late(world);
    (0..600).try_for_each(|number| {
        let mut data = [number * u32::from(world.rank() == 0)];
        world.broadcast(&mut data, 0).map(|()| assert_eq!(data, [number]))
    })
}

#[test]
fn legal_programs_are_left_alone() {
    for (seed, nodes, program) in on_both_transports(LEGAL) {
        let outcome = Job::new(seed, SIZE, nodes).run(program);
        outcome.assert_all_succeeded();
        assert_eq!(outcome.reports, [""; 0]);
    }
}

#[test]
fn a_message_that_nobody_received_is_reported_at_the_end() {
    for nodes in TRANSPORTS {
        let job = Job::new(0, 2, nodes);
        let outcome = job.run(|world| {
            (7..9).filter(|_| world.rank() == 0).try_for_each(|tag| world.send(&[0; 3], 1, tag))?;
            compute(Duration::from_millis(500));
            Ok(())
        });
        let [report] = &outcome.reports[..] else { panic!("{:?}", outcome.reports) };
        assert_says(report, &["rank 1 finished without receiving 2 message", "12 bytes from rank 0 with tag 7"]);
    }
}

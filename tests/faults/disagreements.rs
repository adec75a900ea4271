//! Ranks that make different calls are named with both values, and ranks that make the same calls never are.

use std::time::{Duration, Instant};

use fastrand::Rng;
use selvedge::{Comm, ErrorKind, Max, Result, Sum};

use crate::jobs::{LANES, assert_says, compute, on_both_lanes, reports, side_by_side};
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
    side_by_side(on_both_lanes(&Vec::from_iter(0..CASES.len())), |&(way, case), slot| {
        slot.ranks(way, SIZE).launch(|| {
            let (job, (call, words)) = (selvedge::init().unwrap(), CASES[case]);
            let world = job.world();
            let met = world.barrier();
            let began = Instant::now();
            // A rank whose call returns goes on to wait in a way that shows nothing new.
            let outcome = met.and_then(|()| call(world, world.rank() == ODD));
            let error = outcome.and_then(|()| world.recv(&mut [0u8], selvedge::Source::Any, 0)).unwrap_err();
            assert!(began.elapsed() < NAMED_WITHIN, "it took {:?}", began.elapsed());
            println!("{error}");
            assert_named(&error, words);
        });
    });
}

#[test]
fn roots_that_differ_where_nobody_waits_are_named_by_the_next_call_or_at_the_end() {
    side_by_side(on_both_lanes(&[false, true]), |&(way, goes_on), slot| {
        let job = slot.ranks(way, 2).inspect(|exits| {
            assert!(reports(exits).is_empty() && exits.iter().any(|exit| exit.stdout == "named\n"));
        });
        job.launch(|| {
            let job = selvedge::init().unwrap();
            let mut outcome = job.world().broadcast(&mut [0u8; 8], job.world().rank());
            if goes_on {
                std::thread::sleep(NAMED_WITHIN);
                outcome = outcome.and_then(|()| job.world().barrier());
                assert!(outcome.is_err());
            }
            if let Err(error) = outcome.and_then(|()| job.finish()) {
                assert_named(&error, &["root 0", "root 1"]);
                println!("named");
            }
        });
    });
}

/// Each of these keeps ranks waiting for long enough that they ask each other about their calls.
const LEGAL: &[fn(&Comm) -> Result<()>] =
    &[threads_on_duplicates, plans_in_any_order, a_late_rank, a_rank_far_ahead, a_rank_late_for_a_shuffle];
const LATE_SECONDS: u64 = 4;

fn threads_on_duplicates(world: &Comm) -> Result<()> {
    std::thread::scope(|scope| {
        let threads = [0, 1, 2].map(|number| {
            let comm = world.duplicate();
            scope.spawn(move || {
                compute(if number == comm.rank() { LATE_SECONDS } else { 0 });
                let mut random = Rng::with_seed(number as u64);
                (0..30).try_for_each(|_| mixed::call(&comm, &mut random))
            })
        });
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn plans_in_any_order(world: &Comm) -> Result<()> {
    let plans = [1, 100, 50_000].map(|len| Ok((world.allreduce_in_place_plan::<u32>(len, Sum)?, len)));
    let mut plans = plans.into_iter().collect::<Result<Vec<_>>>()?;
    plans.rotate_left(world.rank());
    let mut started = Vec::new();
    for (plan, len) in &mut plans {
        started.push(plan.start(vec![1; *len])?);
        compute(if world.rank() == ODD { LATE_SECONDS / 2 } else { 0 });
    }
    for request in started {
        assert!(request.wait()?.iter().all(|&sum| sum as usize == SIZE));
    }
    Ok(())
}

fn a_late_rank(world: &Comm) -> Result<()> {
    let started = world.iallreduce_in_place(vec![1u32; 100_000], Sum)?;
    compute(if world.rank() == ODD { LATE_SECONDS } else { 0 });
    let mut random = Rng::with_seed(1);
    (0..10).try_for_each(|_| mixed::call(world, &mut random))?;
    Ok(started.wait().map(drop)?)
}

/// A shuffle is a sequence of steps, which takes its number by a way of its own.
fn a_rank_late_for_a_shuffle(world: &Comm) -> Result<()> {
    world.barrier()?;
    compute(if world.rank() == ODD { LATE_SECONDS } else { 0 });
    world.shuffle(&[world.rank(); SIZE], &[1; SIZE], 1).map(|(rows, _)| assert_eq!(rows, [0, 1, 2]))
}

/// The root makes more calls than a rank remembers, before the odd rank makes its first.
fn a_rank_far_ahead(world: &Comm) -> Result<()> {
    compute(if world.rank() == ODD { LATE_SECONDS } else { 0 });
    (0..600).try_for_each(|number| {
        let mut data = [number * u32::from(world.rank() == 0)];
        world.broadcast(&mut data, 0).map(|()| assert_eq!(data, [number]))
    })
}

#[test]
fn legal_programs_are_left_alone() {
    side_by_side(on_both_lanes(&Vec::from_iter(0..LEGAL.len())), |&(way, case), slot| {
        slot.ranks(way, SIZE).inspect(|exits| assert_eq!(reports(exits), [""; 0])).run(|job| LEGAL[case](job.world()));
    });
}

#[test]
fn a_message_that_nobody_received_is_reported_at_the_end() {
    side_by_side(LANES, |&way, slot| {
        let job = slot.ranks(way, 2).inspect(|exits| {
            let [report] = reports(exits)[..] else { panic!("not one report") };
            assert_says(report, &["rank 1 finished without receiving 2 message", "12 bytes from rank 0 with tag 7"]);
        });
        job.run(|job| (7..9).filter(|_| job.world().rank() == 0).try_for_each(|tag| job.world().send(&[0; 3], 1, tag)));
    });
}

//! Small collectives on a node that is wide enough for boards.

use std::time::Duration;

use selvedge::{Comm, ErrorKind, Result};
use selvedge_coll::select::Collective::{Allgather, Allgatherv, Alltoall, Alltoallv, Broadcast, Scatter, Scatterv};
use selvedge_fabric::BOARD_RANKS;

use crate::case::{BLANK, Case, MemoryKind, assert_same, block, each};
use crate::job::{Job, Nodes, Outcome, assert_says, compute, stop};

const SIZE: usize = BOARD_RANKS + 1;

fn run(seed: u64, program: impl Fn(&Comm) -> Result<()> + 'static) -> Outcome {
    Job { ranks_per_cpu: 1 + seed as usize % 3, ..Job::new(seed, SIZE, Nodes::One) }.run(program)
}

fn alltoall(comm: &Comm, len: usize) -> Result<()> {
    let (me, mut recv) = (comm.rank(), vec![BLANK; comm.size() * len]);
    comm.alltoall(&each(comm, |to| block(me, to, len)).concat(), &mut recv)?;
    assert_same(&recv, &each(comm, |from| block(from, me, len)).concat(), len);
    Ok(())
}

#[test]
fn each_rank_writes_once_for_a_small_exchange_and_only_the_root_for_a_broadcast() {
    let outcome = run(0, |world| {
        alltoall(world, 2)?;
        for len in 1..4 {
            let (counts, mut recv) = (each(world, |peer| (peer + world.rank()) % 4 * len), vec![0; 4 * SIZE * len]);
            world.alltoallv(&vec![1u8; 4 * SIZE * len], &counts, &mut recv, &counts)?;
            assert_eq!(recv.iter().take_while(|&&byte| byte == 1).count(), counts.iter().sum::<usize>());
        }
        world.allgather(&[1u8], &mut [0; SIZE])?;
        world.broadcast(&mut [0u8; 1000], 3)?;
        world.barrier()
    });
    outcome.assert_all_succeeded();
    assert!(outcome.counters.iter().map(|sent| sent.postings).eq((0..SIZE).map(|rank| 5 + u64::from(rank == 3))));
}

#[test]
fn postings_are_right_in_every_style_and_in_any_order_of_ranks() {
    for seed in 0..3 {
        let outcome = run(seed, move |world| {
            let shuffled = world.split(Some(0), world.rank() * 7 % SIZE)?.unwrap();
            let most = world.split(Some(usize::from(world.rank() == 1)), 0)?.unwrap();
            for (turn, (comm, len)) in
                [(world, 1), (&shuffled, 5), (&most, 2), (world, 200), (world, 0)].into_iter().enumerate()
            {
                let case = Case::new(comm, len, MemoryKind::Private).in_turn(turn + seed as usize);
                [Alltoall, Alltoallv, Allgather, Allgatherv, Broadcast, Scatter, Scatterv]
                    .into_iter()
                    .for_each(|one| case.one(one));
            }
            Ok(())
        });
        outcome.assert_all_succeeded();
        assert_eq!(outcome.reports, [""; 0]);
    }
}

#[test]
fn a_root_that_runs_ahead_of_a_stopped_reader_overwrites_nothing() {
    const ROUNDS: usize = 40;
    let outcome = run(1, |world| {
        stop(Duration::from_secs(if world.rank() == 5 { 2 } else { 0 }));
        for round in 0..ROUNDS {
            let mut data = if world.rank() == 0 { block(round, 0, 1000) } else { vec![BLANK; 1000] };
            world.broadcast(&mut data, 0)?;
            assert_same(&data, &block(round, 0, 1000), round);
        }
        world.barrier()?;
        (0..ROUNDS).try_for_each(|_| alltoall(world, 100))
    });
    outcome.assert_all_succeeded();
    // Its board went round several times, and for a while was full.
    assert!((ROUNDS as u64..2 * ROUNDS as u64).contains(&outcome.counters[0].postings), "{:?}", outcome.counters[0]);
}

#[test]
fn plans_that_start_in_different_orders_get_their_own_postings() {
    let outcome = run(3, |world| {
        let (me, mut plans) = (world.rank(), [0, 1, 2].map(|at| (at, world.alltoall_plan::<usize>(1).unwrap())));
        plans.rotate_left(me % 3);
        let started =
            plans.each_mut().map(|(at, plan)| (*at, plan.start(vec![3 * me + *at; SIZE], vec![0; SIZE]).unwrap()));
        // Long enough for the others to ask about its calls.
        compute(Duration::from_secs(if me == 2 { 4 } else { 0 }));
        for (at, request) in started {
            assert_eq!(request.wait()?.1, each(world, |from| 3 * from + at));
        }
        Ok(())
    });
    outcome.assert_all_succeeded();
}

#[test]
fn a_posting_of_another_length_fails_the_job() {
    let outcome = run(0, |world| alltoall(world, if world.rank() == 4 { 3 } else { 2 }));
    for error in outcome.errors() {
        assert_eq!((error.kind(), error.culprit()), (ErrorKind::Disagreement, Some(4)), "{error}");
        assert_says(&error.to_string(), &["12 bytes", "8 bytes"]);
    }
}

//! Persistent collectives: their order of starts, their new counts, and what they allocate.

use allocation_counter::measure;
use selvedge::testing::{Path, ranks};
use selvedge::{Blocks, Comm, Result, Sum};
use selvedge_coll::select::Collective;

use crate::case::forced;
use crate::case::{BLANK, assert_same, refusal};
use crate::definitions::uneven;
use crate::exchanges::Exchange;

fn in_different_orders(comm: &Comm, len: usize) -> Result<()> {
    let (me, size) = (comm.rank(), comm.size());
    let mut plans = [(); 4].map(|()| comm.allreduce_plan::<usize>(len, Sum).unwrap());
    for round in 0..5 {
        let start = |at: usize| (at, plans[at].start(vec![at * round + me; len], vec![0; len]).unwrap());
        let started: Vec<_> = (0..4).map(|turn| (turn * (1 + me % 2 * 2) + me + round) % 4).map(start).collect();
        refusal(plans[0].run(&vec![0; len], &mut vec![0; len]), "still running");
        comm.barrier()?;
        for (at, request) in started {
            assert_same(&request.wait()?.1, &vec![at * round * size + size * (size - 1) / 2; len], (round, at));
        }
    }
    Ok(())
}

fn with_new_counts(comm: &Comm, name: &str) -> Result<()> {
    const BOUND: usize = 12_000;
    let none = vec![0; comm.size()];
    let mut plan = comm.alltoallv_plan(Blocks::new(&none).at_most(BOUND), &none)?;
    for (round, len) in [1, BOUND / 2, 0, 700, 3].into_iter().enumerate() {
        let exchange = Exchange::new(comm, |from, to| uneven(len, from + round, to));
        let (Exchange { send, sent, expected, received }, mut recv) = (&exchange, exchange.blanks());
        let recounting = measure(|| plan.recount(Blocks::new(sent).at_most(BOUND), received).unwrap());
        let running = measure(|| plan.run(send, &mut recv).unwrap());
        assert_same(&recv, expected, (name, round));
        let again = measure(|| plan.run(send, &mut recv).unwrap());
        let counts = [recounting, running, again].map(|measured| measured.count_total);
        // That one's later phases depend on the other ranks' counts.
        assert!(counts == [0; 3] || name == "nodes" && counts[2] == 0, "{name} allocated {counts:?} in round {round}");
    }
    refusal(plan.recount(&[1], &none), "send counts have 1 entries");
    refusal(plan.run(&[], &mut []), "its last ones were refused");
    plan.recount(Blocks::new(&none).at_most(BOUND), &none)?;
    plan.run(&[], &mut [BLANK])
}

#[test]
fn plans_start_in_any_order_and_take_new_counts_without_allocating() {
    for path in [Path::NodeLane, Path::TwoNodes] {
        ranks(5).path(path).run(|job| -> Result<()> {
            [1, 10_000].into_iter().try_for_each(|len| in_different_orders(job.world(), len))?;
            refusal(job.world().alltoall_plan::<u8>(1)?.recount(&[1; 5], &[1; 5]), "only alltoallv_plan");
            forced(job.world(), Collective::Alltoallv).try_for_each(|(name, comm)| with_new_counts(&comm, name))
        });
    }
}

/// A small one is started without requests, and must get them if its rank then waits for something else.
#[test]
fn a_started_collective_goes_on_whatever_its_rank_does_next() {
    ranks(4).path(Path::NodeLane).run(|job| -> Result<()> {
        let world = job.world().with_algorithms("allreduce=doubling")?;
        let (me, mut plan) = (world.rank(), world.allreduce_plan::<usize>(1, Sum)?);
        for round in 0..6 {
            // Rank 0 starts first, and its second message needs rank 1's first.
            if me != 0 {
                world.recv::<u8>(&mut [], 0, 0)?;
            }
            let running = plan.start(vec![me + round], vec![0])?;
            (1..4).filter(|_| me == 0).try_for_each(|peer| world.send::<u8>(&[], peer, 0))?;
            match round % 3 {
                _ if me != 0 => {}
                0 => _ = world.recv::<u8>(&mut [], 2, 1)?,
                1 => _ = world.probe(2, 1)?,
                _ => while world.try_probe(2, 1)?.is_none() {},
            }
            assert_eq!(running.wait()?.1, [6 + 4 * round]);
            match me {
                2 => world.send::<u8>(&[], 0, 1)?,
                0 if round % 3 != 0 => _ = world.recv::<u8>(&mut [], 2, 1)?,
                _ => {}
            }
        }
        Ok(())
    });
}

#[test]
fn a_plan_takes_new_counts_while_another_thread_is_in_a_blocking_call() {
    ranks(2).path(Path::NodeLane).run(|job| -> Result<()> {
        let (world, mut plan) = (job.world(), job.world().alltoallv_plan::<u8>(&[0; 2], &[0; 2])?);
        if world.rank() == 1 {
            world.recv(&mut [0u8], 0, 0)?;
            return world.barrier();
        }
        std::thread::scope(|threads| {
            let before = job.counters();
            let barrier = threads.spawn(|| world.barrier());
            while job.counters() == before {
                std::thread::yield_now();
            }
            plan.recount(&[1; 2], &[1; 2])?;
            world.send(&[0u8], 1, 0)?;
            barrier.join().unwrap()
        })
    });
}

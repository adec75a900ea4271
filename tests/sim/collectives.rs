//! Every algorithm in every style, through the executor and its inline run, each element checked.

use selvedge_coll::select::Collective;

use crate::case::{Case, MemoryKind, assert_same, block, each, forced};
use crate::job::{Job, Nodes};
use crate::world::seeds;

#[test]
fn every_algorithm_is_right_on_any_layout() {
    for seed in seeds().take_while(|seed| seed * 10 < seeds().end) {
        let nodes = [Nodes::One, Nodes::Of(1), Nodes::Of(3), Nodes::Cyclic(2)][seed as usize % 4];
        let job = Job { ranks_per_cpu: 1 + seed as usize % 3, ..Job::new(seed, 2 + seed as usize % 7, nodes) };
        let outcome = job.run(move |world| {
            for (collective, _) in Collective::ALL {
                for (turn, (name, comm)) in forced(world, collective).enumerate() {
                    let turn = turn + seed as usize;
                    for (len, kind) in
                        [(turn % 6, MemoryKind::Private), ([300, 1100, 9001][turn % 3], MemoryKind::Mixed)]
                    {
                        Case::new(&comm, len, kind).in_turn(turn / 3 + len).algorithm(collective, name);
                    }
                }
            }
            Ok(())
        });
        outcome.assert_all_succeeded();
        assert_eq!(outcome.reports, [""; 0]);
    }
}

/// Ranks whose inline runs waited for each other would get on only by giving up, many time slices later.
#[test]
fn small_calls_on_shared_cpus_never_bring_all_ranks_to_a_standstill() {
    for (seed, (size, ranks_per_cpu)) in (0..).zip([(2, 2), (3, 2), (4, 2), (5, 3), (6, 3), (7, 2), (8, 4)]) {
        for (collective, _) in Collective::ALL {
            let job = Job { ranks_per_cpu, ..Job::new(seed, size, Nodes::One) };
            let outcome = job.run(move |world| {
                for (name, comm) in forced(world, collective) {
                    Case::new(&comm, 16, MemoryKind::Private).algorithm(collective, name);
                }
                Ok(())
            });
            outcome.assert_all_succeeded();
            assert!(outcome.longest_standstill < 8, "{collective} stood still in {job:?}");
        }
    }
}

#[test]
fn counts_may_change_in_every_call_whatever_else_is_pending() {
    for seed in seeds().take_while(|seed| seed * 5 < seeds().end) {
        let job = Job::new(seed, 1 + seed as usize % 5, [Nodes::One, Nodes::One, Nodes::Of(2)][seed as usize % 3]);
        let outcome = job.run(move |world| {
            let (rank, size) = (world.rank(), world.size());
            let pending = world.irecv(vec![0usize], (rank + 1) % size, 1)?;
            for call in 0..40 {
                let len = |from: usize, to: usize| {
                    let mut random = fastrand::Rng::with_seed(seed << 20 | (call << 8 | from << 4 | to) as u64);
                    [0, 1, 5, 300, 30_000][random.usize(..if call % 8 == 7 { 5 } else { 4 })]
                };
                // Unrelated messages lie between those of the calls.
                let between = world.isend(vec![call], (rank + 1) % size, 2)?;
                let (sent, got) = (
                    each(world, |to| block(rank, to, len(rank, to))),
                    each(world, |from| block(from, rank, len(from, rank))),
                );
                let [sent_lens, got_lens] = [&sent, &got].map(|blocks| Vec::from_iter(blocks.iter().map(Vec::len)));
                let mut room = vec![0; got.concat().len()];
                if call % 3 == 0 {
                    room = world.ialltoallv(sent.concat(), &sent_lens, room, &got_lens)?.wait()?.1;
                } else {
                    world.alltoallv(&sent.concat(), &sent_lens, &mut room, &got_lens)?;
                }
                assert_same(&room, &got.concat(), call);
                let lens = each(world, |peer| len(rank.min(peer), rank.max(peer)));
                let mut data = each(world, |to| block(rank, to, lens[to])).concat();
                world.alltoallv_in_place(&mut data, &lens)?;
                assert_same(&data, &each(world, |from| block(from, rank, lens[from])).concat(), call);
                assert_eq!(world.recv_vec::<usize>((rank + size - 1) % size, 2)?.0, [call]);
                between.wait()?;
            }
            // A blocking receive does not take the message of one that was posted first.
            (7..9).try_for_each(|number: usize| world.send(&[number], (rank + size - 1) % size, 1))?;
            let mut second = [0usize];
            world.recv(&mut second, (rank + 1) % size, 1)?;
            assert_eq!((pending.wait()?.0[0], second[0]), (7, 8));
            Ok(())
        });
        outcome.assert_all_succeeded();
    }
}

#[test]
fn long_reductions_from_several_sources_are_right_from_any_memory() {
    for seed in seeds().take_while(|seed| seed * 12 < seeds().end) {
        let outcome = Job::new(seed, 4, Nodes::One).run(move |world| {
            let comm = world.with_algorithms("reduce_scatter=pairwise")?;
            let kind = [MemoryKind::Shared, MemoryKind::Mixed, MemoryKind::Private][seed as usize % 3];
            Case::new(&comm, 50_001, kind).in_turn(seed as usize).reduce_scatter_with(&[50_001, 90_000, 26_000, 3]);
            Ok(())
        });
        outcome.assert_all_succeeded();
    }
}

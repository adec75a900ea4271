//! Every algorithm in every style, through the executor and its inline run, each element checked.

use selvedge_coll::select::Collective;

use crate::case::{Case, MemoryKind, forced};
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

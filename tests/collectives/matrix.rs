//! Every collective in every style, at each size of job, on each way and kind of memory.

use selvedge_coll::plan::Collective;

use crate::support::{Way, ways};
use crate::trial::{Kind, Trial};

/// Blocks of this many elements are past a piece and the shared-memory transport's eager limit; for up to 3 ranks, past tcp's too.
fn long(size: usize) -> usize {
    if size <= 3 { 26_001 } else { 9_001 }
}

fn everything(way: Way) {
    for size in 1..=8 {
        way.run(size, |job| {
            let trial = |len, kind| Trial::new(job.world(), len, kind);
            let trials = [
                trial(3, Kind::Private),
                trial(0, Kind::Private).in_turn(size),
                trial(1100, Kind::Mixed).in_turn(size + 1),
                trial(long(size), Kind::Private).in_turn(size + 2),
                trial(long(size) + 1, Kind::Shared).in_turn(size),
            ];
            for trial in trials {
                trial.all();
                trial.shuffles();
            }
        });
    }
}

#[test]
fn every_collective_is_right_on_1_to_8_ranks() {
    ways().for_each(everything);
}

/// Short enough for an emulator, and long enough to reach a provider's own protocols for large messages.
#[test]
fn small_and_large_blocks_arrive_on_every_way() {
    for way in ways() {
        way.run(4, |job| {
            for len in [2, 33_000] {
                let trial = Trial::new(job.world(), len, Kind::Mixed).in_turn(len);
                trial.all();
                trial.shuffles();
            }
            if let Some(pair) = job.world().subset(&[3, 0]).unwrap() {
                let trial = Trial::new(&pair, (2 << 20) + 5, Kind::Private).in_turn(0);
                trial.one(Collective::Alltoall);
                trial.reduce_scatter_with(&[trial.len, 1]);
            }
        });
    }
}

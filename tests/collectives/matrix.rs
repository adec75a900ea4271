//! Every collective in every style, at each size of job, on each way and kind of memory.

use selvedge_coll::select::Collective;

use crate::case::{Case, MemoryKind};
use crate::support::{Transport, transports};

/// Blocks of this many elements are past a piece and the shared-memory transport's eager limit; for up to 3 ranks, past tcp's too.
fn long(size: usize) -> usize {
    if size <= 3 { 26_001 } else { 9_001 }
}

fn everything(transport: Transport) {
    for size in 1..=8 {
        transport.run(size, |job| {
            let case = |len, kind| Case::new(job.world(), len, kind);
            let cases = [
                case(3, MemoryKind::Private),
                case(0, MemoryKind::Private).in_turn(size),
                case(1100, MemoryKind::Mixed).in_turn(size + 1),
                case(long(size), MemoryKind::Private).in_turn(size + 2),
                case(long(size) + 1, MemoryKind::Shared).in_turn(size),
            ];
            for case in cases {
                case.all();
                case.shuffles();
            }
        });
    }
}

#[test]
fn every_collective_is_right_on_1_to_8_ranks() {
    transports().for_each(everything);
}

/// Short enough for an emulator, and long enough to reach a provider's own protocols for large messages.
#[test]
fn small_and_large_blocks_arrive_on_every_way() {
    for transport in transports() {
        transport.run(4, |job| {
            for len in [2, 33_000] {
                let case = Case::new(job.world(), len, MemoryKind::Mixed).in_turn(len);
                case.all();
                case.shuffles();
            }
            if let Some(pair) = job.world().subset(&[3, 0]).unwrap() {
                let case = Case::new(&pair, (2 << 20) + 5, MemoryKind::Private).in_turn(0);
                case.one(Collective::Alltoall);
                case.reduce_scatter_with(&[case.len, 1]);
            }
        });
    }
}

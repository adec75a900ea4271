//! Every algorithm by name, and the traffic that `explain` predicts for it.

use selvedge::testing::{Path, ranks};
use selvedge::{Comm, Job};
use selvedge_coll::select::Collective;

use crate::case::{Case, MemoryKind, assert_same, each, forced, refusal};

fn every_algorithm(comm: &Comm) {
    for (collective, _) in Collective::ALL {
        for (turn, (name, comm)) in forced(comm, collective).enumerate() {
            eprintln!("{collective}={name}");
            for (len, kind) in [(0, MemoryKind::Private), (5, MemoryKind::Private), (5000, MemoryKind::Mixed)] {
                let case = Case::new(&comm, len, kind).in_turn(turn + len);
                case.algorithm(collective, name);
                if collective == Collective::Alltoall {
                    case.shuffles();
                }
            }
        }
    }
}

#[test]
fn every_algorithm_is_right_on_one_node() {
    ranks(5).path(Path::NodeLane).run(|job| every_algorithm(job.world()));
}

#[test]
fn every_algorithm_is_right_on_uneven_nodes_with_scattered_ranks() {
    ranks(8).path(Path::TwoNodes).env("SELVEDGE_NODES", "3").run(|job| {
        assert_eq!(job.node_count(), 3);
        every_algorithm(job.world());
        let narrow = job.world().with_algorithms("radix=3, throttle=2").unwrap();
        narrow.subset(&[4, 0, 7, 2, 3, 1]).unwrap().iter().for_each(every_algorithm);
    });
}

#[test]
fn an_alltoall_in_place_gives_what_one_apart_does_around_every_power_of_two() {
    ranks(9).path(Path::TwoNodes).run(|job| {
        for size in 2..=9 {
            // Counting down from the top, the larger groups span both nodes.
            let Some(comm) = job.world().subset(&Vec::from_iter(9 - size..9)).unwrap() else { continue };
            for len in (0..=16).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]) {
                let block = |from: usize, to: usize| (0..len).map(move |at| (from * 71 + to * 13 + at % 251) as u8);
                let mut data: Vec<u8> = (0..size).flat_map(|to| block(comm.rank(), to)).collect();
                let mut apart = vec![0; data.len()];
                comm.alltoall(&data, &mut apart).unwrap();
                comm.alltoall_in_place(&mut data).unwrap();
                let expected: Vec<u8> = (0..size).flat_map(|from| block(from, comm.rank())).collect();
                assert_same(&apart, &expected, (size, len));
                assert_same(&data, &expected, (size, len, "in place"));
            }
        }
        let (linear, before) = (job.world().with_algorithms("alltoall=linear").unwrap(), job.counters());
        refusal(linear.alltoall_in_place(&mut [0u8; 9]), "`linear`");
        assert_eq!(job.counters(), before);
    });
}

#[test]
fn a_reduce_scatter_in_place_leaves_each_share_at_the_front_under_every_algorithm() {
    ranks(3).path(Path::NodeLane).run(|job| {
        for (_, comm) in forced(job.world(), Collective::ReduceScatter) {
            Case::new(&comm, 3, MemoryKind::Private).reduce_scatter_with(&[1, 2, 3]);
        }
    });
}

/// The whole job's messages and bytes between nodes and within them, while `call` runs.
#[cfg(feature = "cli")]
fn traffic(job: &Job, call: impl FnOnce() -> selvedge::Result<()>) -> [u64; 4] {
    let read = || {
        let sent = job.counters();
        [sent.network_messages, sent.network_bytes, sent.node_messages, sent.node_bytes]
    };
    let before = read();
    call().unwrap();
    let mut sent = read();
    sent.iter_mut().zip(before).for_each(|(now, before)| *now -= before);
    job.world().allreduce_in_place(&mut sent, selvedge::Sum).unwrap();
    sent
}

#[cfg(feature = "cli")]
#[test]
fn the_counters_agree_with_explain_on_8_ranks_and_2_nodes() {
    use Collective::{Allgather, Allreduce, Alltoall, Alltoallv, AlltoallvInPlace, Barrier, ReduceScatter};
    ranks(8).path(Path::TwoNodes).run(|job| {
        for collective in [Barrier, Alltoall, Alltoallv, AlltoallvInPlace, ReduceScatter, Allreduce, Allgather] {
            for (name, comm) in forced(job.world(), collective).chain([("auto", job.world().clone())]) {
                for len in [2, 16 << 10] {
                    let (send, mut recv, counts) = (vec![1f32; 8 * len], vec![0f32; 8 * len], each(&comm, |_| len));
                    let counted = traffic(job, || match collective {
                        Barrier => comm.barrier(),
                        Alltoall => comm.alltoall(&send, &mut recv),
                        Alltoallv => {
                            comm.alltoallv(&send, selvedge::Blocks::new(&counts).at_most(len), &mut recv, &counts)
                        }
                        AlltoallvInPlace => comm.alltoallv_in_place(&mut recv, &counts),
                        ReduceScatter => comm.reduce_scatter_block(&send, &mut recv[..len], selvedge::Sum),
                        Allreduce => comm.allreduce(&send[..len], &mut recv[..len], selvedge::Sum),
                        _ => comm.allgather(&send[..len], &mut recv),
                    });
                    if comm.rank() == 0 {
                        let case = format!(
                            "explain {collective} --ranks 8 --per-node 4 --size {} --algorithm {name} --json",
                            4 * len
                        );
                        let output =
                            std::process::Command::new(env!("CARGO_BIN_EXE_selvedge")).args(case.split(' ')).output();
                        let report: serde_json::Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
                        let keys = ["network_messages", "network_bytes", "node_messages", "node_bytes"];
                        assert_eq!(counted, keys.map(|key| report[key].as_u64().unwrap()), "{case}");
                    }
                }
            }
        }
    });
}

/// Enough calls for every board to go round several times, with ranks that sleep and wake.
#[test]
fn small_collectives_are_right_on_a_node_with_boards() {
    use Collective::{Allgather, Alltoall, Alltoallv, Broadcast};
    ranks(selvedge_fabric::BOARD_RANKS).path(Path::NodeLane).run(|job| {
        for turn in 0..60 {
            let case = Case::new(job.world(), [1, 7, 100][turn % 3], MemoryKind::Private).in_turn(turn / 3);
            [Alltoall, Alltoallv, Allgather, Broadcast].into_iter().for_each(|collective| case.one(collective));
        }
    });
}

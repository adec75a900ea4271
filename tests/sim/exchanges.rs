//! The exchanges by nodes, on real bytes: gathered, straight and relayed blocks side by side.

use selvedge::{Comm, ErrorKind, Result, Subarrays};
use selvedge_coll::call::{BlockLayout, Call};
use selvedge_coll::select::{Collective, survey};
use selvedge_fabric::sim::Nic;
use selvedge_topo::Layout;

use crate::case::{BLANK, Case, MemoryKind, assert_same, block, each, element};
use crate::job::{Job, Nodes, assert_says};

const BY_NODES: &str = "alltoall=indexed, alltoallv=nodes, alltoallv_inplace=nodes";
/// Elements in a little more than one chunk.
const LONG: usize = 140_000;

/// Rank 0 and the last trade a long block. The others' are empty, small or large.
fn mixed(size: usize, a: usize, b: usize) -> usize {
    if (a.min(b), a.max(b)) == (0, size - 1) { 2 * LONG } else { [0, 1, 5, 3000][(a * b + a + b) % 4] }
}

fn with_mixed_blocks(comm: &Comm) -> Result<()> {
    let (me, counts) = (comm.rank(), each(comm, |peer| mixed(comm.size(), comm.rank(), peer)));
    let mut data = each(comm, |to| block(me, to, counts[to])).concat();
    let expected = each(comm, |from| block(from, me, counts[from])).concat();
    let mut recv = vec![BLANK; data.len()];
    comm.alltoallv_each(&data, &counts, &mut recv, &counts, |from, got| {
        assert_same(got, &block(from, me, counts[from]), from)
    })?;
    assert_same(&recv, &expected, "apart");
    assert_same(&comm.shuffle(&data, &counts, 1)?.0, &expected, "shuffled");
    let mut paged = data.clone();
    comm.shuffle_in_place(&mut paged, &counts, 1, 1 << 20)?;
    assert_same(&paged, &expected, "shuffled in place");
    comm.alltoallv_in_place(&mut data, &counts)?;
    assert_same(&data, &expected, "in place");
    Ok(())
}

/// Only two ranks give their plan new counts, and the agents between them must notice.
fn with_new_counts(comm: &Comm) -> Result<()> {
    let (me, size) = (comm.rank(), comm.size());
    let mut plan = comm.alltoallv_plan(&vec![1; size], &vec![1; size])?;
    for len in [1, 1, 7, 5000, 0] {
        let counts = each(comm, |peer| if (me.min(peer), me.max(peer)) == (1, size - 1) { len } else { 1 });
        if me == 1 || me == size - 1 {
            plan.recount(&counts, &counts)?;
        }
        let mut recv = vec![BLANK; counts.iter().sum()];
        plan.run(&each(comm, |to| block(me, to, counts[to])).concat(), &mut recv)?;
        assert_same(&recv, &each(comm, |from| block(from, me, counts[from])).concat(), len);
    }
    Ok(())
}

#[test]
fn blocks_of_every_kind_arrive_within_and_over_the_budget_of_connections() {
    for (seed, (size, nodes)) in (0..).zip([(7, Nodes::Of(3)), (8, Nodes::Cyclic(3)), (7, Nodes::Of(5))]) {
        let outcome = Job::new(seed, size, nodes).run(move |world| {
            for connections in [0, 1] {
                let comm = world.with_algorithms(&format!("{BY_NODES}, connections={connections}"))?;
                with_mixed_blocks(&comm)?;
                with_new_counts(&comm)?;
                let case = Case::new(&comm, 400, MemoryKind::Private).in_turn(seed as usize);
                [Collective::Alltoall, Collective::Alltoallv, Collective::AlltoallvInPlace]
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
fn long_blocks_with_gaps_are_relayed_in_place() {
    let outcome = Job::new(0, 4, Nodes::Of(2)).run(|world| {
        let (comm, me) = (world.with_algorithms(&format!("{BY_NODES}, connections=1"))?, world.rank());
        let bands =
            Subarrays::of::<u32>(&[2, 2 * LONG], each(world, |peer| [0..2, peer * LONG / 2..(peer + 1) * LONG / 2]))?;
        let place = |at: usize| (at / (LONG / 2) % 4, at / (2 * LONG) * LONG + at % (LONG / 2));
        let mut data = Vec::from_iter((0..4 * LONG).map(place).map(|(to, index)| element(me, to, index)));
        comm.alltoallv_in_place(&mut data, &bands)?;
        assert!(data.into_iter().eq((0..4 * LONG).map(place).map(|(from, index)| element(from, me, index))));
        Ok(())
    });
    outcome.assert_all_succeeded();
}

/// Rank 0 sends more to rank 2 and less to rank 3 than they expect, so their node gets as much as it expects.
#[test]
fn wrong_counts_that_add_up_fail_the_job_and_reach_no_receiver() {
    for len in [2, 3000] {
        let outcome = Job::new(0, 4, Nodes::Of(2)).run(move |world| {
            let comm = world.with_algorithms(&format!("{BY_NODES}, connections=1"))?;
            let sent = if world.rank() == 0 { [len, len, len + 1, len - 1] } else { [len; 4] };
            comm.alltoallv(&vec![1u32; 4 * len], &sent, &mut vec![0; 4 * len], &[len; 4])?;
            assert!(world.rank() < 2, "a receiver took blocks of other lengths");
            world.barrier()
        });
        for error in outcome.errors() {
            assert_eq!(error.kind(), ErrorKind::Disagreement);
            assert_says(&error.to_string(), &[if len == 2 { "sent other lengths" } else { "12000 were expected" }]);
        }
    }
}

/// Runs each exchange as the model chooses, under a budget of half the NIC's `queue_pairs`, and then a flat one.
fn with_few_queue_pairs(nodes: usize, width: usize, queue_pairs: usize, lens: &[usize]) {
    let (size, budget) = (nodes * width, format!("network=rdma, connections={}", queue_pairs / 2));
    let job = Job { nic: Nic { queue_pairs, ..Nic::connectx(width) }, ..Job::new(1, size, Nodes::Of(width)) };
    let run = |settings: String, collective, len| {
        job.run(move |world| {
            let (comm, me, counts) = (world.with_algorithms(&settings)?, world.rank(), vec![len; size]);
            // Ranks past 64 would share the values of `block`.
            let value =
                |from: usize, to: usize| (0..len).map(move |index| element(0, 0, (from * size + to) * len + index));
            let (send, mut recv) = (Vec::from_iter((0..size).flat_map(|to| value(me, to))), vec![BLANK; size * len]);
            match collective {
                Collective::Alltoall => comm.alltoall(&send, &mut recv)?,
                Collective::Alltoallv => comm.alltoallv(&send, &counts, &mut recv, &counts)?,
                _ => {
                    recv = send;
                    comm.alltoallv_in_place(&mut recv, &counts)?;
                }
            }
            assert!(recv.into_iter().eq((0..size).flat_map(|from| value(from, me))), "{collective} of {len}");
            Ok(())
        })
    };
    for &len in lens {
        let blocks = BlockLayout { element_bytes: 4, counts: &vec![len; size], displacements: None, shapes: None };
        for call in [
            Call::Alltoall { block_bytes: 4 * len, in_place: false },
            Call::Alltoallv { send: blocks, recv: blocks, largest_block_bytes: None },
            Call::AlltoallvInPlace { blocks },
        ] {
            let outcome = run(budget.clone(), call.collective(), len);
            outcome.assert_all_succeeded();
            let layout = Layout::of_nodes((0..size).map(|rank| (rank / width) as u32));
            let explained = survey(&layout, &budget.parse().unwrap(), |_| call).unwrap();
            let sent = outcome
                .counters
                .iter()
                .map(|sent| [sent.network.messages, sent.network.bytes, sent.node.messages, sent.node.bytes]);
            let counted = sent.fold([0; 4], |total, sent| std::array::from_fn(|at| total[at] + sent[at]));
            let (network, node) = (explained.network, explained.node);
            assert_eq!(
                counted,
                [network.messages, network.bytes as u64, node.messages, node.bytes as u64],
                "{explained:?}"
            );
        }
    }
    let shuffled = job.run(move |world| {
        let (comm, me, len) = (world.with_algorithms(&budget)?, world.rank(), 300);
        let value = |from: usize, to: usize| (0..len).map(move |index| (from * size + to) * len + index);
        let mut data = Vec::from_iter((0..size).flat_map(|to| value(me, to)));
        comm.shuffle_in_place(&mut data, &vec![len; size], 1, 8 << 20)?;
        assert!(data.into_iter().eq((0..size).flat_map(|from| value(from, me))));
        Ok(())
    });
    shuffled.assert_all_succeeded();
    let flat = run("alltoall=permuted".into(), Collective::Alltoall, 1);
    assert!(
        flat.results.iter().any(|result| result.as_ref().is_err_and(|error| error.to_string().contains("queue pairs")))
    );
}

#[test]
fn exchanges_end_where_flat_ones_run_out_of_queue_pairs_and_send_what_explain_says() {
    with_few_queue_pairs(6, 8, 160, &[2, 1100]);
}

#[test]
#[ignore = "slow: it has 512 ranks, and takes some minutes"]
fn exchanges_end_on_32_nodes_of_16_with_a_quarter_of_the_queue_pairs_that_flat_ones_need() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    with_few_queue_pairs(32, 16, 1984, &[2, 400]);
}

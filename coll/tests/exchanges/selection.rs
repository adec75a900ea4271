//! What selection chooses, and the traffic of that choice.

use selvedge_coll::call::{Call, ReductionTraits};
use selvedge_coll::schedule::Step;
use selvedge_coll::select::{CallSurvey, Settings, Volume, survey};
use selvedge_topo::Layout;

use crate::{one_node, packed, planned};

fn alltoall(layout: &Layout, block_bytes: usize, settings: &str) -> CallSurvey {
    survey(layout, &settings.parse().unwrap(), |_| Call::Alltoall { block_bytes, in_place: false }).unwrap()
}

#[test]
fn a_few_ranks_on_one_node_exchange_directly_at_every_size() {
    for (ranks, block_bytes) in (1..=16).flat_map(|ranks| [0, 8, 4096, 1 << 24].map(|bytes| (ranks, bytes))) {
        assert_eq!(
            alltoall(&one_node(ranks), block_bytes, "").algorithm.name,
            "direct",
            "{ranks} ranks, {block_bytes} bytes"
        );
    }
}

#[test]
fn a_tree_broadcasts_and_makes_a_barrier_where_ranks_outnumber_cpus() {
    let chosen = |ranks_per_cpu| {
        let mut settings = Settings::default();
        settings.ranks_per_cpu = ranks_per_cpu;
        [Call::Broadcast { bytes: 64 << 10, root: 0 }, Call::Barrier]
            .map(|call| survey(&one_node(8), &settings, |_| call).unwrap().algorithm.name)
    };
    assert_eq!([chosen(1), chosen(4)], [["direct", "dissemination"], ["binomial", "hierarchical"]]);
}

#[test]
fn eight_ranks_on_two_nodes_send_two_network_messages_when_blocks_are_small() {
    let layout = Layout::of_nodes((0..8).map(|rank| rank / 4));
    assert_eq!(alltoall(&layout, 8, "").network, Volume { messages: 2, bytes: 32 * 8 });
    assert_eq!(alltoall(&layout, 8, "alltoall=permuted").network, Volume { messages: 32, bytes: 32 * 8 });
    assert_eq!(alltoall(&layout, 1 << 20, "").scratch_bytes, 0);
    let bounded = |largest_block_bytes| {
        let call_of = |_| Call::Alltoallv { send: packed(&[8; 8]), recv: packed(&[8; 8]), largest_block_bytes };
        survey(&layout, &Default::default(), call_of).unwrap().network.messages
    };
    assert_eq!([bounded(Some(8)), bounded(None)], [2, 32]);
}

#[test]
fn the_hierarchical_alltoall_shares_its_network_messages_among_a_nodes_ranks() {
    let layout = Layout::of_nodes((0..40).map(|rank| rank / 8));
    let remote_sends = |rank| {
        let call = Call::Alltoall { block_bytes: 8, in_place: false };
        let (_, schedule) = planned(call, rank, &layout, "alltoall=hierarchical").unwrap();
        let remote = |step: &&_| matches!(step, Step::Send { peer, .. } if *peer >= 8);
        schedule.steps().iter().filter(remote).count()
    };
    assert_eq!((0..8).map(remote_sends).collect::<Vec<_>>(), [1, 0, 1, 0, 1, 0, 1, 0]);
}

#[test]
fn an_allreduce_is_cut_up_once_its_vector_would_be_announced() {
    let reduction = ReductionTraits { element_bytes: 4, partial_bytes: 4, ordered: false, fused: true, average: false };
    let chosen = |ranks, ranks_per_cpu| {
        let mut settings = Settings::default();
        settings.ranks_per_cpu = ranks_per_cpu;
        [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20].map(|bytes: usize| {
            let call = Call::Allreduce { count: bytes / 4, reduction, in_place: false };
            survey(&one_node(ranks), &settings, |_| call).unwrap().algorithm.name
        })
    };
    assert_eq!(chosen(2, 1), ["doubling", "pairwise", "doubling", "pairwise", "pairwise"]);
    assert_eq!(chosen(4, 2), ["doubling", "halving", "halving", "halving", "halving"]);
    assert_eq!(chosen(8, 4), ["doubling", "pairwise", "pairwise", "pairwise", "halving"]);
}

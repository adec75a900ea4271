//! The checker rejects schedules that are broken on purpose.

use selvedge_coll::call::{Call, ReductionTraits};
use selvedge_coll::check::{ProofError, verify};
use selvedge_coll::schedule::{Buffer, Builder, Form, Forms, Range, Step};

use crate::built;

const ALLTOALL: Call = Call::Alltoall { block_bytes: 2, in_place: false };
const SEND: Range = Range::new(Buffer::Send, 0, 4);
const RECV: Range = Range::new(Buffer::Recv, 0, 4);
const SUM: ReductionTraits =
    ReductionTraits { element_bytes: 4, partial_bytes: 4, ordered: false, fused: true, average: false };
const PLAIN: Forms = Forms { left: Form::Element, right: Form::Element, into: Form::Element };

fn judge(call: Call, ranks: usize, list: impl Fn(&mut Builder, usize)) -> Result<(), ProofError> {
    let schedules: Vec<_> = (0..ranks).map(|rank| built(|builder| list(builder, rank))).collect();
    verify(&vec![call; ranks], &schedules)
}

#[track_caller]
fn assert_fault(outcome: Result<(), ProofError>, words: &str) {
    let message = outcome.expect_err("the schedules were accepted").to_string();
    assert!(message.contains(words), "{message}");
}

/// A right alltoall on two ranks, after `spoil` has changed its send, receive and copy.
fn alltoall(spoil: impl Fn(&mut Vec<Step>, usize)) -> Result<(), ProofError> {
    judge(ALLTOALL, 2, |builder, rank| {
        let peer = 1 - rank;
        let mut steps = vec![
            Step::Send { peer, tag: 0, from: SEND.block(peer, 2) },
            Step::Recv { peer, tag: 0, into: RECV.block(peer, 2) },
            Step::Copy { from: SEND.block(rank, 2), into: RECV.block(rank, 2) },
        ];
        spoil(&mut steps, rank);
        for step in steps {
            builder.push(step);
        }
    })
}

#[test]
fn misplaced_missing_and_mismatched_messages_are_found() {
    let sending =
        |tag, from| move |steps: &mut Vec<Step>, rank: usize| steps[0] = Step::Send { peer: 1 - rank, tag, from };
    assert_eq!(alltoall(|_, _| {}), Ok(()));
    assert_fault(alltoall(|steps, _| steps.truncate(2)), "byte 0 of rank 0's receive buffer holds");
    assert_fault(alltoall(sending(0, SEND.part(1, 2))), "byte 2 of rank 0's receive buffer holds");
    assert_fault(alltoall(sending(0, SEND.part(0, 1))), "more or fewer bytes");
    assert_fault(alltoall(sending(1, SEND.part(0, 2))), "no partner");
    assert_fault(alltoall(sending(1 << 24, SEND.part(0, 2))), "too large a tag");
    assert_fault(alltoall(sending(0, Range::new(Buffer::Send, 3, 2))), "past its buffer");
    assert_fault(alltoall(|steps, _| steps.push(steps[0])), "tag twice");
    assert_fault(alltoall(|steps, _| steps.push(Step::Copy { from: RECV, into: SEND })), "writes the send buffer");
    assert_fault(alltoall(|steps, peer| steps[0] = Step::Send { peer, tag: 0, from: SEND }), "no other rank");
}

#[test]
fn sends_that_must_end_before_their_receives_start_deadlock() {
    assert_eq!(alltoall(|steps, _| steps.insert(1, Step::Join)), Ok(()));
    let outcome = judge(ALLTOALL, 2, |builder, rank| {
        builder.send(1 - rank, 0, SEND.block(1 - rank, 2));
        builder.fence();
        builder.recv(1 - rank, 0, RECV.block(1 - rank, 2));
    });
    assert_eq!(outcome, Err(ProofError::Deadlock { rank: 0, step: 0 }));
}

#[test]
fn a_barrier_that_trusts_a_send_or_skips_a_round_is_found() {
    let neighbours = |builder: &mut Builder, rank: usize, ranks: usize| {
        builder.send((rank + 1) % ranks, 0, Range::EMPTY);
        builder.recv((rank + ranks - 1) % ranks, 0, Range::EMPTY);
    };
    assert_eq!(judge(Call::Barrier, 2, |builder, rank| neighbours(builder, rank, 2)), Ok(()));
    assert_eq!(
        judge(Call::Barrier, 3, |builder, rank| neighbours(builder, rank, 3)),
        Err(ProofError::Barrier { rank: 0, late: 1 })
    );
    let one_way = judge(Call::Barrier, 2, |builder, rank| {
        let _ = if rank == 0 { builder.send(1, 0, Range::EMPTY) } else { builder.recv(0, 0, Range::EMPTY) };
    });
    assert_eq!(one_way, Err(ProofError::Barrier { rank: 0, late: 1 }));
}

/// An allreduce of 4 bytes in which every rank gets all vectors, and `combine` lists the rest.
fn allreduce(
    reduction: ReductionTraits,
    ranks: usize,
    combine: impl Fn(&mut Builder, usize, &[Range]),
) -> Result<(), ProofError> {
    let call = Call::Allreduce { count: 4 / reduction.element_bytes, reduction, in_place: false };
    judge(call, ranks, |builder, rank| {
        let mut vectors = vec![SEND; ranks];
        for peer in (0..ranks).filter(|&peer| peer != rank) {
            vectors[peer] = builder.scratch(4).unwrap();
            builder.send(peer, 0, SEND);
            builder.recv(peer, 0, vectors[peer]);
        }
        combine(builder, rank, &vectors);
    })
}

/// Folds the vectors from the left, in `order`.
fn fold(builder: &mut Builder, vectors: &[Range], order: &[usize]) {
    builder.copy(vectors[order[0]], RECV);
    for &rank in &order[1..] {
        builder.reduce(RECV, vectors[rank], RECV, PLAIN);
    }
}

#[test]
fn contributions_that_are_lost_doubled_or_out_of_order_are_found() {
    let folding = |reduction, ranks, order: &[usize]| {
        allreduce(reduction, ranks, |builder, _, vectors| fold(builder, vectors, order))
    };
    let ordered = ReductionTraits { ordered: true, ..SUM };
    assert_eq!(folding(SUM, 3, &[2, 0, 1]), Ok(()));
    assert_eq!(folding(ordered, 3, &[0, 1, 2]), Ok(()));
    assert_fault(folding(SUM, 3, &[0, 1]), "reduces (0 1), not 3 ranks once each");
    assert_fault(folding(SUM, 3, &[0, 1, 1]), "not 3 ranks once each");
    assert_fault(folding(ordered, 3, &[1, 0, 2]), "reduces as ((1 0) 2), not as ((0 1) 2)");
    assert_fault(folding(ordered, 4, &[0, 1, 2, 3]), "not as ((0 1) (2 3))");
    assert_fault(folding(ReductionTraits { average: true, ..SUM }, 2, &[0, 1]), "divided by 2");
    let own_first = allreduce(SUM, 2, |builder, rank, vectors| fold(builder, vectors, &[rank, 1 - rank]));
    assert_fault(own_first, "rank 1's receive buffer reduces as (1 0), not as (0 1)");
}

#[test]
fn rounding_twice_and_mixing_elements_are_found() {
    let half = ReductionTraits { element_bytes: 2, ..SUM };
    assert_eq!(allreduce(half, 2, |builder, _, vectors| fold(builder, vectors, &[0, 1])), Ok(()));
    assert_fault(allreduce(half, 3, |builder, _, vectors| fold(builder, vectors, &[0, 1, 2])), "already rounded");
    let shifted = |by| {
        allreduce(half, 2, move |builder, _, vectors| {
            builder.reduce(vectors[0].part(0, 2), vectors[1].part(by, 2), RECV.part(0, 2), PLAIN);
        })
    };
    assert_fault(shifted(1), "not a value");
    assert_fault(shifted(2), "different elements");
}

#[test]
fn reducing_on_arrival_is_refused_for_the_callers_own_operation() {
    let call = |fused| Call::Allreduce { count: 1, reduction: ReductionTraits { fused, ..SUM }, in_place: false };
    let list = |builder: &mut Builder, rank: usize| {
        builder.send(1 - rank, 0, SEND);
        builder.recv_reduce(1 - rank, 0, SEND, RECV, PLAIN, rank == 1).unwrap();
    };
    assert_eq!(judge(call(true), 2, list), Ok(()));
    assert_fault(judge(call(false), 2, list), "reduces on arrival");
}

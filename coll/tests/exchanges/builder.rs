//! The edges and extents that the builder derives.

use fastrand::Rng;
use selvedge_coll::call::{BlockLayout, Call, ReductionTraits};
use selvedge_coll::check::{RankMemory, interpret};
use selvedge_coll::schedule::{Buffer, Builder, Form, Forms, Range, Schedule, Step};
use selvedge_coll::select::PlanError;
use selvedge_fabric::{Axis, Shape};

use crate::{built, one_node, packed, planned};

fn recv(offset: usize, len: usize) -> Range {
    Range::new(Buffer::Recv, offset, len)
}

fn edges(schedule: &Schedule) -> Vec<(usize, u32)> {
    (0..schedule.steps().len())
        .flat_map(|step| schedule.successors(step).iter().map(move |&next| (step, next)))
        .collect()
}

#[test]
fn reads_wait_for_writes_and_writes_for_both_but_reads_not_for_reads() {
    let schedule = built(|builder| {
        builder.recv(1, 0, recv(0, 8));
        builder.send(1, 0, recv(4, 4));
        builder.send(2, 0, recv(0, 6));
        builder.recv(2, 0, recv(8, 8));
        builder.recv(3, 0, recv(7, 2));
    });
    assert_eq!(edges(&schedule), [(0, 1), (0, 2), (1, 4), (3, 4)]);
    assert_eq!(schedule.waits_for(), [0, 1, 1, 0, 2]);
    assert_eq!([Buffer::Send, Buffer::Recv, Buffer::Scratch].map(|buffer| schedule.extent(buffer)), [0, 16, 0]);
}

#[test]
fn fences_and_windows_order_steps_that_share_no_byte() {
    let schedule = built(|builder| {
        builder.fence();
        for peer in 1..=3 {
            builder.send(peer, 0, Range::EMPTY);
        }
        builder.window(0, 2);
        builder.fence();
        builder.recv(1, 0, Range::EMPTY);
        builder.fence();
    });
    assert_eq!(edges(&schedule), [(0, 2), (0, 3), (1, 3), (2, 3), (3, 4)]);
}

#[test]
fn random_strided_copies_never_race() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let schedule = built(|builder| {
            for _ in 0..rng.usize(2..6) {
                let inner = Axis { count: rng.usize(1..=3), stride: rng.choice([8, 8, 8, 12]).unwrap() };
                let outer = Axis { count: rng.usize(1..=2), stride: rng.choice([48, 48, 50]).unwrap() };
                let shape = Shape::new(rng.usize(1..=3), [inner, outer]).unwrap();
                let strided = builder.strided(Buffer::Recv, rng.usize(..60), shape);
                let other = builder.scratch(shape.len()).unwrap();
                let (from, into) = if rng.bool() { (strided, other) } else { (other, strided) };
                builder.copy(from, into);
            }
        });
        let memory = RankMemory { send: Vec::new(), recv: vec![0; 200], scratch: vec![0; schedule.scratch_bytes()] };
        assert_eq!(interpret(&[schedule], &mut [memory]), Ok(()), "seed {seed}");
    }
}

#[test]
fn the_interleaved_blocks_of_a_transpose_are_received_at_once() {
    // An array of 4 x 6 x 9 bytes, cut unevenly along its last axis, and then along its last two.
    let tile = |ys: std::ops::Range<usize>, xs: std::ops::Range<usize>| {
        let axes = [Axis { count: ys.len(), stride: 9 }, Axis { count: 4, stride: 54 }];
        (9 * ys.start + xs.start, Shape::new(xs.len(), axes).unwrap())
    };
    let columns = [tile(0..6, 0..2), tile(0..6, 2..3), tile(0..6, 3..7), tile(0..6, 7..9)];
    let bricks = [tile(0..1, 0..4), tile(1..6, 0..4), tile(0..1, 4..9), tile(1..6, 4..9)];
    for tiles in [columns, bricks] {
        let (displacements, shapes) = (tiles.map(|tile| tile.0), tiles.map(|tile| tile.1));
        let counts = shapes.map(|shape| shape.len());
        let recv = BlockLayout { displacements: Some(&displacements), shapes: Some(&shapes), ..packed(&counts) };
        let call = Call::Alltoallv { send: packed(&counts), recv, largest_block_bytes: None };
        assert_eq!(planned(call, 1, &one_node(4), "").unwrap().1.waits_for(), [0; 7]);
    }
}

#[test]
fn a_reduction_that_is_not_fused_becomes_a_receive_and_a_reduce_through_one_piece_of_scratch() {
    let forms = Forms { left: Form::Element, right: Form::Element, into: Form::Element };
    let reduction = ReductionTraits { element_bytes: 4, partial_bytes: 4, ordered: true, fused: false, average: false };
    let schedule = built(|builder| {
        builder.reset(Some(reduction));
        for peer in 1..=3 {
            builder.recv_reduce(peer, 0, recv(0, 8), recv(0, 8), forms, true).unwrap();
        }
    });
    let staging = Range::new(Buffer::Scratch, 0, 8);
    let reduce = Step::Reduce { left: staging, right: recv(0, 8), into: recv(0, 8), forms };
    assert_eq!(schedule.steps()[4..], [Step::Recv { peer: 3, tag: 0, into: staging }, reduce]);
    assert_eq!(schedule.scratch_bytes(), 8);
}

#[test]
fn ranges_past_the_address_space_are_refused() {
    let mut builder = Builder::default();
    builder.scratch(usize::MAX - 8).unwrap();
    assert_eq!(builder.scratch(1), Err(PlanError::Overflow));
    builder.recv(1, 0, recv(usize::MAX, 1));
    assert_eq!(builder.finish(&mut Schedule::default()), Err(PlanError::Overflow));
}

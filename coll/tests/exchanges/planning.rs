//! Arguments and settings that planning must refuse, and sizes that it must get exactly.

use selvedge_coll::call::{BlockLayout, Call};
use selvedge_coll::schedule::{Buffer, Step};
use selvedge_coll::select::{Collective, PlanError, Settings};
use selvedge_fabric::{Axis, Shape};

use crate::{one_node, packed, planned};

fn refusal(send: BlockLayout, recv: BlockLayout, largest_block_bytes: Option<usize>) -> Option<PlanError> {
    planned(Call::Alltoallv { send, recv, largest_block_bytes }, 0, &one_node(3), "").err()
}

#[test]
fn counts_that_do_not_fit_the_call_are_refused() {
    let twos = packed(&[2, 2, 2]);
    let short = PlanError::ListLength { side: "send", list: "counts", len: 2, expected: 3 };
    assert_eq!(refusal(packed(&[2, 2]), twos, None), Some(short));
    let long = PlanError::ListLength { side: "receive", list: "displacements", len: 4, expected: 3 };
    assert_eq!(refusal(twos, BlockLayout { displacements: Some(&[0; 4]), ..twos }, None), Some(long));
    assert_eq!(refusal(twos, packed(&[3, 2, 2]), None), Some(PlanError::OwnBlock { sent_bytes: 2, expected_bytes: 3 }));
    assert_eq!(
        refusal(twos, packed(&[2, 2, 9]), Some(8)),
        Some(PlanError::OverBound { peer: 2, bytes: 9, largest_bytes: 8 })
    );
    let shapes = [2, 3, 2].map(Shape::contiguous);
    let wrong_shape = PlanError::ShapeLength { peer: 1, shape_bytes: 3, block_bytes: 2 };
    assert_eq!(refusal(twos, BlockLayout { shapes: Some(&shapes), ..twos }, None), Some(wrong_shape));
    let broadcast = planned(Call::Broadcast { bytes: 1, root: 3 }, 0, &one_node(3), "");
    assert_eq!(broadcast.err(), Some(PlanError::Root { root: 3, ranks: 3 }));
}

#[test]
fn receive_blocks_may_not_overlap_but_send_blocks_and_empty_ones_may() {
    let twos = packed(&[2, 2, 2]);
    let at = |displacements| BlockLayout { displacements: Some(displacements), ..twos };
    assert_eq!(refusal(at(&[0, 0, 0]), at(&[4, 2, 0]), None), None);
    assert_eq!(refusal(twos, at(&[3, 0, 4]), None), Some(PlanError::Overlap { first: 0, second: 2 }));
    assert_eq!(refusal(twos, BlockLayout { counts: &[2, 0, 0], ..at(&[0, 1, usize::MAX]) }, None), None);
    let shapes = [4, 4, 6].map(|stride| Shape::new(1, [Axis { count: 2, stride }]).unwrap());
    let strided = |displacements| BlockLayout { shapes: Some(&shapes), ..at(displacements) };
    assert_eq!(refusal(twos, strided(&[1, 3, 2]), None), None);
    assert_eq!(refusal(twos, strided(&[1, 4, 2]), None), Some(PlanError::Overlap { first: 1, second: 2 }));
}

#[test]
fn sizes_past_32_bits_are_exact_and_those_past_usize_are_refused() {
    let alltoall = |block_bytes, settings: &str| {
        planned(Call::Alltoall { block_bytes, in_place: false }, 0, &one_node(3), settings)
    };
    let (_, schedule) = alltoall(1 << 30, "").unwrap();
    assert!(
        schedule.steps().iter().any(|step| matches!(step, Step::Send { peer: 2, from, .. } if from.offset == 1 << 31))
    );
    assert_eq!(schedule.extent(Buffer::Recv), 3 << 30);
    assert_eq!(alltoall(usize::MAX / 2, "").err(), Some(PlanError::Overflow));
    assert_eq!(alltoall(usize::MAX / 4, "alltoall=bruck").err(), Some(PlanError::Overflow));
    let ones = packed(&[1, 1, 1]);
    assert_eq!(refusal(packed(&[1, usize::MAX, 1]), ones, None), Some(PlanError::Overflow));
    assert_eq!(
        refusal(BlockLayout { element_bytes: 8, counts: &[0, 1 << 62, 0], ..ones }, ones, None),
        Some(PlanError::Overflow)
    );
    assert_eq!(
        refusal(ones, BlockLayout { displacements: Some(&[0, 1, usize::MAX]), ..ones }, None),
        Some(PlanError::Overflow)
    );
}

#[test]
fn forcing_an_unfit_algorithm_is_refused() {
    let message = |call, settings| planned(call, 0, &one_node(2), settings).unwrap_err().to_string();
    let in_place = Call::Alltoall { block_bytes: 8, in_place: true };
    assert!(message(in_place, "alltoall=linear").starts_with("the alltoall algorithm `linear` cannot work in place"));
    let unbounded = Call::Alltoallv { send: packed(&[1, 1]), recv: packed(&[1, 1]), largest_block_bytes: None };
    assert!(message(unbounded, "alltoallv=hierarchical").contains("needs a bound on the largest block"));
}

#[test]
fn the_in_place_alltoallv_of_64_ranks_takes_at_most_64_rounds_of_disjoint_pairs() {
    let call = Call::AlltoallvInPlace { blocks: packed(&[1; 64]) };
    let mut queues: Vec<Vec<usize>> = (0..64)
        .map(|rank| {
            let (_, schedule) = planned(call, rank, &one_node(64), "alltoallv_inplace=pairwise").unwrap();
            assert_eq!(schedule.scratch_bytes(), 0);
            let peer = |step: &Step| if let Step::Swap { peer, .. } = step { *peer } else { panic!("{step:?}") };
            schedule.steps().iter().rev().map(peer).collect()
        })
        .collect();
    for round in 0..64 {
        let busy: Vec<_> = (0..64)
            .filter(|&rank| queues[rank].last().is_some_and(|&peer| queues[peer].last() == Some(&rank)))
            .collect();
        assert!(round > 60 || busy.len() >= 62, "only {} ranks work in round {round}", busy.len());
        for rank in busy {
            queues[rank].pop();
        }
    }
    assert!(queues.iter().all(Vec::is_empty));
}

#[test]
fn settings_are_read_as_people_type_them_and_written_back() {
    let clean = "alltoall=bruck:4,alltoallv_inplace=windowed:0,throttle=8,network=rdma,shm=off";
    let untidy =
        " Throttle = 8; AllToAllV-In-Place=Windowed:0 ,\r\nALLTOALL = Bruck : 4,,barrier=auto,network=RDMA,shm=Off\r\n";
    assert_eq!(untidy.parse::<Settings>().unwrap().to_string(), clean);
    assert_eq!(Settings::default().to_string().parse(), Ok(Settings::default()));
    let mut bare = Settings::default();
    bare.apply("pairwise", Some(Collective::Alltoall)).unwrap();
    assert_eq!(bare.to_string(), "alltoall=pairwise");
}

#[test]
fn wrong_settings_say_what_would_be_right() {
    for (text, words) in [
        ("altoall=bruck", "use one of barrier, alltoall,"),
        ("alltoall=brook", "use one of auto, direct, linear, permuted, pairwise, bruck, hierarchical"),
        ("alltoall=bruck:1", "a whole number from 2"),
        ("alltoall=pairwise:4", "takes no number"),
        ("throttle=-1", "0 for all"),
        ("bruck", "COLLECTIVE=ALGORITHM"),
    ] {
        let message = text.parse::<Settings>().unwrap_err().to_string();
        assert!(message.contains(words), "{text}: {message}");
    }
}

//! What planning allocates, counted by the allocator.

use std::sync::Arc;

use allocation_counter::measure;
use selvedge_coll::call::{BlockLayout, Call};
use selvedge_coll::multiphase::{InPlace, Multiphase, Next, Participant};
use selvedge_coll::schedule::{Buffer, Builder, Schedule, Step};
use selvedge_coll::select::{Collective, Settings, plan};
use selvedge_topo::Layout;

#[test]
fn an_alltoallv_takes_new_counts_without_allocating() {
    let layout = Layout::of_nodes((0..24).map(|rank| rank % 3));
    let displacements: Vec<usize> = (0..24).rev().map(|peer| 8 * peer).collect();
    // What `nodes` does depends on the counts of other ranks too.
    for algorithm in Collective::Alltoallv.algorithms().into_iter().filter(|&name| name != "nodes") {
        let settings: Settings = format!("alltoallv={algorithm},throttle=2").parse().unwrap();
        let (mut builder, mut schedule) = (Builder::default(), Schedule::default());
        let mut replan = |counts: &[usize]| {
            let blocks = BlockLayout { element_bytes: 1, counts, displacements: Some(&displacements), shapes: None };
            let call = Call::Alltoallv { send: blocks, recv: blocks, largest_block_bytes: Some(8) };
            plan(&call, 0, &layout, &settings, &mut builder, &mut schedule).unwrap();
        };
        replan(&[0; 24]);
        assert_eq!(measure(|| (1..=8).for_each(|count| replan(&[count; 24]))).count_total, 0, "{algorithm}");
    }
}

/// Plans the whole exchange of a gibibyte a rank. Only the control records move.
#[test]
fn four_skewed_gibibytes_are_exchanged_within_16_mib_a_rank_and_in_few_rounds() {
    const BUDGET: usize = 16 << 20;
    let sixteenths = [[1, 9, 4, 2], [7, 2, 1, 6], [3, 3, 8, 2], [6, 1, 2, 7]];
    let layout = Arc::new(Layout::of_nodes([0; 4]));
    let (mut stages, mut copied_bytes) = (0, 0);
    let all_ranks = measure(|| {
        let mut ranks = [0, 1, 2, 3].map(|rank| {
            let member = Participant { rank, layout: layout.clone(), settings: Settings::default() };
            let (counts, mut builder) = (sixteenths[rank].map(|part| (part << 26) - 1001), Builder::default());
            let collective = InPlace::new(member, &counts, 1, 17 << 26, BUDGET, &mut builder).unwrap();
            let scratch = vec![0; collective.scratch_bytes()];
            (collective, scratch, builder, Schedule::default())
        });
        loop {
            let answers = ranks.each_mut().map(|(collective, scratch, builder, schedule)| {
                let next = collective.next(&mut scratch[..collective.control_bytes()], builder, schedule).unwrap();
                for step in schedule.steps().iter().filter(|_| next == Next::Run) {
                    if let Step::Copy { from, into } = step {
                        copied_bytes += if [from.buffer, into.buffer].contains(&Buffer::Recv) { from.len } else { 0 };
                    }
                }
                next
            });
            if answers == [Next::Done; 4] {
                break;
            }
            stages += 1;
            let half = ranks[0].0.control_bytes() / 2;
            for (from, to, byte) in
                (0..4).flat_map(|from| (0..half).map(move |at| (from, at / (half / 4), at % (half / 4))))
            {
                ranks[to].1[half + from * half / 4 + byte] = ranks[from].1[to * half / 4 + byte];
            }
        }
    });
    println!("{stages} stages, {copied_bytes} bytes copied, {} bytes at the peak", all_ranks.bytes_max);
    assert!(all_ranks.bytes_max < 4 * BUDGET as u64);
    // The pages take a third of the budget, so a round moves about 5 MiB.
    assert!(stages < 600 && copied_bytes < 5 << 30);
}

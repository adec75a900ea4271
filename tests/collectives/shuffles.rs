//! The exchanges that need only send counts: their routes, their refusals, and their memory.

use selvedge::testing::{Path, ranks};
use selvedge::{Comm, ErrorKind, Result};

use crate::case::{BLANK, assert_same, block, each, element, refusal};
use crate::definitions::uneven;
use crate::exchanges::Exchange;

fn groups_there_and_back(comm: &Comm, len: usize) -> Result<()> {
    const GROUPS: usize = 3;
    let me = comm.rank();
    let count = |from, to, group| uneven(len, from, to * GROUPS + group);
    let counts = |from, to| (0..GROUPS).map(|group| count(from, to, group)).collect::<Vec<_>>();
    let rows = |from, to| (0..GROUPS).flat_map(|at| block(from, to * GROUPS + at, 5 * count(from, to, at))).collect();
    let (send, sent) = (each::<Vec<_>>(comm, |to| rows(me, to)).concat(), each(comm, |to| counts(me, to)).concat());
    let (theirs, routes) = comm.shuffle(&send, &sent, 5)?;
    assert_same(&theirs, &each(comm, |from| rows(from, me)).concat(), len);
    assert_eq!(routes.received_counts(), each(comm, |from| counts(from, me)).concat());

    // Each row of five comes back as one number of another type.
    let digest =
        |rows: &[u32]| -> Vec<u64> { rows.chunks(5).map(|row| row.iter().map(|&x| u64::from(x)).sum()).collect() };
    let mut answers = vec![0; send.len() / 5];
    comm.unshuffle(&digest(&theirs), &routes, 1, &mut answers)?;
    assert_same(&answers, &digest(&send), "the answers");
    let back = comm.ialltoallv(theirs, routes.received_blocks(), vec![BLANK; send.len()], routes.sent_blocks())?;
    assert_same(&back.wait()?.1, &send, "the rows");
    Ok(())
}

fn refusals(comm: &Comm) {
    let me = comm.rank();
    let Exchange { send, sent, .. } = Exchange::new(comm, |_, to| if to == 2 { 5000 } else { 10 });
    let mut recv = vec![BLANK; 19_999];
    let no_room = "rank 2 needs room for 80000 bytes but has 79996";
    let error = refusal(comm.shuffle_into(&send, &sent, 1, &mut recv), no_room);
    assert_eq!((error.kind(), error.needed_bytes(), error.is_fatal()), (ErrorKind::NoRoom, Some(80_000), false));
    let failed = comm.ishuffle_into(send.clone(), &sent, 1, recv).unwrap().wait().unwrap_err();
    assert_same(&failed.buffers.1, &[BLANK; 19_999], "the receive buffer");
    refusal(Err::<(), _>(failed), no_room);

    let before = [&send[..], &vec![BLANK; 19_999 - send.len()]].concat();
    let mut data = before.clone();
    refusal(comm.shuffle_in_place(&mut data, &sent, 1, 1 << 20), no_room);
    refusal(
        comm.shuffle_in_place(&mut data, &[1; 4], 1, if me == 1 { 100 } else { 1 << 20 }),
        "rank 1 has a budget of 100",
    );
    refusal(comm.shuffle_in_place(&mut data, &[1; 4], 1 + me / 3, 1 << 20), "give all ranks the same width");
    assert_same(&data, &before, "the data");
    refusal(comm.shuffle(&send, &[1; 4], 1 + me / 3), "give all ranks the same width");
}

fn a_plan_takes_new_counts_at_each_start(comm: &Comm) -> Result<()> {
    let (mut plan, mut data) = (comm.shuffle_in_place_plan(240_000, 128 << 10)?, vec![BLANK; 240_000]);
    for round in 0..6 {
        let rows = |from: usize, to: usize| uneven(10_000, from + round, to * round);
        let Exchange { send, expected, .. } = Exchange::new(comm, |from, to| 3 * rows(from, to));
        let counts = each(comm, |to| rows(comm.rank(), to));
        data[..send.len()].copy_from_slice(&send);
        let running = plan.start(data, &counts, 3)?;
        refusal(plan.run(&mut [], &counts, 3), "still running");
        let routes;
        (data, routes) = running.wait()?;
        assert_same(&data[..routes.received_len()], &expected, round);
    }
    refusal(plan.run(&mut data[1..], &[0; 4], 1), "the counts need 960000");
    Ok(())
}

#[test]
fn shuffles_return_their_routes_and_refuse_alike_on_every_rank() {
    for path in [Path::NodeLane, Path::TwoNodes] {
        ranks(4).path(path).run(|job| -> Result<()> {
            refusals(job.world());
            [0, 1, 2000].into_iter().try_for_each(|len| groups_there_and_back(job.world(), len))?;
            a_plan_takes_new_counts_at_each_start(job.world())
        });
    }
}

/// A line of this process's status that counts memory.
fn status_bytes(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
}

#[test]
#[ignore = "slow: moves 4 GiB, and needs as much memory"]
fn four_skewed_gibibytes_are_exchanged_in_place_within_16_mib() {
    const BUDGET_BYTES: usize = 16 << 20;
    const SIXTEENTHS: [[usize; 4]; 4] = [[1, 9, 4, 2], [7, 2, 1, 6], [3, 3, 8, 2], [6, 1, 2, 7]];
    let count = |from: usize, to: usize| (SIXTEENTHS[from][to] << 24) - 1001;
    ranks(4).path(Path::NodeLane).run(|job| -> Result<()> {
        let (world, me) = (job.world(), job.world().rank());
        let idle_bytes = status_bytes("VmRSS:");
        let input = || (0..4).flat_map(|to| (0..count(me, to)).map(move |at| element(me, to, at)));
        let result = || (0..4).flat_map(|from| (0..count(from, me)).map(move |at| element(from, me, at)));
        let counts = each(world, |to| count(me, to));
        let len = counts.iter().sum::<usize>().max((0..4).map(|from| count(from, me)).sum());
        let mut data = vec![BLANK; len];
        data.iter_mut().zip(input()).for_each(|(place, value)| *place = value);

        // Rank 0 and rank 3 receive more than they send.
        let short = len - usize::from(me == 3);
        refusal(world.shuffle_in_place(&mut data[..short], &counts, 1, BUDGET_BYTES), "rank 3 needs room");
        assert!(input().zip(&data).all(|(expected, got)| expected == *got), "a refusal moved data");

        let routes = world.shuffle_in_place(&mut data, &counts, 1, BUDGET_BYTES)?;
        let extra_bytes = status_bytes("VmHWM:") - 4 * len - idle_bytes;
        println!("{extra_bytes} bytes at the peak beyond the buffer and the idle job's {idle_bytes}");
        assert!(extra_bytes <= BUDGET_BYTES);
        assert!(result().eq(data[..routes.received_len()].iter().copied()));
        Ok(())
    });
}

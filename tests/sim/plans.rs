//! Plans that are started too early or whose requests are dropped, and what a refused collective does to the job.

use std::time::Duration;

use selvedge::{Comm, ErrorKind, Result, Sum};

use crate::case::refusal;
use crate::job::{Job, compute, on_both_transports};

const SKIPPED: &str = "the job goes on if all ranks have, and fails if one waits for its part";

/// Rank 0 makes each start a second time, too early. Then all drop a request, which rank 1 starts late.
macro_rules! restart {
    ($world:expr, $value:ident => $start:expr, $check:expr) => {{
        let mut start = |$value: u32| $start;
        let first = start(1)?;
        if $world.rank() == 0 {
            refusal(start(9), "still running, so this call does not count");
        }
        $check(first.wait()?, 1);
        $check(start(2)?.wait()?, 2);
        for value in 3..5 {
            compute(Duration::from_secs($world.rank() as u64));
            drop(start(value)?);
        }
        $check(start(5)?.wait()?, 5);
    }};
}

fn every_kind_of_plan(world: &Comm, len: usize) -> Result<()> {
    let mut plan = world.alltoallv_plan(&[len; 2], &[len; 2])?;
    restart!(world, x => plan.start(vec![x; 2 * len], vec![0; 2 * len]), |(_, got), x| assert_eq!(got, vec![x; 2 * len]));
    compute(Duration::from_secs(world.rank() as u64));
    drop(plan.start(vec![6; 2 * len], vec![0; 2 * len])?);
    plan.recount(&[1; 2], &[1; 2])?;
    let mut got = [0; 2];
    plan.run(&[7; 2], &mut got)?;
    assert_eq!(got, [7; 2]);

    let mut plan = world.allreduce_in_place_plan(len, Sum)?;
    restart!(world, x => plan.start(vec![x; len]), |got, x: u32| assert_eq!(got, vec![2 * x; len]));
    let mut plan = world.barrier_plan()?;
    restart!(world, _x => plan.start(), |(), _| ());
    let (mut plan, me) = (world.shuffle_in_place_plan(2 * len, 1 << 20)?, world.rank() as u32);
    restart!(world, x => plan.start(vec![x + me; 2 * len], &[len; 2], 1), |(got, _), x| {
        assert_eq!(got, [vec![x; len], vec![x + 1; len]].concat());
    });

    let peer = 1 - world.rank();
    let (mut send, mut recv) =
        (world.persistent_send(vec![0; len], peer, 0)?, world.persistent_recv(vec![0; len], peer, 0)?);
    for x in 1..4 {
        send.memory_mut().unwrap().fill(x);
        for message in [&mut recv, &mut send] {
            message.start()?;
            refusal(message.start(), "started already");
        }
        send.wait()?;
        recv.wait()?;
        assert_eq!(recv.memory(), Some(&vec![x; len]));
    }
    Ok(())
}

#[test]
fn a_plan_runs_again_after_a_start_too_early_and_after_a_dropped_request() {
    for (seed, nodes, len) in on_both_transports(&[1, 30_000]) {
        let outcome = Job::new(seed, 2, nodes).run(move |world| every_kind_of_plan(world, len));
        outcome.assert_all_succeeded();
        assert_eq!(outcome.reports, [""; 0]);
    }
}

/// A call that is refused if it is to be `wrong`.
const CALLS: [fn(&Comm, bool) -> Result<()>; 6] = [
    |world, wrong| world.allreduce(&[1], &mut vec![0; 1 + usize::from(wrong)], Sum),
    |world, wrong| Ok(world.ialltoallv_in_place(vec![0u8; 3 - usize::from(wrong)], &[1; 3])?.wait().map(drop)?),
    |world, wrong| world.alltoall_in_place_plan(1)?.run(&mut vec![0u8; 3 - usize::from(wrong)]),
    |world, wrong| world.broadcast_plan(1, 1 + 2 * usize::from(wrong))?.run(&mut [0u8]),
    |world, wrong| world.shuffle(&[0u8; 3], &[1 + usize::from(wrong); 3], 1).map(drop),
    |world, wrong| world.shuffle_in_place_plan(3, 1 << 20)?.run(&mut [0u8; 3], &[1; 3], usize::from(!wrong)).map(drop),
];

#[test]
fn the_job_goes_on_if_all_ranks_have_a_call_refused() {
    for (seed, nodes, call) in on_both_transports(&CALLS) {
        let program = move |world: &Comm| {
            assert!(!refusal(call(world, true), SKIPPED).is_fatal());
            call(world, false)
        };
        Job::new(seed, 3, nodes).run(program).assert_all_succeeded();
    }
}

#[test]
fn the_job_fails_if_a_rank_waits_for_one_whose_call_was_refused() {
    for (seed, nodes, call) in on_both_transports(&CALLS) {
        let outcome = Job::new(seed, 3, nodes).run(move |world| {
            match world.rank() {
                1 => drop(refusal(call(world, true), SKIPPED)),
                _ => call(world, false)?,
            }
            world.recv(&mut [0u8], selvedge::Source::Any, 0).map(drop)
        });
        outcome.errors().for_each(|error| assert_eq!(error.kind(), ErrorKind::Disagreement, "{error}"));
    }
}

//! Jobs that are crowded, large or long.

use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use selvedge::{Comm, Max, Result};

use crate::jobs::{TRANSPORTS, compute, descriptors, side_by_side};
use crate::mixed;
use crate::support::Transport;

fn processor_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap().into()
}

/// It counts processor time, which other load on the machine hardly changes.
#[test]
fn five_ranks_on_two_cores_give_way_to_each_other() {
    side_by_side(TRANSPORTS, |&transport, slot| {
        slot.ranks(transport, 5).launch(|| {
            let (allowed, mut two) = (sched_getaffinity(Pid::this()).unwrap(), CpuSet::new());
            (0..CpuSet::count())
                .filter(|&cpu| allowed.is_set(cpu).unwrap())
                .take(2)
                .for_each(|cpu| two.set(cpu).unwrap());
            [Pid::this(), Pid::from_raw(0)].into_iter().for_each(|thread| sched_setaffinity(thread, &two).unwrap());
            let job = selvedge::init()?;
            let (world, before) = (job.world(), processor_time());
            compute(if world.rank() == 0 { 2 } else { 0 });
            for round in 0..1000 {
                let mut data = [round + world.rank(); 5];
                world.alltoall_in_place(&mut data)?;
                assert_eq!(data, [0, 1, 2, 3, 4].map(|from| round + from));
            }
            // Spinning through one time slice a call would take three times this.
            let used = processor_time() - before;
            assert!(used < Duration::from_secs(1), "{used:?}");
            job.finish()
        });
    });
}

#[test]
#[ignore = "slow: 128 processes"]
fn a_job_of_128_ranks_starts_exchanges_and_ends() {
    for transport in [Transport("node"), Transport("two-nodes")] {
        transport.ranks(128).deadline(Duration::from_secs(300)).run(|job| {
            let (world, me) = (job.world(), job.world().rank());
            for block in [1, 300] {
                let mut data: Vec<_> = (0..128 * block).map(|at| [me, at]).collect();
                world.alltoall_in_place(&mut data).unwrap();
                assert!(data.into_iter().eq((0..128 * block).map(|at| [at / block, me * block + at % block])));
            }
        });
    }
}

/// Resident KiB and open descriptors.
fn usage() -> [usize; 2] {
    let totals = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let kib = totals.lines().find_map(|line| line.strip_prefix("Rss:")?.trim().strip_suffix(" kB")?.parse().ok());
    [kib.unwrap(), descriptors().len()]
}

/// Makes communicators and calls on them for `time`, mostly asleep, and says how many rounds that was.
fn churn(world: &Comm, random: &mut Rng, time: Duration) -> Result<usize> {
    let (began, mut over, mut rounds) = (Instant::now(), [0u8], 0);
    while over == [0] {
        let half = world.split(Some(world.rank() >> random.u32(..3) & 1), world.rank())?.unwrap();
        for comm in [&half, &half.duplicate(), &world.split_by_node(), world] {
            mixed::call(comm, &mut random.fork())?;
        }
        std::thread::sleep(Duration::from_millis(100));
        world.allreduce(&[u8::from(began.elapsed() > time)], &mut over, Max)?;
        rounds += 1;
    }
    Ok(rounds)
}

#[test]
#[ignore = "ten minutes: `ci/faults soak` runs it"]
fn memory_and_descriptors_stay_flat_through_a_soak() {
    const FIFTH: Duration = Duration::from_secs(120);
    /// Bounded pools are touched only as traffic first needs them.
    const SLACK_KIB: usize = 2048;
    Transport("two-nodes").ranks(8).deadline(7 * FIFTH).run(|job| {
        let mut random = Rng::with_seed(1);
        let samples = [(); 5].map(|()| (churn(job.world(), &mut random, FIFTH).unwrap(), usage()));
        println!("(rounds, [KiB, descriptors]) of each fifth: {samples:?}");
        let ([warm_kib, warm_descriptors], [kib, descriptors]) = (samples[1].1, samples[4].1);
        assert!(kib <= warm_kib + SLACK_KIB && descriptors <= warm_descriptors);
    });
}

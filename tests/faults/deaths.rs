//! A rank that dies at any moment is named by every survivor, soon.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use selvedge::ErrorKind;
use selvedge::testing::{Exit, Ranks};

use crate::jobs::{assert_says, descriptors, side_by_side};
use crate::mixed;
use crate::support::{Transport, transports};

const SIZE: usize = 4;
const NAMED_WITHIN: Duration = Duration::from_secs(10);
/// Ranks on RDMA devices are also given time to connect.
const NAMED_WITHIN_ON_ANY_WAY: Duration = Duration::from_secs(60);

/// Prints the time, by a clock that all of a machine's processes share.
fn stamp() {
    println!("at {}", Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()).as_millis());
}

fn stamp_of(exit: &Exit) -> Duration {
    Duration::from_millis(exit.stdout.lines().find_map(|line| line.strip_prefix("at ")?.parse().ok()).unwrap())
}

/// The temporary files that this process has open or shares.
fn temporary_files() -> Vec<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let shared = maps.lines().filter(|line| line.contains(" rw-s ")).filter_map(|line| line.split_whitespace().nth(5));
    let is_temporary = |file: &String| file.starts_with("/dev/shm/") || file.starts_with("/tmp/");
    shared.map(String::from).chain(descriptors().into_iter().map(|(_, file)| file)).filter(is_temporary).collect()
}

/// Prints what this rank could leave behind: its process, and the files that it did not inherit.
fn list_belongings(inherited: &[String]) {
    let files = temporary_files().into_iter().filter(|file| !inherited.contains(file));
    files.chain([format!("/proc/{}", Pid::this())]).for_each(|file| println!("has {file}"));
}

fn kill_one(job: Ranks, seed: u64, within: Duration) {
    let mut random = Rng::with_seed(seed);
    let (victim, calls, delay) = (random.usize(..SIZE), random.usize(..12), random.u64(..3000));
    let job = job.inspect(|exits| {
        assert_eq!(exits[victim].status.signal(), Some(Signal::SIGKILL as i32), "seed {seed}");
        for exit in (0..SIZE).filter(|&rank| rank != victim).map(|rank| &exits[rank]) {
            assert!(exit.status.success(), "seed {seed}: a survivor failed");
            let late = stamp_of(exit) - stamp_of(&exits[victim]);
            assert!(late < within, "seed {seed}: it took {late:?}");
        }
        let belongings = exits.iter().flat_map(|exit| exit.stdout.lines().filter_map(|line| line.strip_prefix("has ")));
        let left: Vec<_> = belongings.filter(|file| std::fs::exists(file).unwrap()).collect();
        assert!(left.is_empty(), "seed {seed}: {left:?}");
    });
    job.launch(|| {
        let inherited = temporary_files();
        let job = selvedge::init().unwrap();
        let world = job.world();
        list_belongings(&inherited);
        let call = |number| {
            if world.rank() == victim && number == calls {
                std::thread::spawn(move || {
                    std::thread::sleep(Duration::from_micros(delay));
                    stamp();
                    kill(Pid::this(), Signal::SIGKILL)
                });
            }
            mixed::call(world, &mut random)
        };
        let error = world.barrier().and_then(|()| (0..).try_for_each(call)).unwrap_err();
        stamp();
        for error in [error, job.finish().unwrap_err()] {
            assert_eq!((error.kind(), error.culprit()), (ErrorKind::PeerDied, Some(victim)), "{error}");
            assert_says(&error.to_string(), &[&format!("rank {victim} died")]);
        }
    });
}

/// With `LIBFABRIC_2` set, as by `ci/providers`, most jobs use that library, which loads much sooner.
fn kill_many(count: u64) {
    side_by_side(0..count, |&seed, slot| {
        let mut job =
            slot.ranks([Transport("node"), Transport("tcp"), Transport("two-nodes")][seed as usize % 3], SIZE);
        if let Some(library) = std::env::var_os("LIBFABRIC_2").filter(|_| seed >= 12 && seed % 4 != 0) {
            job = job.env("SELVEDGE_LIBFABRIC", library);
        }
        kill_one(job, seed, NAMED_WITHIN);
    });
}

#[test]
fn survivors_name_the_rank_that_was_killed() {
    kill_many(12);
}

#[test]
#[ignore = "slow: 200 jobs"]
fn survivors_name_each_of_200_killed_ranks() {
    kill_many(200);
}

#[test]
fn a_killed_rank_is_named_on_every_way() {
    side_by_side(transports(), |&transport, slot| kill_one(slot.ranks(transport, SIZE), 1000, NAMED_WITHIN_ON_ANY_WAY));
}

#[test]
fn small_sends_to_a_rank_that_has_exited_end_in_an_error() {
    side_by_side(transports(), |&transport, slot| {
        let job = slot.ranks(transport, 2).inspect(|exits| assert!(exits.iter().all(|exit| exit.status.success())));
        job.deadline(2 * NAMED_WITHIN_ON_ANY_WAY).launch(|| {
            let job = selvedge::init().unwrap();
            if job.world().rank() == 1 {
                job.world().recv(&mut [0u64], 0, 0).unwrap();
                std::process::exit(0);
            }
            let error = (0u64..).try_for_each(|number| job.world().send(&[number], 1, 0)).unwrap_err();
            assert_eq!((error.kind(), error.culprit()), (ErrorKind::PeerDied, Some(1)), "{error}");
        });
    });
}

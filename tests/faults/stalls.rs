//! Real ranks obey the variables that govern waiting, and report on standard error. The simulation has the cases.

use fastrand::Rng;
use nix::sys::signal::{Signal, raise};
use selvedge::ErrorKind;

use crate::jobs::{Stopped, TRANSPORTS, assert_says, compute, process_of, reports, side_by_side};
use crate::mixed;
use crate::support::Transport;

#[test]
fn a_deadlock_is_reported_and_ended_by_the_timeout() {
    let alone = TRANSPORTS.map(|transport| (transport, false));
    side_by_side(alone.into_iter().chain([(Transport("node"), true)]), |&(transport, shares_its_core), slot| {
        let job = slot.ranks(transport, 2).env("SELVEDGE_STALL_REPORT", "4s").env("SELVEDGE_TIMEOUT", "8");
        let job =
            job.inspect(|exits| assert_says(&reports(exits).concat(), &["deadlock: 2 rank", "tag 3 from rank 0"]));
        job.launch(|| {
            let job = selvedge::init().unwrap();
            // Each time that the wait yields, these take a whole time slice each.
            if shares_its_core && job.world().rank() == 0 {
                let spin = || loop {
                    std::hint::spin_loop();
                };
                (0..4).for_each(|_| _ = std::thread::spawn(spin));
            }
            let error = job.world().recv(&mut [0u8], 1 - job.world().rank(), 3).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
        });
    });
}

#[test]
fn a_stopped_process_is_lost_under_the_limit_on_silence_unless_the_checks_are_off() {
    side_by_side(["on", "off"], |&checks, slot| {
        let job = slot.ranks(Transport("tcp"), 2).env("SELVEDGE_SILENCE_LIMIT", "2").env("SELVEDGE_CHECKS", checks);
        job.inspect(|exits| assert_eq!(reports(exits), [""; 0])).launch(|| {
            let job = selvedge::init().unwrap();
            let (world, pid) = (job.world(), process_of(job.world(), 1));
            if world.rank() == 1 {
                world.recv::<u8>(&mut [], 0, 0).unwrap();
                raise(Signal::SIGSTOP).unwrap();
                return drop(world.send(&[0u8], 0, 5));
            }
            world.send_synchronous::<u8>(&[], 1, 0).unwrap();
            let stopped = Stopped::wait_for(pid);
            let outcome = std::thread::scope(|scope| {
                scope.spawn(|| (compute(8), drop(stopped)));
                world.recv(&mut [0u8], 1, 5)
            });
            let blame = outcome.err().map(|error| (error.kind(), error.culprit()));
            assert_eq!(blame, (checks == "on").then_some((ErrorKind::PeerDied, Some(1))));
        });
    });
}

/// They wait for long enough to ask each other about their calls.
#[test]
fn threads_that_are_late_on_their_own_duplicates_do_not_disagree() {
    side_by_side(TRANSPORTS, |&transport, slot| {
        slot.ranks(transport, 3).inspect(|exits| assert_eq!(reports(exits), [""; 0])).run(|job| {
            std::thread::scope(|scope| {
                let threads = [0, 1, 2].map(|number| {
                    let comm = job.world().duplicate();
                    scope.spawn(move || {
                        compute(if number == comm.rank() { 4 } else { 0 });
                        let mut random = Rng::with_seed(number as u64);
                        (0..30).try_for_each(|_| mixed::call(&comm, &mut random))
                    })
                });
                threads.into_iter().try_for_each(|thread| thread.join().unwrap())
            })
        });
    });
}

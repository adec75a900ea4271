//! A rank that has finished or left is said to have, and one that is only slow is not.

use nix::sys::signal::{Signal, raise};
use nix::unistd::Pid;
use selvedge::{ErrorKind, Result};

use crate::jobs::{Stopped, assert_says, compute, on_both_transports, reports, side_by_side};
use crate::support::Transport;

/// Among this many, joining opens no connection between rank 0 and the stranger.
const SIZE: usize = 6;
const STRANGER: usize = 3;

#[test]
fn a_rank_that_is_stopped_before_first_contact_is_waited_for() {
    Transport("tcp").run(SIZE, |job| -> Result<()> {
        let (world, mut word) = (job.world(), [Pid::this().as_raw()]);
        match world.rank() {
            STRANGER => {
                world.send_synchronous(&word, 1, 0)?;
                raise(Signal::SIGSTOP).unwrap();
                world.send(&[7], 0, 0)
            }
            1 => world.recv(&mut word, STRANGER, 0).and_then(|_| world.send(&word, 0, 0)),
            0 => {
                world.recv(&mut word, 1, 0)?;
                let stopped = Stopped::wait_for(Pid::from_raw(word[0]));
                std::thread::scope(|scope| {
                    scope.spawn(|| (compute(10), drop(stopped)));
                    world.recv(&mut word, STRANGER, 0)
                })?;
                assert_eq!(word, [7]);
                Ok(())
            }
            _ => Ok(()),
        }
    });
}

#[test]
fn a_rank_that_was_never_contacted_is_said_to_have_left_or_died() {
    side_by_side([ErrorKind::PeerFinished, ErrorKind::PeerDied], |&kind, slot| {
        slot.ranks(Transport("tcp"), SIZE).inspect(|exits| drop(reports(exits))).launch(|| {
            let job = selvedge::init().unwrap();
            // By then the others have joined.
            compute(if job.world().rank() == STRANGER { 3 } else { 6 });
            if job.world().rank() == STRANGER && kind == ErrorKind::PeerDied {
                std::process::exit(0);
            }
            if job.world().rank() == 0 {
                let began = std::time::Instant::now();
                let error = job.world().recv(&mut [0u8], STRANGER, 0).unwrap_err();
                assert_eq!((error.kind(), error.culprit()), (kind, Some(STRANGER)), "{error}");
                assert!(began.elapsed().as_secs() < 30, "only the limit on silence ended it: {error}");
            }
        });
    });
}

#[test]
fn a_forked_child_that_outlives_its_rank_hides_no_death() {
    Transport("tcp").ranks(2).inspect(|exits| drop(reports(exits))).launch(|| {
        let job = selvedge::init().unwrap();
        job.world().barrier().unwrap();
        if job.world().rank() == 1 {
            // SAFETY: the child only sleeps, until the launcher ends it, and neither runs any destructor.
            unsafe {
                if nix::libc::fork() == 0 {
                    nix::libc::sleep(100);
                }
                nix::libc::_exit(0);
            }
        }
        let error = job.world().recv(&mut [0u8], 1, 0).unwrap_err();
        assert_eq!((error.kind(), error.culprit()), (ErrorKind::PeerDied, Some(1)), "{error}");
        assert!(!error.to_string().contains("answered nothing"), "only the limit on silence ended it: {error}");
    });
}

#[test]
fn the_summary_does_not_hide_that_a_rank_has_finished() {
    side_by_side(on_both_transports(&[(0, 1), (2, 0)]), |&(transport, (waiter, finisher)), slot| {
        let job = slot.ranks(transport, 3).env("SELVEDGE_SUMMARY", "on");
        job.inspect(|exits| assert_says(reports(exits)[0], &["summary of 3 of 3 ranks"])).run(|job| {
            if job.world().rank() == waiter {
                let error = job.world().recv(&mut [0u8], finisher, 0).unwrap_err();
                assert_eq!((error.kind(), error.culprit()), (ErrorKind::PeerFinished, Some(finisher)), "{error}");
            }
        });
    });
}

#[test]
fn the_summary_passes_over_a_rank_that_left() {
    side_by_side(on_both_transports(&[1]), |&(transport, leaver), slot| {
        let job = slot.ranks(transport, 4).env("SELVEDGE_SUMMARY", "on");
        job.inspect(|exits| assert_says(reports(exits)[0], &["summary of 3 of 4 ranks"])).launch(|| {
            let job = selvedge::init()?;
            if job.world().rank() == leaver { Ok(()) } else { job.finish() }
        });
    });
}

//! A long wait is reported once with its cause, and is an error only where that was asked for.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, raise};
use selvedge::testing::{Exit, Ranks};
use selvedge::{Comm, Error, ErrorKind, Result, Source};

use crate::jobs::{LANES, Stopped, assert_says, compute, on_both_lanes, process_of, reports, side_by_side};
use crate::support::Way;

/// Long enough for a report, and for a second one if there were to be any.
const STUCK_SECONDS: u64 = 10;
/// Long enough to join on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(4);

fn reporting(job: Ranks) -> Ranks {
    job.env("SELVEDGE_STALL_REPORT", "3s")
}

fn stuck_if(stuck: bool) {
    compute(if stuck { STUCK_SECONDS } else { 0 });
}

fn a_message_from_a_computing_rank(world: &Comm) -> Result<()> {
    stuck_if(world.rank() == 1);
    if world.rank() == 1 { world.send(&[0u8], 0, 5) } else { world.recv(&mut [0u8], 1, 5).map(drop) }
}

fn a_collective_with_a_computing_rank(world: &Comm) -> Result<()> {
    stuck_if(world.rank() == 1);
    world.alltoall_in_place(&mut [0u32; 2])
}

fn the_end_of_a_computing_rank(world: &Comm) -> Result<()> {
    stuck_if(world.rank() == 1);
    Ok(())
}

/// Rank 1 stops, and rank 0 waits for it until it lets it go on, or fails.
fn a_message_from_a_stopped_rank(world: &Comm) -> Result<()> {
    let pid = process_of(world, 1);
    if world.rank() == 1 {
        world.recv::<u8>(&mut [], 0, 0)?;
        raise(Signal::SIGSTOP).unwrap();
        return world.send(&[0u8], 0, 5);
    }
    world.send_synchronous::<u8>(&[], 1, 0)?;
    let stopped = Stopped::wait_for(pid);
    std::thread::scope(|scope| {
        scope.spawn(|| (stuck_if(true), drop(stopped)));
        world.recv(&mut [0u8], 1, 5).map(drop)
    })
}

#[test]
fn a_wait_is_reported_once_with_what_its_peer_is_doing() {
    type Case = (fn(&Comm) -> Result<()>, &'static [&'static str]);
    let cases: [Case; 4] = [
        (a_message_from_a_computing_rank, &["a message with tag 5 from rank 1", "rank 1 is not waiting", "computing"]),
        (a_collective_with_a_computing_rank, &["for rank 1 in collective call 1, alltoall (", "computing"]),
        (the_end_of_a_computing_rank, &["for rank 1 to finish", "computing"]),
        (a_message_from_a_stopped_rank, &["a message with tag 5 from rank 1", "rank 1 does not answer: it is stopped"]),
    ];
    side_by_side(on_both_lanes(&[0, 1, 2, 3]), |&(way, case), slot| {
        let job = reporting(slot.ranks(way, 2)).inspect(|exits| {
            let [report] = reports(exits)[..] else { panic!("not one report") };
            assert_says(report, &["stall: rank 0 has waited"]);
            assert_says(report, cases[case].1);
        });
        job.run(|job| cases[case].0(job.world()));
    });
}

/// Ends a job that would wait for ever.
fn until_timeout(job: Ranks, wait: impl FnOnce(&Comm) -> Result<()>) {
    reporting(job).env("SELVEDGE_TIMEOUT", STUCK_SECONDS.to_string()).launch(|| {
        let job = selvedge::init().unwrap();
        let error = wait(job.world()).and_then(|()| job.finish()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
    });
}

#[track_caller]
fn assert_few_say(exits: &[Exit], most: usize, words: &[&str]) {
    let reports = reports(exits);
    assert!((1..=most).contains(&reports.len()), "{} reports", reports.len());
    reports.iter().for_each(|report| assert_says(report, words));
}

#[test]
fn ranks_that_wait_for_ever_are_told_why_in_a_few_lines() {
    type Case = (usize, fn(&Comm) -> Result<()>, &'static [&'static str]);
    let receive_first = |world: &Comm| world.recv(&mut [0u8], (world.rank() + 1) % world.size(), 3).map(drop);
    let cases: [Case; 5] = [
        (3, receive_first, &["deadlock: 3 rank", "tag 3 from rank 0", "tag 3 from rank 1", "tag 3 from rank 2"]),
        (2, |world| world.send(&vec![0u8; 16 << 20], 1 - world.rank(), 3), &["deadlock: 2 rank", "to receive its"]),
        (
            2,
            |world| if world.rank() == 0 { world.barrier() } else { world.probe(0, 3).map(drop) },
            &["deadlock: 2 rank", "barrier (", "tag 3 from rank 0"],
        ),
        (
            2,
            |world| if world.rank() == 0 { world.recv(&mut [0u8], Source::Any, 3).map(drop) } else { Ok(()) },
            &["stall:", "tag 3 from any rank", "check that some rank sends it"],
        ),
        (32, receive_first, &["deadlock: 32 rank", "and so on through 26 more"]),
    ];
    side_by_side(on_both_lanes(&[0, 1, 2, 3]).chain([(Way("node"), 4)]), |&(way, case), slot| {
        let (size, wait, words) = cases[case];
        until_timeout(slot.ranks(way, size).inspect(|exits| assert_few_say(exits, size.min(4), words)), wait);
    });
}

#[test]
fn many_ranks_that_wait_for_one_name_it_in_a_few_lines() {
    side_by_side([(Way("node"), 32), (Way("two-nodes"), 8)], |&(way, size), slot| {
        let job = slot.ranks(way, size).inspect(|exits| assert_few_say(exits, 4, &["rank 5 is not waiting"]));
        reporting(job).run(|job| {
            stuck_if(job.world().rank() == 5);
            job.world().barrier()
        });
    });
}

#[test]
fn only_a_rank_that_does_not_answer_is_lost_and_not_with_the_checks_off() {
    side_by_side(["computing", "stopped", "unchecked on tcp", "unchecked on a node"], |&case, slot| {
        let way = Way(if case == "unchecked on a node" { "node" } else { "tcp" });
        let job = slot.ranks(way, 2).env("SELVEDGE_SILENCE_LIMIT", "3");
        let job = job.inspect(|exits| assert_eq!(reports(exits), [""; 0]));
        match case {
            "computing" => job.run(|job| a_message_from_a_computing_rank(job.world())),
            "stopped" => job.launch(|| {
                let job = selvedge::init().unwrap();
                let outcome = a_message_from_a_stopped_rank(job.world());
                if job.world().rank() == 0 {
                    let error = outcome.unwrap_err();
                    assert_eq!((error.kind(), error.culprit()), (ErrorKind::PeerDied, Some(1)), "{error}");
                    assert_says(&error.to_string(), &["answered nothing for 3 s", "SELVEDGE_CHECKS=off"]);
                }
            }),
            _ => {
                let job = reporting(job).env("SELVEDGE_TIMEOUT", "1").env("SELVEDGE_CHECKS", "off");
                job.run(|job| a_message_from_a_stopped_rank(job.world()));
            }
        }
    });
}

#[test]
fn a_timeout_ends_every_style_of_waiting() {
    let waits: [fn(&Comm) -> Error; 4] = [
        |world| world.barrier().unwrap_err(),
        |world| world.probe(1, 0).unwrap_err(),
        |world| {
            let request = world.ibarrier().unwrap();
            while !request.test() {
                std::thread::sleep(Duration::from_millis(20));
            }
            request.wait().unwrap_err().error
        },
        |world| pollster::block_on(world.irecv(vec![0u8], 1, 0).unwrap()).unwrap_err().error,
    ];
    side_by_side(on_both_lanes(&[0, 1, 2, 3]), |&(way, case), slot| {
        slot.ranks(way, 2).env("SELVEDGE_TIMEOUT", TIMEOUT.as_secs().to_string()).launch(|| {
            let job = selvedge::init().unwrap();
            let began = Instant::now();
            let error = if job.world().rank() == 0 {
                let error = waits[case](job.world());
                assert!((TIMEOUT..2 * TIMEOUT).contains(&began.elapsed()), "after {:?}", began.elapsed());
                error
            } else {
                compute(2 * TIMEOUT.as_secs());
                job.finish().unwrap_err()
            };
            assert_eq!((error.kind(), error.culprit()), (ErrorKind::TimedOut, Some(1)), "{error}");
            assert_says(&error.to_string(), &["rank 0 waited 4.0s", "rank 1", "--timeout"]);
        });
    });
}

#[test]
fn a_large_send_that_nobody_receives_does_not_hold_up_the_end() {
    side_by_side(LANES, |&way, slot| {
        let job = slot.ranks(way, 2).inspect(|exits| assert_few_say(exits, 1, &["without receiving 1 message"]));
        job.run(|job| {
            if job.world().rank() == 0 {
                drop(job.world().isend(vec![0u8; 16 << 20], 1, 0).unwrap());
            }
        });
    });
}

//! A long wait is reported once with its cause, and is an error only where that was asked for.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use selvedge::{Comm, Error, ErrorKind, Pending, Result, Source};
use selvedge_fabric::Checks;

use crate::job::{Job, Nodes, Outcome, TRANSPORTS, assert_says, compute, now, on_both_transports, stop};

/// Long enough for a report, and for a second one if there were to be any.
const STUCK: Duration = Duration::from_secs(10);
const REPORTING: Checks = Checks { stall_report: Some(Duration::from_secs(3)), timeout: None, silence: None };

type Program = fn(&Comm) -> Result<()>;

fn rank_1_computes(world: &Comm) -> Result<()> {
    compute(if world.rank() == 1 { STUCK } else { Duration::ZERO });
    Ok(())
}

fn message_from_rank_1(world: &Comm) -> Result<()> {
    if world.rank() == 1 { world.send(&[0u8], 0, 5) } else { world.recv(&mut [0u8], 1, 5).map(drop) }
}

fn a_message_from_a_computing_rank(world: &Comm) -> Result<()> {
    rank_1_computes(world).and_then(|()| message_from_rank_1(world))
}

fn a_message_from_a_stopped_rank(world: &Comm) -> Result<()> {
    world.barrier()?;
    if world.rank() == 1 {
        compute(Duration::from_millis(200));
        stop(STUCK);
    }
    message_from_rank_1(world)
}

#[track_caller]
fn assert_few_say(outcome: &Outcome, most: usize, words: &[&str]) {
    assert!((1..=most).contains(&outcome.reports.len()), "{:?}", outcome.reports);
    outcome.reports.iter().for_each(|report| assert_says(report, words));
}

#[test]
fn a_wait_is_reported_once_with_what_its_peer_is_doing() {
    let cases: [(Program, &[&str]); 4] = [
        (a_message_from_a_computing_rank, &["a message with tag 5 from rank 1", "rank 1 is not waiting", "computing"]),
        (
            |world| rank_1_computes(world).and_then(|()| world.alltoall_in_place(&mut [0u32; 2])),
            &["for rank 1 in collective call 1, alltoall (", "computing"],
        ),
        (rank_1_computes, &["for rank 1 to finish", "computing"]),
        (a_message_from_a_stopped_rank, &["a message with tag 5 from rank 1", "rank 1 does not answer: it is stopped"]),
    ];
    for (seed, nodes, (program, words)) in on_both_transports(&cases) {
        let outcome = Job { checks: REPORTING, ..Job::new(seed, 2, nodes) }.run(program);
        outcome.assert_all_succeeded();
        assert_few_say(&outcome, 1, &[words, &["stall: rank 0 has waited"]].concat());
    }
}

#[test]
fn ranks_that_wait_for_ever_are_told_why_in_a_few_lines() {
    let receive_first = |world: &Comm| world.recv(&mut [0u8], (world.rank() + 1) % world.size(), 3).map(drop);
    let cases: [(usize, Program, &[&str]); 5] = [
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
        (16, receive_first, &["deadlock: 16 rank", "and so on through 10 more"]),
    ];
    for (seed, nodes, (size, program, words)) in on_both_transports(&cases) {
        let job = Job { checks: Checks { timeout: Some(STUCK), ..REPORTING }, ..Job::new(seed, size, nodes) };
        let outcome = job.run(program);
        outcome.errors().for_each(|error| assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}"));
        assert_few_say(&outcome, size.min(4), words);
    }
}

#[test]
fn many_ranks_that_wait_for_one_name_it_in_a_few_lines() {
    for (seed, size, nodes) in [(0, 16, Nodes::One), (1, 32, Nodes::Of(4))] {
        let job = Job { checks: REPORTING, ..Job::new(seed, size, nodes) };
        let outcome = job.run(|world| rank_1_computes(world).and_then(|()| world.barrier()));
        outcome.assert_all_succeeded();
        assert_few_say(&outcome, 4, &["rank 1 is not waiting"]);
    }
}

#[test]
fn only_a_rank_that_does_not_answer_is_lost_and_only_under_a_limit_on_silence() {
    let limited = Checks { silence: Some(Duration::from_secs(3)), ..Checks::default() };
    let job = Job { checks: limited, ..Job::new(0, 2, Nodes::Of(1)) };
    job.run(a_message_from_a_computing_rank).assert_all_succeeded();

    let error = job.run(a_message_from_a_stopped_rank).results.remove(0).unwrap_err();
    assert_eq!((error.kind(), error.culprit()), (ErrorKind::PeerDied, Some(1)), "{error}");
    assert_says(&error.to_string(), &["answered nothing for 3 s", "SELVEDGE_CHECKS=off"]);

    for nodes in TRANSPORTS {
        let unchecked = Checks { timeout: None, stall_report: None, silence: None };
        let outcome = Job { checks: unchecked, ..Job::new(0, 2, nodes) }.run(a_message_from_a_stopped_rank);
        outcome.assert_all_succeeded();
        assert_eq!(outcome.reports, [""; 0]);
    }
}

#[test]
fn a_timeout_ends_every_style_of_waiting() {
    const TIMEOUT: Duration = Duration::from_secs(4);
    let waits: [fn(&Comm) -> Error; 4] = [
        |world| world.barrier().unwrap_err(),
        |world| world.probe(1, 0).unwrap_err(),
        |world| {
            let request = world.ibarrier().unwrap();
            while !request.test() {
                compute(Duration::from_millis(20));
            }
            request.wait().unwrap_err().error
        },
        |world| {
            let mut receive = pin!(world.irecv(vec![0u8], 1, 0).unwrap());
            loop {
                match receive.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(outcome) => break outcome.unwrap_err().error,
                    Poll::Pending => compute(TIMEOUT / 4),
                }
            }
        },
    ];
    for (seed, nodes, wait) in on_both_transports(&waits) {
        let job = Job { checks: Checks { timeout: Some(TIMEOUT), ..Checks::default() }, ..Job::new(seed, 2, nodes) };
        let outcome = job.run(move |world| {
            if world.rank() == 1 {
                return rank_1_computes(world);
            }
            let error = wait(world);
            assert!((TIMEOUT..2 * TIMEOUT).contains(&now()), "after {:?}", now());
            Err(error)
        });
        for error in outcome.errors() {
            assert_eq!((error.kind(), error.culprit()), (ErrorKind::TimedOut, Some(1)), "{error}");
            assert_says(&error.to_string(), &["rank 0 waited 4.0s", "rank 1", "--timeout"]);
        }
    }
}

#[test]
fn a_large_send_that_nobody_receives_does_not_hold_up_the_end() {
    for nodes in TRANSPORTS {
        let outcome = Job::new(0, 2, nodes).run(|world| {
            if world.rank() == 0 {
                drop(world.isend(vec![0u8; 16 << 20], 1, 0)?);
            }
            Ok(())
        });
        outcome.assert_all_succeeded();
        assert_few_say(&outcome, 1, &["without receiving 1 message"]);
    }
}

#[test]
fn a_standing_receive_in_a_job_that_goes_on_working_is_no_wait() {
    for (seed, nodes, awaits) in on_both_transports(&[false, true]) {
        let checks = Checks { timeout: Some(Duration::from_secs(3)), ..REPORTING };
        let outcome = Job { checks, ..Job::new(seed, 2, nodes) }.run(move |world| {
            let mut stop = world.irecv(vec![0u8], 1 - world.rank(), 9)?;
            for _ in 0..2 * STUCK.as_secs() {
                let mut context = Context::from_waker(Waker::noop());
                assert!(if awaits { pin!(&mut stop).poll(&mut context).is_pending() } else { !stop.test() });
                world.barrier()?;
                compute(Duration::from_millis(500));
            }
            world.send(&[1u8], 1 - world.rank(), 9)?;
            Ok(stop.wait().map(drop)?)
        });
        outcome.assert_all_succeeded();
        assert_eq!(outcome.reports, [""; 0]);
    }
}

#[test]
fn a_rank_that_only_receives_what_has_come_is_working_too() {
    let checks = Checks { timeout: Some(Duration::from_secs(3)), ..REPORTING };
    let outcome = Job { checks, ..Job::new(0, 2, Nodes::One) }.run(|world| {
        let mut rounds = 0..2 * STUCK.as_secs();
        if world.rank() == 0 {
            rounds.try_for_each(|_| world.send(&[1u8], 1, 0))?;
            compute(2 * STUCK);
            return world.send(&[1u8], 1, 9);
        }
        let stop = world.irecv(vec![0u8], 0, 9)?;
        for _ in rounds {
            world.recv(&mut [0u8], 0, 0)?;
            stop.test();
            compute(Duration::from_secs(1));
        }
        Ok(stop.wait().map(drop)?)
    });
    outcome.assert_all_succeeded();
}

#[test]
fn ranks_that_compute_between_tests_are_not_called_a_deadlock() {
    let outcome = Job { checks: REPORTING, ..Job::new(0, 2, Nodes::One) }.run(|world| {
        let stop = world.irecv(vec![0u8], 1 - world.rank(), 9)?;
        while now() < STUCK && !stop.test() {
            compute(Duration::from_millis(200));
        }
        world.send(&[1u8], 1 - world.rank(), 9)?;
        Ok(stop.wait().map(drop)?)
    });
    assert_few_say(&outcome, 2, &["stall:", "only tests"]);
}

/// Rank 0 takes a request from every other rank before it answers any. `absence` is what rank 5 does instead.
fn farm(world: &Comm, absence: impl Fn() -> Result<()>) -> Result<()> {
    selvedge::raw::core(world).set_serial_caller();
    match world.rank() {
        0 => (1..world.size()).try_for_each(|_| world.recv(&mut [0u8], Source::Any, 0).map(drop)),
        5 => absence(),
        _ => world.send(&[0u8], 0, 0).and_then(|()| world.recv(&mut [0u8], 0, 1).map(drop)),
    }
}

#[test]
fn a_wait_for_any_rank_finds_a_lost_one_that_it_never_heard_from() {
    for (size, nodes) in [(8, Nodes::Of(1)), (66, Nodes::Of(5))] {
        let checks = Checks { silence: Some(Duration::from_secs(3)), ..Checks::default() };
        let outcome = Job { checks, ..Job::new(0, size, nodes) }.run(|world| {
            farm(world, || {
                stop(2 * STUCK);
                Ok(())
            })
            .inspect_err(|_| assert!(world.rank() > 0 || now() < STUCK, "{:?}", now()))
        });
        let error = outcome.results[0].as_ref().unwrap_err();
        assert_eq!((error.kind(), error.culprit()), (ErrorKind::PeerDied, Some(5)), "{error}");
    }
}

#[test]
fn a_wait_for_any_rank_blames_a_leaver_only_when_nobody_else_can_send() {
    for nodes in TRANSPORTS {
        let outcome = Job::new(0, 6, nodes).run(|world| {
            // Any error makes a rank leave.
            let leave = || world.send(&[0u8], 99, 0);
            compute(if world.rank() == 2 { STUCK } else { Duration::ZERO });
            farm(world, leave).inspect_err(|_| assert!(world.rank() == 5 || now() > STUCK))
        });
        for error in outcome.errors().take(5) {
            assert_eq!((error.kind(), error.culprit()), (ErrorKind::PeerFinished, Some(5)), "{error}");
        }
    }
}

#[test]
fn a_deadline_ends_one_wait_and_leaves_its_request_and_the_job() {
    for nodes in TRANSPORTS {
        let outcome = Job::new(0, 2, nodes).run(|world| {
            if world.rank() == 1 {
                compute(Duration::from_secs(1));
                return world.send(&[7u8], 0, 0);
            }
            let receive = world.irecv(vec![0u8], 1, 0)?;
            assert!(!receive.wait_for(Duration::ZERO) && !receive.wait_for(Duration::from_millis(300)));
            assert_eq!(now(), Duration::from_millis(300));
            assert!(receive.wait_for(Duration::MAX));
            assert_eq!(receive.wait()?.0, [7]);
            Ok(())
        });
        outcome.assert_all_succeeded();
    }
}

#[test]
fn a_rank_that_was_blocked_a_moment_ago_is_not_taken_for_stuck() {
    for (seed, nodes, tenths) in on_both_transports(&[1, 4, 7]) {
        let outcome = Job::new(seed, 4, nodes).run(move |world| {
            selvedge::raw::core(world).set_serial_caller();
            match world.rank() {
                0 => world.recv(&mut [0u8], Source::Any, 0).map(drop),
                1 => world.send(&[0u8], 99, 0),
                2 => {
                    compute(STUCK + Duration::from_millis(100 * tenths));
                    world.send(&[0u8], 3, 0)
                }
                _ => {
                    world.recv(&mut [0u8], 2, 0)?;
                    compute(STUCK);
                    world.send(&[0u8], 0, 0)
                }
            }
        });
        assert!([0, 2, 3].iter().all(|&rank| outcome.results[rank].is_ok()), "{:?}", outcome.results);
    }
}

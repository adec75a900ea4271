//! However a rank ends, one that waits for it is told, and blames the right rank.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use selvedge::testing::Exit;
use selvedge::{Comm, Error, ErrorKind, Job};

use crate::payload::{LENGTHS, assert_same, payload};
use crate::support::{Transport, transports};

/// The rank that ends. With two nodes, rank 0 is its neighbour and rank 2 is not.
const CULPRIT: usize = 1;

#[track_caller]
fn expect_blame(error: &Error, kind: ErrorKind) {
    assert_eq!((error.kind(), error.culprit()), (kind, Some(CULPRIT)), "{error}");
    assert!(error.to_string().contains(&format!("rank {CULPRIT}")), "{error}");
}

fn expect_others_to_pass(exits: &[Exit]) {
    assert!(exits.iter().enumerate().all(|(rank, exit)| rank == CULPRIT || exit.status.success()));
}

#[test]
fn a_rank_that_ends_early_fails_only_those_who_wait_for_it() {
    let endings: [fn(Job); 2] = [|job| job.finish().unwrap(), drop];
    for (transport, end) in transports().flat_map(|transport| endings.map(|end| (transport, end))) {
        transport.ranks(3).launch(|| {
            let job = selvedge::init()?;
            let world = job.world();
            if world.rank() == CULPRIT {
                for (to, len) in [0, 2].into_iter().flat_map(|to| LENGTHS.map(|len| (to, len))) {
                    drop(world.isend(payload(CULPRIT, to, len), to, 0)?);
                }
                end(job);
                return Ok(());
            }
            for len in LENGTHS {
                assert_same(&world.recv_vec(CULPRIT, 0)?.0, &payload(CULPRIT, world.rank(), len));
            }
            let errors = [
                world.recv(&mut [0u8], CULPRIT, 0).unwrap_err(),
                world.probe(CULPRIT, 0).unwrap_err(),
                world.send_synchronous(&[0u8], CULPRIT, 0).unwrap_err(),
                world.send(&vec![0u8; 4 << 20], CULPRIT, 0).unwrap_err(),
                pollster::block_on(world.irecv(vec![0u8], CULPRIT, 0)?).unwrap_err().error,
            ];
            for error in errors {
                expect_blame(&error, ErrorKind::PeerFinished);
                assert!(!error.is_fatal(), "{error}");
            }
            let (other, mut got) = (2 - world.rank(), [9]);
            world.sendrecv((&[world.rank()], other, 0), (&mut got, other, 0))?;
            assert_eq!(got, [other]);
            job.finish()
        });
    }
}

/// Rank 0 waits for the culprit as `wait` does, and rank 2 waits only for rank 0. Both must blame the culprit.
#[track_caller]
fn fail_job(job: selvedge::testing::Ranks, kind: ErrorKind, end: fn(&Job), wait: fn(&Comm) -> Error) {
    job.launch(|| {
        let job = selvedge::init().unwrap();
        let world = job.world();
        let bystander = world.irecv(vec![7u8], 0, 1).unwrap();
        world.barrier().unwrap();
        if world.rank() == CULPRIT {
            // Otherwise the others might fail in the barrier.
            [0, 2].into_iter().for_each(|rank| _ = world.recv::<u8>(&mut [], rank, 2).unwrap());
            return end(&job);
        }
        world.send::<u8>(&[], CULPRIT, 2).unwrap();
        if world.rank() == 0 {
            expect_blame(&wait(world), kind);
        }
        let failed = bystander.wait().unwrap_err();
        assert!(failed.buffers == [7] && failed.error.is_fatal());
        for error in [failed.error, world.send(&[0u8], 0, 0).unwrap_err(), job.finish().unwrap_err()] {
            expect_blame(&error, kind);
        }
    });
}

fn receive(world: &Comm) -> Error {
    world.recv(&mut [0u8], CULPRIT, 0).unwrap_err()
}

#[test]
fn a_panic_fails_every_rank() {
    for transport in transports() {
        fail_job(
            transport.ranks(3).inspect(expect_others_to_pass),
            ErrorKind::Aborted,
            |_| panic!("on purpose"),
            receive,
        );
    }
}

#[test]
fn an_abort_fails_every_rank_and_gives_its_code() {
    for transport in transports() {
        let job = transport.ranks(3).inspect(|exits| {
            assert_eq!(exits[CULPRIT].status.code(), Some(42));
            // The launcher may end the others before they have said why.
            assert!([0, 2].iter().all(|&rank| exits[rank].status.code().is_none_or(|code| code == 0)));
        });
        fail_job(job, ErrorKind::Aborted, |job| job.abort(42), receive);
    }
}

fn kill_culprit(transport: Transport, wait: fn(&Comm) -> Error) {
    let job = transport.ranks(3).inspect(|exits| {
        assert_eq!(exits[CULPRIT].status.signal(), Some(Signal::SIGKILL as i32));
        expect_others_to_pass(exits);
    });
    fail_job(job, ErrorKind::PeerDied, |_| raise(Signal::SIGKILL).unwrap(), wait);
}

#[test]
fn a_killed_rank_fails_one_that_receives_from_it() {
    transports().for_each(|transport| kill_culprit(transport, receive));
}

#[test]
fn a_killed_rank_fails_one_that_sends_to_it() {
    transports().for_each(|transport| {
        kill_culprit(transport, |world| world.send(&vec![0u8; 4 << 20], CULPRIT, 0).unwrap_err())
    });
}

#[test]
fn a_timeout_names_the_rank_that_was_waited_for() {
    for transport in transports() {
        transport.ranks(2).launch(|| {
            // Long enough to join on a busy machine.
            let job = selvedge::init_with(selvedge::Options::from_env()?.timeout(Duration::from_secs(5)))?;
            let error = match job.world().rank() {
                CULPRIT => crate::signals::until(|| job.world().try_probe(0, 0).err()),
                _ => receive(job.world()),
            };
            expect_blame(&error, ErrorKind::TimedOut);
            assert!(error.is_fatal() && error.to_string().contains("--timeout"), "{error}");
            Ok::<(), Error>(())
        });
    }
}

#[test]
fn a_job_killed_outright_leaves_nothing_in_the_next_ones_way() {
    for (transport, killed) in transports().flat_map(|transport| [(transport, true), (transport, false)]) {
        let job = transport.ranks(2).inspect(|exits| {
            assert!(exits.iter().all(|exit| exit.status.success() != killed && exit.stdout.starts_with("exchanged\n")));
            let files = exits.iter().flat_map(|exit| exit.stdout.lines().skip(1));
            let left: Vec<_> = files.filter(|file| std::fs::remove_file(file).is_ok()).collect();
            // These providers name their memory.
            assert!(left.is_empty() || (killed && matches!(transport.0, "shm" | "psm2" | "psm3")), "{left:?}");
        });
        job.run(|job| {
            let (world, other) = (job.world(), 1 - job.world().rank());
            let mut back = selvedge::Buf::shared(world, LENGTHS[2]).unwrap();
            world.sendrecv((&payload(world.rank(), 0, back.len()), other, 0), (&mut back, other, 0)).unwrap();
            assert_same(&back, &payload(other, 0, back.len()));
            println!("exchanged");
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            maps.split_whitespace().filter(|word| word.starts_with("/dev/shm/")).for_each(|file| println!("{file}"));
            let pid = [std::process::id() as i32];
            if killed && world.rank() == 0 {
                let pid = world.recv_vec(1, 1).unwrap().0[0];
                nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), Signal::SIGKILL).unwrap();
                raise(Signal::SIGKILL).unwrap();
            } else if killed {
                world.send(&pid, 0, 1).unwrap();
            }
        });
    }
}

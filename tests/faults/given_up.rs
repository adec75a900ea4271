//! Memory that a rank has taken back is never written again, by a peer or by a transport.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;

use nix::sys::mman::{ProtFlags, mprotect};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use selvedge::{Buf, Comm, ErrorKind, Options, Sum};

use crate::jobs::{Stopped, has_ended, process_of, side_by_side};
use crate::support::{Transport, transports};

const BLOCK: usize = 4 << 20;
/// A multiple of every page size.
const TRAP_BYTES: usize = 64 << 10;

static TRAP: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());

fn protect_trap(protection: ProtFlags) {
    // SAFETY: the pages are part of a live buffer, and whatever touches them goes on once they are open again.
    unsafe { mprotect(NonNull::new(TRAP.load(Ordering::SeqCst)).unwrap(), TRAP_BYTES, protection) }.unwrap();
}

/// Makes this process stop when it first touches `bytes`, which is in the middle of a copy.
fn stop_at(bytes: &mut [u8]) {
    extern "C" fn stop(_: i32) {
        let _ = raise(Signal::SIGSTOP);
        protect_trap(ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
    }
    // The progress thread may be the one that copies.
    for thread in std::fs::read_dir("/proc/self/task").unwrap() {
        let status = std::fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        let blocked = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap().trim();
        assert_eq!(u64::from_str_radix(blocked, 16).unwrap() >> (Signal::SIGSEGV as i32 - 1) & 1, 0, "{status}");
    }
    TRAP.store(bytes.as_mut_ptr().cast(), Ordering::SeqCst);
    let once = SigAction::new(SigHandler::Handler(stop), SaFlags::SA_RESETHAND, SigSet::empty());
    // SAFETY: the handler makes only system calls.
    unsafe { sigaction(Signal::SIGSEGV, &once) }.unwrap();
    protect_trap(ProtFlags::PROT_NONE);
}

#[test]
fn a_rank_stopped_in_a_direct_copy_or_swap_changes_nothing_in_a_peer_that_timed_out() {
    side_by_side([false, true], |&swap, slot| {
        slot.ranks(Transport("node"), 2).launch(|| {
            let is_owner = std::env::var("PMI_RANK").unwrap() == "0";
            let timeout = Duration::from_secs(if is_owner { 4 } else { 0 });
            let job = selvedge::init_with(Options::from_env().unwrap().timeout(timeout)).unwrap();
            let (world, mut data) = (job.world(), Buf::<u8>::shared(job.world(), 2 * BLOCK).unwrap());
            let copier = process_of(world, 1);
            data.fill(1 + world.rank() as u8);
            // The higher rank trades the second half of a block.
            let trap = BLOCK / 4 * 3 + TRAP_BYTES;
            if !is_owner {
                world.recv::<u8>(&mut [], 0, 1).unwrap();
                stop_at(&mut data[trap..]);
                let outcome =
                    if swap { world.alltoall_in_place(&mut data) } else { world.recv(&mut data, 0, 0).map(drop) };
                return assert_eq!(outcome.unwrap_err().kind(), ErrorKind::TimedOut);
            }
            let request = if swap { world.ialltoall_in_place(data) } else { world.isend(data, 1, 0) }.unwrap();
            world.send::<u8>(&[], 1, 1).unwrap();
            let stopped = Stopped::wait_for(copier);
            let failed = request.wait().unwrap_err();
            assert_eq!((failed.error.kind(), failed.error.culprit()), (ErrorKind::TimedOut, Some(1)));
            let mut data = failed.buffers;
            let around_trap = [data[BLOCK + trap - TRAP_BYTES / 2], data[BLOCK + trap + TRAP_BYTES]];
            assert_eq!(around_trap, [1 + u8::from(swap), 1], "it stopped somewhere else");
            data.fill(9);
            drop(stopped);
            while !has_ended(copier) {
                std::thread::sleep(Duration::from_millis(10));
            }
            assert!(data.iter().all(|&byte| byte == 9));
        });
    });
}

/// The paused rank has the key of rank 0's memory, or has asked for its bytes.
#[test]
fn a_paused_peer_on_the_network_neither_reads_nor_writes_what_a_timeout_gave_back() {
    let providers = transports().filter(|transport| transport.provider().is_some());
    let cases =
        providers.flat_map(|provider| [("off", false), ("on", false), ("on", true)].map(|case| (provider, case)));
    side_by_side(cases, |&(provider, (remote_access, writes)), slot| {
        slot.ranks(provider, 2).env("SELVEDGE_REMOTE_ACCESS", remote_access).launch(|| {
            let is_owner = std::env::var("PMI_RANK").unwrap() == "0";
            let patience = if std::env::var_os("RDMA_VM").is_some() { 20 } else { 4 };
            let timeout = Duration::from_secs(if is_owner { patience } else { 0 });
            let job = selvedge::init_with(Options::from_env().unwrap().timeout(timeout)).unwrap();
            let world = job.world();
            let (paused, [data, room]) = (process_of(world, 1), [1, 0].map(|byte| vec![byte; 4 * BLOCK]));
            if !is_owner {
                world.recv::<u8>(&mut [], 0, 1).unwrap();
                let (receive, mut room) =
                    if writes { (None, room) } else { (world.irecv(room, 0, 0).ok(), Vec::new()) };
                raise(Signal::SIGSTOP).unwrap();
                return match receive.map(|receive| receive.wait()) {
                    Some(Ok((got, _))) => assert!(got == data),
                    Some(Err(_)) => {}
                    None => drop(world.alltoall(&data, &mut room)),
                };
            }
            let stop = || (world.send::<u8>(&[], 1, 1).unwrap(), Stopped::wait_for(paused)).1;
            let (stopped, mut given_back) = if writes {
                let request = world.ialltoall(data, room).unwrap();
                (stop(), request.wait().unwrap_err().buffers.1)
            } else {
                let request = world.isend(data, 1, 0).unwrap();
                (stop(), request.wait().unwrap_or_else(|failed| failed.buffers))
            };
            given_back.fill(9);
            drop(stopped);
            while !has_ended(paused) {
                std::thread::sleep(Duration::from_millis(10));
            }
            assert!(given_back == vec![9; 4 * BLOCK]);
        });
    });
}

/// Drops, forgets or unwinds past a request.
fn give_up<R>(how: usize, request: R) {
    match how {
        0 => drop(request),
        1 => std::mem::forget(request),
        _ => drop(catch_unwind(AssertUnwindSafe(move || {
            let _held = request;
            resume_unwind(Box::new(()))
        }))),
    }
}

fn give_up_everything(world: &Comm, how: usize, len: usize) -> selvedge::Result<()> {
    let (other, mut back) = (1 - world.rank(), vec![0u8; len]);
    give_up(how, world.isend(vec![1u8; len], other, 0)?);
    world.recv(&mut back, other, 0)?;
    assert!(back.iter().all(|&byte| byte == 1));

    let send = world.isend(vec![2u8; len], other, 1)?;
    world.probe(other, 1)?;
    give_up(how, world.irecv(vec![0u8; len], other, 1)?);
    if how != 1 {
        world.recv(&mut back, other, 1)?;
        assert!(back.iter().all(|&byte| byte == 2));
    }
    send.wait()?;

    // One rank gives these up, and the other still gets their results.
    let summing = world.iallreduce_in_place(vec![3u8; len], Sum)?;
    let mut plan = world.alltoall_plan(len / 2)?;
    let trading = plan.start(vec![4u8; len], vec![0u8; len])?;
    if world.rank() == 0 {
        give_up(how, (summing, trading));
    } else {
        assert!(summing.wait()? == vec![6; len] && trading.wait()?.1 == vec![4; len]);
    }
    drop(plan);

    let mut lent = vec![0u8; len];
    selvedge::scope(|scope| give_up(how, world.irecv(scope.lend_mut(&mut lent), other, 2).unwrap()));
    drop(lent);
    world.barrier()?;
    world.sendrecv((&vec![5u8; len], other, 2), (&mut back, other, 2))?;
    assert!(back.iter().all(|&byte| byte == 5));
    Ok(())
}

/// Only valgrind, which sees any use of the freed vectors, makes this a check. It cannot run a launcher.
#[test]
#[ignore = "`ci/faults valgrind` starts it as each of two ranks"]
fn requests_that_are_dropped_forgotten_or_unwound_past_harm_nothing() -> selvedge::Result<()> {
    let job = selvedge::init()?;
    assert_eq!(job.world().size(), 2);
    for (how, len) in (0..3).flat_map(|how| [(how, 8), (how, 300_000)]) {
        give_up_everything(job.world(), how, len)?;
    }
    job.finish()
}

//! The program's subscribers, operations, wakers and destructors may block or panic, and harm nothing else.

use std::cell::Cell;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use selvedge::{Buf, Comm, Custom, ErrorKind, Result};

use crate::jobs::{TRANSPORTS, compute, side_by_side};
use crate::support::Transport;

/// Held by the rank's main thread for longer than the limit on silence, while some code of the program's wants it.
static GATE: Mutex<()> = Mutex::new(());
static WANTED: AtomicBool = AtomicBool::new(false);
const HELD_SECONDS: u64 = 6;

fn pass_gate() {
    WANTED.store(true, Ordering::SeqCst);
    drop(GATE.lock());
}

struct OnWake<F>(F);

impl<F: Fn() + Send + Sync + 'static> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn poll_with(future: impl Future, on_wake: impl Fn() + Send + Sync + 'static) {
    let waker = Waker::from(Arc::new(OnWake(on_wake)));
    assert!(pin!(future).poll(&mut Context::from_waker(&waker)).is_pending());
}

struct SlowToDrop(Vec<u8>);

impl AsMut<[u8]> for SlowToDrop {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for SlowToDrop {
    fn drop(&mut self) {
        pass_gate();
    }
}

/// Rank 0 leaves code at the gate for the progress thread to run, once rank 1 has taken its part.
fn block_in(code: &str, world: &Comm) -> Result<()> {
    let add = Custom::commutative(|a: u64, b| (pass_gate(), a + b).1);
    if world.rank() == 1 {
        compute(1);
        match code {
            "operation" => _ = world.iallreduce_in_place(vec![1], &add)?.wait()?,
            "waker" => world.send(&[0u8], 0, 1)?,
            "destructor" => _ = world.recv(&mut [0u8], 0, 1)?,
            _ => {}
        }
        return world.send(&[0u8], 0, 2).and_then(|()| world.barrier());
    }
    let gate = GATE.lock();
    let (mut sum, mut receive) = (None, None);
    match code {
        "operation" => sum = Some(world.iallreduce_in_place(vec![1], &add)?),
        "waker" => poll_with(receive.insert(world.irecv(vec![0u8], 1, 1)?), pass_gate),
        "destructor" => {
            let memory = Buf::wrap(world, SlowToDrop(vec![0])).map_err(|failed| failed.error)?;
            drop(world.isend_synchronous(memory, 1, 1)?);
        }
        _ => {
            let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
            let log = log.with_writer(|| (pass_gate(), std::io::sink()).1).finish();
            tracing::subscriber::with_default(log, || world.subset(&[0])?.unwrap().barrier())?;
        }
    }
    // Another future is still woken.
    let ((woken, wakes), mut other) = (mpsc::channel(), world.irecv(vec![0u8], 1, 2)?);
    poll_with(&mut other, move || _ = woken.send(()));
    wakes.recv().unwrap();
    compute(HELD_SECONDS);
    assert!(WANTED.load(Ordering::SeqCst), "the {code} never ran");
    drop(gate);
    sum.into_iter().for_each(|sum| assert_eq!(sum.wait().unwrap(), [2]));
    receive.into_iter().for_each(|receive| _ = receive.wait().unwrap());
    world.barrier()
}

#[test]
fn code_that_blocks_does_not_get_its_rank_declared_dead_or_hold_up_a_future() {
    side_by_side(["operation", "waker", "destructor", "subscriber"], |&code, slot| {
        let job = slot.ranks(Transport("tcp"), 2).env("SELVEDGE_SILENCE_LIMIT", "3");
        job.run(|job| {
            job.world().barrier()?;
            if code == "subscriber" && job.world().rank() == 1 {
                job.world().subset(&[0])?;
            }
            block_in(code, job.world())
        });
    });
}

#[test]
fn a_waker_that_panics_costs_no_other_its_wake_up() {
    side_by_side([Transport("node")], |&transport, slot| {
        slot.ranks(transport, 1).launch(|| {
            let job = selvedge::init().unwrap();
            let (world, (woken, wakes)) = (job.world(), mpsc::channel());
            let mut receives = [0, 1, 2].map(|tag| world.irecv(vec![0u8], 0, tag).unwrap());
            for receive in &mut receives {
                let woken = woken.clone();
                poll_with(receive, move || {
                    woken.send(()).unwrap();
                    panic!("a waker fails")
                });
            }
            // All three end at once.
            job.finish().unwrap();
            (0..3).for_each(|_| wakes.recv_timeout(Duration::from_secs(60)).unwrap());
            receives.into_iter().for_each(|receive| assert!(receive.wait().is_err()));
        });
    });
}

#[test]
fn code_that_calls_in_does_not_run_more_of_its_kind_inside_itself() {
    thread_local!(static IS_WAKING: Cell<bool> = const { Cell::new(false) });
    side_by_side([Transport("node")], |&transport, slot| {
        slot.ranks(transport, 1).launch(|| {
            let job = selvedge::init().unwrap();
            let (world, (woken, wakes)) = (job.world(), mpsc::channel());
            let mut receives = [0, 1, 2].map(|tag| world.irecv(vec![0u8], 0, tag).unwrap());
            for receive in &mut receives {
                let (woken, buffer) = (woken.clone(), Mutex::new(Buf::<u8>::new(world, 1).ok()));
                poll_with(receive, move || {
                    woken.send(IS_WAKING.replace(true)).unwrap();
                    // Dropping it takes the engine's lock.
                    buffer.lock().unwrap().take();
                    IS_WAKING.set(false);
                });
            }
            job.finish().unwrap();
            assert_eq!([(); 3].map(|()| wakes.recv_timeout(Duration::from_secs(60))), [Ok(false); 3]);
        });
    });
}

#[test]
fn a_subscriber_that_panics_does_not_unwind_a_call() {
    side_by_side(TRANSPORTS, |&transport, slot| {
        slot.ranks(transport, 2).env("SELVEDGE_TIMEOUT", "4").launch(|| {
            let job = selvedge::init().unwrap();
            let full_disk = || -> std::io::Sink {
                WANTED.store(true, Ordering::SeqCst);
                panic!("a full disk")
            };
            let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(full_disk).finish();
            // For all threads, since the progress thread may be the one that finds the failure.
            tracing::subscriber::set_global_default(log).unwrap();
            let outcome = job.world().recv(&mut [0u8], 1 - job.world().rank(), 0);
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::TimedOut);
            while !WANTED.load(Ordering::SeqCst) {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
    });
}

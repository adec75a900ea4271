//! Nothing allocates between the start of a persistent request and the end of its wait, from the first start on.
//!
//! Every thread's Rust allocations are counted. What a provider does with `malloc` is its own affair.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use selvedge::{Buf, Comm, Plan, Source, Sum, Tag};

use crate::payload::{LENGTHS, assert_same, payload};
use crate::support::transports;
use crate::{checks, ring};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.realloc(start, layout, len) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static COUNTING: Counting = Counting;

fn counted<R>(body: impl FnOnce() -> R) -> (R, usize) {
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    (body(), ALLOCATIONS.load(Ordering::Relaxed) - before)
}

#[track_caller]
fn without_allocating<R>(len: usize, body: impl FnOnce() -> R) -> R {
    let (result, allocations) = counted(body);
    assert_eq!(allocations, 0, "allocations at length {len}");
    result
}

#[test]
fn persistent_requests_allocate_nothing() {
    assert!(counted(|| std::hint::black_box(vec![1])).1 > 0);
    for transport in transports() {
        transport.run(4, |job| check(job.world()));
    }
}

pub fn check(world: &Comm) {
    checks!(world; beside_many_other_receives, sends_and_receives, a_thousand_at_once, collective_plans);
}

fn beside_many_other_receives(world: &Comm) {
    let me = world.rank();
    let mut send = world.persistent_send(vec![7u8], me, 0).unwrap();
    let mut receive = world.persistent_recv(vec![0u8], me, 0).unwrap();
    let _others: Vec<_> = (1..5000).map(|tag| world.irecv(vec![0u8], me, tag).unwrap()).collect();
    without_allocating(1, || receive.start().and(send.start()).and(send.wait()).and(receive.wait()).unwrap());
    assert_eq!(receive.memory().unwrap(), &[7]);
}

fn sends_and_receives(world: &Comm) {
    let (to, from) = ring(world);
    for len in LENGTHS.into_iter().chain([2 << 20]) {
        let mut shared = Buf::shared(world, len).unwrap();
        shared.copy_from_slice(&payload(world.rank(), 1, len));
        let mut plain_send = world.persistent_send(payload(world.rank(), 0, len), to, 0).unwrap();
        let mut shared_send = world.persistent_send(shared, to, 1).unwrap();
        let mut named = world.persistent_recv(Buf::new(world, len).unwrap(), from, 0).unwrap();
        let mut wild = world.persistent_recv(vec![0u8; len], Source::Any, Tag::Any).unwrap();
        for _ in 0..3 {
            without_allocating(len, || {
                plain_send.start().and(shared_send.start()).and(named.start()).and(wild.start()).unwrap();
                named.wait().and(wild.wait()).and(plain_send.wait()).and(shared_send.wait()).unwrap();
            });
            assert_same(named.memory().unwrap(), &payload(from, 0, len));
            assert_same(wild.memory().unwrap(), &payload(from, 1, len));
        }
    }
}

fn a_thousand_at_once(world: &Comm) {
    let (to, from) = ring(world);
    let mut sends: Vec<_> = (0..1000).map(|tag| world.persistent_send(vec![tag; 10], to, tag).unwrap()).collect();
    let mut receives: Vec<_> = (0..1000).map(|tag| world.persistent_recv(vec![0; 10], from, tag).unwrap()).collect();
    world.barrier().unwrap();
    without_allocating(40, || {
        selvedge::start_all(sends.iter_mut().chain(receives.iter_mut().rev())).unwrap();
        selvedge::wait_all(&receives);
        sends.iter_mut().chain(&mut receives).for_each(|request| _ = request.wait().unwrap());
    });
    assert!((0..).zip(&receives).all(|(tag, receive)| *receive.memory().unwrap() == [tag; 10]));
}

fn collective_plans(world: &Comm) {
    let (rank, size) = (world.rank(), world.size());
    let value = |rank: usize, at: usize| (rank * 1_000_003 + at) as u64;
    let sum = |at| (0..size).map(|rank| value(rank, at)).sum::<u64>();
    for (block, allocate) in [(1, Buf::new as fn(_, _) -> _), (20_000, Buf::new), (20_000, Buf::shared)] {
        let (len, counts) = (block * size, vec![block; size]);
        let filled = || {
            let mut buf: Buf<u64> = selvedge::Result::unwrap(allocate(world, len));
            buf.iter_mut().enumerate().for_each(|(at, element)| *element = value(rank, at));
            buf
        };
        let transposed: Vec<_> = (0..len).map(|at| value(at / block, rank * block + at % block)).collect();
        let plans: [(Plan<u64>, Vec<u64>); 4] = [
            (world.alltoall_plan(block).unwrap(), transposed.clone()),
            (world.alltoallv_plan(&counts[..], &counts[..]).unwrap(), transposed.clone()),
            (world.reduce_scatter_plan(&counts, Sum).unwrap(), (rank * block..).take(block).map(sum).collect()),
            (world.allreduce_plan(len, Sum).unwrap(), (0..len).map(sum).collect()),
        ];
        for (mut plan, expected) in plans {
            for _ in 0..2 {
                let (send, recv) = (filled(), filled());
                let (_, recv) = without_allocating(block, || plan.start(send, recv).unwrap().wait().unwrap());
                assert!(recv.starts_with(&expected), "{plan:?}");
            }
        }
        for mut plan in
            [world.alltoall_in_place_plan(block).unwrap(), world.alltoallv_in_place_plan(&counts[..]).unwrap()]
        {
            let data = filled();
            assert!(*without_allocating(block, || plan.start(data).unwrap().wait().unwrap()) == transposed, "{plan:?}");
        }
    }
    let mut barrier = world.barrier_plan().unwrap();
    without_allocating(0, || barrier.run().unwrap());
}

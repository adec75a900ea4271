//! What every provider must do. All ranks run each scenario together.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use selvedge_fabric::Rank;
use selvedge_fabric::endpoint::*;

use crate::ranks::Process;

const SENT: u64 = u64::MAX;
const RECEIVED: u64 = 0;
const UNTOUCHED: u8 = 0xee;

/// The bytes of message `number` of `sender`.
fn pattern(sender: Rank, number: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(u64::from(sender) << 32 | number as u64).fill(&mut bytes);
    bytes
}

/// Sends `data` to one rank, and checks that another sends its message `number` of the same length.
fn send_and_receive(process: &mut Process, (to, from): (Rank, Rank), data: Registered, number: usize) {
    let len = data.len_bytes();
    let into = process.buffer(vec![UNTOUCHED; len + 1]);
    process.recv(1, into.part(0, len), RECEIVED);
    process.send(to, 1, data, SENT);
    assert_eq!(process.wait(RECEIVED), Ok(len));
    process.wait(SENT).unwrap();
    assert!(into.read(0, len) == pattern(from, number, len), "wrong data in {len} bytes");
    assert_eq!(into.read(len, 1), [UNTOUCHED]);
    process.endpoint.deregister(into.registration);
}

/// The same, round the ring of all ranks.
fn pass_on(process: &mut Process, data: Registered, number: usize) {
    send_and_receive(process, (process.next(), process.previous()), data, number);
    process.barrier();
}

pub fn swap_with(process: &mut Process, peer: Rank, len: usize) {
    let data = process.buffer(pattern(process.rank, 0, len));
    send_and_receive(process, (peer, peer), data.part(0, len), 0);
}

pub fn every_size_arrives_whole(process: &mut Process) {
    let Limits { inject_bytes, packet_bytes, message_bytes, .. } = process.endpoint.limits();
    let edges = [1, inject_bytes, packet_bytes, 128 << 10].into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]);
    for len in edges.filter(|&len| len <= message_bytes).chain([message_bytes.min(8 << 20)]) {
        // One spare byte, since a region cannot be empty.
        let data = process.buffer([pattern(process.rank, len, len), vec![0]].concat());
        pass_on(process, data.part(0, len), len);
        process.endpoint.deregister(data.registration);
    }

    let into = process.buffer(vec![UNTOUCHED; packet_bytes]);
    for len in [0, 1, inject_bytes.min(packet_bytes)] {
        let (mut bytes, next) = (pattern(process.rank, len, len), process.next());
        process.recv(2, into.part(0, packet_bytes), RECEIVED);
        process.post(|endpoint| endpoint.inject(next, 2, &bytes));
        bytes.fill(0);
        assert_eq!(process.wait(RECEIVED), Ok(len));
        assert_eq!(into.read(0, len), pattern(process.previous(), len, len));
        process.barrier();
    }
}

/// Each rank reads the middle of its successor's region, and then writes there.
pub fn remote_access_reaches_just_the_bytes_named(process: &mut Process) {
    let Limits { remote_access, writes, message_bytes, .. } = process.endpoint.limits();
    let (next, previous) = (process.next(), process.previous());
    for len in [1, 4096, message_bytes.min(1 << 20)].into_iter().filter(|_| remote_access) {
        let open = process.buffer([vec![UNTOUCHED; 3], pattern(process.rank, 0, len), vec![UNTOUCHED]].concat());
        let published = process.gather(bytemuck::bytes_of(&open.part(3, len).remote()).to_vec());
        let theirs: Remote = bytemuck::pod_read_unaligned(&published[next as usize]);
        let (into, data) = (process.buffer(vec![0; len]), process.buffer(pattern(process.rank, 1, len)));
        // SAFETY: the buffers are leaked.
        process.post(|endpoint| unsafe { endpoint.read(next, theirs, into.part(0, len), RECEIVED) });
        process.wait(RECEIVED).unwrap();
        assert!(into.read(0, len) == pattern(next, 0, len), "wrong data in a read of {len} bytes");
        process.barrier();

        if !writes {
            continue;
        }
        let note = |writer: Rank| 0xfedc_0000 | writer;
        let own = note(process.rank);
        // SAFETY: as above.
        process.post(|endpoint| unsafe { endpoint.write(next, data.part(0, len), theirs, own, SENT) });
        process.wait(note(previous).into()).unwrap();
        assert!(open.read(0, len + 4) == [vec![UNTOUCHED; 3], pattern(previous, 1, len), vec![UNTOUCHED]].concat());
        process.wait(SENT).unwrap();
        process.barrier();
    }
}

pub fn tags_of_the_full_width_do_not_alias(process: &mut Process) {
    let (bits, next) = (process.endpoint.limits().tag_bits, process.next());
    let tags: Vec<u64> = (0..bits).map(|bit| 1 << bit).chain([0, u64::MAX >> (64 - bits)]).collect();
    let into = process.buffer(vec![0; tags.len() * 8]);
    for (index, &tag) in tags.iter().enumerate() {
        process.recv(tag, into.part(index * 8, 8), index as u64);
    }
    process.barrier();
    for &tag in tags.iter().rev() {
        process.post(|endpoint| endpoint.inject(next, tag, &tag.to_le_bytes()));
    }
    for (index, tag) in tags.iter().enumerate() {
        assert_eq!(process.wait(index as u64), Ok(8));
        assert_eq!(into.read(index * 8, 8), tag.to_le_bytes());
    }
    process.barrier();
}

pub fn an_overrun_ring_loses_nothing(process: &mut Process) {
    let Limits { inject_bytes, packet_bytes, .. } = process.endpoint.limits();
    overrun(process, [8, inject_bytes.min(packet_bytes), 9, 129, packet_bytes, 1000, 8, packet_bytes / 2]);
    // Short packets alone: tcp sets these aside, some of them half read, until a receive is posted.
    overrun(process, [8, 127, 9, 128, 100, 57, 8, 120]);
}

/// All others send to rank 0's 64 receives far faster than it reposts them. Last, each sends under a tag whose
/// receive was posted all along, which must not be stuck behind the packets for good.
fn overrun(process: &mut Process, lens: [usize; 8]) {
    const SLOTS: usize = 64;
    const WINDOW: usize = 200;
    const RING: u64 = 3;
    const LAST: u64 = 4;
    let count = if process.choice.rdma { 300 } else { 1500 };
    let Limits { inject_bytes, packet_bytes, .. } = process.endpoint.limits();
    let packet = |sender: Rank, number: usize| {
        let mut bytes = pattern(sender, number, lens[number % 13 % lens.len()]);
        bytes[..8].copy_from_slice(bytemuck::bytes_of(&[sender, number as u32]));
        bytes
    };

    if process.rank != 0 {
        let mut sending = std::collections::VecDeque::new();
        for number in 0..=count {
            let (bytes, tag) = (packet(process.rank, number), if number < count { RING } else { LAST });
            let len = bytes.len();
            if len <= inject_bytes && number % 2 == 0 {
                process.post(|endpoint| endpoint.inject(0, tag, &bytes));
            } else {
                let data = process.buffer(bytes);
                process.send(0, tag, data.part(0, len), number as u64);
                sending.push_back((number as u64, data));
            }
            while sending.len() > if number < count { WINDOW } else { 0 } {
                let (token, data) = sending.pop_front().unwrap();
                process.wait(token).unwrap();
                process.endpoint.deregister(data.registration);
            }
        }
        return process.barrier();
    }

    let senders = process.size as usize - 1;
    let ring = process.buffer(vec![0; (SLOTS + senders) * packet_bytes]);
    let slot = |index: usize| ring.part(index * packet_bytes, packet_bytes);
    for index in 0..SLOTS + senders {
        process.recv(if index < SLOTS { RING } else { LAST }, slot(index), index as u64);
    }
    let mut seen = std::collections::HashSet::new();
    let mut posted = SLOTS;
    while seen.len() < senders * (count + 1) {
        // Polling without reposting lets the provider meet packets that it has no receive for.
        for _ in 0..if seen.len() % 500 < SLOTS { 20 } else { 1 } {
            process.progress();
        }
        for Completion { token, outcome, .. } in std::mem::take(&mut process.done) {
            let bytes = ring.read(token as usize * packet_bytes, outcome.unwrap());
            let [sender, number]: [u32; 2] = bytemuck::pod_read_unaligned(&bytes[..8]);
            assert!(bytes == packet(sender, number as usize), "packet {number} of rank {sender} is wrong");
            assert!(seen.insert((sender, number)), "packet {number} of rank {sender} came twice");
            assert_eq!(token as usize >= SLOTS, number as usize == count);
            if (token as usize) < SLOTS && posted < senders * count {
                process.recv(RING, slot(token as usize), token);
                posted += 1;
            }
        }
    }
    process.barrier();
}

/// Waits for `token`, sleeping whenever the endpoint allows, and returns how often it was woken or kept awake.
fn sleep_until(process: &mut Process, token: u64) -> usize {
    let mut wakings = 0;
    while !process.done.iter().any(|completion| completion.token == token) {
        match process.endpoint.prepare_sleep() {
            Sleep::On(fd) => {
                // SAFETY: the descriptor lives as long as the endpoint.
                let mut wanted = [PollFd::new(unsafe { BorrowedFd::borrow_raw(fd) }, PollFlags::POLLIN)];
                assert_eq!(poll(&mut wanted, 30_000_u16), Ok(1), "rank {} was not woken", process.rank);
                wakings += 1;
            }
            Sleep::Busy => wakings += 1,
            Sleep::Nap => thread::sleep(Duration::from_micros(100)),
        }
        process.progress();
    }
    process.wait(token).unwrap();
    wakings
}

/// After a pause, rank 0 sends `len` bytes to rank 1, and both sleep until that is done. Returns the rank's wakings.
fn send_to_a_sleeper(process: &mut Process, len: usize) -> usize {
    let buffer = process.buffer(pattern(process.rank, 0, len));
    process.barrier();
    let mut wakings = 0;
    if process.rank == 0 {
        thread::sleep(Duration::from_millis(100));
        process.send(1, 5, buffer.part(0, len), SENT);
        wakings = sleep_until(process, SENT);
    } else if process.rank == 1 {
        process.recv(5, buffer.part(0, len), RECEIVED);
        wakings = sleep_until(process, RECEIVED);
        assert!(buffer.read(0, len) == pattern(0, 0, len));
    }
    process.barrier();
    wakings
}

/// The message is more than a socket holds, so the sender has to be woken too.
pub fn a_sleeper_is_woken_by_a_new_connection(process: &mut Process) {
    send_to_a_sleeper(process, process.endpoint.limits().message_bytes.min(8 << 20));
}

pub fn a_sleeper_is_woken_only_by_work(process: &mut Process) {
    let wakings = send_to_a_sleeper(process, 8);
    assert!(wakings < 100, "an idle endpoint woke its sleeper {wakings} times");
}

/// Except on verbs, which refuses that, the pages are read-only while they are sent, as a mapped file's may be.
pub fn a_remapped_address_sends_its_new_bytes(process: &mut Process) {
    let len = process.endpoint.limits().message_bytes.min(1 << 20);
    let (size, writable) = (NonZeroUsize::new(len).unwrap(), ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
    // SAFETY: the mapping is the test's own, is replaced only by itself, and outlives each registration of it.
    unsafe {
        let pages = mmap_anonymous(None, size, writable, MapFlags::MAP_PRIVATE).unwrap();
        let base = pages.as_ptr().cast::<u8>();
        for number in 0..3 {
            base.copy_from(pattern(process.rank, number, len).as_ptr(), len);
            if !process.choice.provider.starts_with("verbs") {
                mprotect(pages, len, ProtFlags::PROT_READ).unwrap();
            }
            let registration = process.endpoint.register(base, len, Access::Read).unwrap();
            pass_on(process, registration.slice(base, len).unwrap(), number);
            process.endpoint.deregister(registration);
            munmap(pages, len).unwrap();
            let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED_NOREPLACE;
            assert_eq!(mmap_anonymous(Some(pages.addr()), size, writable, flags), Ok(pages));
        }
        munmap(pages, len).unwrap();
    }
}

/// One registration spans the fork, and the parent rewrites its pages while the child still shares them.
pub fn a_fork_harms_neither_side(process: &mut Process) {
    let len = process.endpoint.limits().message_bytes.min(1 << 20);
    let (data, heap) = (process.buffer(pattern(process.rank, 0, len)), vec![7_u8; 10_000]);
    pass_on(process, data.part(0, len), 0);
    // SAFETY: the child only reads memory, sleeps and exits.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        thread::sleep(Duration::from_millis(100));
        // SAFETY: `_exit` runs no handlers of the parent's.
        unsafe { nix::libc::_exit(i32::from(std::hint::black_box(&heap).iter().any(|&byte| byte != 7))) }
    };
    // SAFETY: no operation uses the buffer.
    unsafe { data.part(0, len).start().copy_from(pattern(process.rank, 1, len).as_ptr(), len) };
    pass_on(process, data.part(0, len), 1);
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
}

pub fn posting_and_polling_allocate_nothing(process: &mut Process) {
    const EACH_WAY: usize = 500;
    let (data, into) = (process.buffer(pattern(process.rank, 0, 8)), process.buffer(vec![0; EACH_WAY * 8]));
    let expected = pattern(process.previous(), 0, 8).repeat(EACH_WAY);
    process.done.reserve(2 * EACH_WAY);
    let before = ALLOCATIONS.get();
    for index in 0..EACH_WAY {
        process.recv(6, into.part(index * 8, 8), RECEIVED);
        process.send(process.next(), 6, data.part(0, 8), SENT);
    }
    while process.done.len() < 2 * EACH_WAY {
        process.progress();
    }
    assert_eq!(ALLOCATIONS.get(), before);
    assert!(process.done.drain(..).all(|completion| completion.outcome.is_ok()));
    assert_eq!(into.read(0, EACH_WAY * 8), expected);
    process.barrier();
}

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });
thread_local!(pub static HELD_BYTES: Cell<isize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        HELD_BYTES.set(HELD_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD_BYTES.set(HELD_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

//! The memory that messages use: `Buf`, mappings that come and go, and memory whose request was given up.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};

use nix::libc;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use selvedge::{Buf, Comm, ErrorKind};

use crate::payload::{LENGTHS, assert_same, payload};
use crate::signals::until;
use crate::support::transports;
use crate::{checks, ring};

const MIB: usize = 1 << 20;

#[test]
fn memory_of_every_kind_is_sent_and_never_touched_once_freed() {
    for transport in transports() {
        transport.run(4, |job| check(job.world()));
    }
}

pub fn check(world: &Comm) {
    checks!(world;
        a_new_buf_is_zeros_from_the_start_of_a_page,
        a_buf_that_cannot_exist_is_an_error,
        pieces_of_a_buf_fly_apart_and_join_again,
        wrapped_memory_is_used_where_it_lies,
        read_only_pages_can_be_sent,
        an_address_that_is_mapped_again_has_its_new_bytes,
        a_fork_harms_neither_side,
        a_dropped_send_keeps_its_memory_until_it_is_done,
        a_receive_that_is_given_up_never_writes_to_freed_memory,
    );
}

#[test]
fn ranks_that_may_not_copy_between_processes_still_exchange() {
    for transport in transports() {
        transport.ranks(2).launch(|| {
            forbid_copies_between_processes();
            let job = selvedge::init()?;
            exchange(job.world(), 0, &mut vec![0; MIB], &mut vec![0; MIB]);
            exchange(job.world(), 1, &mut Buf::shared(job.world(), MIB)?, &mut Buf::shared(job.world(), MIB)?);
            job.finish()
        });
    }
}

/// Refuses `process_vm_readv` and `process_vm_writev` to this thread and those it starts, as containers do.
fn forbid_copies_between_processes() {
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 2, libc::SYS_process_vm_readv as u32),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_process_vm_writev as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: the kernel copies the program, which outlives the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) }, 0);
    assert_eq!(nix::sys::uio::process_vm_readv(nix::unistd::getpid(), &mut [], &[]), Err(nix::Error::EPERM));
}

/// Fills `out` with the `number`th message, and passes it along the ring.
fn exchange(world: &Comm, number: usize, out: &mut [u8], back: &mut [u8]) {
    out.copy_from_slice(&payload(world.rank(), number, out.len()));
    pass_along(world, number, out, back);
}

fn pass_along(world: &Comm, number: usize, out: &[u8], back: &mut [u8]) {
    let (to, from) = ring(world);
    world.sendrecv((out, to, 0), (&mut *back, from, 0)).unwrap();
    assert_same(back, &payload(from, number, out.len()));
}

fn a_new_buf_is_zeros_from_the_start_of_a_page(world: &Comm) {
    // The second of each may get the pages of the first.
    for len in [0, 1, 1, 513, 513, 300_000, 300_000] {
        for mut buf in [Buf::<u64>::new(world, len).unwrap(), Buf::shared(world, len).unwrap()] {
            assert!(buf.len() == len && buf.iter().all(|&element| element == 0));
            assert!(buf.as_ptr().addr().is_multiple_of(if len == 0 { 8 } else { 4096 }));
            buf.fill(7);
        }
    }
}

fn a_buf_that_cannot_exist_is_an_error(world: &Comm) {
    for allocate in [Buf::<u64>::new, Buf::shared] {
        assert_eq!(allocate(world, usize::MAX / 4).unwrap_err().kind(), ErrorKind::InvalidArgument);
        let error = allocate(world, 1 << 56).unwrap_err();
        assert_eq!((error.kind(), error.is_fatal()), (ErrorKind::Resource, false));
    }
}

fn pieces_of_a_buf_fly_apart_and_join_again(world: &Comm) {
    let (to, from) = ring(world);
    let len = LENGTHS[2] + 1;
    for mut out in [Buf::new(world, 2 * len).unwrap(), Buf::shared(world, 2 * len).unwrap()] {
        assert!(out.split_off(2 * len + 1).is_none());
        let back = out.split_off(len).unwrap();
        out.copy_from_slice(&payload(world.rank(), 0, len));
        let (send, receive) = (world.isend(out, to, 0).unwrap(), world.irecv(back, from, 0).unwrap());
        let (out, (mut back, _)) = (send.wait().unwrap(), receive.wait().unwrap());
        let mut out = back.join(out).unwrap_err();
        out.join(Buf::new(world, 1).unwrap()).unwrap_err();
        out.join(back).unwrap();
        assert_same(&out, &[payload(world.rank(), 0, len), payload(from, 0, len)].concat());

        let mut survivor = out.split_off(len).unwrap();
        drop(out);
        exchange(world, 1, &mut survivor, &mut vec![0; len]);
    }
}

fn wrapped_memory_is_used_where_it_lies(world: &Comm) {
    for len in [0].into_iter().chain(LENGTHS) {
        let own = vec![0u8; 2 * len];
        let address = own.as_ptr();
        let mut out = Buf::wrap(world, own).unwrap();
        let mut back = out.split_off(len).unwrap();
        exchange(world, 0, &mut out, &mut back);
        let mut out = out.into_owner::<Vec<u8>>().unwrap_err();
        out.join(back).unwrap();
        let own = out.into_owner::<Box<[u8]>>().unwrap_err().into_owner::<Vec<u8>>().unwrap();
        assert_eq!(own.as_ptr(), address);
        assert_same(&own[len..], &payload(ring(world).1, 0, len));
    }
}

/// Anonymous pages.
struct Pages(&'static mut [u8]);

impl Pages {
    fn new(len: usize) -> Self {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and so this value's alone.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), len, access, kind, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            Self(std::slice::from_raw_parts_mut(start.cast(), len))
        }
    }

    /// Unmaps the pages, and maps fresh ones at their address.
    fn replace(&mut self) {
        let (start, len) = (self.0.as_mut_ptr().cast(), self.0.len());
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: nothing borrows the pages, and they are back before this returns.
        unsafe {
            assert_eq!(libc::munmap(start, len), 0);
            assert_eq!(libc::mmap(start, len, libc::PROT_READ | libc::PROT_WRITE, kind, -1, 0), start);
        }
    }

    fn into_read_only(self) -> &'static [u8] {
        // SAFETY: only a shared slice is left.
        assert_eq!(unsafe { libc::mprotect(self.0.as_mut_ptr().cast(), self.0.len(), libc::PROT_READ) }, 0);
        self.0
    }
}

impl AsMut<[u8]> for Pages {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0
    }
}

fn read_only_pages_can_be_sent(world: &Comm) {
    for len in LENGTHS {
        let pages = Pages::new(len);
        pages.0.copy_from_slice(&payload(world.rank(), 0, len));
        pass_along(world, 0, pages.into_read_only(), &mut vec![0; len]);
    }
}

fn an_address_that_is_mapped_again_has_its_new_bytes(world: &Comm) {
    let mut pages = Pages::new(2 * MIB);
    for number in 0..4 {
        if number == 2 {
            let mut out = Buf::wrap(world, pages).unwrap();
            exchange(world, number, &mut out.split_off(MIB).unwrap(), &mut out);
            pages = out.into_owner().unwrap();
        } else {
            let (out, back) = pages.0.split_at_mut(MIB);
            exchange(world, number, out, back);
        }
        pages.replace();
    }
}

fn a_fork_harms_neither_side(world: &Comm) {
    let (mut out, mut back) = (vec![0; MIB], Buf::new(world, MIB).unwrap());
    exchange(world, 0, &mut out, &mut back);
    let expected = [world.rank(), ring(world).1].map(|sender| payload(sender, 0, MIB));
    let pending = world.irecv(vec![0u8; 8], ring(world).1, 1).unwrap();
    // SAFETY: the child only reads and frees its memory, which the C library allows after a fork.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let intact = out == expected[0] && *back == expected[1];
        drop((out, back, pending));
        // SAFETY: nothing is left to clean up.
        unsafe { libc::_exit((!intact).into()) }
    };
    exchange(world, 1, &mut out, &mut back);
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    world.send(&payload(world.rank(), 2, 8), ring(world).0, 1).unwrap();
    assert_same(&pending.wait().unwrap().0, &payload(ring(world).1, 2, 8));
}

const POISON: u8 = 0xdd;

/// Memory that, in place of being freed, is poisoned and kept where a test can look at it.
struct Watched(Vec<u8>, Freed);

type Freed = Arc<OnceLock<Vec<u8>>>;

impl AsMut<[u8]> for Watched {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.fill(POISON);
        self.1.set(std::mem::take(&mut self.0)).unwrap();
    }
}

fn watched(world: &Comm, bytes: Vec<u8>) -> (Buf<u8>, Freed) {
    let freed = Freed::default();
    (Buf::wrap(world, Watched(bytes, freed.clone())).unwrap(), freed)
}

#[track_caller]
fn expect_freed_and_untouched(world: &Comm, freed: &Freed) {
    let bytes = until(|| freed.get());
    world.barrier().unwrap();
    assert_same(bytes, &vec![POISON; bytes.len()]);
}

fn a_dropped_send_keeps_its_memory_until_it_is_done(world: &Comm) {
    let (to, from) = ring(world);
    for len in [8, MIB] {
        let (out, freed) = watched(world, payload(world.rank(), 0, len));
        drop(world.isend_synchronous(out, to, 0).unwrap());
        assert!(freed.get().is_none());
        world.barrier().unwrap();
        assert_same(&world.recv_vec(from, 0).unwrap().0, &payload(from, 0, len));
        expect_freed_and_untouched(world, &freed);
    }
}

fn a_receive_that_is_given_up_never_writes_to_freed_memory(world: &Comm) {
    let (to, from) = ring(world);
    let unwind_past = |receive| {
        _ = catch_unwind(AssertUnwindSafe(|| {
            let _held = receive;
            resume_unwind(Box::new(()))
        }))
    };
    let endings: [&dyn Fn(_); 2] = [&drop, &unwind_past];
    for len in [8, MIB] {
        let (mut out, mut back) = (vec![0; len], vec![0; len]);
        for give_up in endings {
            let (early, freed) = watched(world, vec![0; len]);
            give_up(world.irecv(early, from, 0).unwrap());
            world.barrier().unwrap();
            exchange(world, 0, &mut out, &mut back);
            expect_freed_and_untouched(world, &freed);

            let send = world.isend(payload(world.rank(), 1, len), to, 0).unwrap();
            world.probe(from, 0).unwrap();
            let (matched, freed) = watched(world, vec![0; len]);
            give_up(world.irecv(matched, from, 0).unwrap());
            world.recv(&mut back, from, 0).unwrap();
            assert_same(&back, &payload(from, 1, len));
            send.wait().unwrap();
            expect_freed_and_untouched(world, &freed);
        }
        let (forgotten, freed) = watched(world, vec![0; len]);
        std::mem::forget(world.irecv(forgotten, from, 0).unwrap());
        world.send_synchronous(&out, to, 0).unwrap();
        assert!(freed.get().is_none());

        let mut lent = vec![POISON; len];
        let unwinding = catch_unwind(AssertUnwindSafe(|| {
            selvedge::scope(|scope| {
                std::mem::forget(world.irecv(scope.lend_mut(&mut lent), from, 1).unwrap());
                resume_unwind(Box::new(()))
            })
        }));
        world.barrier().unwrap();
        world.sendrecv((&out, to, 1), (&mut back, from, 1)).unwrap();
        assert!(unwinding.is_err() && lent.iter().all(|&byte| byte == POISON));
    }
}

/// What an exchange with 1,500 peers does to the provider's cache, which holds 1,024 registrations.
#[test]
#[ignore = "`ci/soft-roce` counts its registrations"]
fn slices_of_one_array_are_sent_in_turn() {
    const SLICE: usize = 20_000;
    let count = |exits: &[selvedge::testing::Exit]| {
        for exit in exits {
            let counted =
                exit.stderr.lines().find_map(|line| line.strip_prefix("registrations: ")?.parse::<u32>().ok());
            assert!(exit.status.success() && counted.is_some_and(|count| count < 100), "{}", exit.stderr);
        }
    };
    for transport in crate::support::transports() {
        transport.ranks(2).inspect(count).run(|job| {
            let (world, data) = (job.world(), crate::payload::payload(0, 0, 1500 * SLICE));
            if world.rank() == 0 {
                // A synchronous send is never eager.
                return data.chunks(SLICE).for_each(|slice| world.send_synchronous(slice, 1, 0).unwrap());
            }
            let mut room = vec![0; data.len()];
            room.chunks_mut(SLICE).for_each(|slice| _ = world.recv(slice, 0, 0).unwrap());
            assert!(room == data);
        });
    }
}

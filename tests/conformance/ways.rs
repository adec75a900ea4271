//! Each way to move bulk on a node gives the same bytes, and so does a kernel that refuses to copy between processes.

use nix::libc;
use selvedge::testing::{Path, ranks};
use selvedge::{Buf, Comm, Sum};
use selvedge_fabric::Way;

use crate::payload::{assert_same, payload};

fn exchange(world: &Comm) {
    let (rank, size) = (world.rank(), world.size());
    for (round, len) in [1025, 4096, 40_000, 98_304, 98_305, 700_001].into_iter().flat_map(|len| [len; 3]).enumerate() {
        let blocks = |of: &dyn Fn(usize) -> Vec<u8>| Vec::from_iter((0..size).map(of)).concat();
        let (mut shared, private) =
            (Buf::shared(world, size * len).unwrap(), blocks(&|to| payload(rank, round + to, len)));
        shared.copy_from_slice(&private);
        let send: &[u8] = if (round + rank) % 3 == 0 { &shared } else { &private };
        let (mut recv, mut sums) = (vec![0; size * len], vec![0u8; len]);
        world.alltoall(send, &mut recv).unwrap();
        assert_same(&recv, &blocks(&|from| payload(from, round + rank, len)));
        world.reduce_scatter_block(send, &mut sums, Sum).unwrap();
        assert_same(
            &sums,
            &Vec::from_iter((0..len).map(|at| recv[at..].iter().step_by(len).fold(0, |a: u8, &b| a.wrapping_add(b)))),
        );
        world.sendrecv((&send[..len], (rank + 1) % size, 0), (&mut sums, (rank + size - 1) % size, 0)).unwrap();
        assert_same(&sums, &payload((rank + size - 1) % size, round, len));
    }
}

#[test]
fn every_way_can_be_forced() {
    for way in Way::ALL.map(|way| way.0).into_iter().chain([" Auto "]) {
        ranks(3).path(Path::NodeLane).env("SELVEDGE_SHM_COPY", way).run(|job| exchange(job.world()));
    }
}

/// As a container's usual filter does.
fn forbid_process_vm_readv() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_process_vm_readv as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    nix::sys::prctl::set_no_new_privs().unwrap();
    let filter = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the filter, which is whole.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter) }, 0);
}

#[test]
fn fragments_stand_in_where_the_kernel_refuses() {
    for way in ["single-copy", "auto"] {
        ranks(3).path(Path::NodeLane).env("SELVEDGE_SHM_COPY", way).run(|job| {
            forbid_process_vm_readv();
            exchange(job.world());
        });
    }
}

#[test]
fn no_way_keeps_a_send_waiting_that_another_would_complete() {
    for way in ["single-copy", "auto"] {
        ranks(2).path(Path::NodeLane).env("SELVEDGE_SHM_COPY", way).run(|job| {
            let (world, peer) = (job.world(), 1 - job.world().rank());
            for (round, len) in [24_000, 131_072, 400_000].into_iter().flat_map(|len| [len; 20]).enumerate() {
                let (private, mut shared) = (payload(world.rank(), round, len), Buf::shared(world, len).unwrap());
                shared.copy_from_slice(&private);
                world.send(if round % 2 == 0 { &private[..] } else { &shared[..] }, peer, 0).unwrap();
                assert_same(&world.recv_vec::<u8>(peer, 0).unwrap().0, &payload(peer, round, len));
            }
        });
    }
}

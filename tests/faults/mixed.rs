//! A seeded mix of collectives and messages, of which every element is checked.

use fastrand::Rng;
use selvedge::{Buf, Comm, Result, Sum};

/// Makes one call, which all ranks choose alike from their equal `random`s.
pub fn call(comm: &Comm, random: &mut Rng) -> Result<()> {
    let (me, size, salt) = (comm.rank(), comm.size(), u64::from(random.u32(..)));
    let (block, root) = ([1, 40, 900, 12_000][random.usize(..4)], random.usize(..size));
    let part = |from: usize, to: usize| (0..block).map(move |at| salt + (from * 1_000_003 + to * 50_021 + at) as u64);
    let sum = |to| (0..size).fold(vec![0; block], |sum, from| part(from, to).zip(sum).map(|(a, b)| a + b).collect());
    let to_me = || (0..size).flat_map(|from| part(from, me)).collect::<Vec<_>>();
    let (send, mut recv) = ((0..size).flat_map(|to| part(me, to)).collect::<Vec<_>>(), vec![0; size * block]);
    let expected = match random.u8(..9) {
        0 => comm.alltoall(&send, &mut recv).map(|()| to_me())?,
        1 => {
            let mut data = Buf::shared(comm, send.len())?;
            data.copy_from_slice(&send);
            recv.copy_from_slice(&comm.ialltoall_in_place(data)?.wait()?);
            to_me()
        }
        2 => comm.allreduce(&send, &mut recv, Sum).map(|()| (0..size).flat_map(sum).collect())?,
        3 => comm.reduce_scatter_block(&send, &mut recv[..block], Sum).map(|()| sum(me))?,
        4 => {
            recv.copy_from_slice(&send);
            comm.broadcast(&mut recv, root)?;
            (0..size).flat_map(|to| part(root, to)).collect()
        }
        5 => {
            comm.allgather_plan(block)?.run(&send[..block], &mut recv)?;
            (0..size).flat_map(|from| part(from, 0)).collect()
        }
        6 => {
            let sent: Vec<_> = (0..size).map(|to| if to == root { block } else { 0 }).collect();
            comm.alltoallv(&send[root * block..], &sent, &mut recv, &vec![sent[me]; size][..])?;
            if me == root { to_me() } else { Vec::new() }
        }
        7 => {
            let (to, from) = ((me + root) % size, (me + size - root) % size);
            comm.sendrecv((&send[to * block..][..block], to, 0), (&mut recv[..block], from, 0))?;
            part(from, me).collect()
        }
        _ => return comm.barrier(),
    };
    assert!(recv.starts_with(&expected), "a wrong element, with blocks of {block}");
    Ok(())
}

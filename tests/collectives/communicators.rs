//! Communicators made from others, and exchanges between two groups.

use selvedge::testing::{Path, ranks};
use selvedge::{Blocks, Comm, InterComm, Result, Source, Sum};

use crate::case::{BLANK, Case, MemoryKind, assert_same, block, each, refusal};
use crate::definitions::uneven;

/// Checks that `comm` is these ranks of the job, both by its own account and by asking them.
#[track_caller]
fn assert_members(comm: &Comm, world: &Comm, members: &[usize]) {
    assert_eq!(each(comm, |rank| comm.job_rank(rank).unwrap()), members);
    let mut gathered = vec![0; comm.size()];
    comm.allgather(&[world.rank()], &mut gathered).unwrap();
    assert_eq!(gathered, members);
    assert_eq!(members[comm.rank()], world.rank());
}

#[test]
fn splits_and_subsets_have_the_right_ranks_in_the_right_order() {
    ranks(7).path(Path::TwoNodes).run(|job| -> Result<()> {
        let (world, me) = (job.world(), job.world().rank());
        let halves = world.split((me != 3).then_some(me % 2 * usize::MAX), [9, 1, 5, 0, 5, 0, 0][me])?;
        assert_eq!(halves.is_none(), me == 3);
        if let Some(half) = halves {
            assert_members(&half, world, if me % 2 == 0 { &[6, 2, 4, 0] } else { &[5, 1] });
            Case::new(&half, 7, MemoryKind::Private).in_turn(0).all();
            let last = half.split(Some(0), half.size() - half.rank())?.unwrap();
            assert_members(&last, world, if me % 2 == 0 { &[0, 4, 2, 6] } else { &[1, 5] });
        }
        let mut nodes = [0; 7];
        world.allgather(&[job.node()], &mut nodes)?;
        assert_members(
            &world.split_by_node(),
            world,
            &Vec::from_iter((0..7).filter(|&rank| nodes[rank] == job.node())),
        );

        // Ranks that are not listed may call or not, and overlapping lists stay apart.
        for list in [&[6, 0, 3][..], &[0, 6], &[6, 0, 3], &[me]] {
            if list.contains(&me) || me == 1 {
                let subset = world.subset(list)?;
                assert_eq!(subset.is_some(), list.contains(&me));
                subset.inspect(|subset| assert_members(subset, world, list));
            }
        }
        refusal(world.subset(&[0, 2, 0]), "rank 0 is listed twice");
        refusal(world.subset(&[7]), "there is no rank 7");
        refusal(world.with_algorithms("alltoall=quick"), "no algorithm `quick`");
        assert_eq!(world.job_rank(7), None);
        world.barrier()
    });
}

#[test]
fn duplicates_keep_their_messages_and_calls_apart_without_communicating() {
    ranks(3).path(Path::NodeLane).run(|job| -> Result<()> {
        let (world, me, before) = (job.world(), job.world().rank(), job.counters());
        let twice = || world.subset(&[0, 1, 2]).unwrap().unwrap();
        let comms = [world.clone(), world.duplicate(), world.duplicate().duplicate(), twice(), twice()];
        assert_eq!(job.counters(), before);
        (0..5).try_for_each(|at| comms[at].send(&[at], (me + 1) % 3, 0))?;
        for at in (0..5).rev() {
            let mut got = [9];
            assert_eq!((comms[at].recv(&mut got, Source::Any, 0)?.source, got), ((me + 2) % 3, [at]));
        }
        let order = (0..5).map(|at| (at + me) % 5);
        let started: Vec<_> = order.map(|at| (at, comms[at].iallreduce_in_place(vec![at], Sum).unwrap())).collect();
        started.into_iter().for_each(|(at, sum)| assert_eq!(sum.wait().unwrap(), [3 * at]));
        Ok(())
    });
}

#[test]
fn threads_make_collective_calls_at_once_on_duplicates() {
    for path in [Path::NodeLane, Path::TwoNodes] {
        ranks(4).path(path).run(|job| {
            std::thread::scope(|threads| {
                for (len, kind) in [(1, MemoryKind::Private), (3000, MemoryKind::Shared), (6000, MemoryKind::Private)] {
                    let comm = job.world().duplicate();
                    threads.spawn(move || {
                        let case = Case::new(&comm, len, kind);
                        case.all();
                        case.shuffles();
                    });
                }
            });
        });
    }
}

/// `me` and `remote` are ranks of the job. The `first` group's equal blocks are half as long as the other's.
fn exchange_between(inter: &InterComm, me: usize, remote: &[usize], len: usize, first: bool) -> Result<()> {
    let (out, back) = if first { (len, 2 * len) } else { (2 * len, len) };
    let send: Vec<_> = remote.iter().flat_map(|&to| block(me, to, out)).collect();
    let expected: Vec<_> = remote.iter().flat_map(|&from| block(from, me, back)).collect();
    let mut results = [(); 2].map(|()| vec![BLANK; expected.len()]).to_vec();
    inter.alltoall(&send, &mut results[0])?;
    inter.alltoall_plan(out, back)?.run(&send, &mut results[1])?;
    results.push(inter.ialltoall(send, vec![BLANK; expected.len()])?.wait()?.1);
    results.iter().for_each(|result| assert_same(result, &expected, ("alltoall", len)));

    let sent: Vec<_> = remote.iter().map(|&to| uneven(len, me, to)).collect();
    let received: Vec<_> = remote.iter().map(|&from| uneven(len, from, me)).collect();
    let starts: Vec<_> = (0..remote.len()).map(|at| 2 * len * at).collect();
    let send: Vec<_> = remote.iter().flat_map(|&to| block(me, to, uneven(len, me, to))).collect();
    let padded = |from: usize| block(from, me, uneven(len, from, me)).into_iter().chain(std::iter::repeat(BLANK));
    let expected: Vec<_> = remote.iter().flat_map(|&from| padded(from).take(2 * len)).collect();
    let (into, mut results) = (Blocks::new(&received).at(&starts), vec![vec![BLANK; expected.len()]; 2]);
    inter.alltoallv(&send, &sent, &mut results[0], into)?;
    inter.alltoallv_plan(&sent, into.at_most(2 * len))?.run(&send, &mut results[1])?;
    results.push(inter.ialltoallv(send, &sent, vec![BLANK; expected.len()], into)?.wait()?.1);
    results.iter().for_each(|result| assert_same(result, &expected, ("alltoallv", len)));
    Ok(())
}

#[test]
fn two_groups_of_different_sizes_exchange_in_every_style() {
    ranks(8).path(Path::TwoNodes).run(|job| -> Result<()> {
        let (world, me) = (job.world(), job.world().rank());
        for (one, other) in [(&[6, 1][..], &[0, 7, 2, 5, 3][..]), (&[4], &[0, 1, 2, 3, 5, 6, 7])] {
            let (own, remote) = if one.contains(&me) { (one, other) } else { (other, one) };
            let Some(inter) = world.between(own, remote)? else {
                assert_eq!(me, 4);
                continue;
            };
            assert_members(inter.local(), world, own);
            assert_eq!(inter.remote_size(), remote.len());
            refusal(inter.alltoallv::<u8>(&[], &[0; 9], &mut [], &[0; 9]), "9 entries");
            [0, 1, 6000].into_iter().try_for_each(|len| exchange_between(&inter, me, remote, len, own == one))?;
        }
        refusal(world.between(&[0, 1], &[1, 2]), "rank 1 is listed twice");
        refusal(world.between(&[0, 1], &[]), "a group is empty");
        Ok(())
    });
}

//! The sparse exchange, the streaming shuffle, inboxes, halos and the calls on values, each against its definition.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use selvedge::{BitXor, Comm, ErrorKind, Indexed, Max, Min, Pending, Request, Result, Source, Sum, Tag, wait_any};

use crate::job::{Job, Nodes, TRANSPORTS, assert_says, compute};

const MOMENT: Duration = Duration::from_millis(100);

fn on_many_jobs(program: fn(&Comm) -> Result<()>) {
    for (seed, (size, nodes)) in (0..).zip([(1, Nodes::One), (2, Nodes::One), (3, Nodes::Of(1)), (6, Nodes::Of(2))]) {
        let outcome = Job::new(seed, size, nodes).run(program);
        outcome.assert_all_succeeded();
        assert_eq!(outcome.reports, [""; 0]);
    }
}

/// What `source` sends in `call`: some ranks nothing, and some so much that its notices make long lists.
fn messages(size: usize, source: usize, call: usize) -> Vec<(usize, Vec<u32>)> {
    let mut random = fastrand::Rng::with_seed((source * 100 + call) as u64);
    let count = [0, 1, 3, 60][random.usize(..4)];
    let message = |_| {
        let (first, len) =
            (random.u32(..1 << 30), [0, 1, 7, 64, 64, 65, 300, 20_000][random.usize(..if count > 3 { 7 } else { 8 })]);
        (random.usize(..size), (first..first + len).collect())
    };
    (0..count).map(message).collect()
}

fn expected(world: &Comm, call: usize) -> Vec<(usize, Vec<u32>)> {
    let from = |source| messages(world.size(), source, call).into_iter().map(move |(to, data)| (to, source, data));
    (0..world.size()).flat_map(from).filter(|it| it.0 == world.rank()).map(|(_, source, data)| (source, data)).collect()
}

#[test]
fn a_sparse_exchange_delivers_every_message_by_source_and_in_order() {
    let program = |world: &Comm| {
        for call in 0..4 {
            assert!(
                world.exchange(messages(world.size(), world.rank(), call))? == expected(world, call),
                "call {call}"
            );
        }
        // Each call finds other lengths, and another number of messages, left by the last.
        let mut arrived = Vec::new();
        for call in [3, 0, 2, 1] {
            world.exchange_into(messages(world.size(), world.rank(), call), &mut arrived)?;
            assert!(arrived == expected(world, call), "call {call} in the last one's memory");
        }
        Ok(())
    };
    on_many_jobs(program);
    Job::new(9, 18, Nodes::Of(4)).run(program).assert_all_succeeded();
}

#[test]
fn a_sparse_exchange_that_one_rank_spoils_fails_on_all_and_blames_it() {
    type Spoil = fn(&Comm) -> Result<()>;
    let cases: [(Spoil, &str); 4] = [
        (|world| world.exchange([(9, [0u32; 999])]).map(drop), "there is no rank 9"),
        (|world| world.exchange([(0, [0u8; 3])]).and_then(|_| world.barrier()), "not a whole number"),
        (|_| Ok(()), "rank 2 has finished"),
        (|world| world.barrier(), "disagree"),
    ];
    for (seed, nodes, (spoil, words)) in crate::job::on_both_transports(&cases) {
        let outcome = Job::new(seed, 3, nodes).run(move |world| match world.rank() {
            2 => spoil(world),
            _ => world.exchange([(2, [0u32; 1])].into_iter().take(0)).and_then(|_| world.barrier()),
        });
        for error in outcome.errors() {
            assert!(error.is_fatal() && (words == "disagree" || error.culprit() == Some(2)), "{error}");
            assert_says(&error.to_string(), &[words]);
        }
    }
}

#[test]
fn a_streaming_shuffle_keeps_records_whole_and_in_order() {
    on_many_jobs(|world| {
        // The first leaves fewer batches than ranks, and has records that are longer than a batch.
        for budget in [5000, 1 << 20] {
            let (mut shuffle, mut got) = (world.shuffler::<u32>(budget)?, vec![Vec::new(); world.size()]);
            let mut on_batch = |source: usize, mut batch: &[u32]| {
                while let Some(&len) = batch.split_off_first() {
                    got[source].push((source, batch.split_off(..len as usize).expect("a record was split").to_vec()));
                }
            };
            let fits = |message: &(usize, Vec<u32>)| message.1.len() < budget / 16;
            let mut wanted = Vec::new();
            for call in 0..6 {
                for (to, data) in messages(world.size(), world.rank(), call) {
                    let record = [&[data.len() as u32], &data[..]].concat();
                    match shuffle.push(to, &record, &mut on_batch) {
                        Err(error) if !fits(&(to, data)) => {
                            assert_eq!((error.kind(), error.needed_bytes()), (ErrorKind::NoRoom, Some(10_001 * 32)));
                        }
                        pushed => pushed?,
                    }
                }
                wanted.extend(expected(world, call).into_iter().filter(fits));
            }
            assert_eq!(shuffle.push(world.size(), &[0], &mut on_batch).unwrap_err().kind(), ErrorKind::InvalidArgument);
            shuffle.finish(&mut on_batch)?;
            wanted.sort_by_key(|message| message.0);
            assert!(got.concat() == wanted, "within {budget}");
        }
        let unequal = world.shuffler::<u8>(4096 + world.rank()).map(drop);
        assert_eq!(unequal.is_err(), world.size() > 1);
        Ok(())
    });
}

#[test]
fn a_rank_that_gives_up_a_streaming_shuffle_is_blamed() {
    for nodes in TRANSPORTS {
        let outcome = Job::new(0, 3, nodes).run(|world| {
            let mut shuffle = world.shuffler::<u8>(4096)?;
            if world.rank() != 1 {
                (0..100).try_for_each(|_| shuffle.push(1, &[0; 100], |_, _| ()))?;
                shuffle.finish(|_, _| ())?;
            }
            Ok(())
        });
        outcome
            .errors()
            .for_each(|error| assert_eq!((error.kind(), error.culprit()), (ErrorKind::PeerFinished, Some(1))));
    }
}

#[test]
fn an_inbox_loses_nothing_whatever_is_dropped() {
    const LENGTHS: [u64; 6] = [0, 40_000, 3, 40_000, 40_000, 1];
    on_many_jobs(|world| {
        let data = |source: usize, at: usize| Vec::from_iter((0..LENGTHS[at]).map(|it| it + (source * 10 + at) as u64));
        let (mut inbox, mut next) = (world.inbox::<u64>(Source::Any, Tag::Any)?, vec![0; world.size()]);
        assert!(inbox.try_recv()?.is_none() && !inbox.wait_for(MOMENT));
        world.barrier()?;
        let send = |at| Ok(world.isend(data(world.rank(), at), 0, at as u32)?);
        let sends = (0..LENGTHS.len()).map(send).collect::<Result<Vec<_>>>()?;
        let mut turn = 0;
        while world.rank() == 0 && next.iter().any(|&at| at < LENGTHS.len()) {
            turn += 1;
            assert_eq!(wait_any(&[&None::<Request<()>> as &dyn Pending, &inbox]), Some(1));
            let polled = pin!(inbox.next()).poll(&mut Context::from_waker(Waker::noop()));
            let (got, status) = match polled {
                Poll::Ready(message) => message?,
                Poll::Pending if turn % 2 == 0 => inbox.recv()?,
                Poll::Pending => {
                    inbox = world.inbox(Source::Any, Tag::Any)?;
                    continue;
                }
            };
            assert!(status.tag as usize == next[status.source] && got == data(status.source, next[status.source]));
            next[status.source] += 1;
        }
        sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
    });
}

#[test]
fn an_inbox_wakes_for_a_late_message_and_goes_on_after_an_error() {
    for nodes in TRANSPORTS {
        let outcome = Job::new(0, 2, nodes).run(|world| {
            if world.rank() == 1 {
                compute(MOMENT);
                return world.send(&[1u8; 3], 0, 4).and_then(|()| world.send(&[7u16], 0, 4));
            }
            let mut inbox = world.inbox::<u16>(1, 4)?;
            assert_eq!(inbox.recv().unwrap_err().kind(), ErrorKind::Truncated);
            assert_eq!(inbox.recv()?.0, [7]);
            assert_eq!(inbox.recv().unwrap_err().kind(), ErrorKind::PeerFinished);
            Ok(())
        });
        outcome.assert_all_succeeded();
    }
}

#[test]
fn a_halo_mirrors_its_neighbours_and_leaves_the_rest_alone() {
    const OWNED: [usize; 3] = [5, 3, 2];
    on_many_jobs(|world| {
        for (ghosts, periodic, corners) in [
            ([2, 1, 0], [true, true, false], true),
            ([1, 1, 1], [false, true, true], true),
            ([1, 1, 1], [true; 3], false),
        ] {
            let grid = world.grid(&[0, 0, 1], &periodic, true)?;
            let shape: [usize; 3] = std::array::from_fn(|axis| OWNED[axis] + 2 * ghosts[axis]);
            // A cell's number in the whole array, if it has one, and along how many axes it is a ghost.
            let locate = |at: usize| {
                let (mut number, mut outside) = (Some(0), 0);
                for (axis, index) in
                    [at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]].into_iter().enumerate()
                {
                    let (own, whole) =
                        (index as i32 - ghosts[axis] as i32, (OWNED[axis] * grid.dimensions()[axis]) as i32);
                    let place = own + (OWNED[axis] * grid.coordinates()[axis]) as i32;
                    outside += usize::from(!(0..OWNED[axis] as i32).contains(&own));
                    let exists = periodic[axis] || (0..whole).contains(&place);
                    number = number.filter(|_| exists).map(|number| number * whole + place.rem_euclid(whole));
                }
                (number, outside)
            };
            let cells = |most_outside| {
                let cell =
                    |(number, outside): (Option<i32>, usize)| number.filter(|_| outside <= most_outside).unwrap_or(-1);
                Vec::from_iter((0..shape.iter().product()).map(locate).map(cell))
            };
            let (mut halo, mut array, wanted) =
                (grid.halo(shape, ghosts, corners)?, cells(0), cells(if corners { 3 } else { 1 }));
            halo.run(&mut array)?;
            assert_eq!(array, wanted);
            array = cells(0);
            let row = halo.run_while(&mut array, |own| own.row(ghosts).to_vec())?;
            let first = (ghosts[0] * shape[1] + ghosts[1]) * shape[2] + ghosts[2];
            assert_eq!((&array, &row[..]), (&wanted, &wanted[first..][..OWNED[2]]));
        }
        Ok(())
    });
}

#[test]
fn only_cells_that_are_not_in_flight_can_be_reached_during_a_halo_exchange() {
    let outcome = Job::new(0, 1, Nodes::One).run(|world| {
        let (grid, mut array) = (world.grid(&[1], &[true], false)?, [0, 1, 2, 3, 4, 0]);
        assert!(grid.halo::<u8, 1>([5], [2], true).is_err() && grid.halo::<u8, 2>([9, 9], [1, 1], true).is_err());
        grid.halo([6], [1], true)?.run_while(&mut array, |own| {
            let readable =
                (0..7).filter(|&at| catch_unwind(AssertUnwindSafe(|| own[[at]])).is_ok()).collect::<Vec<_>>();
            let writable = (0..7).filter(|&at| catch_unwind(AssertUnwindSafe(|| own.row_mut([at]).fill(9))).is_ok());
            assert_eq!((readable, writable.collect()), (vec![1, 2, 3, 4], vec![2, 3]));
        })?;
        assert_eq!(array, [4, 1, 9, 9, 4, 1]);
        Ok(())
    });
    outcome.assert_all_succeeded();
}

#[test]
fn single_values_flags_and_compound_elements_are_reduced() {
    on_many_jobs(|world| {
        let (rank, size) = (world.rank(), world.size());
        assert_eq!(world.allreduce_one(rank, Sum)?, (0..size).sum::<usize>());
        assert_eq!(
            [world.all(true)?, world.all(rank > 0)?, world.any(rank == 0)?, world.any(false)?],
            [true, false, true, false]
        );
        let mut flags = [true, rank == 0, false];
        world.allreduce_flags(&mut flags, BitXor)?;
        assert_eq!(flags, [size % 2 == 1, true, false]);

        let mut points = Vec::from_iter((0..700).map(|at| [rank as f64, at as f64, -(rank as f64)]));
        world.allreduce_in_place(&mut points, Max)?;
        assert!(points.into_iter().eq((0..700).map(|at| [(size - 1) as f64, at as f64, 0.0])));
        assert_eq!(world.allreduce_one([1u8, 2], Sum)?, [size as u8, 2 * size as u8]);

        let own = Indexed { value: (rank / 2) as f64, index: 10 - rank };
        assert_eq!(world.allreduce_one(own, Min)?, Indexed { value: 0.0, index: 11 - size.min(2) });
        assert_eq!(world.allreduce_one(own, Max)?, Indexed { value: ((size - 1) / 2) as f64, index: 11 - size });
        let spoilt = Indexed { value: if rank == 0 { f64::NAN } else { 1.0 }, ..own };
        assert_eq!([world.allreduce_one(spoilt, Min)?.index, world.allreduce_one(spoilt, Max)?.index], [10; 2]);
        Ok(())
    });
}

#[test]
fn vectors_and_serde_values_find_their_own_sizes() {
    on_many_jobs(|world| {
        let (rank, last) = (world.rank(), world.size() - 1);
        let part = |rank: usize| vec![rank as u16; rank * 3000];
        let all = Vec::from_iter((0..=last).flat_map(part));
        assert!(
            world.allgather_vec(&part(rank))? == all
                && world.gather_vec(&part(rank), last)? == all[..all.len() * usize::from(rank == last)]
        );
        for root in [last, 0] {
            let mut data = part(rank);
            world.broadcast_vec(&mut data, root)?;
            assert!(data == part(root));
        }
        assert!(world.gather_vec(&[0u8], last + 1).is_err());

        let value = |rank| serde_json::json!({ "rank": rank, "list": [null, "é", 1.5] });
        assert_eq!(world.allgather_value(&value(rank))?, Vec::from_iter((0..=last).map(value)));
        assert_eq!(world.gather_value(&rank, 0)?.len(), if rank == 0 { last + 1 } else { 0 });
        let mut map = BTreeMap::from([((rank, 'k'), Some(1u128))]);
        world.broadcast_value(&mut map, last)?;
        assert_eq!(map, BTreeMap::from([((last, 'k'), Some(1))]));
        (0..2).try_for_each(|_| world.send_value("text", rank, 0))?;
        assert_eq!(world.recv_value::<String>(rank, 0)?.0, "text");
        assert_eq!(world.recv_value::<u8>(rank, 0).unwrap_err().kind(), ErrorKind::Truncated);
        Ok(())
    });
}

#[test]
fn a_pool_of_any_memory_is_drained_by_wait_any() {
    struct Pool<B>(Vec<Request<B>>);

    #[derive(Clone, Copy, Debug, PartialEq, selvedge::Pod, selvedge::Zeroable, serde::Serialize)]
    #[repr(transparent)]
    struct Wrapped<T>(#[serde(rename = "inner")] T);

    on_many_jobs(|world| {
        let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
        // The arrays move with their requests, long before they are received.
        let send = |tag: u32| Ok(world.isend_synchronous([Wrapped(tag); 2], next, tag)?);
        let mut pool = Pool((0..200).map(send).collect::<Result<_>>()?);
        let receive =
            |tag: u32| Ok(Some(world.irecv(vec![Wrapped(0u32); 2].into_boxed_slice(), previous, 199 - tag)?));
        let mut receives = (0..200).map(receive).collect::<Result<Vec<_>>>()?;
        while let Some(at) = wait_any(&receives) {
            assert_eq!(*receives[at].take().unwrap().wait()?.0, [Wrapped(199 - at as u32); 2]);
        }
        while let Some(at) = wait_any(&pool.0) {
            pool.0.swap_remove(at).wait()?;
        }
        assert!(pool.0.is_empty() && receives.iter().all(Option::is_none));

        let boxed: Box<dyn std::error::Error> = world.isend(vec![0u8], 99, 0).unwrap_err().into();
        assert_eq!(
            boxed.source().and_then(|it| it.downcast_ref()).map(selvedge::Error::kind),
            Some(ErrorKind::InvalidArgument)
        );
        assert_eq!("numa".parse::<selvedge::Bind>()?, selvedge::Bind::Numa);
        Ok(())
    });
}

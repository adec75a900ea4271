//! Messages between the first rank and the last.

use std::time::Duration;

use criterion::Throughput;
use selvedge::{Comm, Result, scope};

use crate::{Case, bytes, pattern, time};

/// The messages that are in flight at once when streaming.
const WINDOW: usize = 64;

pub const CASES: &[Case] = &[
    Case { name: "latency", sizes: &[8, 1 << 10, 64 << 10], throughput: |size, _| bytes(size), body: latency },
    Case {
        name: "bandwidth",
        sizes: &[4 << 10, 64 << 10, 1 << 20],
        throughput: |size, _| bytes(size * WINDOW),
        body: |world, size, repetitions| stream(world, size, WINDOW, false, repetitions),
    },
    Case {
        name: "message_rate",
        sizes: &[8],
        throughput: |_, _| Throughput::Elements(WINDOW as u64),
        body: |world, size, repetitions| stream(world, size, WINDOW, false, repetitions),
    },
    // The size is the number of requests, which are matched in the worst order for a list.
    Case {
        name: "many_requests",
        sizes: &[1_000, 100_000],
        throughput: |count, _| Throughput::Elements(count as u64),
        body: |world, count, repetitions| stream(world, 8, count, true, repetitions),
    },
];

/// Half a round trip.
fn latency(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let (rank, last) = (world.rank(), world.size() - 1);
    let (sent, mut received): (Vec<u8>, _) = (pattern(0, last, size).collect(), vec![0; size]);
    let round_trips = time(world, repetitions, || {
        if rank == 0 {
            world.send(&sent, last, 0)?;
            world.recv(&mut received, last, 0)?;
        } else if rank == last {
            world.recv(&mut received, 0, 0)?;
            world.send(&received, 0, 0)?;
        }
        Ok(())
    })?;
    assert!(rank != 0 || received == sent, "wrong data");
    Ok(round_trips / 2)
}

/// `count` messages in flight at once, each with its own tag, and then an answer.
fn stream(world: &Comm, size: usize, count: usize, backwards: bool, repetitions: u64) -> Result<Duration> {
    let (rank, last) = (world.rank(), world.size() - 1);
    let (sent, mut received): (Vec<u8>, _) = (pattern(0, last, size * count).collect(), vec![0; size * count]);
    let elapsed = time(world, repetitions, || match rank {
        0 => scope(|scope| {
            let order = (0..count).map(|at| if backwards { count - 1 - at } else { at });
            let sends = order.map(|at| world.isend(scope.lend(&sent[at * size..][..size]), last, at as u32));
            sends.collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(|send| send.wait().map(drop))?;
            world.recv::<u8>(&mut [], last, 0).map(drop)
        }),
        _ if rank == last => scope(|scope| {
            let parts = received.chunks_mut(size).zip(0_u32..);
            let receives = parts.map(|(part, tag)| world.irecv(scope.lend_mut(part), 0, tag));
            receives.collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(|receive| receive.wait().map(drop))?;
            world.send::<u8>(&[], 0, 0)
        }),
        _ => Ok(()),
    })?;
    assert!(rank != last || received == sent, "wrong data");
    Ok(elapsed)
}

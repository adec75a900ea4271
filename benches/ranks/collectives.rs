//! The collectives, on all ranks. The size is the bytes for each rank, or those of the one vector. Roots are rank 0.

use std::time::Duration;

use criterion::Throughput;
use selvedge::{Comm, Result, Sum};

use crate::{Body, Case, bytes, pattern, time};

const SIZES: &[usize] = &[8, 4 << 10, 1 << 20];

pub const CASES: &[Case] = &[
    blockwise("alltoall", alltoall),
    blockwise("alltoallv", alltoallv),
    blockwise("alltoallv_inplace", alltoallv_in_place),
    blockwise("reduce_scatter", reduce_scatter),
    blockwise("allgather", allgather),
    blockwise("gather", gather),
    blockwise("scatter", scatter),
    whole("allreduce", allreduce),
    whole("reduce", reduce),
    whole("scan", scan),
    whole("broadcast", broadcast),
    Case {
        name: "barrier",
        sizes: &[0],
        throughput: |_, _| Throughput::Elements(1),
        body: |world, _, repetitions| time(world, repetitions, || world.barrier()),
    },
];

const fn whole(name: &'static str, body: Body) -> Case {
    Case { name, sizes: SIZES, throughput: |size, _| bytes(size), body }
}

const fn blockwise(name: &'static str, body: Body) -> Case {
    Case { name, sizes: SIZES, throughput: |size, ranks| bytes(size * ranks), body }
}

/// The blocks that this rank sends, and those that it should receive.
fn blocks(world: &Comm, counts: &[usize]) -> (Vec<u8>, Vec<u8>) {
    let (rank, peers) = (world.rank(), 0..world.size());
    let sent = peers.clone().flat_map(|peer| pattern(rank, peer, counts[peer])).collect();
    (sent, peers.flat_map(|peer| pattern(peer, rank, counts[peer])).collect())
}

/// Half, one or one and a half times `size`, and the same in both directions of a pair.
fn uneven_counts(world: &Comm, size: usize) -> Vec<usize> {
    (0..world.size()).map(|peer| size * (1 + (world.rank() + peer) % 3) / 2).collect()
}

fn alltoall(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    checked(world, repetitions, blocks(world, &vec![size; world.size()]), |sent, received| {
        world.alltoall(sent, received)
    })
}

fn alltoallv(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let counts = uneven_counts(world, size);
    checked(world, repetitions, blocks(world, &counts), |sent, received| {
        world.alltoallv(sent, &counts, received, &counts)
    })
}

fn alltoallv_in_place(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let counts = uneven_counts(world, size);
    let (mut data, expected) = blocks(world, &counts);
    let mut exchanges = 0;
    let mut exchange = || world.alltoallv_in_place(&mut data, &counts).map(|()| exchanges += 1);
    let elapsed = time(world, repetitions, &mut exchange)?;
    // An even number of exchanges would look like none.
    if exchanges % 2 == 0 {
        world.alltoallv_in_place(&mut data, &counts)?;
    }
    assert!(data == expected, "wrong data");
    Ok(elapsed)
}

/// Every rank's block for rank 0.
fn gathered(world: &Comm, size: usize) -> Vec<u8> {
    (0..world.size()).flat_map(|peer| pattern(peer, 0, size)).collect()
}

/// `values` on the root, and nothing elsewhere.
fn on_root<T>(world: &Comm, values: Vec<T>) -> Vec<T> {
    if world.rank() == 0 { values } else { Vec::new() }
}

/// Times `call` from `sent` into a buffer that should end as `expected`.
fn checked<T: Clone + Default + PartialEq>(
    world: &Comm,
    repetitions: u64,
    (sent, expected): (Vec<T>, Vec<T>),
    call: impl Fn(&[T], &mut [T]) -> Result<()>,
) -> Result<Duration> {
    let mut received = vec![T::default(); expected.len()];
    let elapsed = time(world, repetitions, || call(&sent, &mut received))?;
    assert!(received == expected, "wrong data");
    Ok(elapsed)
}

fn allgather(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let data = (pattern(world.rank(), 0, size).collect(), gathered(world, size));
    checked(world, repetitions, data, |sent, received| world.allgather(sent, received))
}

fn gather(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let data = (pattern(world.rank(), 0, size).collect(), on_root(world, gathered(world, size)));
    checked(world, repetitions, data, |sent, received| world.gather(sent, received, 0))
}

fn scatter(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let data = (on_root(world, gathered(world, size)), pattern(world.rank(), 0, size).collect());
    checked(world, repetitions, data, |sent, received| world.scatter(sent, received, 0))
}

fn broadcast(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let mut data: Vec<u8> = pattern(world.rank(), 0, size).collect();
    let elapsed = time(world, repetitions, || world.broadcast(&mut data, 0))?;
    assert!(data.into_iter().eq(pattern(0, 0, size)), "wrong data");
    Ok(elapsed)
}

/// A rank's vector, of small whole numbers, which add exactly.
fn contribution(rank: usize, len: usize) -> Vec<f32> {
    pattern(rank, 0, len).map(f32::from).collect()
}

/// The sum of the vectors of the first `ranks` ranks.
fn total(ranks: usize, len: usize) -> Vec<f32> {
    let add = |sum: Vec<f32>, rank| sum.iter().zip(contribution(rank, len)).map(|(sum, own)| sum + own).collect();
    (0..ranks).fold(vec![0.0; len], add)
}

fn reduce_scatter(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let count = size / size_of::<f32>();
    let counts = vec![count; world.size()];
    let len = count * world.size();
    let data = (contribution(world.rank(), len), total(world.size(), len)[world.rank() * count..][..count].into());
    checked(world, repetitions, data, |sent, received| world.reduce_scatter(sent, received, &counts, Sum))
}

fn allreduce(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let count = size / size_of::<f32>();
    let data = (contribution(world.rank(), count), total(world.size(), count));
    checked(world, repetitions, data, |sent, received| world.allreduce(sent, received, Sum))
}

fn reduce(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let count = size / size_of::<f32>();
    let data = (contribution(world.rank(), count), on_root(world, total(world.size(), count)));
    checked(world, repetitions, data, |sent, received| world.reduce(sent, received, Sum, 0))
}

fn scan(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let count = size / size_of::<f32>();
    let data = (contribution(world.rank(), count), total(world.rank() + 1, count));
    checked(world, repetitions, data, |sent, received| world.scan(sent, received, Sum))
}

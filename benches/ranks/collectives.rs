//! The main collectives, on all ranks. The size is the bytes for each rank, or for allreduce the whole vector's.

use std::time::Duration;

use selvedge::{Comm, Result, Sum};

use crate::{Body, Case, bytes, pattern, time};

const SIZES: &[usize] = &[8, 4 << 10, 1 << 20];

pub const CASES: &[Case] = &[
    blockwise("alltoall", alltoall),
    blockwise("alltoallv", alltoallv),
    blockwise("alltoallv_inplace", alltoallv_in_place),
    blockwise("reduce_scatter", reduce_scatter),
    Case { name: "allreduce", sizes: SIZES, throughput: |size, _| bytes(size), body: allreduce },
];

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
    let (sent, expected) = blocks(world, &vec![size; world.size()]);
    let mut received = vec![0; expected.len()];
    let elapsed = time(world, repetitions, || world.alltoall(&sent, &mut received))?;
    assert!(received == expected, "wrong data");
    Ok(elapsed)
}

fn alltoallv(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let counts = uneven_counts(world, size);
    let (sent, expected) = blocks(world, &counts);
    let mut received = vec![0; expected.len()];
    let elapsed = time(world, repetitions, || world.alltoallv(&sent, &counts, &mut received, &counts))?;
    assert!(received == expected, "wrong data");
    Ok(elapsed)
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

/// A rank's vector, of small whole numbers, which add exactly.
fn contribution(rank: usize, len: usize) -> Vec<f32> {
    pattern(rank, 0, len).map(f32::from).collect()
}

fn total(world: &Comm, len: usize) -> Vec<f32> {
    let add = |sum: Vec<f32>, rank| sum.iter().zip(contribution(rank, len)).map(|(sum, own)| sum + own).collect();
    (0..world.size()).fold(vec![0.0; len], add)
}

fn reduce_scatter(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let count = size / size_of::<f32>();
    let counts = vec![count; world.size()];
    let (sent, mut received) = (contribution(world.rank(), count * world.size()), vec![0.0; count]);
    let elapsed = time(world, repetitions, || world.reduce_scatter(&sent, &mut received, &counts, Sum))?;
    assert!(received == total(world, sent.len())[world.rank() * count..][..count], "wrong data");
    Ok(elapsed)
}

fn allreduce(world: &Comm, size: usize, repetitions: u64) -> Result<Duration> {
    let count = size / size_of::<f32>();
    let (sent, mut received) = (contribution(world.rank(), count), vec![0.0; count]);
    let elapsed = time(world, repetitions, || world.allreduce(&sent, &mut received, Sum))?;
    assert!(received == total(world, count), "wrong data");
    Ok(elapsed)
}

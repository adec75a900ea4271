//! Alltoallvs that are lopsided, that move sub-arrays, and that hand blocks over as they arrive.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use selvedge::testing::{Path, ranks};
use selvedge::{Blocks, Buf, Comm, Result, Subarrays};
use selvedge_coll::select::Collective;

use crate::case::forced;
use crate::case::{BLANK, assert_same, block, each, element, refusal};
use crate::definitions::uneven;
use crate::support::transports;

/// This rank's part in an exchange whose counts are `count(from, to)`.
pub struct Exchange {
    pub send: Vec<u32>,
    pub sent: Vec<usize>,
    pub expected: Vec<u32>,
    pub received: Vec<usize>,
}

impl Exchange {
    pub fn new(comm: &Comm, count: impl Fn(usize, usize) -> usize) -> Self {
        let me = comm.rank();
        let (sent, received) = (each(comm, |to| count(me, to)), each(comm, |from| count(from, me)));
        let send = each(comm, |to| block(me, to, sent[to])).concat();
        Self { send, expected: each(comm, |from| block(from, me, received[from])).concat(), sent, received }
    }

    pub fn blanks(&self) -> Vec<u32> {
        vec![BLANK; self.expected.len()]
    }

    pub fn run(&self, comm: &Comm) -> Result<()> {
        let mut recv = self.blanks();
        comm.alltoallv(&self.send, &self.sent, &mut recv, &self.received)?;
        assert_same(&recv, &self.expected, &self.received);
        Ok(())
    }
}

fn lopsided(comm: &Comm) -> Result<()> {
    for len in [1, 20_000] {
        Exchange::new(comm, |from, to| if from == 3 || to == 3 { 0 } else { len }).run(comm)?;
        Exchange::new(comm, |_, _| len + 1).run(comm)?;
        Exchange::new(comm, |from, to| if to == 0 { len + from } else { 0 }).run(comm)?;
    }
    Ok(())
}

/// The elements of a box of a three-dimensional array, in row-major order. Each tells its own position.
fn cells([xs, ys, zs]: [Range<usize>; 3]) -> Vec<u32> {
    xs.flat_map(|x| ys.clone().map(move |y| (x, y)))
        .flat_map(|(x, y)| zs.clone().map(move |z| element(x, y, z)))
        .collect()
}

/// Goes from slabs cut along the first dimension to slabs cut along the last, and back.
fn transpose(comm: &Comm, [nx, ny, nz]: [usize; 3], bounded: bool) -> Result<()> {
    let cut = |len: usize, rank: usize| len * rank / comm.size()..len * (rank + 1) / comm.size();
    let (xs, zs) = (cut(nx, comm.rank()), cut(nz, comm.rank()));
    let by_x = Subarrays::of::<u32>(&[xs.len(), ny, nz], each(comm, |peer| [0..xs.len(), 0..ny, cut(nz, peer)]))?;
    let by_z = Subarrays::of::<u32>(&[nx, ny, zs.len()], each(comm, |peer| [cut(nx, peer), 0..ny, 0..zs.len()]))?;
    let (before, after) = (cells([xs, 0..ny, 0..nz]), cells([0..nx, 0..ny, zs]));
    let largest = nx.div_ceil(comm.size()) * ny * nz.div_ceil(comm.size());
    let by_x = if bounded { Blocks::from(&by_x).at_most(largest) } else { Blocks::from(&by_x) };
    let mut there = Buf::shared(comm, after.len())?;
    comm.alltoallv(&before, by_x, &mut there, &by_z)?;
    assert_same(&there, &after, "there");
    let (_, back) = comm.ialltoallv(there, &by_z, vec![BLANK; before.len()], by_x)?.wait()?;
    assert_same(&back, &before, "back");
    Ok(())
}

/// Each rank's block is a band of a matrix's columns, in the other collectives that take blocks.
fn columns(comm: &Comm, rows: usize) -> Result<()> {
    let (me, size) = (comm.rank(), comm.size());
    let bands = Subarrays::of::<u32>(&[rows, 2 * size], each(comm, |peer| [0..rows, 2 * peer..2 * peer + 2]))?;
    let matrix = |value: &dyn Fn(usize, usize) -> u32| -> Vec<u32> {
        (0..rows * 2 * size).map(|at| value(at / 2 % size, at / (2 * size) * 2 + at % 2)).collect()
    };
    let mut data = matrix(&|to, index| element(me, to, index));
    comm.alltoallv_in_place(&mut data, &bands)?;
    assert_same(&data, &matrix(&|from, index| element(from, me, index)), "in place");
    let (own, whole) = (block(me, 0, 2 * rows), matrix(&|from, index| element(from, 0, index)));
    for (name, comm) in forced(comm, Collective::Allgatherv) {
        data.fill(BLANK);
        comm.allgatherv(&own, &mut data, &bands)?;
        assert_same(&data, &whole, name);
    }
    let mut part = vec![BLANK; own.len()];
    comm.scatterv(&whole, &mut part, &bands, 1)?;
    assert_same(&part, &own, "scatterv");
    data.fill(BLANK);
    comm.gatherv(&own, &mut data, &bands, 2)?;
    assert_same(&data, &if me == 2 { whole } else { vec![BLANK; data.len()] }, "gatherv");
    Ok(())
}

fn arrivals(comm: &Comm, len: usize) -> Result<()> {
    let exchange = Exchange::new(comm, |from, to| uneven(len, from, to));
    let (mut recv, mut sources) = (exchange.blanks(), Vec::new());
    comm.alltoallv_each(&exchange.send, &exchange.sent, &mut recv, &exchange.received, |from, arrived| {
        assert_same(arrived, &block(from, comm.rank(), exchange.received[from]), from);
        arrived.iter_mut().for_each(|value| *value = !*value);
        sources.push(from);
    })?;
    sources.sort_unstable();
    assert_eq!(sources, each(comm, |rank| rank));
    assert_same(&recv, &Vec::from_iter(exchange.expected.iter().map(|value| !value)), "what the closure wrote");
    Ok(())
}

#[test]
fn lopsided_strided_and_reported_exchanges_are_right() {
    for transport in transports() {
        transport.run(4, |job| -> Result<()> {
            let world = job.world();
            lopsided(world)?;
            for dimensions in [[3, 1, 2], [7, 5, 10], [37, 41, 203]] {
                transpose(world, dimensions, false)?;
                forced(world, Collective::Alltoallv).try_for_each(|(_, comm)| transpose(&comm, dimensions, true))?;
            }
            [1, 3, 9000].into_iter().try_for_each(|rows| columns(world, rows))?;
            for comm in [world.clone(), world.with_algorithms("alltoallv=windowed:1")?] {
                [0, 1, 30_000].into_iter().try_for_each(|len| arrivals(&comm, len))?;
            }
            Ok(())
        });
    }
}

#[test]
fn a_block_is_handed_over_before_the_last_rank_has_begun_and_a_panic_loses_nothing() {
    ranks(3).path(Path::NodeLane).run(|job| -> Result<()> {
        let (world, me) = (job.world(), job.world().rank());
        let Exchange { send, sent, expected, received } = Exchange::new(world, |_, _| 50_000);
        let mut recv = vec![BLANK; expected.len()];
        // Rank 2 joins only once rank 0 has been given rank 1's block, and rank 0 then panics.
        if me == 2 {
            world.recv(&mut [0u8], 0, 0)?;
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            world.alltoallv_each(&send, &sent, &mut recv, &received, |from, _| {
                if (me, from) == (0, 1) {
                    world.send(&[0u8], 2, 0).unwrap();
                    panic!("on purpose");
                }
            })
        }));
        assert_eq!(outcome.is_err(), me == 0);
        assert_same(&recv, &expected, "after the panic");

        let gaps = Subarrays::of::<u32>(&[2, 3], each(world, |peer| [0..2, peer..peer + 1]))?;
        refusal(world.alltoallv_each(&[0; 6], &gaps, &mut [0; 6], &gaps, |_, _| ()), "a block with gaps");
        refusal(Subarrays::of::<u32>(&[2, 3], [[0..2, 1..4]]), "rank 0's box [0..2, 1..4] is not within");
        refusal(Subarrays::of::<u32>(&[2, 3, 1], [[0..2, 0..3]]), "is not within");
        refusal(Subarrays::of::<u32>(&[usize::MAX, 3], [[0..2, 0..3]]), "does not fit in memory");
        refusal(Subarrays::of::<u32>(&[3; 6], [vec![0..2; 6]]), "too many dimensions");
        world.barrier()
    });
}

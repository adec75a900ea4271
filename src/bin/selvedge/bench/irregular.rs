//! The workloads of the sparse exchange, the halo exchange and the streaming shuffle.

use std::error::Error;

use selvedge::{Comm, Halo, Result};

use super::case::Case;
use super::measure::Timed;
use super::workload::byte_at;

/// A rank of `sparse` sends to the ranks this far above it.
const DISTANCES: [usize; 2] = [1, 3];
const RECORD_BYTES: usize = 100;
const BUDGET_BYTES: usize = 4 << 20;
/// `shuffle_stream` goes round buffers with this many records for each rank, which is what an alltoallv of 1 MiB has.
const RECORDS_HELD: usize = (1 << 20) / RECORD_BYTES;

/// The workload of `case`, if it is one of these.
pub fn workload(comm: &Comm, case: Case, size: usize) -> Result<Option<Box<dyn Timed>>, Box<dyn Error>> {
    let pattern = |len| (0..len).map(|at| byte_at(comm.rank(), at)).collect();
    let held = comm.size() * RECORDS_HELD * RECORD_BYTES;
    Ok(Some(match case {
        Case::Sparse => {
            Box::new(Sparse { comm: comm.clone(), send: pattern(DISTANCES.len() * size), arrived: Vec::new() })
        }
        Case::Halo => Box::new(Tile::new(comm, size.div_ceil(size_of::<f64>()))?),
        Case::ShuffleStream => Box::new(Stream {
            rank: comm.rank(),
            records: size.div_ceil(RECORD_BYTES),
            send: pattern(held),
            recv: vec![0; held],
            received: vec![0; comm.size()],
        }),
        _ => return Ok(None),
    }))
}

fn verdict(right: bool, case: Case) -> Result<(), String> {
    right.then_some(()).ok_or_else(|| format!("wrong data arrived in {}", case.name()))
}

struct Sparse {
    comm: Comm,
    send: Vec<u8>,
    arrived: Vec<(usize, Vec<u8>)>,
}

impl Timed for Sparse {
    fn repeat(&mut self, comm: &Comm) -> Result<()> {
        let next = self.send.first().map_or(0, |byte| byte.wrapping_add(1));
        self.send.fill(next);
        self.step(comm)
    }

    fn step(&mut self, comm: &Comm) -> Result<()> {
        let size = self.send.len() / DISTANCES.len();
        let message =
            |(at, distance): (usize, _)| ((comm.rank() + distance) % comm.size(), &self.send[at * size..][..size]);
        comm.exchange_into(DISTANCES.into_iter().enumerate().map(message), &mut self.arrived)
    }

    fn check(&mut self) -> Result<(), String> {
        let (size, ranks) = (self.send.len() / DISTANCES.len(), self.comm.size());
        let from = |(at, distance): (usize, usize)| {
            let source = (self.comm.rank() + distance * (ranks - 1)) % ranks;
            (source, (at * size..(at + 1) * size).map(|at| byte_at(source, at)).collect())
        };
        let mut expected: Vec<(usize, Vec<u8>)> = DISTANCES.into_iter().enumerate().map(from).collect();
        expected.sort_by_key(|message| message.0);
        verdict(self.arrived == expected, Case::Sparse)
    }
}

/// A square of a periodic plane, with one layer of ghost cells.
struct Tile {
    halo: Halo<f64, 2>,
    cells: Vec<f64>,
    /// With the ghosts.
    side: usize,
    /// The plane's coordinates of the first owned cell, and its extent.
    origin: [usize; 2],
    plane: [usize; 2],
}

impl Tile {
    fn new(comm: &Comm, owned: usize) -> Result<Self> {
        let (grid, side) = (comm.grid(&[0, 0], &[true, true], true)?, owned + 2);
        let [origin, plane] = [grid.coordinates(), grid.dimensions()].map(|tiles| [tiles[0] * owned, tiles[1] * owned]);
        let mut tile = Self { halo: grid.halo([side; 2], [1; 2], true)?, cells: Vec::new(), side, origin, plane };
        let is_owned = |at: usize| [at / side, at % side].iter().all(|index| (1..=owned).contains(index));
        tile.cells = (0..side * side).map(|at| if is_owned(at) { tile.value(at) } else { -1.0 }).collect();
        Ok(tile)
    }

    /// The number, in the plane, of the cell at this offset of the tile.
    fn value(&self, at: usize) -> f64 {
        let wrapped = |axis: usize, index| (self.origin[axis] + self.plane[axis] + index - 1) % self.plane[axis];
        (wrapped(0, at / self.side) * self.plane[1] + wrapped(1, at % self.side)) as f64
    }
}

impl Timed for Tile {
    fn repeat(&mut self, comm: &Comm) -> Result<()> {
        let (side, value) = (self.side, self.cells[self.side + 1] + 1.0);
        for at in 1..side - 1 {
            for cell in [side + at, (side - 2) * side + at, at * side + 1, at * side + side - 2] {
                self.cells[cell] = value;
            }
        }
        self.step(comm)
    }

    fn step(&mut self, _: &Comm) -> Result<()> {
        self.halo.run(&mut self.cells)
    }

    fn check(&mut self) -> Result<(), String> {
        verdict(self.cells.iter().enumerate().all(|(at, &cell)| cell == self.value(at)), Case::Halo)
    }
}

struct Stream {
    rank: usize,
    /// For each rank.
    records: usize,
    send: Vec<u8>,
    recv: Vec<u8>,
    /// The bytes from each rank in the latest repetition.
    received: Vec<usize>,
}

impl Timed for Stream {
    fn repeat(&mut self, comm: &Comm) -> Result<()> {
        // As often as the records go round it.
        for _ in 0..self.records.div_ceil(RECORDS_HELD) {
            let next = self.send[0].wrapping_add(1);
            std::hint::black_box(&mut self.send).fill(next);
        }
        self.step(comm)
    }

    fn step(&mut self, comm: &Comm) -> Result<()> {
        const HELD: usize = RECORDS_HELD * RECORD_BYTES;
        self.received.fill(0);
        let mut on_batch = |source: usize, mut batch: &[u8]| {
            while let Some(part) =
                batch.split_off(..batch.len().min(HELD - self.received[source] % HELD)).filter(|part| !part.is_empty())
            {
                self.recv[source * HELD + self.received[source] % HELD..][..part.len()].copy_from_slice(part);
                self.received[source] += part.len();
            }
        };
        let mut shuffle = comm.shuffler(BUDGET_BYTES)?;
        for row in self.send.chunks_exact(comm.size() * RECORD_BYTES).cycle().take(self.records) {
            for (to, record) in row.chunks_exact(RECORD_BYTES).enumerate() {
                shuffle.push(to, record, &mut on_batch)?;
            }
        }
        shuffle.finish(&mut on_batch)
    }

    fn check(&mut self) -> Result<(), String> {
        let (ranks, total) = (self.received.len(), self.records * RECORD_BYTES);
        let is_right = |(source, part): (usize, &[u8])| {
            let sent =
                |at: usize| byte_at(source, (at / RECORD_BYTES * ranks + self.rank) * RECORD_BYTES + at % RECORD_BYTES);
            self.received[source] == total && part.iter().take(total).enumerate().all(|(at, &byte)| byte == sent(at))
        };
        verdict(self.recv.chunks(RECORDS_HELD * RECORD_BYTES).enumerate().all(is_right), Case::ShuffleStream)
    }
}

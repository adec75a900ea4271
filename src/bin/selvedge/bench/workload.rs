//! One case at one size: its buffers, one repetition of it, and the check of what that delivered.

use std::error::Error;
use std::ops::Range;

use clap::ValueEnum;
use selvedge::bytemuck::{cast_slice, cast_slice_mut};
use selvedge::{Blocks, Buf, Comm, Plan, Result, Sum, scope};

use super::case::{Case, WINDOW};
use super::conditions::Conditions;
use super::measure::Timed;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Buffers {
    /// Ordinary memory from the allocator
    Private,
    /// `Buf::shared`, which the node's other ranks can reach
    Shared,
}

/// Page-aligned bytes.
enum Memory {
    Private(Vec<u8>, Range<usize>),
    Shared(Buf<u8>),
}

impl Memory {
    fn new(comm: &Comm, len: usize, kind: Buffers) -> Result<Self, Box<dyn Error>> {
        const PAGE: usize = 4096;
        if kind == Buffers::Shared {
            return Ok(Self::Shared(Buf::shared(comm, len)?));
        }
        let mut bytes = Vec::<u8>::new();
        bytes.try_reserve_exact(len + PAGE).map_err(|_| format!("no memory for a buffer of {len} bytes"))?;
        bytes.resize(len + PAGE, 0);
        let start = bytes.as_ptr().addr().wrapping_neg() % PAGE;
        Ok(Self::Private(bytes, start..start + len))
    }

    #[inline]
    fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Private(bytes, range) => &mut bytes[range.clone()],
            Self::Shared(buf) => buf,
        }
    }
}

pub fn byte_at(rank: usize, at: usize) -> u8 {
    ((at.wrapping_mul(2_654_435_761) >> 13) + at + 37 * rank + 1) as u8
}

/// Whole numbers, small enough that their sum over `ranks` is exact in any order.
fn float_at(rank: usize, ranks: usize, at: usize) -> f32 {
    let period = ((1 << f32::MANTISSA_DIGITS) / (2 * ranks)).clamp(1, 1021);
    (at % period + rank % period + 1) as f32
}

/// The bytes of a rank's first `count` blocks. Their lengths repeat with every 3 ranks, and their variation with 64.
fn bytes_before(count: usize, block: impl Fn(usize) -> usize) -> usize {
    const PERIOD: usize = 3 * 64;
    let sum = |count| (0..count).map(&block).sum::<usize>();
    count / PERIOD * sum(PERIOD) + sum(count % PERIOD)
}

pub struct Workload {
    rank: usize,
    ranks: usize,
    case: Case,
    size: usize,
    /// In place, this is the only buffer.
    send: Memory,
    recv: Memory,
    /// In bytes, but for a reduction's.
    send_counts: Vec<usize>,
    recv_counts: Vec<usize>,
    plan: Option<Plan<u8>>,
    /// The tags of `reqs`, in the order that they are sent.
    order: Vec<u32>,
    rewrites: u8,
    conditions: Conditions,
    /// Decides by how much each block is shortened, if they vary.
    variation: Option<usize>,
}

impl Workload {
    pub fn new(comm: &Comm, case: Case, size: usize, kind: Buffers) -> Result<Self, Box<dyn Error>> {
        let (rank, ranks) = (comm.rank(), comm.size());
        let send_counts: Vec<usize> = (0..ranks).map(|peer| case.block(size, rank, peer)).collect();
        let mut recv_counts: Vec<usize> = (0..ranks).map(|peer| case.block(size, peer, rank)).collect();
        let (send_len, recv_len) = match case {
            Case::Barrier | Case::Startup => (0, 0),
            Case::Pingpong | Case::Allreduce | Case::Scan | Case::Reqs | Case::ReqsSendsFirst => (size, size),
            Case::Reduce => (size, if rank == 0 { size } else { 0 }),
            _ if case.repeats_its_block() => (send_counts[0], recv_counts.iter().sum()),
            Case::Stream => (size * WINDOW, size * WINDOW),
            Case::ReduceScatter => (size * ranks, size),
            Case::AlltoallvInplace => (send_counts.iter().sum(), 0),
            _ => (send_counts.iter().sum(), recv_counts.iter().sum()),
        };
        if case.is_reduction() {
            recv_counts.fill(size / 4);
        }
        let mut order: Vec<u32> = (0..if case.counts_requests() { size as u32 } else { 0 }).collect();
        fastrand::Rng::with_seed(rank as u64).shuffle(&mut order);
        let plan = (case == Case::AlltoallPersistent).then(|| comm.alltoall_plan(size)).transpose()?;
        let (send, recv) = (Memory::new(comm, send_len, kind)?, Memory::new(comm, recv_len, kind)?);
        let mut workload = Self {
            rank,
            ranks,
            case,
            size,
            send,
            recv,
            send_counts,
            recv_counts,
            plan,
            order,
            rewrites: 0,
            conditions: Conditions::default(),
            variation: None,
        };
        workload.reset();
        Ok(workload)
    }

    pub fn under(mut self, conditions: Conditions) -> Self {
        self.variation =
            (conditions.vary && matches!(self.case, Case::Alltoallv | Case::AlltoallvInplace)).then_some(0);
        self.conditions = conditions;
        self.vary();
        self
    }

    /// The bytes that rank `from` sends to rank `to` in the next repetition.
    #[inline]
    fn block(&self, from: usize, to: usize) -> usize {
        let whole = self.case.block(self.size, from, to);
        whole - self.variation.map_or(0, |calls| (((calls * 2_654_435_761) >> 8) + 7 * (from + to)) % 64 % (whole + 1))
    }

    #[inline]
    fn vary(&mut self) {
        let Some(calls) = self.variation else { return };
        self.variation = Some((calls + 1) % (1 << 30));
        for peer in 0..self.ranks {
            (self.send_counts[peer], self.recv_counts[peer]) =
                (self.block(self.rank, peer), self.block(peer, self.rank));
        }
    }

    fn result(&mut self) -> &[u8] {
        let in_place = self.case == Case::AlltoallvInplace || self.case == Case::Broadcast && self.rank == 0;
        if in_place { self.send.bytes() } else { self.recv.bytes() }
    }

    /// One timed repetition, with what a program would do before and after it.
    #[inline]
    pub fn repeat(&mut self, comm: &Comm) -> Result<()> {
        self.rewrite();
        self.vary();
        self.step(comm)?;
        if self.conditions.read {
            std::hint::black_box(self.result().iter().fold(0, |all, byte| all | byte));
        }
        Ok(())
    }

    /// Fills the buffers so that the next repetition can be checked.
    pub fn reset(&mut self) {
        let (rank, ranks, send) = (self.rank, self.ranks, self.send.bytes());
        if self.case.is_reduction() {
            cast_slice_mut(send).iter_mut().enumerate().for_each(|(at, value)| *value = float_at(rank, ranks, at));
        } else {
            send.iter_mut().enumerate().for_each(|(at, byte)| *byte = byte_at(rank, at));
        }
        self.recv.bytes().fill(0);
    }

    /// Rewrites all that will be sent, as a real program would have: unchanged data flatters copy-free paths.
    #[inline]
    pub fn rewrite(&mut self) {
        if self.case != Case::Stream || self.rank.is_multiple_of(2) {
            self.rewrites = self.rewrites.wrapping_add(1);
            // These bytes repeat into ordinary, finite floats.
            self.send.bytes().fill(0x30 + self.rewrites % 16);
        }
    }

    /// One repetition, on the communicator that this was made for or a duplicate.
    #[inline]
    pub fn step(&mut self, comm: &Comm) -> Result<()> {
        let (send, recv) = (self.send.bytes(), self.recv.bytes());
        let mate = comm.rank() ^ 1;
        match self.case {
            Case::Pingpong if comm.rank() < mate => {
                comm.send(send, mate, 0).and_then(|()| comm.recv(recv, mate, 0).map(drop))
            }
            Case::Pingpong => comm.recv(recv, mate, 0).and_then(|_| comm.send(send, mate, 0)),
            Case::Stream => stream(comm, send, recv),
            Case::Alltoall | Case::AlltoallPersistent | Case::Overlap => match &mut self.plan {
                Some(plan) => {
                    scope(|scope| Ok(plan.start(scope.lend(send), scope.lend_mut(recv))?.wait().map(drop)?))
                }
                None => comm.alltoall(send, recv),
            },
            Case::Alltoallv => comm.alltoallv(send, &self.send_counts, recv, &self.recv_counts),
            Case::AlltoallvBounded => {
                comm.alltoallv(send, Blocks::new(&self.send_counts).at_most(self.size), recv, &self.recv_counts)
            }
            Case::AlltoallvInplace => comm.alltoallv_in_place(send, &self.send_counts),
            Case::ReduceScatter => {
                comm.reduce_scatter::<f32>(cast_slice(send), cast_slice_mut(recv), &self.recv_counts, Sum)
            }
            Case::Allreduce => comm.allreduce::<f32>(cast_slice(send), cast_slice_mut(recv), Sum),
            Case::Reduce => comm.reduce::<f32>(cast_slice(send), cast_slice_mut(recv), Sum, 0),
            Case::Scan => comm.scan::<f32>(cast_slice(send), cast_slice_mut(recv), Sum),
            Case::Broadcast => comm.broadcast(if self.rank == 0 { send } else { recv }, 0),
            Case::Gather => comm.gather(send, recv, 0),
            Case::Scatter => comm.scatter(send, recv, 0),
            Case::Allgather => comm.allgather(send, recv),
            Case::Allgatherv => comm.allgatherv(send, recv, &self.recv_counts),
            Case::Barrier | Case::Startup => comm.barrier(),
            Case::Sparse | Case::Halo | Case::ShuffleStream => unreachable!("these have workloads of their own"),
            Case::Reqs | Case::ReqsSendsFirst => {
                requests(comm, send, recv, &self.order, self.case == Case::ReqsSendsFirst)
            }
        }
    }

    /// Starts an alltoall, calls `compute`, and waits.
    pub fn alltoall_during(&mut self, comm: &Comm, compute: impl FnOnce()) -> Result<()> {
        let (send, recv) = (&*self.send.bytes(), self.recv.bytes());
        scope(|scope| {
            let request = comm.ialltoall(scope.lend(send), scope.lend_mut(recv))?;
            compute();
            Ok(request.wait().map(drop)?)
        })
    }

    /// Fails unless the first repetition since the last reset delivered what the case's definition says.
    pub fn check(&mut self) -> Result<(), String> {
        let (case, size, rank, ranks) = (self.case, self.size, self.rank, self.ranks);
        let earlier = if case.repeats_its_block() { 0 } else { rank };
        let first = |peer| bytes_before(earlier, |to| self.block(peer, to));
        let blocks = Vec::from_iter((0..ranks).map(|peer| first(peer)..first(peer) + self.block(peer, rank)));
        let (varies, got) = (self.variation.is_some(), self.result());
        let right = match case {
            Case::Barrier | Case::Startup => true,
            Case::Stream if rank.is_multiple_of(2) => true,
            Case::Reduce if rank > 0 => true,
            _ if case.is_paired() => got.iter().copied().eq((0..got.len()).map(|at| byte_at(rank ^ 1, at))),
            _ if case.is_reduction() => {
                let first = if case == Case::ReduceScatter { rank * size / 4 } else { 0 };
                let peers = if case == Case::Scan { rank + 1 } else { ranks };
                let sum = |at| (0..peers).map(|peer| float_at(peer, ranks, at)).sum::<f32>();
                cast_slice::<u8, f32>(got).iter().copied().eq((first..first + size / 4).map(sum))
            }
            _ => {
                let filled = if varies { blocks.iter().map(Range::len).sum() } else { got.len() };
                let expected = (0..).zip(blocks).flat_map(|(peer, block)| block.map(move |at| byte_at(peer, at)));
                got[..filled].iter().copied().eq(expected)
            }
        };
        right.then_some(()).ok_or_else(|| format!("rank {rank} received wrong data in {} at size {size}", case.name()))
    }
}

impl Timed for Workload {
    #[inline]
    fn repeat(&mut self, comm: &Comm) -> Result<()> {
        self.repeat(comm)
    }

    #[inline]
    fn step(&mut self, comm: &Comm) -> Result<()> {
        self.step(comm)
    }

    fn check(&mut self) -> Result<(), String> {
        self.check()
    }
}

fn stream(comm: &Comm, send: &[u8], mut recv: &mut [u8]) -> Result<()> {
    let (mate, size) = (comm.rank() ^ 1, send.len() / WINDOW);
    if comm.rank() < mate {
        scope(|scope| {
            let mut window = Vec::with_capacity(WINDOW);
            for at in 0..WINDOW {
                window.push(comm.isend(scope.lend(&send[at * size..][..size]), mate, 0)?);
            }
            window.into_iter().try_for_each(|request| Ok::<_, selvedge::Error>(request.wait().map(drop)?))
        })?;
        comm.recv::<u8>(&mut [], mate, 1).map(drop)
    } else {
        scope(|scope| {
            let mut window = Vec::with_capacity(WINDOW);
            while let Some(room) = recv.split_off_mut(..size).filter(|_| window.len() < WINDOW) {
                window.push(comm.irecv(scope.lend_mut(room), mate, 0)?);
            }
            window.into_iter().try_for_each(|request| Ok::<_, selvedge::Error>(request.wait().map(drop)?))
        })?;
        comm.send::<u8>(&[], mate, 1)
    }
}

fn requests(comm: &Comm, send: &[u8], recv: &mut [u8], order: &[u32], sends_first: bool) -> Result<()> {
    let mate = comm.rank() ^ 1;
    scope(|scope| {
        let (mut receives, mut sends) = (Vec::with_capacity(order.len()), Vec::with_capacity(order.len()));
        let mut start_sends = || {
            order.iter().try_for_each(|&tag| {
                sends.push(Some(comm.isend(scope.lend(&send[tag as usize..][..1]), mate, tag)?));
                Ok::<_, selvedge::Error>(())
            })
        };
        if sends_first {
            start_sends()?;
        }
        for (room, tag) in recv.chunks_mut(1).zip(0..) {
            receives.push(Some(comm.irecv(scope.lend_mut(room), mate, tag)?));
        }
        if !sends_first {
            start_sends()?;
        }
        let mut left = 2 * order.len();
        while left > 0 {
            for receive in receives.iter_mut().filter_map(|slot| slot.take_if(|receive| receive.test())) {
                left -= receive.wait().map(|_| 1)?;
            }
            for send in sends.iter_mut().filter_map(|slot| slot.take_if(|send| send.test())) {
                left -= send.wait().map(|_| 1)?;
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_exact_in_a_job_of_any_size() {
        for (ranks, at) in
            [2, 8_216, 11_000, 200_000].into_iter().flat_map(|ranks| [40, 761, 1020].map(|at| (ranks, at)))
        {
            let terms = || (0..ranks).map(|rank| float_at(rank, ranks, at));
            assert_eq!(f64::from(terms().sum::<f32>()), terms().map(f64::from).sum::<f64>(), "{ranks} ranks");
        }
    }

    #[test]
    fn a_block_starts_where_the_earlier_ones_end() {
        // Only a gather's first block is ever checked.
        for &case in Case::value_variants().iter().filter(|&&case| case != Case::Gather) {
            let block = |to| case.block(12, 5, to);
            assert!(
                (0..600).all(|count| bytes_before(count, block) == (0..count).map(block).sum::<usize>()),
                "{}",
                case.name()
            );
        }
    }
}

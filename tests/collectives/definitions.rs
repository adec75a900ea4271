//! What each collective must leave, apart and in place, written from its definition.

use std::ops::Range;

use selvedge::{Blocks, Sum};
use selvedge_coll::select::Collective;

use crate::case::{BLANK, Case, Style, apart, block, each, element, in_place};

/// Counts of 0 to twice `len` that differ from pair to pair, and by direction.
pub fn uneven(len: usize, from: usize, to: usize) -> usize {
    (len * ((from * 3 + to * 7 + 2) % 5)).div_ceil(2)
}

/// `blocks` in reverse order with a blank after each, and where each starts.
fn scattered(blocks: &[Vec<u32>]) -> (Vec<u32>, Vec<usize>) {
    let (mut all, mut starts) = (Vec::new(), vec![0; blocks.len()]);
    for (rank, block) in blocks.iter().enumerate().rev() {
        starts[rank] = all.len();
        all.extend(block.iter().chain(&[BLANK]));
    }
    (all, starts)
}

/// `blocks` with all but one blanked out.
fn only(rank: usize, blocks: &[Vec<u32>]) -> Vec<Vec<u32>> {
    let keep = |(at, block): (usize, &Vec<u32>)| if at == rank { block.clone() } else { vec![BLANK; block.len()] };
    blocks.iter().enumerate().map(keep).collect()
}

fn lens(blocks: &[Vec<u32>]) -> Vec<usize> {
    blocks.iter().map(Vec::len).collect()
}

/// The sums of these `ranks`' vectors, at these positions.
fn sums(ranks: Range<usize>, positions: Range<usize>) -> Vec<u32> {
    positions.map(|at| ranks.clone().fold(0, |sum: u32, rank| sum.wrapping_add(element(rank, 0, at)))).collect()
}

/// A case whose calls are a neighbourhood's.
struct OnGraph<'a> {
    comm: &'a selvedge::Neighborhood,
    case: &'a Case<'a>,
}

impl<'a> std::ops::Deref for OnGraph<'a> {
    type Target = Case<'a>;

    fn deref(&self) -> &Case<'a> {
        self.case
    }
}

impl Case<'_> {
    fn place(&self) -> (usize, usize, usize) {
        (self.comm.rank(), self.comm.size(), self.len)
    }

    fn root(&self) -> usize {
        (self.len + 2) % self.comm.size()
    }

    /// What the root has, or else what another rank has.
    fn on_root(&self, roots: &[u32], others: &[u32]) -> Vec<u32> {
        if self.comm.rank() == self.root() { roots } else { others }.to_vec()
    }

    pub fn all(&self) {
        Collective::ALL.into_iter().for_each(|(collective, _)| self.one(collective));
    }

    /// Every form of a collective that its algorithm of this name can run.
    pub fn algorithm(&self, collective: Collective, name: &str) {
        match collective {
            Collective::Alltoall => self.alltoall(name != "linear"),
            Collective::Alltoallv => self.alltoallv(Some(2 * self.len)),
            _ => self.one(collective),
        }
    }

    pub fn one(&self, collective: Collective) {
        match collective {
            Collective::Barrier => self.barrier(),
            Collective::Alltoall => self.alltoall(true),
            Collective::Alltoallv => self.alltoallv(None),
            Collective::AlltoallvInPlace => self.alltoallv_in_place(),
            Collective::ReduceScatter => self.reduce_scatter(),
            Collective::Allreduce => self.allreduce(),
            Collective::Reduce => self.reduce(),
            Collective::Scan => self.scans(),
            Collective::Broadcast => self.broadcast(),
            Collective::Gather => self.gather(),
            Collective::Gatherv => self.gatherv(),
            Collective::Scatter => self.scatter(),
            Collective::Scatterv => self.scatterv(),
            Collective::Allgather => self.allgather(),
            Collective::Allgatherv => self.allgatherv(),
            Collective::NeighborAlltoallv => self.neighbors(),
        }
    }

    /// The last rank enters only once all others have started theirs and found that it has not ended.
    fn barrier(&self) {
        let (comm, last) = (self.comm, self.comm.size() - 1);
        self.check("barrier", [&[]; 3], |style, _, _| {
            let mut plan = comm.barrier_plan()?;
            let mut start = || if matches!(style, Style::Persistent) { plan.start() } else { comm.ibarrier() };
            if comm.rank() == last {
                (0..last).try_for_each(|rank| comm.recv(&mut [0u8; 0], rank, 0).map(drop))?;
                return if matches!(style, Style::Blocking) { comm.barrier() } else { Ok(start()?.wait()?) };
            }
            let barrier = start()?;
            assert!((0..8).all(|_| !barrier.test()), "a barrier ended before all had entered");
            comm.send(&[0u8; 0], last, 0)?;
            Ok(barrier.wait()?)
        });
    }

    /// Each rank has an edge to itself, and two to the next.
    fn neighbors(&self) {
        let (me, size, len) = self.place();
        let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
        let sources = [previous, me, previous];
        let graph = self.comm.neighborhood(&sources, &[next, me, next]).unwrap();
        let (case, lengths) =
            (OnGraph { comm: &graph, case: self }, |from| [0, 1, 2].map(|edge| uneven(len, from, edge)));
        let send = [0, 1, 2].map(|edge| block(me, edge, len)).concat();
        let expected = [0, 1, 2].map(|edge| block(sources[edge], edge, len)).concat();
        apart!(case, [alltoall, ialltoall, alltoall_plan], send => expected, (), (len));
        let expected = sources.map(|from| block(from, 0, len)).concat();
        apart!(case, [allgather, iallgather, allgather_plan], block(me, 0, len) => expected, (), (len));
        let (own, all) = (block(me, 0, lengths(me)[0]), sources.map(|from| block(from, 0, lengths(from)[0])));
        let (expected, starts) = scattered(&all);
        apart!(case, [allgatherv, iallgatherv, allgatherv_plan], own => expected, (Blocks::new(&lens(&all)).at(&starts)), (own.len()));

        let sent = [0, 1, 2].map(|edge| block(me, edge, lengths(me)[edge]));
        let received = [0, 1, 2].map(|edge| block(sources[edge], edge, lengths(sources[edge])[edge]));
        let (after, starts) = scattered(&[&sent[..], &received].concat());
        let (before, _) = scattered(&[sent.clone(), received.clone().map(|block| vec![BLANK; block.len()])].concat());
        let (sent_lens, received_lens) = (lens(&sent), lens(&received));
        let (from, into) = (Blocks::new(&sent_lens).at(&starts[..3]), Blocks::new(&received_lens).at(&starts[3..]));
        in_place!(case, [alltoallv_in_place, ialltoallv_in_place, alltoallv_in_place_plan], before => after, (from, into), ());
        let expected = received.concat();
        self.check("neighbors", [&sent.concat(), &vec![BLANK; expected.len()], &expected], |style, send, recv| {
            match style {
                Style::Blocking => graph.alltoallv(send, &sent_lens, recv, &received_lens),
                Style::Nonblocking => selvedge::scope(|scope| {
                    Ok(graph
                        .ialltoallv(scope.lend(send), &sent_lens, scope.lend_mut(recv), &received_lens)?
                        .wait()
                        .map(drop)?)
                }),
                Style::Persistent => graph.alltoallv_plan(&sent_lens, &received_lens)?.run(send, recv),
            }
        });
    }

    pub fn alltoall(&self, also_in_place: bool) {
        let (me, _, len) = self.place();
        let send = each(self.comm, |to| block(me, to, len)).concat();
        let expected = each(self.comm, |from| block(from, me, len)).concat();
        apart!(self, [alltoall, ialltoall, alltoall_plan], send => expected, (), (len));
        if also_in_place {
            in_place!(self, [alltoall_in_place, ialltoall_in_place, alltoall_in_place_plan], send => expected, (), (len));
        }
    }

    pub fn alltoallv(&self, bound: Option<usize>) {
        let (comm, (me, _, len)) = (self.comm, self.place());
        let sent = each(comm, |to| block(me, to, uneven(len, me, to)));
        let received = each(comm, |from| block(from, me, uneven(len, from, me)));
        let (send_counts, recv_counts, (expected, starts)) = (lens(&sent), lens(&received), scattered(&received));
        let (from, into) = (Blocks::new(&send_counts), Blocks::new(&recv_counts).at(&starts));
        let from = bound.map_or(from, |bound| from.at_most(bound));
        let buffers = [&sent.concat()[..], &vec![BLANK; expected.len()], &expected];
        self.check("alltoallv", buffers, |style, send, recv| match style {
            Style::Blocking => comm.alltoallv(send, from, recv, into),
            Style::Nonblocking => selvedge::scope(|scope| {
                Ok(comm.ialltoallv(scope.lend(send), from, scope.lend_mut(recv), into)?.wait().map(drop)?)
            }),
            Style::Persistent => comm.alltoallv_plan(from, into)?.run(send, recv),
        });
    }

    fn alltoallv_in_place(&self) {
        let (me, _, len) = self.place();
        let counts = each(self.comm, |peer| uneven(len, me.min(peer), me.max(peer)));
        let (before, starts) = scattered(&each(self.comm, |to| block(me, to, counts[to])));
        let (after, _) = scattered(&each(self.comm, |from| block(from, me, counts[from])));
        let blocks = Blocks::new(&counts).at(&starts);
        in_place!(self, [alltoallv_in_place, ialltoallv_in_place, alltoallv_in_place_plan], before => after, (blocks), ());
    }

    pub fn reduce_scatter_with(&self, counts: &[usize]) {
        let (me, size, _) = self.place();
        let (vector, start) = (block(me, 0, counts.iter().sum()), counts[..me].iter().sum());
        let share = sums(0..size, start..start + counts[me]);
        apart!(self, [reduce_scatter, ireduce_scatter, reduce_scatter_plan], vector => share, (counts, Sum), ());
        in_place!(self, [reduce_scatter_in_place, ireduce_scatter_in_place, reduce_scatter_in_place_plan],
            vector => share, (counts, Sum), ());
    }

    fn reduce_scatter(&self) {
        let (me, size, len) = self.place();
        self.reduce_scatter_with(&each(self.comm, |rank| uneven(len, 0, rank)));
        let (vector, share) = (block(me, 0, size * len), sums(0..size, me * len..(me + 1) * len));
        apart!(self, [reduce_scatter_block, ireduce_scatter_block, reduce_scatter_block_plan], vector => share, (Sum), (len));
        in_place!(self, [reduce_scatter_block_in_place, ireduce_scatter_block_in_place, reduce_scatter_block_in_place_plan],
            vector => share, (Sum), (len));
    }

    /// This rank's vector and its length, which gives each rank a share of about `len` but does not divide evenly.
    fn vector(&self) -> (Vec<u32>, usize) {
        let (me, size, len) = self.place();
        let len = len.saturating_sub(1) * size + len.min(1);
        (block(me, 0, len), len)
    }

    fn allreduce(&self) {
        let (vector, len) = self.vector();
        let total = sums(0..self.comm.size(), 0..len);
        apart!(self, [allreduce, iallreduce, allreduce_plan], vector => total, (Sum), (len));
        in_place!(self, [allreduce_in_place, iallreduce_in_place, allreduce_in_place_plan], vector => total, (Sum), (len));
    }

    fn reduce(&self) {
        let ((vector, len), root) = (self.vector(), self.root());
        let total = sums(0..self.comm.size(), 0..len);
        apart!(self, [reduce, ireduce, reduce_plan], vector => self.on_root(&total, &[]), (Sum, root), (len));
        in_place!(self, [reduce_in_place, ireduce_in_place, reduce_in_place_plan],
            vector => self.on_root(&total, &vector), (Sum, root), (len));
    }

    fn scans(&self) {
        let ((vector, len), me) = (self.vector(), self.comm.rank());
        let through = sums(0..me + 1, 0..len);
        apart!(self, [scan, iscan, scan_plan], vector => through, (Sum), (len));
        in_place!(self, [scan_in_place, iscan_in_place, scan_in_place_plan], vector => through, (Sum), (len));
        let below = |untouched: Vec<u32>| if me == 0 { untouched } else { sums(0..me, 0..len) };
        apart!(self, [exclusive_scan, iexclusive_scan, exclusive_scan_plan], vector => below(vec![BLANK; len]), (Sum), (len));
        in_place!(self, [exclusive_scan_in_place, iexclusive_scan_in_place, exclusive_scan_in_place_plan],
            vector => below(vector.clone()), (Sum), (len));
    }

    fn broadcast(&self) {
        let ((vector, len), root) = (self.vector(), self.root());
        in_place!(self, [broadcast, ibroadcast, broadcast_plan], vector => block(root, 0, len), (root), (len));
    }

    /// Every rank's block, and this rank's.
    fn shares(&self, len: impl Fn(usize) -> usize) -> (Vec<Vec<u32>>, Vec<u32>) {
        let all = each(self.comm, |rank| block(rank, 1, len(rank)));
        let own = all[self.comm.rank()].clone();
        (all, own)
    }

    fn uneven_shares(&self) -> (Vec<Vec<u32>>, Vec<u32>) {
        self.shares(|rank| uneven(self.len, rank, 0))
    }

    fn gather(&self) {
        let ((all, own), root, len) = (self.shares(|_| self.len), self.root(), self.len);
        apart!(self, [gather, igather, gather_plan], own => self.on_root(&all.concat(), &[]), (root), (len));
        in_place!(self, [gather_in_place, igather_in_place, gather_in_place_plan],
            self.on_root(&only(root, &all).concat(), &own) => self.on_root(&all.concat(), &own), (root), (len));
    }

    fn scatter(&self) {
        let ((all, own), root, len) = (self.shares(|_| self.len), self.root(), self.len);
        apart!(self, [scatter, iscatter, scatter_plan], self.on_root(&all.concat(), &[]) => own, (root), (len));
        in_place!(self, [scatter_in_place, iscatter_in_place, scatter_in_place_plan],
            self.on_root(&all.concat(), &vec![BLANK; len]) => self.on_root(&all.concat(), &own), (root), (len));
    }

    fn gatherv(&self) {
        let ((all, own), root) = (self.uneven_shares(), self.root());
        let (counts, (whole, starts)) = (lens(&all), scattered(&all));
        let blocks = if self.comm.rank() == root { Blocks::new(&counts).at(&starts) } else { Blocks::new(&[]) };
        apart!(self, [gatherv, igatherv, gatherv_plan], own => self.on_root(&whole, &[]), (blocks, root), (own.len()));
        in_place!(self, [gatherv_in_place, igatherv_in_place, gatherv_in_place_plan],
            self.on_root(&scattered(&only(root, &all)).0, &own) => self.on_root(&whole, &own), (blocks, root), (own.len()));
    }

    fn scatterv(&self) {
        let ((all, own), root) = (self.uneven_shares(), self.root());
        let (counts, (whole, starts)) = (lens(&all), scattered(&all));
        let blocks = if self.comm.rank() == root { Blocks::new(&counts).at(&starts) } else { Blocks::new(&[]) };
        apart!(self, [scatterv, iscatterv, scatterv_plan], self.on_root(&whole, &[]) => own, (blocks, root), (own.len()));
        in_place!(self, [scatterv_in_place, iscatterv_in_place, scatterv_in_place_plan],
            self.on_root(&whole, &vec![BLANK; own.len()]) => self.on_root(&whole, &own), (blocks, root), (own.len()));
    }

    fn allgather(&self) {
        let (all, own) = self.shares(|_| self.len);
        apart!(self, [allgather, iallgather, allgather_plan], own => all.concat(), (), (self.len));
        in_place!(self, [allgather_in_place, iallgather_in_place, allgather_in_place_plan],
            only(self.comm.rank(), &all).concat() => all.concat(), (), (self.len));
    }

    fn allgatherv(&self) {
        let (all, own) = self.uneven_shares();
        let (counts, (whole, starts)) = (lens(&all), scattered(&all));
        apart!(self, [allgatherv, iallgatherv, allgatherv_plan], own => all.concat(), (&counts), ());
        in_place!(self, [allgatherv_in_place, iallgatherv_in_place, allgatherv_in_place_plan],
            scattered(&only(self.comm.rank(), &all)).0 => whole, (Blocks::new(&counts).at(&starts)), ());
    }

    pub fn shuffles(&self) {
        let (comm, (me, _, len)) = (self.comm, self.place());
        let sent = each(comm, |to| block(me, to, uneven(len, me, to)));
        let received = each(comm, |from| block(from, me, uneven(len, from, me)));
        let (counts, mut data, expected) = (lens(&sent), sent.concat(), received.concat());
        self.check("shuffle", [&data, &vec![BLANK; expected.len()], &expected], |style, send, recv| {
            let routes = match style {
                Style::Blocking => comm.shuffle_into(send, &counts, 1, recv)?,
                Style::Nonblocking => selvedge::scope(|scope| -> selvedge::Result<_> {
                    Ok(comm.ishuffle_into(scope.lend(send), &counts, 1, scope.lend_mut(recv))?.wait()?.1)
                })?,
                // There is no plan, so this turn goes to the form that allocates.
                Style::Persistent => {
                    let (new, routes) = comm.shuffle(send, &counts, 1)?;
                    recv.copy_from_slice(&new);
                    routes
                }
            };
            assert_eq!((routes.received_counts(), routes.received_len()), (&lens(&received)[..], expected.len()));
            Ok(())
        });
        data.resize(data.len().max(expected.len()), BLANK);
        let budget_bytes = (80 << 10) + len;
        self.check("shuffle_in_place", [&[], &data, &expected], |style, _, data| {
            let routes = match style {
                Style::Blocking => comm.shuffle_in_place(data, &counts, 1, budget_bytes)?,
                Style::Nonblocking => selvedge::scope(|scope| -> selvedge::Result<_> {
                    Ok(comm.ishuffle_in_place(scope.lend_mut(data), &counts, 1, budget_bytes)?.wait()?.1)
                })?,
                Style::Persistent => comm.shuffle_in_place_plan(data.len(), budget_bytes)?.run(data, &counts, 1)?,
            };
            assert_eq!(routes.received_counts(), lens(&received));
            Ok(())
        });
    }
}

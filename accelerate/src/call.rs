//! One intercepted call: what its words mean, and running it on either library.

use std::cell::Cell;

use selvedge::raw::{self, ElementType, Reduction, Shares};

use crate::communicator::Core;
use crate::constants::ERR_OTHER;
use crate::datatype::{self, Buffer, Memory};
use crate::error::{Result, ensure, error};
use crate::ffi::{Address, Numbers, Ptr, natural};
use crate::host::{Family, Function, Handle, Host, MOST_ARGUMENTS, out};
use crate::shared::lists::{Peers, Spread};
use crate::shared::transfer::Transfer;
use crate::summary::Verdict;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Alltoall,
    Alltoallv,
    Alltoallw,
    ReduceScatter,
    ReduceScatterBlock,
    Allreduce,
}

impl Kind {
    pub const COUNT: usize = 6;

    pub fn name(self) -> &'static str {
        [
            "MPI_Alltoall",
            "MPI_Alltoallv",
            "MPI_Alltoallw",
            "MPI_Reduce_scatter",
            "MPI_Reduce_scatter_block",
            "MPI_Allreduce",
        ][self as usize]
    }

    /// A letter for each parameter: a count (`c`), a list of numbers (`l`), the communicator (`C`), or anything else.
    #[inline(always)]
    fn parameters(self) -> &'static [u8] {
        match self {
            Self::Alltoall => b".c..c.C",
            Self::Alltoallv | Self::Alltoallw => b".ll..ll.C",
            Self::ReduceScatter => b"..l..C",
            Self::ReduceScatterBlock | Self::Allreduce => b"..c..C",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Call {
    pub kind: Kind,
    /// It is the form that ends in `_c`.
    pub large: bool,
    pub words: [usize; MOST_ARGUMENTS],
}

/// What every rank knows of a call.
pub struct Shape {
    /// Its size, unless that is an alltoallv's.
    pub bytes: usize,
    /// An exchange in place is a different algorithm in both libraries.
    pub swaps: bool,
    /// Its bits may depend on the library.
    pub floating: bool,
}

impl Call {
    #[inline(always)]
    pub fn comm(&self, host: &Host) -> Handle {
        host.handle(self.words[self.kind.parameters().len() - 1])
    }

    #[inline(always)]
    fn count(&self, at: usize) -> i64 {
        if self.large { self.words[at] as i64 } else { (self.words[at] as i32).into() }
    }

    #[inline(always)]
    fn numbers(&self, at: usize) -> Numbers {
        let list = Address(self.words[at]);
        if self.large { Numbers::Large(list.cast()) } else { Numbers::Int(list.cast()) }
    }

    #[inline(always)]
    fn buffer(&self, host: &Host, at: usize) -> Buffer {
        (Address(self.words[at]), self.count(at + 1), host.handle(self.words[at + 2]))
    }

    #[inline(always)]
    fn is_in_place(&self, host: &Host) -> bool {
        self.words[0] == host.either(usize::MAX, 1)
    }

    /// An alltoallw's datatypes.
    fn datatypes(&self, host: &Host, at: usize, ranks: usize) -> Result<Vec<Handle>> {
        let (list, len) = (Address(self.words[at]), ranks as i64);
        match host.family {
            Family::Mpich => Ok(list.cast::<u32>().to_vec(len)?.into_iter().map(|it| Handle(it as usize)).collect()),
            Family::OpenMpi => list.cast().to_vec(len),
        }
    }

    #[inline(always)]
    fn reduction(&self, host: &Host) -> Result<(ElementType, Reduction), Verdict> {
        let operation = host.operation(host.handle(self.words[4])).ok_or(Verdict::Operation)?;
        let element = datatype::element(host.handle(self.words[3])).ok_or(Verdict::Datatype)?;
        Ok((element, Reduction::built_in(element, operation).map_err(|_| Verdict::Datatype)?))
    }

    #[inline(always)]
    fn sum(&self, at: usize, ranks: usize) -> usize {
        (0..ranks).fold(0usize, |sum, rank| sum.wrapping_add(self.numbers(at).get(rank).unwrap_or(0) as usize))
    }

    /// Or else why all ranks decline it. MPI has them pass a reduction the same operation and datatype.
    #[inline(always)]
    pub fn shape(&self, host: &Host, ranks: usize) -> Result<Shape, Verdict> {
        use ElementType::{ComplexF32, ComplexF64, F32, F64};
        let exchange = |bytes| Ok(Shape { bytes, swaps: self.is_in_place(host), floating: false });
        let count = match self.kind {
            Kind::Alltoall => {
                return exchange((self.count(4) as usize).wrapping_mul(datatype::size(host.handle(self.words[5]))));
            }
            Kind::Alltoallv | Kind::Alltoallw => return exchange(0),
            Kind::ReduceScatter => self.sum(2, ranks),
            Kind::ReduceScatterBlock | Kind::Allreduce => self.count(2) as usize,
        };
        let (element, _) = self.reduction(host)?;
        let floating = matches!(element, F32 | F64 | ComplexF32 | ComplexF64);
        Ok(Shape { bytes: count.wrapping_mul(element.bytes()), swaps: false, floating })
    }

    /// What this rank receives in an alltoallv or an alltoallw.
    pub fn varying_bytes(&self, host: &Host, ranks: usize) -> usize {
        match self.kind {
            Kind::Alltoallv => self.sum(5, ranks).wrapping_mul(datatype::size(host.handle(self.words[7]))),
            Kind::Alltoallw => {
                let blocks = self
                    .datatypes(host, 7, ranks)
                    .into_iter()
                    .flatten()
                    .zip(self.numbers(5).to_vec(ranks as i64).into_iter().flatten());
                let filled = blocks.filter(|&(_, count)| count > 0);
                filled.fold(0, |sum: usize, (of, count)| {
                    sum.wrapping_add((count as usize).wrapping_mul(datatype::size(of)))
                })
            }
            _ => 0,
        }
    }

    /// Runs it on selvedge.
    #[inline(always)]
    pub fn run(&self, host: &Host, core: &mut Core) -> Result {
        let numbered = Cell::new(false);
        let outcome = self.decode_and_run(host, core, &numbered);
        if !numbered.get() {
            // Otherwise this rank's next call would meet the others' present one.
            core.comm.skip();
        }
        outcome
    }

    #[inline(always)]
    fn decode_and_run(&self, host: &Host, core: &mut Core, numbered: &Cell<bool>) -> Result {
        let Core { comm, lists: (sent, received), shares } = core;
        let (ranks, in_place) = (comm.members().len(), self.is_in_place(host));
        let run = |call: &raw::Call, reduction: Option<&Reduction>, mut transfer: Transfer| {
            transfer.separate()?;
            numbered.set(true);
            // SAFETY: `transfer` outlives the call, and the program vouched for the rest.
            unsafe { comm.run(call, reduction, transfer.load()) }?;
            transfer.deliver();
            Ok(())
        };
        let (send, recv) = (Address(self.words[0]), Address(self.words[1]));
        match self.kind {
            Kind::Alltoall => {
                let (into, block_bytes) = Memory::row(self.buffer(host, 3), ranks)?;
                let from = if in_place { None } else { Some(Memory::row(self.buffer(host, 0), ranks)?.0) };
                let agree = from.as_ref().is_none_or(|from| from.len == into.len);
                ensure!(agree, ERR_OTHER, "the blocks of the two sides differ in length; make counts and types agree");
                run(&raw::Call::Alltoall { block_bytes, in_place }, None, Transfer::maybe_in_place(from, into))
            }
            Kind::Alltoallv | Kind::Alltoallw => {
                let mut datatypes = [Vec::new(), Vec::new()];
                let mut spread = |at: usize| -> Result<Spread> {
                    let (start, counts, starts) = (Address(self.words[at]), self.numbers(at + 1), self.numbers(at + 2));
                    if self.kind == Kind::Alltoallv {
                        return Ok(Spread::Varying(start, counts, starts, host.handle(self.words[at + 3])));
                    }
                    datatypes[at / 4] = self.datatypes(host, at + 3, ranks)?;
                    let list: Ptr<Handle> = Address::of(datatypes[at / 4].as_ptr()).cast();
                    Ok(Spread::Mixed(start, counts, starts, list))
                };
                let (send, peers) = (
                    if in_place { None } else { Some(spread(0)?) },
                    Peers { count: ranks, first: 0, ranks, listed: &[] },
                );
                let (call, transfer) = Transfer::of_exchange(peers, (sent, send), (received, spread(4)?))?;
                run(&call, None, transfer)
            }
            kind => {
                let (_, reduction) = self.reduction(host).map_err(|_| error!(ERR_OTHER, "the reduction is unknown"))?;
                let (datatype, traits) = (host.handle(self.words[3]), reduction.traits());
                let vector = |start, count: usize| Memory::new((start, count as i64, datatype));
                if kind == Kind::Allreduce {
                    let count = natural(self.count(2))?;
                    let from = if in_place { None } else { Some(vector(send, count)?) };
                    let call = raw::Call::Allreduce { count, reduction: traits, in_place };
                    return run(&call, Some(&reduction), Transfer::maybe_in_place(from, vector(recv, count)?));
                }
                let (shares, total, kept) = if kind == Kind::ReduceScatter {
                    shares.resize(ranks, 0);
                    for (rank, share) in shares.iter_mut().enumerate() {
                        *share = natural(self.numbers(2).get(rank)?)?;
                    }
                    (Shares::Uneven(shares), self.sum(2, ranks), shares[comm.rank()])
                } else {
                    natural(self.count(2)).map(|count| (Shares::Equal(count), count.saturating_mul(ranks), count))?
                };
                // In place too, so that the rest of the vector stays as the host would leave it.
                let transfer = Transfer::new(vector(if in_place { recv } else { send }, total)?, vector(recv, kept)?);
                run(
                    &raw::Call::ReduceScatter { shares, reduction: traits, in_place: false },
                    Some(&reduction),
                    transfer,
                )
            }
        }
    }

    /// Runs the `_c` form as the host's plain one. A program that finds its MPI at run time sees this library's `_c`
    /// forms even where the host has none.
    #[cold]
    pub fn narrowed(mut self, host: &Host, plain: Function) -> Result<i32> {
        let comm = self.comm(host);
        let remote = self.kind != Kind::ReduceScatter && host.ask(host.mpi.Comm_test_inter, comm) != 0;
        let ranks = host.ask(if remote { host.mpi.Comm_remote_size } else { host.mpi.Comm_size }, comm) as i64;
        let narrow = |number: i64| {
            i32::try_from(number).map_err(|_| error!(ERR_OTHER, "this MPI has no counts as large as {number}"))
        };
        let (mut lists, ignored) =
            (Vec::new(), if self.is_in_place(host) && self.kind <= Kind::Alltoallw { 3 } else { 0 });
        for (at, letter) in self.kind.parameters().iter().enumerate().skip(ignored) {
            if *letter == b'c' {
                narrow(self.count(at))?;
            } else if *letter == b'l' {
                let mut list = self.numbers(at).to_vec(ranks)?.into_iter().map(narrow).collect::<Result<Vec<_>>>()?;
                self.words[at] = out(&mut list[..]);
                lists.push(list);
            }
        }
        Ok(plain.call(self.words))
    }
}

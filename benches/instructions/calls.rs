//! The counted calls of the Rust API. `calls.c` makes the same ones in C, and `run` starts both.

use std::ffi::{CStr, c_char, c_int};

use libloading::os::unix::Library;
use selvedge::{Comm, Result, Sum, scope};

const ROUNDS: usize = 24;
const BLOCK: usize = 128;

/// How often rank 0 yields before its peers make the call.
const ON_TIME: c_int = 0;
const LATE: c_int = 1;
const VERY_LATE: c_int = 40;

/// What `turns.c` exports.
struct Turns {
    begin: extern "C" fn(c_int, c_int),
    end: extern "C" fn(),
    count_begin: extern "C" fn(c_int),
    count_end: unsafe extern "C" fn(*const c_char),
}

impl Turns {
    fn preloaded() -> Result<Self, libloading::Error> {
        let this = Library::this();
        // SAFETY: the types are those in `turns.c`, and a preloaded library is never unloaded.
        unsafe {
            Ok(Self {
                begin: *this.get(b"turns_begin")?,
                end: *this.get(b"turns_end")?,
                count_begin: *this.get(b"count_begin")?,
                count_end: *this.get(b"count_end")?,
            })
        }
    }
}

/// One call's arguments. Both buffers start with the rank's own values.
struct Call {
    sent: Vec<usize>,
    got: Vec<usize>,
    counts: Vec<usize>,
}

/// What the start of the receive buffer must hold afterwards.
#[derive(Clone, Copy)]
enum Expect {
    /// Blocks of a length that depends on the round.
    Exchanged(fn(usize) -> usize),
    SumAt(usize),
    FirstOf(usize),
}

struct Counter<'a> {
    turns: &'a Turns,
    world: &'a Comm,
}

impl Counter<'_> {
    fn count(&self, name: &CStr, lateness: c_int, expect: Expect, mut call: impl FnMut(&mut Call) -> Result<()>) {
        let (rank, size) = (self.world.rank(), self.world.size());
        for round in 0..ROUNDS {
            let value = |from: usize, at: usize| 1 + at + 10_000 * from + 1_000_000 * round;
            let (count, expected) = match expect {
                Expect::Exchanged(count) => {
                    let count = count(round);
                    (count, (0..size * count).map(|at| value(at / count, rank * count + at % count)).collect())
                }
                Expect::SumAt(at) => (1, vec![(0..size).map(|from| value(from, at)).sum()]),
                Expect::FirstOf(from) => (1, vec![value(from, 0)]),
            };
            let sent: Vec<_> = (0..size * count).map(|at| value(rank, at)).collect();
            let mut arguments = Call { got: sent.clone(), sent, counts: vec![count; size] };
            (self.turns.count_begin)(lateness);
            let outcome = call(&mut arguments);
            // SAFETY: the name ends with a zero, and is only read.
            unsafe { (self.turns.count_end)(name.as_ptr()) };
            assert!(outcome.is_ok() && arguments.got.starts_with(&expected), "{name:?} on rank {rank}: {outcome:?}");
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let turns = Turns::preloaded().map_err(|_| "this program is for benches/instructions/run to start")?;
    let job = selvedge::init()?;
    let world = job.world();
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let mut plan = world.alltoall_plan(1)?;
    (turns.begin)(rank as c_int, size as c_int);
    let counter = Counter { turns: &turns, world };

    let exchanged = Expect::Exchanged(|_| 1);
    let alltoall = |call: &mut Call| world.alltoall(&call.sent, &mut call.got);
    let alltoallv = |call: &mut Call| world.alltoallv(&call.sent, &call.counts, &mut call.got, &call.counts);
    let ialltoall = |call: &mut Call, meanwhile: fn()| {
        let request = world.ialltoall(std::mem::take(&mut call.sent), std::mem::take(&mut call.got))?;
        meanwhile();
        (call.sent, call.got) = request.wait()?;
        Ok(())
    };
    counter.count(c"alltoall", ON_TIME, exchanged, alltoall);
    counter.count(c"alltoall_1k", ON_TIME, Expect::Exchanged(|_| BLOCK), alltoall);
    counter.count(c"alltoall_plan", ON_TIME, exchanged, |call| plan.run(&call.sent, &mut call.got));
    counter.count(c"ialltoall", ON_TIME, exchanged, |call| ialltoall(call, || ()));
    // Ranks with a core each would spin.
    if size > 2 {
        counter.count(c"alltoall_late", LATE, exchanged, alltoall);
        counter.count(c"alltoall_very_late", VERY_LATE, exchanged, alltoall);
    }
    counter.count(c"ialltoall_late", LATE, exchanged, |call| ialltoall(call, std::thread::yield_now));
    counter.count(c"alltoallv", ON_TIME, exchanged, alltoallv);
    counter.count(c"alltoallv_changing", ON_TIME, Expect::Exchanged(|round| 2 + round), alltoallv);
    counter
        .count(c"alltoallv_in_place", ON_TIME, exchanged, |call| world.alltoallv_in_place(&mut call.got, &call.counts));
    counter.count(c"reduce_scatter", ON_TIME, Expect::SumAt(rank), |call| {
        world.reduce_scatter_block(&call.sent, &mut call.got[..1], Sum)
    });
    counter.count(c"allreduce", ON_TIME, Expect::SumAt(0), |call| {
        world.allreduce(&call.sent[..1], &mut call.got[..1], Sum)
    });
    counter.count(c"broadcast", ON_TIME, Expect::FirstOf(1), |call| world.broadcast(&mut call.got[..1], 1));
    counter.count(c"barrier", ON_TIME, Expect::FirstOf(rank), |_| world.barrier());
    counter.count(c"send_recv", ON_TIME, Expect::FirstOf(previous), |call| {
        world.send(&call.sent[..1], next, 0)?;
        world.recv(&mut call.got[..1], previous, 0).map(drop)
    });
    counter.count(c"isend_irecv", ON_TIME, Expect::FirstOf(previous), |call| {
        scope(|scope| {
            let receive = world.irecv(scope.lend_mut(&mut call.got[..1]), previous, 0)?;
            world.isend(scope.lend(&call.sent[..1]), next, 0)?.wait()?;
            receive.wait()?;
            Ok(())
        })
    });

    let idle = world.irecv(Vec::<u8>::new(), previous, 1)?;
    counter.count(c"idle_test", ON_TIME, Expect::FirstOf(rank), |_| {
        assert!(!idle.test(), "a receive ended that nobody had sent to");
        Ok(())
    });
    counter.count(c"alltoall_beside_irecv", ON_TIME, exchanged, alltoall);
    world.send::<u8>(&[], next, 1)?;
    idle.wait()?;

    (turns.end)();
    Ok(job.finish()?)
}

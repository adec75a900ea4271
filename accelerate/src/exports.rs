//! The functions that stand in for the host's, and the choice of who runs each call.
//!
//! Each has its `PMPI_` name too, which is what Fortran's bindings call.

use std::sync::OnceLock;
use std::time::Instant;

use crate::call::{Call, Kind};
use crate::communicator::Communicator;
use crate::contest::{BANDS, Contest, band};
use crate::error::{Error, say};
use crate::host::{Function, Host, padded};
use crate::runtime::{self, Mode, Runtime};
use crate::summary::{self, Verdict};

/// By kind, the plain form and the one that ends in `_c`.
static FORMS: [[OnceLock<Option<Function>>; 2]; Kind::COUNT] = [const { [const { OnceLock::new() }; 2] }; Kind::COUNT];

#[inline(always)]
fn form(kind: Kind, large: bool) -> Option<Function> {
    *FORMS[kind as usize][usize::from(large)].get_or_init(|| {
        let name = format!("{}{}", kind.name(), if large { "_c" } else { "" });
        Function::find(&format!("P{name}")).or_else(|| Function::find(&name))
    })
}

#[cold]
fn missing(name: &str) -> i32 {
    say(format_args!("the program calls {name}, but has loaded no MPI library with that function"));
    1
}

/// Says why, and gives the error to the communicator's handler.
#[cold]
fn raise(host: &Host, call: &Call, Error(error): Error) -> i32 {
    let code = if error.0 > 0 { error.0 } else { host.either(15, 16) };
    say(format_args!("{} on rank {}: {}", call.kind.name(), host.ask(host.mpi.Comm_rank, host.world), error.1));
    host.mpi.Comm_call_errhandler.call([call.comm(host).0, code as usize]);
    code
}

#[inline(always)]
fn on_host(call: &Call) -> i32 {
    form(call.kind, call.large).map_or_else(|| on_older_host(*call), |function| function.call(call.words))
}

#[cold]
fn on_older_host(call: Call) -> i32 {
    let (Ok(host), Some(plain)) = (Host::find(), form(call.kind, false)) else { return missing(call.kind.name()) };
    call.narrowed(&host, plain).unwrap_or_else(|error| raise(&host, &call, error))
}

#[inline(never)]
fn on_selvedge(runtime: &Runtime, comm: &mut Communicator, call: &Call) -> i32 {
    call.run(runtime.host, comm.core(runtime)).map_or_else(|error| raise(runtime.host, call, error), |()| 0)
}

fn contest_of(comm: &mut Communicator, index: usize) -> &mut Contest {
    if comm.contests.len() <= index {
        comm.contests.resize_with(index + 1, || None);
    }
    comm.contests[index].get_or_insert_default()
}

/// Runs and times one call of a trial.
#[cold]
fn in_trial(runtime: &Runtime, comm: &mut Communicator, call: Call, index: usize) -> i32 {
    let (ours, handle) = (contest_of(comm, index).tries_ours(), comm.handle);
    if ours {
        comm.core(runtime);
    }
    let began = Instant::now();
    let code = if ours { on_selvedge(runtime, comm, &call) } else { on_host(&call) };
    let time = began.elapsed();
    let bytes = if code == 0 { call.varying_bytes(runtime.host, comm.ranks.len()) } else { 0 };
    let mut judged = false;
    let contest = contest_of(comm, index);
    contest.record(time, bytes, |numbers| {
        runtime.host.agree_on_largest(numbers, handle);
        judged = true;
    });
    if runtime.summary {
        summary::count(call.kind, if ours { Verdict::Tried } else { Verdict::HostTried }, 1, 0.0);
        if judged {
            summary::count(call.kind, Verdict::Tried, 0, contest.trial_saving());
        }
    }
    code
}

#[inline(always)]
fn intercept(call: Call) -> i32 {
    let Some(runtime) = runtime::get() else { return on_host(&call) };
    // SAFETY: it is used for this call.
    let Some(comm) = (unsafe { Communicator::of(runtime, call.comm(runtime.host)) }) else { return on_host(&call) };
    let mut saving = 0.0;
    let verdict = match comm.declined.map_or_else(|| call.shape(runtime.host, comm.ranks.len()), Err) {
        Err(declined) => declined,
        Ok(_) if runtime.mode == Mode::Selvedge => Verdict::Forced,
        Ok(_) if runtime.mode == Mode::Host => Verdict::ForcedHost,
        // Timing would let the bits change from run to run.
        Ok(shape) if shape.floating && comm.in_shared_memory => Verdict::FloatsOnNode,
        Ok(shape) if shape.floating => Verdict::FloatsAcrossNodes,
        Ok(shape) => {
            let index = (call.kind as usize * 2 + usize::from(shape.swaps)) * BANDS + band(shape.bytes);
            let contest = contest_of(comm, index);
            match contest.settled() {
                None => return in_trial(runtime, comm, call, index),
                Some(false) => Verdict::HostFaster,
                Some(true) => {
                    saving = contest.saving();
                    Verdict::Faster
                }
            }
        }
    };
    if runtime.summary {
        summary::count(call.kind, verdict, 1, saving);
    }
    if verdict.is_taken() { on_selvedge(runtime, comm, &call) } else { on_host(&call) }
}

macro_rules! collectives {
    ($($kind:ident $words:tt: $plain:ident $profiled:ident, $large:ident $large_profiled:ident;)+) => {$(
        collectives!(@one $kind false $plain $words);
        collectives!(@one $kind false $profiled $words);
        collectives!(@one $kind true $large $words);
        collectives!(@one $kind true $large_profiled $words);
    )+};
    (@one $kind:ident $large:literal $name:ident ($($word:ident)+)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($word: usize),+) -> i32 {
            intercept(Call { kind: Kind::$kind, large: $large, words: padded([$($word),+]) })
        }
    };
}

collectives! {
    Alltoall (a b c d e f g): MPI_Alltoall PMPI_Alltoall, MPI_Alltoall_c PMPI_Alltoall_c;
    Alltoallv (a b c d e f g h i): MPI_Alltoallv PMPI_Alltoallv, MPI_Alltoallv_c PMPI_Alltoallv_c;
    Alltoallw (a b c d e f g h i): MPI_Alltoallw PMPI_Alltoallw, MPI_Alltoallw_c PMPI_Alltoallw_c;
    ReduceScatter (a b c d e f): MPI_Reduce_scatter PMPI_Reduce_scatter, MPI_Reduce_scatter_c PMPI_Reduce_scatter_c;
    ReduceScatterBlock (a b c d e f):
        MPI_Reduce_scatter_block PMPI_Reduce_scatter_block, MPI_Reduce_scatter_block_c PMPI_Reduce_scatter_block_c;
    Allreduce (a b c d e f): MPI_Allreduce PMPI_Allreduce, MPI_Allreduce_c PMPI_Allreduce_c;
}

/// Calls the next function of this very name, so that a profiler still sees the program start and end.
fn pass_on<const N: usize>(name: &str, words: [usize; N]) -> i32 {
    Function::find(name).map_or_else(|| missing(name), |function| function.call(words))
}

macro_rules! beginnings {
    ($($name:ident($($word:ident)+))+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($word: usize),+) -> i32 {
            let code = pass_on(stringify!($name), [$($word),+]);
            if code == 0 {
                runtime::start();
            }
            code
        }
    )+};
}

beginnings!(MPI_Init(a b) PMPI_Init(a b) MPI_Init_thread(a b c d) PMPI_Init_thread(a b c d));

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn MPI_Finalize() -> i32 {
    runtime::stop();
    pass_on("MPI_Finalize", [])
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn PMPI_Finalize() -> i32 {
    runtime::stop();
    pass_on("PMPI_Finalize", [])
}

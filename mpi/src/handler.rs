//! Turns an error into a code that remembers its cause, and gives that to the right handler.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::communicator::Communicator;
use crate::constants::*;
use crate::error::{Error, Result, error};
use crate::ffi::Address;
use crate::handles::Handle;
use crate::{callbacks, runtime};

/// A code is its class, and above that the place of its text among the latest. All stay below `MPI_ERR_LASTCODE`.
const CLASS_BITS: u32 = 6;
const REMEMBERED: usize = (ERR_LASTCODE >> CLASS_BITS) as usize;

/// How many errors there have been, and the latest.
static RECENT: Mutex<(usize, Vec<Raised>)> = Mutex::new((0, Vec::new()));

/// An error as a handler gets it.
#[derive(Clone, Default)]
pub struct Raised {
    class: i32,
    pub text: String,
    pub abort_code: Option<i32>,
    finished: Option<usize>,
}

#[derive(Clone)]
pub enum Handler {
    /// One of the standard's three.
    Predefined(Handle),
    Own(Arc<OwnHandler>),
}

pub struct OwnHandler {
    pub function: Address,
    /// Its handle, and how many times the program has yet to free that.
    pub lent: Mutex<(Handle, usize)>,
}

/// Runs the body of an exported function, and gives what C is to get back.
#[inline(always)]
pub fn guard(call: &'static str, comm: Handle, body: impl FnOnce() -> Result) -> i32 {
    // After a panic memory may still be in flight, so the program cannot go on. Its own exceptions pass.
    let end_if_panic = || {
        if std::thread::panicking() {
            runtime::abort(ERR_INTERN)
        }
    };
    callbacks::on_unwind(
        #[inline(always)]
        || body().map_or_else(|error| raise(call, comm, error), |()| SUCCESS),
        end_if_panic,
    )
}

/// The body of every function outside the subset.
#[inline(never)]
pub fn refuse(call: &'static str, comm: Handle) -> i32 {
    let cause = "selvedge does not provide this call; its docs/mpi.md lists those that it does";
    raise(call, comm, error!(ERR_UNSUPPORTED_OPERATION, "{cause}"))
}

#[cold]
#[inline(never)]
fn raise(call: &'static str, comm: Handle, mut error: Error) -> i32 {
    let comm = error.0.comm.take().or_else(|| Communicator::of(comm).ok());
    let raised = describe(call, &error);
    let code = if error.0.verbatim { error.0.class } else { remember(raised.clone()) };
    let comm = comm.as_deref().or_else(|| runtime::get().ok().map(runtime::Runtime::fallback));
    handle(comm, code, &raised.text, Some(&raised));
    code
}

fn describe(call: &str, Error(report): &Error) -> Raised {
    let rank = runtime::rank().map(|rank| format!(" on rank {rank}")).unwrap_or_default();
    Raised {
        class: report.class,
        text: format!("{call}{rank}: {}", report.cause),
        abort_code: report.abort_code,
        finished: report.finished,
    }
}

/// The code of an error that goes into a status.
pub fn code_of(error: &Error) -> i32 {
    if error.0.verbatim { error.0.class } else { remember(describe("a request", error)) }
}

/// Calls the handler of `comm`. Without one, before or after MPI's time, errors are fatal.
pub fn handle(comm: Option<&Communicator>, code: i32, text: &str, raised: Option<&Raised>) {
    let handler = comm.and_then(|comm| Some((comm.handler.lock().clone()?, comm.handle())));
    match handler {
        Some((Handler::Predefined(ERRORS_RETURN), _)) => {}
        Some((Handler::Own(own), comm)) => callbacks::handle_error(own.function, comm, code),
        _ => match raised.and_then(|raised| raised.abort_code) {
            Some(code) => runtime::follow_abort(code),
            None => runtime::fail(class_of(code).max(1), text, raised.and_then(|raised| raised.finished)),
        },
    }
}

fn remember(raised: Raised) -> i32 {
    let (count, latest) = &mut *RECENT.lock();
    let place = *count % REMEMBERED;
    *count += 1;
    latest.resize_with(REMEMBERED, Raised::default);
    latest[place] = raised;
    latest[place].class | (place as i32 + 1) << CLASS_BITS
}

/// The class of one of the library's own codes.
pub fn class_of(code: i32) -> i32 {
    code % (1 << CLASS_BITS)
}

/// The error behind one of the library's own codes, unless it is a bare class or long past.
pub fn recall(code: i32) -> Option<Raised> {
    let place = ((code >> CLASS_BITS) as usize).checked_sub(1)?;
    RECENT.lock().1.get(place).filter(|raised| raised.class == class_of(code)).cloned()
}

//! Requests, from their start to the status that ends them.

mod message;
mod table;

use std::sync::Arc;

pub use message::{Message, Mode};
use selvedge::raw::{self, Engine, Locked, MatchKey, Prepared, RequestId};
pub use table::current;
use table::with_requests;

use crate::collective::Transfer;
use crate::communicator::Communicator;
use crate::constants::*;
use crate::datatype::Memory;
use crate::error::{Error, Result, ensure};
use crate::ffi::Ptr;
use crate::handles::{Handle, Kind, Ref};
use crate::runtime;
use crate::status::{Outcome, Status};

/// The handle of every request that was over as soon as it was made, and has nothing to tell.
pub const ALREADY_DONE: Handle = Handle::new(Kind::Request, Handle::INDEXES - 1, 0);

/// What a request must keep: to start again, or because the engine uses it.
pub enum Work {
    Message(Message),
    /// The memory of a receive, and of any send that goes with it.
    Receipt(Memory, #[expect(dead_code, reason = "it is only held")] Memory),
    Collective(Prepared, Transfer),
}

impl Work {
    #[inline]
    fn start(&mut self, engine: &mut Engine, comm: &Communicator) -> Result<Option<RequestId>> {
        match self {
            // SAFETY: a request keeps its work until the operation is done.
            Self::Message(message) => unsafe { message.start(engine, comm) },
            // SAFETY: as above; the C caller vouched for the rest.
            Self::Collective(prepared, transfer) => Ok(Some(unsafe { prepared.start(engine, transfer.load()) }?)),
            Self::Receipt(..) => unreachable!("it is started before its request is made"),
        }
    }

    #[inline]
    fn must_deliver(&self) -> bool {
        match self {
            Self::Message(message) => message.mode == Mode::Receive && message.memory.is_staged(),
            Self::Receipt(memory, _) => memory.is_staged(),
            Self::Collective(_, transfer) => transfer.must_deliver(),
        }
    }

    fn deliver(&self, len_bytes: usize, succeeded: bool) {
        match self {
            Self::Message(Message { memory, .. }) | Self::Receipt(memory, _) => memory.unpack(len_bytes),
            Self::Collective(_, transfer) if succeeded => transfer.deliver(),
            Self::Collective(..) => {}
        }
    }
}

enum State {
    Inactive,
    Running(RequestId),
    /// The send and the receive of one call.
    Both(RequestId, RequestId),
    Done(Outcome),
}

/// Where a request stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// It is null, or persistent and not started.
    Inactive,
    Running(RequestId),
    /// Its peer has finished without taking its part. That is no error until it is waited for: it may be cancelled.
    Unmatchable,
    Done,
}

pub struct Request {
    comm: Ref<Communicator>,
    state: State,
    /// `None` for the usual message, so that it allocates nothing.
    work: Option<Box<Work>>,
    receives: bool,
    persistent: bool,
    /// Its data has reached the program's buffer.
    delivered: bool,
    /// The program has asked to cancel it.
    unwanted: bool,
}

impl Request {
    #[inline(always)]
    fn new(comm: Ref<Communicator>, id: Option<RequestId>, receives: bool, work: Option<Box<Work>>) -> Self {
        let state = id.map_or(State::Done(Ok(None)), State::Running);
        Self { comm, state, work, receives, persistent: false, delivered: false, unwanted: false }
    }

    #[inline(always)]
    fn poll(&mut self, engine: &mut Engine) -> Progress {
        if let State::Both(send, receive) = self.state {
            if let Some(id) = [send, receive].into_iter().find(|&id| !engine.is_done(id)) {
                return Progress::Running(id);
            }
            self.state = State::Done(engine.take(send).and(engine.take(receive)).map(Some));
        }
        if let State::Running(id) = self.state {
            if !engine.is_done(id) {
                return Progress::Running(id);
            }
            self.state = State::Done(engine.take(id).map(Some));
        }
        match self.state {
            State::Done(Err(raw::Error::PeerFinished(_))) if self.unwanted => {
                self.state = State::Done(Err(raw::Error::Cancelled));
                Progress::Done
            }
            State::Done(Err(raw::Error::PeerFinished(peer))) => {
                // A program that tests it for ever must hear of that, and time out.
                engine.note_probing(MatchKey { context: 0, tag: MatchKey::ANY_TAG, peer });
                Progress::Unmatchable
            }
            State::Done(_) => Progress::Done,
            _ => Progress::Inactive,
        }
    }

    /// Leaves a running request to the engine, which unpacks what it receives before anything later can be seen.
    fn detach(self, engine: &mut Engine) {
        let (send, receive) = match self.state {
            State::Both(send, receive) => (Some(send), Some(receive)),
            State::Running(id) if self.receives => (None, Some(id)),
            State::Running(id) => (Some(id), None),
            _ => return,
        };
        let request = Arc::new(self);
        if let Some(id) = send {
            engine.abandon(id, Box::new(request.clone()));
        }
        if let Some(id) = receive {
            engine.detach(id, Box::new(move |len| request.work.iter().for_each(|work| work.deliver(len, true))));
        }
    }

    /// The status of one that is not running, and its error.
    #[inline(always)]
    fn result(&self) -> (Status, Result) {
        let State::Done(outcome) = &self.state else { return (Status::EMPTY, Ok(())) };
        let status = if self.receives { Status::of_receive(&self.comm, outcome) } else { Status::EMPTY };
        match outcome {
            Ok(_) => (status, Ok(())),
            Err(raw::Error::Cancelled) => (Status::CANCELLED, Ok(())),
            Err(error) => (status, Err(Error::from(error.clone()).on(&self.comm))),
        }
    }
}

#[inline(always)]
pub fn lock() -> Result<Locked<'static>> {
    Ok(runtime::get()?.worker.lock())
}

/// Makes the request of `work`, and starts it unless it is persistent.
#[inline(never)]
pub fn submit(comm: Ref<Communicator>, work: Work, persistent: bool) -> Result<Handle> {
    let receives = matches!(&work, Work::Message(message) if message.mode == Mode::Receive);
    let mut request =
        Request { persistent, state: State::Inactive, ..Request::new(comm, None, receives, Some(Box::new(work))) };
    let mut engine = lock()?;
    table::check_room(&mut engine)?;
    if !persistent {
        begin(&mut request, &mut engine)?;
    }
    Ok(table::insert(&mut engine, request))
}

/// Makes the request of a message that `start` sends or receives once, in the program's own memory.
#[inline(always)]
pub fn submit_plainly(
    comm: Ref<Communicator>,
    receives: bool,
    start: impl FnOnce(&mut Engine) -> Result<Option<RequestId>>,
) -> Result<Handle> {
    let mut engine = lock()?;
    table::check_room(&mut engine)?;
    match start(&mut engine)? {
        None if !receives => Ok(ALREADY_DONE),
        id => Ok(table::insert(&mut engine, Request::new(comm, id, receives, None))),
    }
}

/// Frees such a request and reports its status, if it has succeeded, or with `waiting` if it then does. Gives its
/// communicator, which must not be dropped while the engine is held.
#[inline(always)]
pub fn conclude_plainly(
    engine: &mut Locked,
    handle: Handle,
    waiting: bool,
    into: Ptr<Status>,
) -> Option<Ref<Communicator>> {
    let running = |engine: &mut Engine| {
        with_requests(engine, |_, requests| match requests.find(handle)? {
            Request { state: State::Running(id), work: None, .. } => Some(*id),
            _ => None,
        })
    };
    let mut id = running(engine)?;
    if waiting && !engine.is_done(id) {
        engine.wait_for(id);
        id = running(engine)?;
    }
    let came = engine.take_success(id)?;
    let Request { comm, receives, .. } = with_requests(engine, |_, requests| requests.remove(handle));
    if !into.is_null() {
        if receives { Status::of_message(&comm, came) } else { Status::EMPTY }.report(into);
    }
    Some(comm)
}

/// Makes one request of a receive into `memory` and a send, which `start` gives in that order.
pub fn submit_receipt(
    comm: Ref<Communicator>,
    start: impl FnOnce(&mut Engine) -> Result<([Option<RequestId>; 2], Work)>,
) -> Result<Handle> {
    let mut engine = lock()?;
    table::check_room(&mut engine)?;
    let ([receive, send], work) = start(&mut engine)?;
    let mut request = Request::new(comm, receive.or(send), receive.is_some() || send.is_none(), Some(Box::new(work)));
    if let (Some(receive), Some(send)) = (receive, send) {
        request.state = State::Both(send, receive);
    }
    Ok(table::insert(&mut engine, request))
}

#[inline(always)]
fn begin(request: &mut Request, engine: &mut Engine) -> Result {
    let id = request.work.as_mut().map_or(Ok(None), |work| work.start(engine, &request.comm));
    let id = id.map_err(|error| error.on(&request.comm))?;
    request.unwanted = false;
    (request.state, request.delivered) = (id.map_or(State::Done(Ok(None)), State::Running), false);
    Ok(())
}

#[inline(always)]
pub fn start(engine: &mut Engine, handle: Handle) -> Result {
    with_requests(engine, |engine, requests| {
        let request = requests.get(handle)?;
        if !matches!(request.state, State::Inactive) {
            let cause = "the request is active or not persistent; make it with an _init call, and complete each start";
            return Err(Error::new(ERR_REQUEST, cause).on(&request.comm));
        }
        begin(request, engine)
    })
}

/// Where a request stands, without driving the engine.
#[inline(always)]
pub fn poll(engine: &mut Engine, handle: Handle) -> Result<Progress> {
    match handle {
        REQUEST_NULL => Ok(Progress::Inactive),
        ALREADY_DONE => Ok(Progress::Done),
        _ => with_requests(engine, |engine, requests| Ok(requests.get(handle)?.poll(engine))),
    }
}

/// What a request that is not running came to.
pub struct Conclusion {
    pub status: Status,
    pub result: Result,
    /// What the program's handle is to be.
    pub handle: Handle,
}

impl Conclusion {
    /// That of a handle with no request behind it.
    #[inline(always)]
    pub fn of_constant(handle: Handle) -> Option<Self> {
        matches!(handle, REQUEST_NULL | ALREADY_DONE).then_some(Self {
            status: Status::EMPTY,
            result: Ok(()),
            handle: REQUEST_NULL,
        })
    }
}

/// Delivers the data of a request that is not running, and if `release`, frees it or makes it inactive.
#[inline(always)]
pub fn conclude(mut engine: Locked<'static>, handle: Handle, release: bool) -> Result<Conclusion> {
    if let Some(conclusion) = Conclusion::of_constant(handle) {
        return Ok(conclusion);
    }
    let (status, result, undelivered) = with_requests(&mut engine, |_, requests| {
        let request = requests.get(handle)?;
        let (status, result) = request.result();
        let due = matches!(request.state, State::Done(_)) && !std::mem::replace(&mut request.delivered, true);
        Ok::<_, Error>((status, result, request.work.take_if(|work| due && work.must_deliver())))
    })?;
    if let Some(work) = undelivered {
        // It may take long, or call the program's own operation.
        drop(engine);
        work.deliver(status.len_bytes(), result.is_ok());
        engine = lock()?;
        with_requests(&mut engine, |_, requests| requests.get(handle).map(|request| request.work = Some(work)))?;
    }
    let freed = with_requests(&mut engine, |_, requests| match requests.get(handle) {
        Ok(request) if release && request.persistent => {
            request.state = State::Inactive;
            None
        }
        _ => release.then(|| requests.remove(handle)),
    });
    // Freeing scratch takes the engine.
    drop(engine);
    let handle = if freed.is_some() { REQUEST_NULL } else { handle };
    if let Some(Request { comm, work: Some(work), .. }) = freed
        && let Work::Collective(prepared, _) = *work
    {
        comm.all.recycle(prepared);
    }
    Ok(Conclusion { status, result, handle })
}

/// Withdraws a receive that nothing has matched, or a message whose peer finishes without it. Anything else runs on.
pub fn cancel(handle: Handle) -> Result {
    if handle == ALREADY_DONE {
        return Ok(());
    }
    with_requests(&mut *lock()?, |engine, requests| {
        let request = requests.get(handle)?;
        ensure!(
            !matches!(request.work.as_deref(), Some(Work::Collective(..))),
            ERR_REQUEST,
            "a collective cannot be cancelled; wait for it"
        );
        request.unwanted = true;
        if let Progress::Running(id) = request.poll(engine) {
            engine.cancel(id);
        }
        Ok(())
    })
}

/// Frees a request. One that is running still runs to its end.
pub fn free(handle: Handle) -> Result {
    let mut engine = lock()?;
    if let Progress::Running(_) = poll(&mut engine, handle)? {
        with_requests(&mut engine, |engine, requests| requests.remove(handle).detach(engine));
    } else if conclude(engine, handle, true)?.handle != REQUEST_NULL {
        let inactive = with_requests(&mut *lock()?, |_, requests| requests.remove(handle));
        drop(inactive);
    }
    Ok(())
}

//! Requests, from their start to the status that ends them.

pub mod generalized;
mod message;
mod table;

use std::mem::ManuallyDrop;
use std::sync::Arc;

pub use message::{Message, Mode, deliver};
use selvedge::raw::{self, Claimed, InFlight, MatchKey, Prepared, RequestId};
pub use table::current;
use table::with_requests;

use crate::callbacks::Generalized;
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
    /// A send and a receive that run together.
    Pair(Message, Message),
    /// A message that a probe has claimed, unless that was from `MPI_PROC_NULL`.
    Claimed(Option<Claimed>, Memory),
    Collective(Prepared, Transfer),
    /// The program's own work, and the empty message to this rank that says that it is complete.
    Generalized(Generalized, MatchKey),
}

impl Work {
    #[inline]
    fn start(&mut self, flight: &mut InFlight, comm: &Communicator) -> Result<State> {
        // SAFETY: a request keeps its work until it is done, and the C caller vouched for the rest.
        Ok(State::of(unsafe {
            match self {
                Self::Message(message) => message.start(flight, comm)?,
                Self::Pair(send, recv) => match (send.start(flight, comm)?, recv.start(flight, comm)?) {
                    (Some(send), Some(recv)) => return Ok(State::Both(send, recv)),
                    (send, recv) => send.or(recv),
                },
                Self::Claimed(claimed, into) => claimed.take().map(|it| flight.recv_claimed(it, into.bytes())),
                Self::Generalized(_, key) => Some(flight.recv(*key, Memory::NONE.bytes())),
                Self::Collective(prepared, transfer) => Some(flight.start(prepared, transfer.load())?),
            }
        }))
    }

    /// What it receives a message into.
    #[inline]
    fn receipt(&self) -> Option<&Memory> {
        match self {
            Self::Message(Message { mode: Mode::Receive, memory, .. })
            | Self::Pair(_, Message { key: Some(_), memory, .. })
            | Self::Claimed(_, memory) => Some(memory),
            _ => None,
        }
    }

    #[inline]
    fn must_deliver(&self) -> bool {
        matches!(self, Self::Collective(_, transfer) if transfer.must_deliver())
            || self.receipt().is_some_and(Memory::is_staged)
    }

    fn deliver(&self, len_bytes: usize, succeeded: bool) {
        match self {
            Self::Collective(_, transfer) if succeeded => transfer.deliver(),
            _ => self.receipt().into_iter().for_each(|memory| memory.unpack(len_bytes)),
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

impl State {
    #[inline(always)]
    fn of(id: Option<RequestId>) -> Self {
        id.map_or(Self::Done(Ok(None)), Self::Running)
    }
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
    /// The program has asked to cancel it, or has freed a generalised one that is not complete.
    unwanted: bool,
}

impl Request {
    #[inline(always)]
    fn new(comm: Ref<Communicator>, state: State, receives: bool, work: Option<Box<Work>>) -> Self {
        Self { comm, state, work, receives, persistent: false, delivered: false, unwanted: false }
    }

    #[inline(always)]
    fn poll(&mut self, flight: &mut InFlight) -> Progress {
        if let State::Both(send, receive) = self.state {
            if let Some(id) = [send, receive].into_iter().find(|&id| !flight.is_done(id)) {
                return Progress::Running(id);
            }
            self.state = State::Done(flight.take(send).and(flight.take(receive)).map(Some));
        }
        if let State::Running(id) = self.state {
            if !flight.is_done(id) {
                return Progress::Running(id);
            }
            self.state = State::Done(flight.take(id).map(Some));
        }
        match self.state {
            State::Done(Err(raw::Error::PeerFinished(_))) if self.unwanted => {
                self.state = State::Done(Err(raw::Error::Cancelled));
                Progress::Done
            }
            State::Done(Err(raw::Error::PeerFinished(peer))) => {
                // A program that tests it for ever must hear of that, and time out.
                flight.note_awaiting(peer);
                Progress::Unmatchable
            }
            State::Done(_) => Progress::Done,
            _ => Progress::Inactive,
        }
    }

    /// Leaves a running request to the engine, which unpacks what it receives before anything later can be seen.
    fn detach(self, flight: &mut InFlight) {
        let (send, receive) = match self.state {
            State::Both(send, receive) => (Some(send), Some(receive)),
            State::Running(id) if self.receives => (None, Some(id)),
            State::Running(id) => (Some(id), None),
            _ => return,
        };
        let request = Arc::new(self);
        if let Some(id) = send {
            flight.abandon(id, Box::new(request.clone()));
        }
        if let Some(id) = receive {
            flight.detach(id, Box::new(move |len| request.work.iter().for_each(|work| work.deliver(len, true))));
        }
    }

    #[inline(always)]
    fn generalized(&self) -> Option<(Generalized, MatchKey)> {
        if let Some(&Work::Generalized(functions, key)) = self.work.as_deref() { Some((functions, key)) } else { None }
    }

    /// The status of one that is not running, and its error.
    #[inline(always)]
    fn result(&self) -> (Status, Result) {
        let State::Done(outcome) = &self.state else { return (Status::OF_NO_REQUEST, Ok(())) };
        let status = match self.work.as_deref() {
            _ if self.receives => Status::of_receive(&self.comm, outcome),
            Some(Work::Pair(..)) => Status::OF_NO_PROCESS,
            _ => Status::EMPTY,
        };
        match outcome {
            Ok(_) => (status, Ok(())),
            Err(raw::Error::Cancelled) => (Status::CANCELLED, Ok(())),
            Err(error) => (status, Err(Error::from(error.clone()).on(&self.comm))),
        }
    }
}

#[inline(always)]
pub fn lock() -> Result<InFlight<'static>> {
    Ok(runtime::get()?.world.all.in_flight())
}

/// Makes the request of `work`, and starts it unless it is persistent.
#[inline(never)]
pub fn submit(comm: Ref<Communicator>, work: Work, persistent: bool) -> Result<Handle> {
    let receives = work.receipt().is_some();
    let mut request = Request { persistent, ..Request::new(comm, State::Inactive, receives, Some(Box::new(work))) };
    let mut flight = lock()?;
    table::check_room(&mut flight)?;
    if !persistent {
        begin(&mut request, &mut flight)?;
    }
    Ok(table::insert(&mut flight, request))
}

/// Starts a message once. Its request keeps no work if the memory is the program's own.
#[inline(always)]
pub fn submit_message(comm: Ref<Communicator>, Message { mode, key, memory }: Message) -> Result<Handle> {
    if memory.is_staged() {
        return submit(comm, Work::Message(Message { mode, key, memory: memory.rebuilt() }), false);
    }
    let message = ManuallyDrop::new(Message { mode, key, memory });
    let mut flight = lock()?;
    table::check_room(&mut flight)?;
    // SAFETY: the memory is not staged.
    match unsafe { message.start(&mut flight, &comm) }? {
        None if mode != Mode::Receive => Ok(ALREADY_DONE),
        id => Ok(table::insert(&mut flight, Request::new(comm, State::of(id), mode == Mode::Receive, None))),
    }
}

/// Frees such a request and reports its status, if it has succeeded, or with `waiting` if it then does. Gives its
/// communicator, which must not be dropped while the engine is held.
#[inline(always)]
pub fn try_conclude(
    flight: &mut InFlight,
    handle: Handle,
    waiting: bool,
    into: Ptr<Status>,
) -> Option<Ref<Communicator>> {
    let running = |flight: &mut InFlight| {
        with_requests(flight, |_, requests| match requests.find(handle)? {
            Request { state: State::Running(id), work: None, .. } => Some(*id),
            _ => None,
        })
    };
    let mut id = running(flight)?;
    if waiting && !flight.is_done(id) {
        flight.wait_for(id);
        id = running(flight)?;
    }
    let came = flight.take_success(id)?;
    let Request { comm, receives, .. } = with_requests(flight, |_, requests| requests.remove(handle));
    if !into.is_null() {
        if receives { Status::of_message(&comm, came) } else { Status::EMPTY }.report(into);
    }
    Some(comm)
}

#[inline(always)]
fn begin(request: &mut Request, flight: &mut InFlight) -> Result {
    if let Some(work) = &mut request.work {
        request.state = work.start(flight, &request.comm).map_err(|error| error.on(&request.comm))?;
    }
    (request.unwanted, request.delivered) = (false, false);
    Ok(())
}

#[inline(always)]
pub fn start(flight: &mut InFlight, handle: Handle) -> Result {
    with_requests(flight, |flight, requests| {
        let request = requests.get(handle)?;
        if !matches!(request.state, State::Inactive) {
            let cause = "the request is active or not persistent; make it with an _init call, and complete each start";
            return Err(Error::new(ERR_REQUEST, cause).on(&request.comm));
        }
        begin(request, flight)
    })
}

/// Where a request stands, without driving the engine.
#[inline(always)]
pub fn poll(flight: &mut InFlight, handle: Handle) -> Result<Progress> {
    match handle {
        REQUEST_NULL => Ok(Progress::Inactive),
        ALREADY_DONE => Ok(Progress::Done),
        _ => with_requests(flight, |flight, requests| Ok(requests.get(handle)?.poll(flight))),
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
            status: if handle == REQUEST_NULL { Status::OF_NO_REQUEST } else { Status::EMPTY },
            result: Ok(()),
            handle: REQUEST_NULL,
        })
    }
}

/// Delivers the data of a request that is not running, and if `release`, frees it or makes it inactive.
#[inline(always)]
pub fn conclude(mut flight: InFlight<'static>, handle: Handle, release: bool) -> Result<Conclusion> {
    if let Some(conclusion) = Conclusion::of_constant(handle) {
        return Ok(conclusion);
    }
    let mut generalized = None;
    let (mut status, mut result, undelivered) = with_requests(&mut flight, |_, requests| {
        let request = requests.get(handle)?;
        let (status, result) = request.result();
        generalized = request.generalized().map(|(functions, _)| functions);
        let due = matches!(request.state, State::Done(_)) && !std::mem::replace(&mut request.delivered, true);
        Ok::<_, Error>((status, result, request.work.take_if(|work| due && work.must_deliver())))
    })?;
    if let Some(work) = undelivered {
        // It may take long, or call the program's own operation.
        drop(flight);
        work.deliver(status.len_bytes(), result.is_ok());
        flight = lock()?;
        with_requests(&mut flight, |_, requests| requests.get(handle).map(|request| request.work = Some(work)))?;
    }
    let freed = with_requests(&mut flight, |_, requests| match requests.get(handle) {
        Ok(request) if release && request.persistent => {
            request.state = State::Inactive;
            None
        }
        _ => release.then(|| requests.remove(handle)),
    });
    // Freeing scratch takes the engine.
    drop(flight);
    let handle = if freed.is_some() { REQUEST_NULL } else { handle };
    if let Some(Request { comm, work: Some(work), .. }) = freed
        && let Work::Collective(prepared, _) = *work
    {
        comm.all.recycle(prepared);
    }
    if let Some(functions) = generalized.filter(|_| result.is_ok()) {
        result = generalized::conclude(functions, &mut status, release);
    }
    Ok(Conclusion { status, result, handle })
}

/// Withdraws a receive that nothing has matched, or a message whose peer finishes without it. Anything else runs on.
pub fn cancel(handle: Handle) -> Result {
    if handle == ALREADY_DONE {
        return Ok(());
    }
    if let Some((functions, complete)) = generalized::find(handle)? {
        return functions.cancel(complete);
    }
    with_requests(&mut lock()?, |flight, requests| {
        let request = requests.get(handle)?;
        ensure!(
            !matches!(request.work.as_deref(), Some(Work::Collective(..))),
            ERR_REQUEST,
            "a collective cannot be cancelled; wait for it"
        );
        request.unwanted = true;
        if let Progress::Running(id) = request.poll(flight) {
            flight.cancel(id);
        }
        Ok(())
    })
}

/// Frees a request. One that is running still runs to its end.
pub fn free(handle: Handle) -> Result {
    if generalized::find(handle)?.is_some() {
        return generalized::free(handle);
    }
    let mut flight = lock()?;
    if let Progress::Running(_) = poll(&mut flight, handle)? {
        with_requests(&mut flight, |flight, requests| requests.remove(handle).detach(flight));
    } else if conclude(flight, handle, true)?.handle != REQUEST_NULL {
        let inactive = with_requests(&mut lock()?, |_, requests| requests.remove(handle));
        drop(inactive);
    }
    Ok(())
}

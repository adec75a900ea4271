//! Sends and receives, in every mode and style.

use selvedge::raw::{Engine, Locked, MatchKey, RequestId};

// A ready send is a standard one whose receive is known to be posted.
pub use self::{isend as irsend, send as rsend, send_init as rsend_init};
use crate::communicator::Communicator;
use crate::constants::*;
use crate::datatype::{Contiguous, Data, Memory};
use crate::error::Result;
use crate::ffi::{Address, Ptr};
use crate::handles::{Handle, Ref};
use crate::request::{self, Message, Mode, Work};
use crate::status::Status;

/// A buffer, its count and datatype, the peer and the tag.
type Arguments = (Address, i64, Handle, i32, i32);

/// A plain buffer, a named rank and a named tag.
#[inline(always)]
fn plainly(comm: &Communicator, (buffer, count, datatype, rank, tag): Arguments) -> Option<(MatchKey, Contiguous)> {
    let (peer, tag) = (*comm.peers.ranks.get(rank as usize)?, u64::try_from(tag).ok()?);
    Some((MatchKey { context: comm.all.context(), tag, peer }, Contiguous::new(buffer, count, datatype)?))
}

#[inline(always)]
fn send_and_wait(mode: Mode, arguments: Arguments, comm: Handle) -> Result {
    let comm = Communicator::of(comm)?;
    let Some((key, plain)) = plainly(&comm, arguments).filter(|_| mode == Mode::Standard) else {
        return send_in_general(mode, arguments, &comm);
    };
    let mut engine = comm.all.worker().lock();
    let id = engine.send(key, plain.span(), false);
    await_send(&mut engine, id)
}

#[inline(never)]
fn send_in_general(mode: Mode, arguments: Arguments, comm: &Communicator) -> Result {
    let message = Message::new(mode, comm, arguments)?;
    let mut engine = comm.all.worker().lock();
    // SAFETY: the message lives until the operation is done, below.
    let id = unsafe { message.start(&mut engine, comm) }?;
    await_send(&mut engine, id)
}

#[inline(always)]
fn await_send(engine: &mut Locked, id: Option<RequestId>) -> Result {
    engine.flush();
    Ok(id.map_or(Ok(()), |id| engine.wait(id).map(drop))?)
}

#[inline(always)]
fn start(mode: Mode, arguments: Arguments, comm: Handle, request: Ptr<Handle>) -> Result {
    let comm = Communicator::of(comm)?;
    request.set(REQUEST_NULL)?;
    request.set(match (mode, plainly(&comm, arguments)) {
        (Mode::Standard, Some((key, plain))) => request::submit_plainly(
            comm,
            false,
            #[inline(always)]
            |engine| Ok(engine.send(key, plain.span(), false)),
        ),
        (Mode::Receive, Some((key, plain))) => request::submit_plainly(
            comm,
            true,
            #[inline(always)]
            |engine| Ok(Some(engine.recv(key, plain.span()))),
        ),
        _ => start_in_general(mode, arguments, comm),
    }?)
}

#[inline(never)]
fn start_in_general(mode: Mode, arguments: Arguments, comm: Ref<Communicator>) -> Result<Handle> {
    let message = Message::new(mode, &comm, arguments)?;
    if message.memory.is_staged() {
        return request::submit(comm, Work::Message(message), false);
    }
    // SAFETY: the memory is the program's, which leaves it alone until the request is done.
    request::submit_plainly(comm.clone(), mode == Mode::Receive, |engine| unsafe { message.start(engine, &comm) })
}

fn prepare(mode: Mode, arguments: Arguments, comm: Handle, request: Ptr<Handle>) -> Result {
    let comm = Communicator::of(comm)?;
    request.set(REQUEST_NULL)?;
    let message = Message::new(mode, &comm, arguments)?;
    request.set(request::submit(comm, Work::Message(message), true)?)
}

macro_rules! blocking {
    ($($name:ident: $mode:ident),+) => {$(
        #[inline]
        pub fn $name(buffer: Address, count: i64, datatype: Handle, rank: i32, tag: i32, comm: Handle) -> Result {
            send_and_wait(Mode::$mode, (buffer, count, datatype, rank, tag), comm)
        }
    )+};
}

macro_rules! with_request {
    ($style:ident, $($name:ident: $mode:ident),+) => {$(
        #[inline]
        pub fn $name(
            buffer: Address, count: i64, datatype: Handle, rank: i32, tag: i32, comm: Handle, request: Ptr<Handle>,
        ) -> Result {
            $style(Mode::$mode, (buffer, count, datatype, rank, tag), comm, request)
        }
    )+};
}

blocking!(send: Standard, ssend: Synchronous, bsend: Buffered);
with_request!(start, isend: Standard, issend: Synchronous, ibsend: Buffered, irecv: Receive);
with_request!(prepare, send_init: Standard, ssend_init: Synchronous, bsend_init: Buffered, recv_init: Receive);

#[inline]
pub fn recv(
    buffer: Address,
    count: i64,
    datatype: Handle,
    rank: i32,
    tag: i32,
    comm: Handle,
    into: Ptr<Status>,
) -> Result {
    let comm = Communicator::of(comm)?;
    let Some((key, plain)) = plainly(&comm, (buffer, count, datatype, rank, tag)) else {
        return recv_in_general((buffer, count, datatype, rank, tag), &comm, into);
    };
    let mut engine = comm.all.worker().lock();
    if engine.is_idle()
        && let Ok(len) = engine.try_recv(key, None, (plain.span(), None), true)
    {
        Status::new(rank, tag, len).report(into);
        return Ok(());
    }
    let id = engine.recv(key, plain.span());
    let (status, outcome) = Message::finish_receive(engine, Some(id), &Memory::NONE, &comm);
    status.report(into);
    Ok(outcome.map(drop)?)
}

#[inline(never)]
fn recv_in_general(arguments: Arguments, comm: &Communicator, into: Ptr<Status>) -> Result {
    let message = Message::new(Mode::Receive, comm, arguments)?;
    let mut engine = comm.all.worker().lock();
    // SAFETY: the message lives until the operation is done, below.
    let id = unsafe { message.start(&mut engine, comm) }?;
    let (status, outcome) = Message::finish_receive(engine, id, &message.memory, comm);
    status.report(into);
    Ok(outcome.map(drop)?)
}

/// A send and a receive that run together.
struct Pair {
    comm: Ref<Communicator>,
    send: Message,
    recv: Message,
}

impl Pair {
    #[inline(always)]
    fn new(send: Arguments, recv: Arguments, comm: Handle) -> Result<Self> {
        let comm = Communicator::of(comm)?;
        Ok(Self {
            send: Message::new(Mode::Standard, &comm, send)?,
            recv: Message::new(Mode::Receive, &comm, recv)?,
            comm,
        })
    }

    /// With one buffer, a copy of which is sent.
    fn replacing(send @ (buffer, count, datatype, ..): Arguments, source: i32, tag: i32, comm: Handle) -> Result<Self> {
        let mut pair = Self::new(send, (buffer, count, datatype, source, tag), comm)?;
        if pair.send.key.is_some() && !pair.send.memory.is_staged() {
            pair.send.memory = Memory::staged(vec![Data::new(buffer, count, datatype)?])?;
        }
        Ok(pair)
    }

    /// The (receive, send) to wait for.
    ///
    /// # Safety
    /// The memory of both lives until they are done.
    #[inline(always)]
    unsafe fn start(&self, engine: &mut Engine) -> Result<[Option<RequestId>; 2]> {
        // SAFETY: the caller's promise. The send is first, so that it is packed before anything arrives.
        let (send, recv) = unsafe { (self.send.start(engine, &self.comm)?, self.recv.start(engine, &self.comm)?) };
        Ok([recv, send])
    }

    #[inline(always)]
    fn run(self, into: Ptr<Status>) -> Result {
        let mut engine = self.comm.all.worker().lock();
        // SAFETY: both are waited for here.
        let [recv, send] = unsafe { self.start(&mut engine) }?;
        engine.flush();
        let sent = send.map(|id| engine.wait(id)).transpose();
        if let (Err(_), Some(recv)) = (&sent, recv) {
            engine.cancel(recv);
        }
        let (status, received) = Message::finish_receive(engine, recv, &self.recv.memory, &self.comm);
        status.report(into);
        Ok(sent.and(received).map(drop)?)
    }

    fn submit(self, request: Ptr<Handle>) -> Result {
        request.set(REQUEST_NULL)?;
        request.set(request::submit_receipt(self.comm.clone(), |engine| {
            // SAFETY: the request keeps the memory of both.
            Ok((unsafe { self.start(engine) }?, Work::Receipt(self.recv.memory, self.send.memory)))
        })?)
    }
}

macro_rules! pairs {
    ($($apart:ident, $replacing:ident: $finish:ident($result:ty);)+) => {$(
        pub fn $apart(
            send: Address, send_count: i64, send_type: Handle, to: i32, send_tag: i32,
            recv: Address, recv_count: i64, recv_type: Handle, from: i32, recv_tag: i32,
            comm: Handle, result: Ptr<$result>,
        ) -> Result {
            let send = (send, send_count, send_type, to, send_tag);
            Pair::new(send, (recv, recv_count, recv_type, from, recv_tag), comm)?.$finish(result)
        }

        pub fn $replacing(
            buffer: Address, count: i64, datatype: Handle, to: i32, send_tag: i32, from: i32, recv_tag: i32,
            comm: Handle, result: Ptr<$result>,
        ) -> Result {
            Pair::replacing((buffer, count, datatype, to, send_tag), from, recv_tag, comm)?.$finish(result)
        }
    )+};
}

pairs! {
    sendrecv, sendrecv_replace: run(Status);
    isendrecv, isendrecv_replace: submit(Handle);
}

//! Sends and receives, in every mode and style.

// A ready send is a standard one whose receive is known to be posted.
pub use self::{isend as irsend, send as rsend, send_init as rsend_init};
use crate::communicator::Communicator;
use crate::constants::*;
use crate::datatype::Buffer;
use crate::error::Result;
use crate::ffi::Ptr;
use crate::handles::Handle;
use crate::request::{self, Message, Mode, Work};
use crate::status::Status;

#[inline(always)]
fn send_and_wait(message: &Message, comm: &Communicator) -> Result {
    let Some(key) = message.key else { return Ok(()) };
    message.memory.pack();
    // SAFETY: the memory outlives the call.
    Ok(unsafe { comm.all.send(key, message.memory.bytes(), message.mode == Mode::Synchronous) }?)
}

#[inline(always)]
fn recv_and_wait(Message { key, memory, .. }: &Message, comm: &Communicator, into: Ptr<Status>) -> Result {
    // SAFETY: the memory outlives the call.
    let outcome = if let Some(key) = *key { unsafe { comm.all.recv(key, memory.bytes()) }.map(Some) } else { Ok(None) };
    request::deliver(outcome, memory, comm, into)
}

macro_rules! blocking {
    ($($name:ident: $mode:ident),+) => {$(
        #[inline(always)]
        pub fn $name(buffer: Buffer, rank: i32, tag: i32, comm: Handle) -> Result {
            let comm = Communicator::of(comm)?;
            send_and_wait(&Message::new(Mode::$mode, &comm, buffer, rank, tag)?, &comm)
        }
    )+};
}

macro_rules! with_request {
    ($persistent:literal, $($name:ident: $mode:ident),+) => {$(
        #[inline(always)]
        pub fn $name(buffer: Buffer, rank: i32, tag: i32, comm: Handle, request: Ptr<Handle>) -> Result {
            let comm = Communicator::of(comm)?;
            request.set(REQUEST_NULL)?;
            let message = Message::new(Mode::$mode, &comm, buffer, rank, tag)?;
            request.set(match $persistent {
                true => request::submit(comm, Work::Message(message), true),
                false => request::submit_message(comm, message),
            }?)
        }
    )+};
}

blocking!(send: Standard, ssend: Synchronous);
with_request!(false, isend: Standard, issend: Synchronous, ibsend: Buffered, irecv: Receive);
with_request!(true, send_init: Standard, ssend_init: Synchronous, bsend_init: Buffered, recv_init: Receive);

pub fn bsend(buffer: Buffer, rank: i32, tag: i32, comm: Handle) -> Result {
    let comm = Communicator::of(comm)?;
    let message = Message::new(Mode::Buffered, &comm, buffer, rank, tag)?;
    let mut flight = request::lock()?;
    // SAFETY: it sends a copy.
    unsafe { message.start(&mut flight, &comm) }?;
    flight.progress();
    Ok(())
}

#[inline(always)]
pub fn recv(buffer: Buffer, rank: i32, tag: i32, comm: Handle, into: Ptr<Status>) -> Result {
    let comm = Communicator::of(comm)?;
    recv_and_wait(&Message::new(Mode::Receive, &comm, buffer, rank, tag)?, &comm, into)
}

/// A buffer, the peer and the tag.
type Half = (Buffer, i32, i32);

/// A send and a receive that run together. If they share memory, a copy is sent.
#[inline(always)]
fn pair(comm: &Communicator, send: Half, recv: Half) -> Result<(Message, Message)> {
    let mut send = Message::new(Mode::Standard, comm, send.0, send.1, send.2)?;
    let recv = Message::new(Mode::Receive, comm, recv.0, recv.1, recv.2)?;
    if send.memory.overlaps(&recv.memory) {
        send.memory = send.memory.copied()?;
    }
    Ok((send, recv))
}

#[inline(always)]
fn run_pair(comm: Handle, send: Half, recv: Half, into: Ptr<Status>) -> Result {
    let comm = Communicator::of(comm)?;
    let (send, recv) = pair(&comm, send, recv)?;
    let Some((to, from)) = send.key.zip(recv.key) else {
        return send_and_wait(&send, &comm).and_then(|()| recv_and_wait(&recv, &comm, into));
    };
    send.memory.pack();
    // SAFETY: the memory of both outlives the call.
    let outcome = unsafe { comm.all.sendrecv((to, send.memory.bytes()), (from, recv.memory.bytes())) };
    request::deliver(outcome.map(Some), &recv.memory, &comm, into)
}

fn submit_pair(comm: Handle, send: Half, recv: Half, request: Ptr<Handle>) -> Result {
    let comm = Communicator::of(comm)?;
    request.set(REQUEST_NULL)?;
    let (send, recv) = pair(&comm, send, recv)?;
    request.set(request::submit(comm, Work::Pair(send, recv), false)?)
}

macro_rules! pairs {
    ($($apart:ident, $replacing:ident: $finish:ident($result:ty);)+) => {$(
        pub fn $apart(
            send: Buffer, to: i32, send_tag: i32, recv: Buffer, from: i32, tag: i32, comm: Handle, end: Ptr<$result>,
        ) -> Result {
            $finish(comm, (send, to, send_tag), (recv, from, tag), end)
        }

        pub fn $replacing(
            both: Buffer, to: i32, send_tag: i32, from: i32, tag: i32, comm: Handle, end: Ptr<$result>,
        ) -> Result {
            $finish(comm, (both, to, send_tag), (both, from, tag), end)
        }
    )+};
}

pairs! {
    sendrecv, sendrecv_replace: run_pair(Status);
    isendrecv, isendrecv_replace: submit_pair(Handle);
}

//! What the engine needs of a network: reliable, unordered transfers between registered memory, under a tag or
//! by remote access.
//!
//! libfabric provides it between processes, and the in-memory transport between engines in one process.

use std::os::fd::RawFd;

use bytemuck::{Pod, Zeroable};

use crate::Rank;

/// What an endpoint can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest [`Endpoint::inject`].
    pub inject_bytes: usize,
    /// The longest send, receive, read or write.
    pub message_bytes: usize,
    /// The size of packet that suits the provider; at most `message_bytes`, at least 1 KiB.
    pub packet_bytes: usize,
    /// The most packets that one peer may have sent and not seen read; at least 2.
    pub packet_window: u32,
    /// How many low bits of a tag are carried; at least 16.
    pub tag_bits: u32,
    /// Whether a long message whose RTS has a key goes by [`Endpoint::read`].
    pub remote_access: bool,
    /// Whether, with that, the segments that a CTS asks for go by [`Endpoint::write`], and not under tags.
    pub writes: bool,
    /// Whether registering pins pages, which costs more than to copy them once.
    pub pins: bool,
    /// Whether what is sent to a peer before anything has come from it may be lost.
    pub needs_greeting: bool,
}

/// The ordinary outcomes of posting an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Post {
    /// The endpoint has taken it.
    Accepted,
    /// Nothing happened: a queue is full, the connection is still opening, or the peer is dead.
    Retry,
}

/// A refusal or fault of the network, with its remedy where one is known.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EndpointError {
    /// The fault lies with the connection to a peer.
    #[error("{0}")]
    Connection(String),
    /// The fault lies with this rank, such as its limit on pinned memory.
    #[error("{0}")]
    Local(String),
}

/// The end of an operation.
#[derive(Debug)]
pub struct Completion {
    /// What the operation was posted with. Of a peer's write, its note.
    pub token: u64,
    /// It is a peer's [`Endpoint::write`], all of whose bytes are now in this rank's memory.
    pub incoming_write: bool,
    /// The bytes that a receive took. Any other length means nothing.
    pub outcome: Result<usize, EndpointError>,
}

impl Completion {
    /// The end of an operation that this rank posted.
    pub fn of(token: u64, outcome: Result<usize, EndpointError>) -> Self {
        Self { token, incoming_write: false, outcome }
    }

    pub(crate) fn written(note: u32) -> Self {
        Self { token: note.into(), incoming_write: true, outcome: Ok(0) }
    }
}

/// How a peer names a byte of registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Remote {
    /// A virtual address or an offset, as the provider wants.
    pub address: u64,
    /// The region's key.
    pub key: u64,
}

impl Remote {
    /// The byte that lies `offset` further on.
    #[must_use]
    pub fn offset(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}

/// How to sleep until an endpoint has news.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// Until this descriptor is readable. It lives as long as the endpoint.
    On(RawFd),
    /// Do not: there is work to poll for.
    Busy,
    /// The provider cannot wake a sleeper, so take short naps.
    Nap,
}

/// Memory that an endpoint may transfer, until it is given to [`Endpoint::deregister`] or the endpoint is dropped.
#[derive(Debug)]
pub struct Registration {
    base: *mut u8,
    len: usize,
    handle: usize,
    remote: Remote,
}

// SAFETY: it only records an address, and never reads or writes through it.
unsafe impl Send for Registration {}

impl Registration {
    /// For implementations of [`Endpoint::register`], to whom `handle` identifies the region.
    pub(crate) fn new(base: *mut u8, len: usize, handle: usize, remote: Remote) -> Self {
        Self { base, len, handle, remote }
    }

    pub(crate) fn remote(&self) -> Remote {
        self.remote
    }

    /// What the endpoint knows the region by.
    pub fn handle(&self) -> usize {
        self.handle
    }

    /// The `len` bytes at `start`, if they lie inside this region.
    pub fn slice(&self, start: *mut u8, len: usize) -> Option<Registered> {
        let offset = start.addr().checked_sub(self.base.addr())?;
        let part = Registered { start, len, handle: self.handle, remote: self.remote.offset(offset) };
        (offset.checked_add(len)? <= self.len).then_some(part)
    }
}

/// Part of a [`Registration`]. Transfers take nothing else, so none can lack its descriptor.
#[derive(Clone, Copy, Debug)]
pub struct Registered {
    start: *mut u8,
    len: usize,
    handle: usize,
    remote: Remote,
}

// SAFETY: it only records an address; the unsafe calls that take it say who may touch the bytes.
unsafe impl Send for Registered {}

impl Registered {
    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The length.
    pub fn len_bytes(&self) -> usize {
        self.len
    }

    /// What a peer needs to read or write it.
    pub fn remote(&self) -> Remote {
        self.remote
    }

    /// The [`Registration::handle`] of the region it lies in.
    pub fn handle(&self) -> usize {
        self.handle
    }
}

/// What the network may do with a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Send it, and let peers read it. verbs refuses read-only pages all the same.
    Read,
    /// Also receive into it, and let peers write it.
    ReadWrite,
    /// The same, for memory of the transport's own.
    Staging,
    /// Send it and receive into it. It has no key for peers.
    Packets,
}

/// One rank's door to a network. The engine's lock serialises every call.
///
/// Dropping it ends every operation and registration: afterwards the network touches no memory. Nothing less shuts a
/// peer out, since a provider's cache may keep a key open after [`deregister`](Self::deregister).
/// Posting and polling allocate nothing while at most 1,024 operations are in flight.
pub trait Endpoint: Send {
    /// What it can carry. This never changes.
    fn limits(&self) -> Limits;

    /// What peers pass to their [`add_peer`](Self::add_peer).
    fn address(&self) -> &[u8];

    /// Learns where `peer` is, which costs only its address until it is first used. Called once a peer, in any order.
    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> Result<(), EndpointError>;

    /// Prepares `len > 0` bytes for transfers. It costs next to nothing where the provider needs no registration.
    ///
    /// # Safety
    /// The bytes stay mapped until they are deregistered or the endpoint is dropped.
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Registration, EndpointError>;

    /// Ends a registration that no operation uses any more.
    fn deregister(&mut self, registration: Registration);

    /// Sends a copy of a few bytes. No completion follows.
    fn inject(&mut self, peer: Rank, tag: u64, bytes: &[u8]) -> Result<Post, EndpointError>;

    /// Sends `data` to the receive that `peer` posts under `tag`.
    ///
    /// # Safety
    /// If accepted, `data` stays registered and unchanged until `token` completes or the endpoint is dropped.
    unsafe fn send(&mut self, peer: Rank, tag: u64, data: Registered, token: u64) -> Result<Post, EndpointError>;

    /// Receives one message with exactly `tag`, from any peer. The message must fit.
    ///
    /// # Safety
    /// If accepted, `into` stays registered and untouched until `token` completes or the endpoint is dropped.
    unsafe fn recv(&mut self, tag: u64, into: Registered, token: u64) -> Result<Post, EndpointError>;

    /// Fills `into` from `peer`'s memory. Only with [`Limits::remote_access`].
    ///
    /// # Safety
    /// As for [`recv`](Self::recv).
    unsafe fn read(&mut self, peer: Rank, from: Remote, into: Registered, token: u64) -> Result<Post, EndpointError>;

    /// Copies `data` to `peer`'s memory, and then gives it a completion with `note`. Only with [`Limits::writes`].
    ///
    /// # Safety
    /// As for [`send`](Self::send).
    unsafe fn write(
        &mut self,
        peer: Rank,
        data: Registered,
        to: Remote,
        note: u32,
        token: u64,
    ) -> Result<Post, EndpointError>;

    /// Drives the network once, and appends at most 64 completions.
    /// An error is a fault that belongs to no operation.
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), EndpointError>;

    /// Asked just before each sleep.
    fn prepare_sleep(&mut self) -> Sleep;
}

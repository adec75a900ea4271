//! What the engine needs of a network: reliable, unordered, tagged transfers between registered memory.
//!
//! libfabric provides it between processes, and the in-memory transport between engines in one process.

use std::os::fd::RawFd;

use crate::Rank;

/// What an endpoint can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest [`Endpoint::inject`].
    pub inject_bytes: usize,
    /// The longest send or receive.
    pub message_bytes: usize,
    /// The size of packet that suits the provider; at most `message_bytes`, at least 1 KiB.
    pub packet_bytes: usize,
    /// The most packets that one peer may have sent and not seen read; at least 2.
    pub packet_window: u32,
    /// How many low bits of a tag are carried; at least 16.
    pub tag_bits: u32,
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

/// The end of a send or a receive.
#[derive(Debug)]
pub struct Completion {
    /// What the operation was posted with.
    pub token: u64,
    /// The bytes that a receive took. The length of a send means nothing.
    pub outcome: Result<usize, EndpointError>,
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
}

// SAFETY: it only records an address, and never reads or writes through it.
unsafe impl Send for Registration {}

impl Registration {
    /// For implementations of [`Endpoint::register`], to whom `handle` identifies the region.
    pub(crate) fn new(base: *mut u8, len: usize, handle: usize) -> Self {
        Self { base, len, handle }
    }

    /// What the endpoint knows the region by.
    pub fn handle(&self) -> usize {
        self.handle
    }

    /// The `len` bytes at `start`, if they lie inside this region.
    pub fn slice(&self, start: *mut u8, len: usize) -> Option<Registered> {
        let offset = start.addr().checked_sub(self.base.addr())?;
        (offset.checked_add(len)? <= self.len).then_some(Registered { start, len, handle: self.handle })
    }
}

/// Part of a [`Registration`]. Transfers take nothing else, so none can lack its descriptor.
#[derive(Clone, Copy, Debug)]
pub struct Registered {
    start: *mut u8,
    len: usize,
    handle: usize,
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

    /// The [`Registration::handle`] of the region it lies in.
    pub fn handle(&self) -> usize {
        self.handle
    }
}

/// Whether the network will write to a region, or only read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Sends only: the pages may be read-only.
    Read,
    /// Sends and receives.
    ReadWrite,
}

/// One rank's door to a network. The engine's lock serialises every call.
///
/// Dropping it ends every operation and registration: afterwards the network touches no memory.
/// Posting and polling allocate nothing while at most 1,024 operations are in flight.
pub trait Endpoint: Send {
    /// What it can carry. This never changes.
    fn limits(&self) -> Limits;

    /// What peers pass to their [`add_peer`](Self::add_peer).
    fn address(&self) -> &[u8];

    /// Learns where `peer` is, opening no connection yet. Called once a peer, in any order.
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

    /// Drives the network once, and appends at most 64 completions.
    /// An error is a fault that belongs to no operation.
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), EndpointError>;

    /// Asked just before each sleep.
    fn prepare_sleep(&mut self) -> Sleep;
}

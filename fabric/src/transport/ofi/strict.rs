//! Holds the engine to the rules of the most exacting providers, which the software ones forgive.
//!
//! The endpoint beneath registers every region, overwrites contexts and enforces the shrunken limits. This layer knows
//! each registration and each operation in flight, and refuses what would corrupt memory on real hardware.

use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};

use hashbrown::HashMap;
use slab::Slab;

use crate::Rank;
use crate::endpoint::*;

/// Handles are never reused in a process, so a stale or foreign one cannot pass for a live one.
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(1);

/// Lowers limits so that small tests reach them.
pub(super) fn shrink(limits: Limits) -> Limits {
    Limits {
        inject_bytes: limits.inject_bytes.min(16),
        message_bytes: limits.message_bytes.min(4096),
        packet_bytes: limits.packet_bytes.min(4096),
        tag_bits: limits.tag_bits.min(16),
        pins: true,
        ..limits
    }
}

struct Region {
    inner: Registration,
    access: Access,
    operations: usize,
}

struct Transfer {
    token: u64,
    memory: Registered,
    /// What a send's bytes hashed to when it was posted.
    digest: Option<u64>,
}

pub(super) struct Strict<E> {
    inner: E,
    regions: HashMap<usize, Region>,
    transfers: Slab<Transfer>,
    /// A breach by a call that cannot fail, which every later post and poll reports.
    breach: Option<EndpointError>,
}

fn breach(what: &str) -> EndpointError {
    EndpointError::Local(format!("strict mode: {what}"))
}

/// # Safety
/// The memory is readable.
unsafe fn digest(memory: Registered) -> u64 {
    let mut hasher = DefaultHasher::new();
    // SAFETY: as the caller promises; a registration's address is never null.
    hasher.write(unsafe { std::slice::from_raw_parts(memory.start(), memory.len_bytes()) });
    hasher.finish()
}

impl<E: Endpoint> Strict<E> {
    pub fn new(inner: E) -> Self {
        Self { inner, regions: HashMap::with_capacity(1024), transfers: Slab::with_capacity(1024), breach: None }
    }

    fn check_unbreached(&self) -> Result<(), EndpointError> {
        self.breach.clone().map_or(Ok(()), Err)
    }

    /// Checks a transfer, and hands `post` the memory and token that the inner endpoint knows it by.
    ///
    /// # Safety
    /// If `memory` is registered, it is readable.
    unsafe fn post(
        &mut self,
        token: u64,
        memory: Registered,
        needs: Access,
        post: impl FnOnce(&mut E, Registered, u64) -> Result<Post, EndpointError>,
    ) -> Result<Post, EndpointError> {
        self.check_unbreached()?;
        let stale = || breach("a transfer named a registration that has ended, or is another endpoint's");
        let region = self.regions.get_mut(&memory.handle()).ok_or_else(stale)?;
        let inner = region.inner.slice(memory.start(), memory.len_bytes()).ok_or_else(stale)?;
        if needs == Access::ReadWrite && region.access == Access::Read {
            return Err(breach("a receive named memory that is registered for sending only"));
        }
        let entry = self.transfers.vacant_entry();
        let outcome = post(&mut self.inner, inner, entry.key() as u64)?;
        if outcome == Post::Accepted {
            region.operations += 1;
            // SAFETY: it is registered.
            let digest = (needs == Access::Read).then(|| unsafe { digest(memory) });
            entry.insert(Transfer { token, memory, digest });
        }
        Ok(outcome)
    }
}

impl<E: Endpoint> Endpoint for Strict<E> {
    fn limits(&self) -> Limits {
        self.inner.limits()
    }

    fn address(&self) -> &[u8] {
        self.inner.address()
    }

    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> Result<(), EndpointError> {
        self.inner.add_peer(peer, address)
    }

    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Registration, EndpointError> {
        if base.is_null() || len == 0 {
            return Err(breach("an empty region was registered, which verbs refuses"));
        }
        // SAFETY: the caller's promise is passed on.
        let inner = unsafe { self.inner.register(base, len, access) }?;
        let handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
        let remote = inner.remote();
        self.regions.insert(handle, Region { inner, access, operations: 0 });
        Ok(Registration::new(base, len, handle, remote))
    }

    fn deregister(&mut self, registration: Registration) {
        match self.regions.remove(&registration.handle()) {
            Some(region) if region.operations == 0 => self.inner.deregister(region.inner),
            // The inner region stays open until the endpoint closes, so the provider is not harmed.
            Some(_) => self.breach = Some(breach("a region was deregistered while an operation used it")),
            None => self.breach = Some(breach("another endpoint's region was deregistered")),
        }
    }

    fn inject(&mut self, peer: Rank, tag: u64, bytes: &[u8]) -> Result<Post, EndpointError> {
        self.check_unbreached()?;
        self.inner.inject(peer, tag, bytes)
    }

    unsafe fn send(&mut self, peer: Rank, tag: u64, data: Registered, token: u64) -> Result<Post, EndpointError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.post(token, data, Access::Read, |inner, data, token| inner.send(peer, tag, data, token)) }
    }

    unsafe fn recv(&mut self, tag: u64, into: Registered, token: u64) -> Result<Post, EndpointError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.post(token, into, Access::ReadWrite, |inner, into, token| inner.recv(tag, into, token)) }
    }

    unsafe fn read(&mut self, peer: Rank, from: Remote, into: Registered, token: u64) -> Result<Post, EndpointError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.post(token, into, Access::ReadWrite, |inner, into, token| inner.read(peer, from, into, token)) }
    }

    unsafe fn write(
        &mut self,
        peer: Rank,
        data: Registered,
        to: Remote,
        note: u32,
        token: u64,
    ) -> Result<Post, EndpointError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.post(token, data, Access::Read, |inner, data, token| inner.write(peer, data, to, note, token)) }
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), EndpointError> {
        self.check_unbreached()?;
        let first = completions.len();
        let result = self.inner.poll(completions);
        for completion in completions[first..].iter_mut().filter(|completion| !completion.incoming_write) {
            let transfer = self.transfers.remove(completion.token as usize);
            completion.token = transfer.token;
            if let Some(region) = self.regions.get_mut(&transfer.memory.handle()) {
                region.operations -= 1;
            }
            // SAFETY: the sender keeps the bytes until it sees this completion.
            if transfer.digest.is_some_and(|posted| posted != unsafe { digest(transfer.memory) }) {
                completion.outcome = Err(breach("a send's bytes changed before it completed"));
            }
        }
        result
    }

    fn prepare_sleep(&mut self) -> Sleep {
        if self.breach.is_some() { Sleep::Busy } else { self.inner.prepare_sleep() }
    }
}

//! One rank's endpoint on the simulated network.

use super::Network;
use super::wires::{Payload, Region, RemoteAccess, State, demand, span_of};
use crate::endpoint::*;
use crate::{Rank, Span};

pub(super) struct Door {
    pub network: Network,
    pub rank: usize,
}

impl Door {
    /// Checks a transfer of `memory` with `peer`, and has `post` make it unless it is refused.
    fn post(
        &self,
        (peer, tag): (Option<Rank>, u64),
        (memory, fills): (Registered, bool),
        post: impl FnOnce(&mut State),
    ) -> Result<Post, EndpointError> {
        let mut state = self.network.0.lock();
        let (limits, port) = (state.weather.limits, state.port(self.rank));
        if port.closed {
            return Ok(Post::Retry);
        }
        let access = port.regions.get(&memory.handle()).map(|region| region.access);
        demand(access.is_some_and(|access| !fills || access != Access::Read), "unregistered memory")?;
        demand(memory.len_bytes() <= limits.message_bytes, "more than the longest message")?;
        demand(tag.checked_shr(limits.tag_bits).unwrap_or(0) == 0, "a tag that is too wide")?;
        let accepted = match peer {
            Some(peer) => state.accepts([self.rank, peer as usize])?,
            None => !state.refuses([self.rank; 2]),
        };
        if !accepted {
            return Ok(Post::Retry);
        }
        if access == Some(Access::Staging) {
            state.port(self.rank).counts.copied_bytes += memory.len_bytes() as u64;
        }
        post(&mut state);
        Ok(Post::Accepted)
    }

    fn access(
        &self,
        (peer, remote): (Rank, Remote),
        local: Registered,
        note: Option<u32>,
        token: u64,
    ) -> Result<Post, EndpointError> {
        demand(self.limits().remote_access, "a remote access, which the provider lacks")?;
        self.post((Some(peer), 0), (local, note.is_none()), |state| {
            let mut due = state.arrival();
            if note.is_some() {
                state.port(self.rank).counts.writes += 1;
            } else {
                state.port(self.rank).counts.reads += 1;
                due += state.arrival() - state.clock;
            }
            let (initiator, target) = (self.rank, peer as usize);
            state.accesses.push(RemoteAccess { initiator, target, local, remote, note, token, due, done: 0 });
        })
    }
}

impl Endpoint for Door {
    fn limits(&self) -> Limits {
        self.network.0.lock().weather.limits
    }

    fn address(&self) -> &[u8] {
        &[]
    }

    fn add_peer(&mut self, _: Rank, _: &[u8]) -> Result<(), EndpointError> {
        Ok(())
    }

    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Registration, EndpointError> {
        demand(len > 0, "an empty region")?;
        let mut state = self.network.0.lock();
        let (nic, port) = (state.nic, state.port(self.rank));
        let cached = port.cache.register(&nic, &mut port.counts, (base.addr(), len), access)?;
        port.keys += 1;
        // SAFETY: the caller keeps the bytes mapped, and gives their key only to a peer that may touch them.
        port.regions.insert(port.keys, Region { bytes: unsafe { Span::new(base, len) }, access, cached });
        Ok(Registration::new(base, len, port.keys, Remote { address: base.addr() as u64, key: port.keys as u64 }))
    }

    fn deregister(&mut self, registration: Registration) {
        let mut state = self.network.0.lock();
        let in_use =
            |access: &RemoteAccess| access.initiator == self.rank && access.local.handle() == registration.handle();
        state.stale_accesses += u64::from(state.accesses.iter().any(in_use));
        let port = state.port(self.rank);
        if let Some(region) = port.regions.remove(&registration.handle()) {
            port.cache.release(region.cached);
        }
    }

    fn inject(&mut self, peer: Rank, tag: u64, bytes: &[u8]) -> Result<Post, EndpointError> {
        demand(bytes.len() <= self.limits().inject_bytes, "more than the longest injection")?;
        let mut state = self.network.0.lock();
        if !state.accepts([self.rank, peer as usize])? {
            return Ok(Post::Retry);
        }
        state.dispatch(self.rank, peer as usize, tag, Payload::Copied(bytes.to_vec()));
        Ok(Post::Accepted)
    }

    unsafe fn send(&mut self, peer: Rank, tag: u64, data: Registered, token: u64) -> Result<Post, EndpointError> {
        self.post((Some(peer), tag), (data, false), |state| {
            let payload = if state.random.bool() {
                Payload::InPlace { data, token }
            } else {
                state.port(self.rank).completions.push_back(Completion::of(token, Ok(0)));
                Payload::Copied(span_of(data).to_vec())
            };
            state.dispatch(self.rank, peer as usize, tag, payload);
        })
    }

    unsafe fn recv(&mut self, tag: u64, into: Registered, token: u64) -> Result<Post, EndpointError> {
        self.post((None, tag), (into, true), |state| state.port(self.rank).posted.push((tag, into, token)))
    }

    unsafe fn read(&mut self, peer: Rank, from: Remote, into: Registered, token: u64) -> Result<Post, EndpointError> {
        self.access((peer, from), into, None, token)
    }

    unsafe fn write(
        &mut self,
        peer: Rank,
        data: Registered,
        to: Remote,
        note: u32,
        token: u64,
    ) -> Result<Post, EndpointError> {
        self.access((peer, to), data, Some(note), token)
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), EndpointError> {
        let mut state = self.network.0.lock();
        if !state.in_step {
            state.tick();
        }
        let (clock, entries) = (state.clock, state.nic.completion_entries);
        let due: Vec<_> = state.port(self.rank).inbound.extract_if(.., |message| message.due <= clock).collect();
        due.into_iter().try_for_each(|message| state.deliver(self.rank, message))?;
        let ready = &mut state.port(self.rank).completions;
        demand(ready.len() <= entries, "more than its completion queue holds")?;
        completions.extend(ready.drain(..ready.len().min(64)));
        Ok(())
    }

    fn prepare_sleep(&mut self) -> Sleep {
        Sleep::Nap
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.network.kill(self.rank as Rank);
    }
}

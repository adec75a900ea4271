//! The in-memory transport: a network between engines of one process that delays, reorders, refuses and loses ranks,
//! all as a seed decides. It is as unforgiving as the worst real provider, and reports each misuse as an error.
//!
//! Only the ranks that ask for an endpoint cost anything, so a few may stand in a job of any size.

mod door;
mod nic;
pub mod virtual_time;
mod wires;

use std::sync::Arc;

pub use nic::{Counts, Nic};
use parking_lot::Mutex;
use wires::{Message, Payload, State};

use crate::endpoint::{Endpoint, Limits};
use crate::{Engine, Rank};

/// What `verbs;ofi_rxm` carries where it writes.
pub const VERBS: Limits = Limits {
    inject_bytes: 192,
    message_bytes: 1 << 30,
    packet_bytes: 16 << 10,
    packet_window: 64,
    tag_bits: 64,
    remote_access: true,
    writes: true,
    pins: true,
    needs_greeting: false,
};

/// How badly a [`Network`] behaves.
#[derive(Clone, Copy, Debug)]
pub struct FaultModel {
    /// The most polls, by any rank, for which a message is under way.
    pub most_delay: u64,
    /// How many posts in a hundred are refused.
    pub refusal_percent: u8,
    /// What each endpoint can carry.
    pub limits: Limits,
}

/// The wires between the endpoints of one job.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    /// A network for `size` ranks, each with a [ConnectX](Nic::connectx) of its own.
    pub fn new(size: usize, seed: u64, weather: FaultModel) -> Self {
        Self(Arc::new(Mutex::new(State::new(size, seed, weather))))
    }

    /// Gives each node this NIC, before any endpoint is used.
    #[must_use]
    pub fn with_nic(self, nic: Nic) -> Self {
        self.0.lock().nic = nic;
        self
    }

    /// The endpoint of `rank`. Any address reaches a peer.
    pub fn endpoint(&self, rank: Rank) -> Box<dyn Endpoint> {
        let mut state = self.0.lock();
        let provider_bytes = state.nic.provider_bytes;
        let counts = &mut state.port(rank as usize).counts;
        (counts.pinned_bytes, counts.transport_pinned_bytes) = (provider_bytes, provider_bytes);
        Box::new(door::Door { network: self.clone(), rank: rank as usize })
    }

    /// What `rank` has asked of its NIC so far.
    pub fn counts(&self, rank: Rank) -> Counts {
        self.0.lock().port(rank as usize).counts
    }

    /// The most queue pairs that any NIC has open.
    pub fn most_queue_pairs(&self) -> usize {
        self.0.lock().connections.queue_pairs.values().copied().max().unwrap_or(0)
    }

    /// How often a peer has reached for memory whose registration had ended while its endpoint was open. A provider's
    /// cache would have let it. Nothing counts once packets are [damaged](Self::damage).
    pub fn stale_accesses(&self) -> u64 {
        let state = self.0.lock();
        if state.was_damaged { 0 } else { state.stale_accesses }
    }

    /// Lets all that is under way cross the network once. From the first call, nothing moves otherwise, so calls count
    /// flights. A read takes two.
    pub fn fly(&self) {
        self.0.lock().fly();
    }

    /// Whether a remote read or write has moved some of its bytes, and not all.
    pub fn is_in_mid_access(&self) -> bool {
        self.0.lock().accesses.iter().any(|access| access.done > 0)
    }

    /// Cuts `rank` off in silence: what it sent is lost, and posts to it are refused for ever.
    pub fn kill(&self, rank: Rank) {
        self.0.lock().kill(rank as usize);
    }

    /// From now on, alters so many packets in a hundred on their way.
    pub fn damage(&self, percent: u8) {
        let mut state = self.0.lock();
        state.damage_percent = percent;
        state.was_damaged |= percent > 0;
    }

    /// Alters as many of the records that `engine` is about to read from its shared-memory transport.
    pub fn damage_shm(&self, engine: &mut Engine) {
        let mut state = self.0.lock();
        let Some(transport) = engine.shm_transport() else { return };
        transport.alter_next_records(|line| {
            if state.random.u8(..100) < state.damage_percent {
                state.alter(line);
            }
        });
    }

    /// Sends `bytes` to the packet ring of `to`, as a process outside the job could.
    pub fn intrude(&self, to: Rank, bytes: Vec<u8>) {
        let message = Message { from: usize::MAX, tag: 0, due: 0, payload: Payload::Copied(bytes) };
        self.0.lock().port(to as usize).inbound.push(message);
    }

    /// Makes `to` believe that a write with this note has come, as a process outside the job could try to.
    pub fn feign_write(&self, to: Rank, note: u32) {
        self.0.lock().port(to as usize).completions.push_back(crate::endpoint::Completion::written(note));
    }
}

//! What is under way between the ranks, and its delivery.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::nic::{Cache, Connections};
use super::{Counts, FaultModel, Nic};
use crate::Span;
use crate::endpoint::{Access, Completion, EndpointError, Registered, Remote};

pub(super) enum Payload {
    /// The send is complete, but is lost all the same if its endpoint closes first.
    Copied(Vec<u8>),
    /// It is read only on delivery, so a sender that reuses it too early is found out.
    InPlace { data: Registered, token: u64 },
}

pub(super) struct Message {
    pub from: usize,
    pub tag: u64,
    pub due: u64,
    pub payload: Payload,
}

/// A read or a write. The NICs carry it out whether or not its ranks poll, and in several parts.
pub(super) struct RemoteAccess {
    pub initiator: usize,
    pub target: usize,
    pub local: Registered,
    pub remote: Remote,
    /// A write's.
    pub note: Option<u32>,
    pub token: u64,
    pub due: u64,
    pub done: usize,
}

pub(super) struct Region {
    pub bytes: Span,
    pub access: Access,
    pub cached: (usize, usize),
}

#[derive(Default)]
pub(super) struct Port {
    pub closed: bool,
    pub inbound: Vec<Message>,
    pub posted: Vec<(u64, Registered, u64)>,
    pub completions: VecDeque<Completion>,
    /// By key, which is also the handle. Keys count up from 1.
    pub regions: HashMap<usize, Region>,
    pub keys: usize,
    pub cache: Cache,
    pub counts: Counts,
}

pub(super) struct State {
    pub weather: FaultModel,
    pub nic: Nic,
    pub random: fastrand::Rng,
    pub clock: u64,
    /// Only [`fly`](Self::fly) moves the clock.
    pub in_step: bool,
    pub damage_percent: u8,
    pub was_damaged: bool,
    ports: Vec<Option<Box<Port>>>,
    pub accesses: Vec<RemoteAccess>,
    pub stale_accesses: u64,
    pub connections: Connections,
}

pub(super) fn span_of(memory: Registered) -> Span {
    // SAFETY: whoever posted it promised that it stays valid until it completes or their endpoint is dropped.
    unsafe { Span::new(memory.start(), memory.len_bytes()) }
}

pub(super) fn demand(holds: bool, misuse: &str) -> Result<(), EndpointError> {
    if holds { Ok(()) } else { Err(EndpointError::Local(format!("the engine posted {misuse}"))) }
}

impl State {
    pub(super) fn new(size: usize, seed: u64, weather: FaultModel) -> Self {
        Self {
            weather,
            nic: Nic::connectx(1),
            random: fastrand::Rng::with_seed(seed),
            clock: 0,
            in_step: false,
            damage_percent: 0,
            was_damaged: false,
            ports: (0..size).map(|_| None).collect(),
            accesses: Vec::new(),
            stale_accesses: 0,
            connections: Connections::default(),
        }
    }

    pub(super) fn port(&mut self, rank: usize) -> &mut Port {
        self.ports[rank].get_or_insert_default()
    }

    pub(super) fn kill(&mut self, rank: usize) {
        let port = self.port(rank);
        *port = Port { closed: true, counts: port.counts, ..Port::default() };
        self.ports.iter_mut().flatten().for_each(|port| port.inbound.retain(|message| message.from != rank));
        self.accesses.retain(|access| access.initiator != rank);
    }

    pub(super) fn refuses(&mut self, ranks: [usize; 2]) -> bool {
        ranks.iter().any(|&rank| self.port(rank).closed) || self.random.u8(..100) < self.weather.refusal_percent
    }

    /// Whether a post from one rank to another is taken.
    pub(super) fn accepts(&mut self, ranks: [usize; 2]) -> Result<bool, EndpointError> {
        if self.refuses(ranks) {
            return Ok(false);
        }
        if self.connections.open(&self.nic, ranks)? {
            ranks.into_iter().for_each(|rank| self.port(rank).counts.connections += 1);
        }
        Ok(true)
    }

    /// When what sets off now will have crossed the network.
    pub(super) fn arrival(&mut self) -> u64 {
        self.clock + if self.in_step { 1 } else { self.random.u64(..=self.weather.most_delay) }
    }

    pub(super) fn fly(&mut self) {
        self.in_step = true;
        self.tick();
    }

    pub(super) fn tick(&mut self) {
        self.clock += 1;
        let clock = self.clock;
        for access in self.accesses.extract_if(.., |access| access.due <= clock).collect::<Vec<_>>() {
            self.advance(access);
        }
    }

    /// Changes a few of the fields of a packet or a record to values that are near the right ones or extreme.
    pub(super) fn alter(&mut self, packet: &mut [u8]) {
        let random = &mut self.random;
        // Past the job's key or the sequence flag, and mostly within the headers.
        let end = if random.bool() { packet.len().min(80) } else { packet.len() };
        for _ in 0..random.u8(1..3) {
            let at = random.usize(2..end / 4) * 4;
            match random.u8(..4) {
                0 => packet[at..end.min(at + 8)].fill([0, 0xff][random.usize(..2)]),
                1 => packet[at + random.usize(..4)] ^= 1 << random.u8(..8),
                2 => packet[at] = packet[at].wrapping_add_signed(random.i8(-2..=2)),
                _ => packet[at] = random.u8(..18),
            }
        }
    }

    pub(super) fn dispatch(&mut self, from: usize, to: usize, tag: u64, mut payload: Payload) {
        let len = match &payload {
            Payload::Copied(bytes) => bytes.len(),
            Payload::InPlace { data, .. } => data.len_bytes(),
        };
        if tag == 0 {
            self.port(from).counts.packets += 1;
            [from, to].into_iter().for_each(|rank| self.port(rank).counts.copied_bytes += 2 * len as u64);
        } else {
            self.port(from).counts.tagged += 1;
        }
        if let (0, Payload::Copied(packet)) = (tag, &mut payload)
            && self.random.u8(..100) < self.damage_percent
        {
            match self.random.u8(..8) {
                // A segment whose tag was damaged to a packet's may have no room for a header.
                _ if packet.len() < 12 => {}
                0 => packet.truncate(self.random.usize(..packet.len())),
                _ => self.alter(packet),
            }
        }
        let due = self.arrival();
        self.port(to).inbound.push(Message { from, tag, due, payload });
    }

    pub(super) fn deliver(&mut self, rank: usize, message: Message) -> Result<(), EndpointError> {
        let port = self.port(rank);
        let Some(at) = port.posted.iter().position(|posted| posted.0 == message.tag) else {
            let is_packet = message.tag == 0;
            port.inbound.push(message);
            return demand(is_packet, "a segment that has no receive");
        };
        let (_, into, token) = port.posted.remove(at);
        let copy = |data: Span| {
            demand(data.len() <= into.len_bytes(), "a receive that is shorter than its message")?;
            data.copy_to(0, span_of(into), 0, data.len());
            Ok(data.len())
        };
        let outcome = match message.payload {
            Payload::Copied(bytes) => Span::lend(&bytes, copy),
            Payload::InPlace { data, token } => {
                self.port(message.from).completions.push_back(Completion::of(token, Ok(0)));
                copy(span_of(data))
            }
        };
        self.port(rank).completions.push_back(Completion::of(token, outcome));
        Ok(())
    }

    /// The target's bytes, if the access is allowed.
    fn reach(&mut self, access: &RemoteAccess) -> Option<Span> {
        let (key, len) = (access.remote.key as usize, access.local.len_bytes());
        let port = self.port(access.target);
        let Some(region) = port.regions.get(&key) else {
            self.stale_accesses += u64::from((1..=port.keys).contains(&key));
            return None;
        };
        let allowed = region.access != Access::Packets && (access.note.is_none() || region.access != Access::Read);
        let offset = (access.remote.address as usize).checked_sub(region.bytes.contiguous()?.addr())?;
        let bytes = (allowed && offset.checked_add(len)? <= region.bytes.len()).then(|| region.bytes.part(offset, len));
        port.counts.copied_bytes += if region.access == Access::Staging && access.done == 0 { len as u64 } else { 0 };
        bytes
    }

    fn advance(&mut self, mut access: RemoteAccess) {
        let (len, token) = (access.local.len_bytes(), access.token);
        if self.port(access.target).closed && self.random.bool() {
            return;
        }
        let Some(theirs) = self.reach(&access) else {
            let error = EndpointError::Connection("a remote access was refused".into());
            return self.port(access.initiator).completions.push_back(Completion::of(token, Err(error)));
        };
        let part = if self.in_step || self.random.bool() { len - access.done } else { (len - access.done).div_ceil(2) };
        let ours = span_of(access.local);
        let (from, into) = if access.note.is_some() { (ours, theirs) } else { (theirs, ours) };
        from.copy_to(access.done, into, access.done, part);
        access.done += part;
        if access.done < len {
            access.due = self.arrival();
            return self.accesses.push(access);
        }
        self.port(access.target).completions.extend(access.note.map(Completion::written));
        self.port(access.initiator).completions.push_back(Completion::of(token, Ok(0)));
    }
}

//! The in-memory transport: a network between engines of one process that delays, reorders, refuses and loses ranks,
//! all as a seed decides. It is as unforgiving as the worst real provider, and reports each misuse as an error.

pub mod virtual_time;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;

use crate::endpoint::{Access, Completion, Endpoint, EndpointError, Limits, Post, Registered, Registration, Sleep};
use crate::{Engine, Rank, Span};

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

enum Payload {
    /// The send is complete, but is lost all the same if its endpoint closes first.
    Copied(Vec<u8>),
    /// It is read only on delivery, so a sender that reuses it too early is found out.
    InPlace { data: Registered, token: u64 },
}

struct Message {
    from: usize,
    tag: u64,
    due: u64,
    payload: Payload,
}

#[derive(Default)]
struct Port {
    closed: bool,
    inbound: Vec<Message>,
    posted: Vec<(u64, Registered, u64)>,
    completions: VecDeque<Completion>,
}

struct State {
    weather: FaultModel,
    random: fastrand::Rng,
    clock: u64,
    damage_percent: u8,
    ports: Vec<Port>,
}

/// The wires between the endpoints of one job.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    /// A network for `size` ranks.
    pub fn new(size: usize, seed: u64, weather: FaultModel) -> Self {
        let ports = (0..size).map(|_| Port::default()).collect();
        Self(Arc::new(Mutex::new(State {
            weather,
            random: fastrand::Rng::with_seed(seed),
            clock: 0,
            damage_percent: 0,
            ports,
        })))
    }

    /// The endpoint of `rank`. Any address reaches a peer.
    pub fn endpoint(&self, rank: Rank) -> Box<dyn Endpoint> {
        Box::new(Door { network: self.clone(), rank: rank as usize, regions: Slab::new() })
    }

    /// Cuts `rank` off in silence: what it sent is lost, and posts to it are refused for ever.
    pub fn kill(&self, rank: Rank) {
        let mut state = self.0.lock();
        state.ports[rank as usize] = Port { closed: true, ..Port::default() };
        for port in &mut state.ports {
            port.inbound.retain(|message| message.from != rank as usize);
        }
    }

    /// From now on, alters so many packets in a hundred on their way.
    pub fn damage(&self, percent: u8) {
        self.0.lock().damage_percent = percent;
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
        self.0.lock().ports[to as usize].inbound.push(message);
    }
}

struct Door {
    network: Network,
    rank: usize,
    regions: Slab<Access>,
}

fn span_of(memory: Registered) -> Span {
    // SAFETY: whoever posted it promised that it stays valid until it completes or their endpoint is dropped.
    unsafe { Span::new(memory.start(), memory.len_bytes()) }
}

fn demand(holds: bool, misuse: &str) -> Result<(), EndpointError> {
    if holds { Ok(()) } else { Err(EndpointError::Local(format!("the engine posted {misuse}"))) }
}

impl State {
    fn refuses(&mut self, ranks: [usize; 2]) -> bool {
        ranks.iter().any(|&rank| self.ports[rank].closed) || self.random.u8(..100) < self.weather.refusal_percent
    }

    /// Changes a few of the fields of a packet or a record to values that are near the right ones or extreme.
    fn alter(&mut self, packet: &mut [u8]) {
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

    fn dispatch(&mut self, from: usize, to: Rank, tag: u64, mut payload: Payload) {
        if let (0, Payload::Copied(packet)) = (tag, &mut payload)
            && self.random.u8(..100) < self.damage_percent
        {
            match self.random.u8(..8) {
                0 => packet.truncate(self.random.usize(..packet.len())),
                _ => self.alter(packet),
            }
        }
        let due = self.clock + self.random.u64(..=self.weather.most_delay);
        self.ports[to as usize].inbound.push(Message { from, tag, due, payload });
    }

    fn deliver(&mut self, rank: usize, message: Message) -> Result<(), EndpointError> {
        let port = &mut self.ports[rank];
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
                self.ports[message.from].completions.push_back(Completion { token, outcome: Ok(0) });
                copy(span_of(data))
            }
        };
        self.ports[rank].completions.push_back(Completion { token, outcome });
        Ok(())
    }
}

impl Door {
    fn check(&self, tag: u64, memory: Registered, writes: bool) -> Result<(), EndpointError> {
        let (limits, access) = (self.limits(), self.regions.get(memory.handle()));
        demand(access.is_some_and(|&access| !writes || access == Access::ReadWrite), "unregistered memory")?;
        demand(memory.len_bytes() <= limits.message_bytes, "more than the longest message")?;
        demand(tag >> limits.tag_bits == 0, "a tag that is too wide")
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
        Ok(Registration::new(base, len, self.regions.insert(access)))
    }

    fn deregister(&mut self, registration: Registration) {
        self.regions.remove(registration.handle());
    }

    fn inject(&mut self, peer: Rank, tag: u64, bytes: &[u8]) -> Result<Post, EndpointError> {
        demand(bytes.len() <= self.limits().inject_bytes, "more than the longest injection")?;
        let mut state = self.network.0.lock();
        if state.refuses([self.rank, peer as usize]) {
            return Ok(Post::Retry);
        }
        state.dispatch(self.rank, peer, tag, Payload::Copied(bytes.to_vec()));
        Ok(Post::Accepted)
    }

    unsafe fn send(&mut self, peer: Rank, tag: u64, data: Registered, token: u64) -> Result<Post, EndpointError> {
        self.check(tag, data, false)?;
        let mut state = self.network.0.lock();
        if state.refuses([self.rank, peer as usize]) {
            return Ok(Post::Retry);
        }
        let payload = if state.random.bool() {
            Payload::InPlace { data, token }
        } else {
            state.ports[self.rank].completions.push_back(Completion { token, outcome: Ok(0) });
            Payload::Copied(span_of(data).to_vec())
        };
        state.dispatch(self.rank, peer, tag, payload);
        Ok(Post::Accepted)
    }

    unsafe fn recv(&mut self, tag: u64, into: Registered, token: u64) -> Result<Post, EndpointError> {
        self.check(tag, into, true)?;
        let mut state = self.network.0.lock();
        if state.refuses([self.rank; 2]) {
            return Ok(Post::Retry);
        }
        state.ports[self.rank].posted.push((tag, into, token));
        Ok(Post::Accepted)
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), EndpointError> {
        let mut state = self.network.0.lock();
        state.clock += 1;
        let clock = state.clock;
        let due: Vec<_> = state.ports[self.rank].inbound.extract_if(.., |message| message.due <= clock).collect();
        due.into_iter().try_for_each(|message| state.deliver(self.rank, message))?;
        let ready = &mut state.ports[self.rank].completions;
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

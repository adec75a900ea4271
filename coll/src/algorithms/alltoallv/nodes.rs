//! Alltoallv by nodes, in place or not, with no bound and no padding: each block goes the way that suits its length.
//!
//! Both ends know a block's length, so they agree on its way. Small blocks between two nodes share one message, which
//! an *agent* on the one gathers and the agent with the same index on the other hands out. Large ones go straight or,
//! where that would break the budget of connections, [by index](indexed). Nodes with nothing to say stay silent.
//!
//! Agents and relays must know lengths that are not their own, so there are three phases, each a schedule:
//!
//! 1. A node's ranks pool their counts, through shared memory.
//! 2. The small blocks are gathered and cross the network. A digest of their lengths goes in front, which the
//!    receiving agent checks: counts that are wrong could still add up.
//! 3. They are handed out, and all other blocks travel.
//!
//! Cost, with N nodes of K ranks: at most N - 1 messages a node for the small blocks. Scratch: at most 24 MiB for
//! those, what relays need, and 48 bytes for each rank of the job.

use std::hash::Hasher;

use fnv::FnvHasher;

use crate::algorithm::{Built, Context};
use crate::algorithms::alltoall::{hierarchical, indexed};
use crate::algorithms::exchange::{self, BlockOf, DEFAULT_WINDOW, ahead, expected_cost};
use crate::call::PlanError;
use crate::schedule::{Buffer, Builder, Range};

pub(crate) const NAME: &str = "nodes";

/// A count or a digest, little-endian.
pub(crate) type Word = [u8; 8];
const WORD_BYTES: usize = size_of::<Word>();
/// What the two further phases take besides their messages, in microseconds.
const PHASES_USEC: f64 = 12.0;

/// Blocks that go straight have tag 0. The last two are added to a multiple of [`indexed::TAG_STEP`].
const POOL_OR_TRADE: u32 = 1;
const GATHER: u32 = 2;
const SPREAD: u32 = 3;

fn gathered_bytes(cx: &Context) -> usize {
    cx.aggregate.unwrap_or_else(|| cx.model.gathered_bytes())
}

pub(crate) fn cost(cx: &Context, bound: Option<usize>) -> f64 {
    let model = &cx.model;
    let pooling = PHASES_USEC + model.node(model.widest - 1.0, 24.0 * model.ranks);
    let moving = |bytes| match model.over_all_pairs() {
        _ if bytes <= gathered_bytes(cx) && model.nodes > 1.0 => hierarchical::cost(cx, bytes),
        Some(_) => indexed::cost(cx, bytes),
        None => exchange::cost(cx, bytes, DEFAULT_WINDOW) + model.copy(bytes as f64),
    };
    pooling + expected_cost(bound, moving)
}

/// Lists the first phase, which does not depend on the call.
pub(crate) fn build<A>(cx: &Context, _: &A, builder: &mut Builder) -> Built {
    Duties::new(cx).list_pooling(cx, builder)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    /// The agent for the small blocks to another node.
    Gather,
    /// For those from it.
    Spread,
    /// The relay of the large blocks for some of its ranks.
    Relay,
}

/// What a rank does for its node towards one other.
#[derive(Clone, Copy, Debug)]
struct Duty {
    role: Role,
    node: usize,
    /// The position of the rank that does it.
    agent: usize,
    /// Where its counts start in the record that the agent gets from each rank.
    first: usize,
}

/// The duties of one node's ranks, which depend on the layout alone.
///
/// Scratch starts with the *control area*: a record of counts for each rank of the node, one from each, and a digest
/// for each of this rank's duties.
#[derive(Debug)]
pub(crate) struct Duties {
    /// By agent.
    all: Vec<Vec<Duty>>,
    /// The words in a record for each agent.
    words: Vec<usize>,
    me: usize,
    gathered_bytes: usize,
    by_index: bool,
}

/// The position, on both nodes, of the agents for the blocks from `source` to `target`.
fn agent(cx: &Context, source: usize, target: usize) -> usize {
    let (nodes, width) = (cx.layout.node_count(), |node| cx.layout.ranks_on(node).len());
    (target + nodes - source - 1) % nodes * width(source).min(width(target)) / (nodes - 1)
}

impl Duties {
    pub fn new(cx: &Context) -> Self {
        let home = cx.layout.node_of(cx.rank);
        let width = cx.layout.ranks_on(home).len();
        let mut duties = Self {
            all: vec![Vec::new(); width],
            words: vec![0; width],
            me: cx.layout.local_rank(cx.rank),
            gathered_bytes: gathered_bytes(cx),
            by_index: cx.model.over_all_pairs().is_some(),
        };
        for node in ahead(home, cx.layout.node_count()) {
            let relays = if duties.by_index { width.min(cx.layout.ranks_on(node).len()) } else { 0 };
            let agents = [(Role::Gather, agent(cx, home, node)), (Role::Spread, agent(cx, node, home))];
            for (role, agent) in agents.into_iter().chain((0..relays).map(|relay| (Role::Relay, relay))) {
                let duty = Duty { role, node, agent, first: duties.words[agent] };
                duties.words[agent] += duties.peers(cx, duty).len();
                duties.all[agent].push(duty);
            }
        }
        duties
    }

    /// The ranks of the other node that `duty` is about.
    fn peers<'a>(&self, cx: &Context<'a>, duty: Duty) -> impl ExactSizeIterator<Item = usize> + Clone + use<'a> {
        let (first, step) = if duty.role == Role::Relay { (duty.agent, self.all.len()) } else { (0, 1) };
        cx.layout.ranks_on(duty.node)[first..].iter().copied().step_by(step)
    }

    /// Where this rank's pooled counts lie among the words of the control area. Its digests follow.
    pub fn pool(&self) -> std::ops::Range<usize> {
        let start = self.words.iter().sum();
        start..start + self.all.len() * self.words[self.me]
    }

    pub fn control_bytes(&self) -> usize {
        (self.pool().end + self.all[self.me].len()) * WORD_BYTES
    }

    /// The record for `agent` of a rank whose block for a peer, or if `incoming` from it, has `len(peer, incoming)`.
    pub fn record(
        &self,
        cx: &Context,
        agent: usize,
        len: impl Fn(usize, bool) -> usize + Copy,
    ) -> impl Iterator<Item = Word> {
        let words = move |&duty: &Duty| self.peers(cx, duty).map(move |peer| len(peer, duty.role == Role::Spread));
        self.all[agent].iter().flat_map(words).map(|len| (len as u64).to_le_bytes())
    }

    fn list_pooling(&self, cx: &Context, builder: &mut Builder) -> Built {
        let (local, control) = (cx.layout.ranks_on(cx.layout.node_of(cx.rank)), builder.scratch(self.control_bytes())?);
        let words = |first: usize, len: usize| control.part(first * WORD_BYTES, len * WORD_BYTES);
        let (pool, own, mut first) = (self.pool().start, self.words[self.me], 0);
        for (position, &len) in self.words.iter().enumerate().filter(|&(_, &len)| len > 0) {
            match position == self.me {
                true => _ = builder.copy(words(first, len), words(pool + position * own, own)),
                false => _ = builder.send(local[position], POOL_OR_TRADE, words(first, len)),
            }
            first += len;
        }
        for position in ahead(self.me, local.len()).filter(|_| own > 0) {
            builder.recv(local[position], POOL_OR_TRADE, words(pool + position * own, own));
        }
        Ok(())
    }
}

/// The later phases of one rank, given the counts that it has `pooled`.
pub(crate) struct LaterPhases<'a> {
    pub cx: &'a Context<'a>,
    pub duties: &'a Duties,
    pub pooled: &'a [Word],
}

impl LaterPhases<'_> {
    /// The `index`th count of `duty` from the rank at `position`, or 0 unless it is `small` or not as asked.
    fn count(&self, duty: Duty, position: usize, index: usize, small: bool) -> usize {
        let word = self.pooled[position * self.duties.words[self.duties.me] + duty.first + index];
        let len = u64::from_le_bytes(word) as usize;
        if (len <= self.duties.gathered_bytes) == small { len } else { 0 }
    }

    /// The lengths in the message of one of this rank's duties, by source and then by destination.
    fn lengths(&self, duty: Duty) -> impl Iterator<Item = usize> {
        let (near, far) = (self.duties.all.len(), self.cx.layout.ranks_on(duty.node).len());
        (0..if duty.role == Role::Relay { 0 } else { near * far }).map(move |at| match duty.role {
            Role::Spread => self.count(duty, at % near, at / near, true),
            _ => self.count(duty, at / far, at % far, true),
        })
    }

    /// For each message of this rank's: the word of the control area that has its digest, what that must be, and the
    /// rank that it comes from, unless it is sent.
    pub fn digests(&self) -> impl Iterator<Item = (usize, Word, Option<usize>)> {
        let own = (self.duties.pool().end..).zip(&self.duties.all[self.duties.me]);
        own.filter(|&(_, &duty)| self.lengths(duty).any(|len| len > 0)).map(|(word, &duty)| {
            let mut hasher = FnvHasher::default();
            self.lengths(duty).for_each(|len| hasher.write(&(len as u32).to_le_bytes()));
            (word, hasher.finish().to_le_bytes(), (duty.role == Role::Spread).then(|| self.counterpart(duty)))
        })
    }

    fn counterpart(&self, duty: Duty) -> usize {
        self.cx.layout.ranks_on(duty.node)[duty.agent]
    }

    /// Takes the scratch that lasts from phase to phase. Returns the duties that have a message, with its digest's
    /// place in the control area, and the message.
    fn messages(&self, builder: &mut Builder) -> Result<Vec<(Duty, Range, Range)>, PlanError> {
        builder.scratch(self.duties.control_bytes())?;
        let mut messages = Vec::new();
        for (word, &duty) in (self.duties.pool().end..).zip(&self.duties.all[self.duties.me]) {
            if let len @ 1.. = self.lengths(duty).sum() {
                let digest = Range::new(Buffer::Scratch, word * WORD_BYTES, WORD_BYTES);
                messages.push((duty, digest, builder.scratch(WORD_BYTES + len)?));
            }
        }
        Ok(messages)
    }

    /// This rank's small blocks for or from `node`, joined where they follow each other, and their bytes.
    fn small_blocks(&self, builder: &Builder, node: usize, block: impl BlockOf) -> (Vec<Range>, usize) {
        let mut runs: Vec<Range> = Vec::new();
        for block in self.cx.layout.ranks_on(node).iter().map(|&peer| block(builder, peer)) {
            match runs.last_mut() {
                _ if block.len == 0 || block.len > self.duties.gathered_bytes => {}
                Some(run) if run.is_followed_by(block) => run.len += block.len,
                _ => runs.push(block),
            }
        }
        let len = runs.iter().map(|run| run.len).sum();
        (runs, len)
    }

    /// The other ranks' duties in `role`, with each one's rank and tag.
    fn of_others(&self, role: Role) -> impl Iterator<Item = (Duty, usize, u32)> {
        let others =
            self.duties.all.iter().flatten().filter(move |duty| duty.role == role && duty.agent != self.duties.me);
        others.map(|&duty| (duty, self.local()[duty.agent], tag(duty)))
    }

    fn local(&self) -> &[usize] {
        self.cx.layout.ranks_on(self.cx.layout.node_of(self.cx.rank))
    }

    /// Lists the second phase.
    pub fn list_trade(&self, builder: &mut Builder, from: impl BlockOf) -> Built {
        let messages = self.messages(builder)?;
        for (duty, agent, tag) in self.of_others(Role::Gather) {
            let (runs, len) = self.small_blocks(builder, duty.node, &from);
            if len > 0 {
                let packed = if let [run] = runs[..] { run } else { builder.scratch(len)? };
                pack(builder, &runs, packed);
                builder.send(agent, tag, packed);
            }
        }
        for (duty, digest, message) in messages {
            if duty.role == Role::Spread {
                builder.recv(self.counterpart(duty), POOL_OR_TRADE, message);
                builder.copy(message.part(0, WORD_BYTES), digest);
                continue;
            }
            builder.copy(digest, message.part(0, WORD_BYTES));
            let mut at = WORD_BYTES;
            for (position, &source) in self.local().iter().enumerate() {
                let lengths =
                    (0..self.duties.peers(self.cx, duty).len()).map(|far| self.count(duty, position, far, true));
                let row = message.part(at, lengths.sum());
                at += row.len;
                if source == self.cx.rank {
                    pack(builder, &self.small_blocks(builder, duty.node, &from).0, row);
                } else if row.len > 0 {
                    builder.recv(source, tag(duty), row);
                }
            }
            builder.send(self.counterpart(duty), POOL_OR_TRADE, message);
        }
        Ok(())
    }

    /// Lists the third.
    pub fn list_delivery(
        &self,
        builder: &mut Builder,
        in_place: bool,
        from: impl BlockOf,
        into: impl BlockOf,
    ) -> Built {
        let (cx, local, mut arrived) = (self.cx, self.local(), Vec::new());
        for (duty, _, message) in self.messages(builder)?.into_iter().filter(|(duty, ..)| duty.role == Role::Spread) {
            let (mut columns, mut at) = (vec![Vec::new(); local.len()], WORD_BYTES);
            for (index, len) in self.lengths(duty).enumerate().filter(|&(_, len)| len > 0) {
                columns[index % local.len()].push(message.part(at, len));
                at += len;
            }
            for (column, &target) in columns.iter().zip(local).filter(|(column, _)| !column.is_empty()) {
                let len = column.iter().map(|block| block.len).sum();
                let packed = if let [block] = column[..] { block } else { builder.scratch(len)? };
                pack(builder, column, packed);
                match target == cx.rank {
                    true => arrived.push((self.small_blocks(builder, duty.node, &into).0, packed)),
                    false => _ = builder.send(target, tag(duty), packed),
                }
            }
        }
        self.list_large(builder, in_place, from, &into)?;
        for (duty, agent, tag) in self.of_others(Role::Spread) {
            let (runs, len) = self.small_blocks(builder, duty.node, &into);
            if len > 0 {
                let packed = if let [run] = runs[..] { run } else { builder.scratch(len)? };
                builder.recv(agent, tag, packed);
                arrived.push((runs, packed));
            }
        }
        for (runs, packed) in arrived {
            pieces(&runs, packed).for_each(|(run, piece)| _ = builder.copy(piece, run));
        }
        Ok(())
    }

    /// The blocks within the node, and the large ones.
    fn list_large(&self, builder: &mut Builder, in_place: bool, from: impl BlockOf, into: impl BlockOf) -> Built {
        let (cx, home) = (self.cx, self.cx.layout.node_of(self.cx.rank));
        let large = |peer, block: Range| match block.len > self.duties.gathered_bytes || cx.layout.node_of(peer) == home
        {
            true => block,
            false => Range::EMPTY,
        };
        let (from, into) =
            (|b: &Builder, peer| large(peer, from(b, peer)), |b: &Builder, peer| large(peer, into(b, peer)));
        if !self.duties.by_index {
            exchange::straight(cx, builder, in_place, cx.throttle.unwrap_or(DEFAULT_WINDOW), from, into);
            return Ok(());
        }
        let mut relays = vec![None; cx.layout.node_count()];
        let own = self.duties.all[self.duties.me].iter().filter(|duty| duty.role == Role::Relay);
        own.for_each(|&duty| relays[duty.node] = Some(duty));
        indexed::build(cx, builder, in_place, from, into, |position, peer| {
            let index = cx.layout.local_rank(peer) / self.duties.all.len();
            relays[cx.layout.node_of(peer)].map_or(0, |duty| self.count(duty, position, index, false))
        })
    }
}

fn tag(duty: Duty) -> u32 {
    duty.node as u32 * indexed::TAG_STEP + if duty.role == Role::Gather { GATHER } else { SPREAD }
}

/// Each of `runs` with its part of `packed`, in which they follow each other.
fn pieces(runs: &[Range], packed: Range) -> impl Iterator<Item = (Range, Range)> {
    runs.iter().scan(0, move |at, &run| {
        *at += run.len;
        Some((run, if run.len == packed.len { packed } else { packed.part(*at - run.len, run.len) }))
    })
}

fn pack(builder: &mut Builder, runs: &[Range], packed: Range) {
    pieces(runs, packed).for_each(|(run, piece)| _ = builder.copy(run, piece));
}

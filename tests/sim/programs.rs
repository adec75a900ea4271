//! Small random programs from start to end, on a network that also loses a rank or damages packets.
//!
//! All ranks follow one list of events, so a program cannot deadlock however many of its calls block.

use std::ptr::NonNull;
use std::time::Duration;

use fastrand::Rng;
use selvedge_fabric::{CallId, Checks, Engine, Error, FailureKind, MatchKey, Rank, RequestId, Task};

use crate::span;
use crate::steps::{AllAtOnce, Step};
use crate::world::{World, pattern};

/// The bytes on either side of each buffer, which nothing may write.
const FENCE: [u8; 16] = [0xfe; 16];

struct Buffer {
    fenced: Vec<u8>,
    /// What it holds once its call has succeeded.
    expected: Vec<u8>,
}

impl Buffer {
    fn new(contents: &[u8], expected: &[u8]) -> Self {
        Self { fenced: [&FENCE, contents, &FENCE].concat(), expected: expected.to_vec() }
    }

    fn contents(&mut self) -> &mut [u8] {
        &mut self.fenced[FENCE.len()..][..self.expected.len()]
    }
}

enum Kind {
    Send { key: MatchKey, synchronous: bool },
    Recv(MatchKey),
    Collective(CallId, Box<AllAtOnce>),
}

/// One rank's part in an event.
struct Action {
    kind: Kind,
    buffers: Vec<Buffer>,
    blocks: bool,
}

impl Action {
    fn start(&mut self, engine: &mut Engine) -> Option<RequestId> {
        match &mut self.kind {
            Kind::Send { key, synchronous } => engine.send(*key, span(self.buffers[0].contents()), *synchronous),
            Kind::Recv(key) => Some(engine.recv(*key, span(self.buffers[0].contents()))),
            Kind::Collective(call, task) => {
                engine.note_call(*call);
                // SAFETY: the task is boxed, outlives the world, and is not used again here.
                Some(unsafe { engine.start_task(NonNull::from(&mut **task as &mut dyn Task)) })
            }
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Calling,
    Draining,
    Leaving,
    Ended,
}

/// One rank's program, and how far it has got.
#[derive(Default)]
struct Program {
    actions: Vec<Action>,
    started: usize,
    in_flight: Vec<(usize, RequestId)>,
    stage: Stage,
    errors: Vec<Error>,
    wrong_buffers: usize,
}

impl Program {
    /// Does the next thing that the program can, as a caller and then a `Member` would.
    fn advance(&mut self, engine: &mut Engine) {
        let done: Vec<_> = self.in_flight.extract_if(.., |(_, id)| engine.is_done(*id)).collect();
        for (index, id) in done {
            match engine.take(id) {
                Ok(_) => self.take_back(index),
                Err(error) => self.errors.push(error),
            }
        }
        self.stage = match self.stage {
            _ if engine.is_closed() && self.in_flight.is_empty() => Stage::Ended,
            _ if engine.failure().is_some() || self.in_flight.iter().any(|&(at, _)| self.actions[at].blocks) => return,
            Stage::Calling if self.started < self.actions.len() => {
                match self.actions[self.started].start(engine) {
                    Some(id) => self.in_flight.push((self.started, id)),
                    None => self.take_back(self.started),
                }
                self.started += 1;
                return;
            }
            Stage::Calling if self.in_flight.is_empty() => {
                engine.drain();
                Stage::Draining
            }
            Stage::Draining if engine.is_drained() => {
                engine.leave();
                Stage::Leaving
            }
            Stage::Leaving if engine.may_leave() && engine.close() => Stage::Ended,
            same => same,
        };
    }

    /// Checks an action's buffers, and overwrites them as their owner now may.
    fn take_back(&mut self, index: usize) {
        for buffer in &mut self.actions[index].buffers {
            self.wrong_buffers += usize::from(buffer.contents().to_vec() != buffer.expected);
            buffer.contents().fill(0);
        }
    }
}

/// Two different ranks, and bytes for each whose length is near one of a small world's limits.
fn any_pair(random: &mut Rng, size: usize) -> ([usize; 2], [Vec<u8>; 2]) {
    let from = random.usize(..size);
    let len = [0, 16, 64, 200, 1024, 3000][random.usize(..6)] + random.usize(..3);
    ([from, (from + random.usize(1..size)) % size], [(); 2].map(|()| pattern(random.u64(..), len.max(1) - 1)))
}

fn add_message(programs: &mut [Program], random: &mut Rng) {
    let (([from, to], [data, room]), tag) = (any_pair(random, programs.len()), random.u64(..2));
    let send = Kind::Send { key: MatchKey { context: 0, tag, peer: to as Rank }, synchronous: random.u8(..5) == 0 };
    let recv = Kind::Recv(MatchKey {
        context: 0,
        tag: if random.bool() { tag } else { MatchKey::ANY_TAG },
        peer: from as Rank,
    });
    for (rank, kind, contents) in [(from, send, &data), (to, recv, &room)] {
        let buffers = vec![Buffer::new(contents, &data)];
        programs[rank].actions.push(Action { kind, buffers, blocks: random.bool() });
    }
}

fn add_collective(programs: &mut [Program], random: &mut Rng, number: u64) {
    let call = CallId { context: 1, number, signature: random.u64(1..), resumable: false };
    let mut parts: Vec<(Box<AllAtOnce>, Vec<Buffer>)> = programs.iter().map(|_| Default::default()).collect();
    for tag in (CallId::first_tag(number)..).take(random.usize(1..5)) {
        let ([from, to], [ours, theirs]) = any_pair(random, programs.len());
        let (first, second, left) =
            if random.bool() { (Step::Swap, Step::Swap, &theirs) } else { (Step::Send, Step::Recv(None), &ours) };
        let sides = [(from, to, first, Buffer::new(&ours, left)), (to, from, second, Buffer::new(&theirs, &ours))];
        for (rank, peer, step, mut buffer) in sides {
            parts[rank].0.steps.push((step, MatchKey { context: 1, tag, peer: peer as Rank }, span(buffer.contents())));
            parts[rank].1.push(buffer);
        }
    }
    for (program, (mut task, buffers)) in programs.iter_mut().zip(parts) {
        task.signature = call.signature;
        program.actions.push(Action { kind: Kind::Collective(call, task), buffers, blocks: random.bool() });
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Harm {
    None,
    Death,
    /// To the packets of ranks that are each a node.
    NetworkDamage,
    /// To the records of ranks that share one.
    NodeDamage,
}

/// Runs the programs of `seed` until every rank has ended, and gives them with the rank that was killed.
fn run(seed: u64, harm: Harm) -> (Vec<Program>, Option<usize>) {
    let mut random = Rng::with_seed(!seed);
    let size = random.usize(2..=5);
    let mut programs: Vec<Program> = (0..size).map(|_| Program::default()).collect();
    for number in 1..random.u64(2..16) {
        match random.u8(..3) {
            0 => add_collective(&mut programs, &mut random, number),
            _ => add_message(&mut programs, &mut random),
        }
    }
    // A message whose tag was damaged is waited for in vain.
    let damages = matches!(harm, Harm::NetworkDamage | Harm::NodeDamage);
    let timeout = damages.then_some(Duration::from_secs(3));
    let silence = Some(Duration::from_secs(10));
    let per_node = if harm == Harm::NodeDamage { size } else { 1 };
    let mut world = World::small(seed, [size, per_node], Checks { timeout, silence, ..Checks::default() });
    if damages {
        world.network.damage(random.u8(1..30));
    }
    let (victim, fatal_step) = (random.usize(..size), random.usize(..size * 30));
    // For a while it only answers, so that the others probe it and ask about its calls.
    let (sluggard, wakes) = (random.usize(..size), Duration::from_secs(if random.u8(..8) == 0 { 3 } else { 0 }));
    for step in 0.. {
        if harm == Harm::Death && step == fatal_step {
            world.network.kill(victim as Rank);
            (world.stopped[victim], programs[victim].stage) = (true, Stage::Ended);
        }
        let rank = random.usize(..size);
        if programs[rank].stage != Stage::Ended && (rank != sluggard || world.now >= wakes) {
            programs[rank].advance(&mut world.engines[rank]);
        }
        // The engine times requests out. For draining and leaving, a `Member` does.
        if timeout.is_some_and(|timeout| world.now > 4 * timeout) && programs[rank].stage != Stage::Calling {
            world.engines[rank].fail(FailureKind::TimedOut, rank as Rank, "it could not finish".into());
        }
        if programs.iter().all(|program| program.stage == Stage::Ended) {
            break;
        }
        world.step();
    }
    for (program, engine) in programs.iter_mut().zip(&world.engines) {
        program.errors.extend(engine.failure().cloned().map(Error::Failed));
        let mut buffers = program.actions.iter().flat_map(|action| &action.buffers);
        assert!(buffers.all(|buffer| buffer.fenced.starts_with(&FENCE) && buffer.fenced.ends_with(&FENCE)));
    }
    let killed = world.stopped[victim].then_some(victim);
    drop(world);
    (programs, killed)
}

/// Judges `SELVEDGE_TEST_PROGRAMS` seeds, or a few thousand, on all cores. Says how many `judge` found eventful.
fn count_seeds(one_in: u64, judge: fn(u64) -> bool) -> (usize, usize) {
    let count = std::env::var("SELVEDGE_TEST_PROGRAMS").map_or(3000, |count| count.parse::<u64>().unwrap()) / one_in;
    let cores = std::thread::available_parallelism().unwrap().get();
    let share = |first| (first as u64..count).step_by(cores).filter(|&seed| judge(seed)).count();
    let eventful = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|first| scope.spawn(move || share(first))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    (eventful, count as usize)
}

#[test]
fn a_program_ends_with_the_right_bytes_or_names_the_dead_rank() {
    let (failed, count) = count_seeds(1, |seed| {
        let (programs, killed) = run(seed, if seed % 3 == 0 { Harm::None } else { Harm::Death });
        assert!(programs.iter().all(|program| program.wrong_buffers == 0), "seed {seed}: a wrong byte");
        let errors: Vec<_> = programs.iter().flat_map(|program| &program.errors).collect();
        for error in &errors {
            let Error::Failed(failure) = error else { panic!("seed {seed}: {error}") };
            let blame = (failure.kind, Some(failure.culprit as usize));
            assert_eq!(blame, (FailureKind::Died, killed), "seed {seed}: {error}");
        }
        !errors.is_empty()
    });
    assert!(failed > count / 8, "only {failed} of {count} programs met a death");
}

fn assert_damage_is_survived(noticed: fn(u64) -> bool) {
    let (failed, count) = count_seeds(3, noticed);
    assert!(failed > count / 8, "only {failed} of {count} programs noticed any damage");
}

fn notices(seed: u64, harm: Harm) -> bool {
    run(seed, harm).0.iter().any(|program| !program.errors.is_empty())
}

#[test]
fn damaged_packets_cause_no_panic_no_hang_and_no_stray_write() {
    assert_damage_is_survived(|seed| notices(seed, Harm::NetworkDamage));
    // A segment lands while the RTS that it belongs to is in dispute.
    assert!(notices(1151, Harm::NetworkDamage));
}

#[test]
fn nor_do_damaged_records_on_a_node() {
    assert_damage_is_survived(|seed| notices(seed, Harm::NodeDamage));
}

//! The steps that only tasks have: swaps, reductions on arrival, and strided blocks, many at once and in any order.

use std::ptr::NonNull;

use selvedge_fabric::{
    Advance, Axis, Combine, Error, FailureKind, Fold, MatchKey, Rank, RequestId, Shape, Span, Task, TaskContext,
};

use crate::span;
use crate::world::{World, pattern, seeds};

#[derive(Clone, Copy)]
pub enum Step {
    Send,
    Recv(Option<Fold>),
    Swap,
}

/// Starts all its steps at once.
#[derive(Default)]
pub struct AllAtOnce {
    pub steps: Vec<(Step, MatchKey, Span)>,
    pub signature: u64,
    /// What its steps read, and what they write.
    pub buffers: [Option<Span>; 2],
    left: usize,
}

impl Task for AllAtOnce {
    fn advance(&mut self, context: &mut TaskContext<'_>) -> Advance {
        if !self.steps.is_empty() {
            // SAFETY: the tests keep their buffers until their tasks are done.
            unsafe { context.lend(self.buffers.map(|buffer| buffer.unwrap_or(Span::EMPTY))) };
        }
        for (step, key, span) in self.steps.drain(..) {
            self.left += 1;
            match step {
                Step::Send => self.left -= usize::from(context.send(0, key, self.signature, span)),
                Step::Recv(fold) => _ = context.recv(0, key, self.signature, span, fold),
                Step::Swap => context.swap(0, key, self.signature, span),
            }
        }
        self.left -= std::iter::from_fn(|| context.next_finished()).count();
        if self.left == 0 { Advance::Done } else { Advance::Waiting }
    }

    fn call_out(&mut self) -> Result<(), String> {
        Err("it never asks to".into())
    }
}

/// Widens bytes to `u16`s and subtracts, so that the wrong order or offset shows.
const DIFFERENCE: Combine = Combine {
    // SAFETY: the engine passes `count` elements of each width.
    run: |out, left, right, count| unsafe {
        for at in 0..count {
            let difference = u16::from(*left.add(at)).wrapping_sub(right.cast::<u16>().add(at).read_unaligned());
            out.cast::<u16>().add(at).write_unaligned(difference);
        }
    },
    left_bytes: 1,
    right_bytes: 2,
    out_bytes: 2,
};

/// Memory whose bytes lie in runs of 7, with gaps of 2 or of nothing.
struct Block {
    bytes: Vec<u8>,
    shape: Box<Shape>,
    stride: usize,
}

impl Block {
    fn new(contents: &[u8], strided: bool) -> Self {
        let stride = if strided { 9 } else { 7 };
        let shape = Box::new(Shape::new(7, [Axis { count: contents.len() / 7, stride }]).unwrap());
        Self { bytes: Self::spread(contents, stride), shape, stride }
    }

    fn spread(contents: &[u8], stride: usize) -> Vec<u8> {
        let mut bytes = vec![0xaa; contents.len() / 7 * stride];
        for (slot, run) in bytes.chunks_exact_mut(stride).zip(contents.as_chunks::<7>().0) {
            slot[..7].copy_from_slice(run);
        }
        bytes
    }

    fn span(&mut self) -> Span {
        // SAFETY: the block and its boxed shape outlive the world.
        unsafe { Span::strided(self.bytes.as_mut_ptr(), &self.shape) }
    }
}

fn run(world: &mut World, tasks: &mut [AllAtOnce]) -> Vec<Result<(), Error>> {
    let mut ids: Vec<RequestId> = Vec::new();
    for (rank, task) in tasks.iter_mut().enumerate() {
        // SAFETY: the task is left alone until it is done, below.
        ids.push(unsafe { world.engines[rank].start_task(NonNull::from(task as &mut dyn Task)) });
        (0..world.random.usize(..60)).for_each(|_| world.step());
    }
    world.run_until(|world| world.engines.iter_mut().zip(&ids).all(|(engine, &id)| engine.is_done(id)));
    world.engines.iter_mut().zip(ids).map(|(engine, id)| engine.take(id).map(drop)).collect()
}

#[test]
fn every_step_leaves_what_its_definition_says() {
    for seed in seeds() {
        let mut blocks: Vec<(Block, Vec<u8>)> = Vec::new();
        let mut world = World::any(seed);
        let size = world.size() as Rank;
        let mut tasks: Vec<AllAtOnce> = (0..size).map(|_| AllAtOnce { signature: 1, ..AllAtOnce::default() }).collect();
        // Some worlds have enough long swaps to use up every pool.
        let crowded = seed % 7 == 0;
        for tag in 0..if crowded { 40 } else { 16 } {
            let from = world.random.u32(..size);
            let to = (from + world.random.u32(1..size)) % size;
            let len = if crowded { 400_000 } else { world.any_len() } / 7 * 7;
            let (ours, theirs) = (pattern(tag, len), pattern(!tag, len));
            let mut source = Block::new(&ours, world.random.u8(..4) == 0);
            let mut target = Block::new(&theirs, world.random.u8(..4) == 0);
            let (steps, results) = match world.random.u8(..if crowded { 1 } else { 3 }) {
                0 => ([Step::Swap; 2], [theirs, ours]),
                1 => ([Step::Send, Step::Recv(None)], [ours.clone(), ours]),
                _ => {
                    target = Block::new(&pattern(!tag, 2 * len), false);
                    let pairs = ours.iter().zip(target.bytes.as_chunks::<2>().0);
                    let differences =
                        pairs.map(|(&a, &b)| u16::from(a).wrapping_sub(u16::from_ne_bytes(b)).to_ne_bytes());
                    let differences = Vec::from_iter(differences).into_flattened();
                    // SAFETY: it reduces into the very elements that it reads.
                    let fold = unsafe { Fold::new(DIFFERENCE, target.bytes.as_ptr(), true) };
                    ([Step::Send, Step::Recv(Some(fold))], [ours, differences])
                }
            };
            tasks[from as usize].steps.push((steps[0], MatchKey { context: 1, tag, peer: to }, source.span()));
            tasks[to as usize].steps.push((steps[1], MatchKey { context: 1, tag, peer: from }, target.span()));
            blocks.extend([source, target].into_iter().zip(results));
        }
        tasks.iter_mut().for_each(|task| world.random.shuffle(&mut task.steps));
        assert_eq!(run(&mut world, &mut tasks), vec![Ok(()); size as usize], "seed {seed}");
        for (index, (block, result)) in blocks.iter().enumerate() {
            assert!(block.bytes == Block::spread(result, block.stride), "seed {seed}: block {index} is wrong");
        }
    }
}

#[test]
fn steps_that_differ_in_length_or_signature_fail_the_job_and_write_nothing() {
    for seed in seeds().take(60) {
        let mut world = World::any(seed);
        let (len, other_signature) = (world.any_len(), world.random.bool());
        let (mut data, mut room) = (pattern(seed, len), vec![0; len + usize::from(!other_signature)]);
        let key = |peer| MatchKey { context: 1, tag: 0, peer };
        let mut tasks: Vec<AllAtOnce> = (0..world.size()).map(|_| AllAtOnce::default()).collect();
        tasks[0].steps.push((Step::Send, key(1), span(&mut data)));
        tasks[1].steps.push((Step::Recv(None), key(0), span(&mut room)));
        (tasks[0].signature, tasks[1].signature) = (1, 1 + u64::from(other_signature));
        let outcome = run(&mut world, &mut tasks).remove(1);
        let Err(Error::Failed(failure)) = outcome else { panic!("seed {seed}: {outcome:?}") };
        assert_eq!(failure.kind, FailureKind::Disagreement);
        assert!(failure.message.contains("ranks 0 and 1") && failure.message.contains(&format!("sent {len} bytes")));
        assert!(room.iter().all(|&byte| byte == 0), "seed {seed}");
    }
}

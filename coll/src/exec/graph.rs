//! Walks a schedule's graph: starts each step when its predecessors have ended.

use std::sync::Arc;

use selvedge_fabric::{Advance, CallId, Engine, Fold, MatchKey, Miss, Rank, RequestId, Span, Task, TaskContext};

use super::inline::{InlineOrder, InlineStep};
use super::local::{self, Bases};
use crate::reduction::Reduction;
use crate::schedule::{Buffer, Range, Schedule, Step};

/// The local work of one turn. More would keep the transports waiting.
const TURN_BYTES: usize = 32 << 10;
/// Local work this small is done at once, even before the messages just started have been flushed.
const AT_ONCE_BYTES: usize = 4 << 10;

/// In place of a count of predecessors: an inline run has done the step, or sent a swap's half.
const DONE: u32 = u32::MAX;
const HALF_SWAPPED: u32 = u32::MAX - 1;
/// The step has started before its predecessor has ended.
const FOLLOWING: u32 = u32::MAX - 2;

/// Steps in the order that they became ready. Each enters once a run, so the array never grows.
#[derive(Default)]
struct StepQueue {
    steps: Vec<u32>,
    next: usize,
}

impl StepQueue {
    fn clear(&mut self) {
        self.steps.clear();
        self.next = 0;
    }

    #[inline]
    fn front(&self) -> Option<u32> {
        self.steps.get(self.next).copied()
    }
}

/// A schedule and how far it has run.
pub(super) struct Run {
    pub schedule: Schedule,
    pub signature: u64,
    pub reduction: Option<Reduction>,
    pub inline: InlineOrder,
    pub steps_done: usize,
    /// The schedule is a template, in which a message of no bytes is not sent.
    pub skips_empty: bool,
    /// The graph is not walked until an inline run has got as far as it can.
    walking: bool,
    /// The job's rank for each of the communicator's.
    members: Arc<[Rank]>,
    context: u64,
    tag: u64,
    bases: Bases,
    waits_for: Vec<u32>,
    ready: StepQueue,
    local: StepQueue,
    /// How much of the first local step is done.
    local_done: usize,
    left: usize,
}

impl Run {
    pub(super) fn new(members: Arc<[Rank]>) -> Self {
        Self {
            schedule: Schedule::default(),
            signature: 0,
            reduction: None,
            inline: InlineOrder::default(),
            steps_done: 0,
            skips_empty: false,
            walking: false,
            members,
            context: 0,
            tag: 0,
            bases: Bases::NONE,
            waits_for: Vec::new(),
            ready: StepQueue::default(),
            local: StepQueue::default(),
            local_done: 0,
            left: 0,
        }
    }

    /// Makes room for `steps`, so that running allocates nothing.
    pub(super) fn reserve(&mut self, steps: usize) {
        for array in [&mut self.waits_for, &mut self.ready.steps, &mut self.local.steps] {
            array.clear();
            array.reserve(steps);
        }
    }

    /// Makes the next run call `number` in `context`, on these buffers.
    #[inline(always)]
    pub(super) fn aim(&mut self, context: u64, number: u64, bases: Bases) {
        (self.context, self.tag, self.bases) = (context, CallId::first_tag(number), bases);
        (self.steps_done, self.walking) = (0, false);
    }

    /// Makes the next run a later phase of `first`'s call.
    ///
    /// # Safety
    /// Its buffers and `scratch` are as [`Bases::new`] requires for this schedule.
    pub(super) unsafe fn follow(&mut self, first: &Self, scratch: *mut u8) {
        let [send, recv] = [Buffer::Send, Buffer::Recv].map(|buffer| first.bases.start(&Range::new(buffer, 0, 0)));
        // SAFETY: the caller's promise.
        self.aim(first.context, 0, unsafe { Bases::new(send, recv, scratch) });
        (self.tag, self.signature) = (first.tag, first.signature);
    }

    /// Goes back to the start of the schedule, less what an inline run has done.
    fn rewind(&mut self) {
        self.schedule.waits_for().clone_into(&mut self.waits_for);
        (self.local_done, self.left) = (0, self.waits_for.len());
        for &next in &self.inline.steps[..self.steps_done] {
            if let InlineStep::SendSwap(step) = next {
                self.waits_for[step as usize] = HALF_SWAPPED;
            } else {
                self.left -= 1;
                self.waits_for[next.step()] = DONE;
                self.schedule.successors(next.step()).iter().for_each(|&next| self.waits_for[next as usize] -= 1);
            }
        }
        self.ready.clear();
        self.local.clear();
        self.ready.steps.extend(
            (0..).zip(&self.waits_for).filter(|(_, count)| matches!(**count, 0 | HALF_SWAPPED)).map(|(step, _)| step),
        );
    }

    #[inline(always)]
    pub(super) fn key(&self, peer: usize, tag: u32) -> MatchKey {
        MatchKey { context: self.context, tag: self.tag | u64::from(tag), peer: self.members[peer] }
    }

    #[inline(always)]
    pub(super) fn span(&self, range: &Range) -> Span {
        self.bases.span(range, &self.schedule)
    }

    /// From the first byte of `buffer` that a step uses to the last, unless most of that is gaps.
    fn used_part(&self, buffer: Buffer) -> Span {
        let (mut first, mut end, mut used) = (usize::MAX, 0, 0_usize);
        for step in self.schedule.steps() {
            step.for_each_range(|range, _| {
                if range.buffer == buffer && range.len > 0 && range.shape.is_none() {
                    (first, end) = (first.min(range.offset), end.max(range.offset + range.len));
                    used = used.saturating_add(range.len);
                }
            });
        }
        let len = end.checked_sub(first).filter(|len| len / 4 <= used).unwrap_or(0);
        self.span(&Range { buffer, offset: first, len, shape: None })
    }

    /// What a step that reduces on arrival applies.
    #[inline(always)]
    pub(super) fn fold(&self, step: &Step) -> Option<Fold> {
        let Step::RecvReduce { with, forms, incoming_left, .. } = step else { return None };
        let combine = self.reduction.as_ref().and_then(|reduction| reduction.combine(*forms));
        let combine = combine.expect("only a built-in reduction is fused");
        // SAFETY: the schedule's edges keep other steps off `with`, which is the result or disjoint from it.
        Some(unsafe { Fold::new(combine, self.bases.start(with), *incoming_left) })
    }

    /// Writes about `most` more bytes of a local step's result, of which `done` are written. Returns the new `done`.
    #[inline(always)]
    pub(super) fn do_locally(&self, step: &Step, done: usize, most: usize) -> usize {
        local::advance(step, &self.bases, &self.schedule, self.reduction.as_ref(), done, most)
    }

    #[inline]
    fn finish(&mut self, step: u32) {
        self.left -= 1;
        for &next in self.schedule.successors(step as usize) {
            self.waits_for[next as usize] -= 1;
            if self.waits_for[next as usize] == 0 {
                self.ready.steps.push(next);
            }
        }
    }

    #[inline]
    fn start(&mut self, step: u32, context: &mut TaskContext<'_>) {
        let (what, signature) = (&self.schedule.steps()[step as usize], self.signature);
        match what {
            Step::Send { from: range, .. } | Step::Recv { into: range, .. } | Step::Swap { range, .. }
                if self.skips_empty && range.len == 0 =>
            {
                self.finish(step)
            }
            Step::Send { peer, tag, from } => {
                if context.send(step, self.key(*peer, *tag), signature, self.span(from)) {
                    self.finish(step);
                }
            }
            Step::Swap { peer, tag, range } if self.waits_for[step as usize] != HALF_SWAPPED => {
                context.swap(step, self.key(*peer, *tag), signature, self.span(range));
            }
            Step::Recv { peer, tag, into }
            | Step::RecvReduce { peer, tag, into, .. }
            | Step::Swap { peer, tag, range: into } => {
                let id = context.recv(step, self.key(*peer, *tag), signature, self.span(into), self.fold(what));
                if into.len > TURN_BYTES {
                    self.start_followers(step, id, context);
                }
            }
            Step::Copy { .. } | Step::Reduce { .. } | Step::Convert { .. } => self.local.steps.push(step),
            Step::Join => self.finish(step),
        }
    }

    /// Starts the reductions that wait only for `step`, each for the one before, and add to the same result.
    #[inline(never)]
    fn start_followers(&mut self, mut step: u32, mut id: RequestId, context: &mut TaskContext<'_>) {
        let (steps, traits) = (self.schedule.steps(), self.reduction.as_ref().map(Reduction::traits));
        let is_fit = |context: &TaskContext<'_>, step: u32| match (&steps[step as usize], traits) {
            (&Step::RecvReduce { peer, tag, with, into, .. }, Some(traits))
                if traits.element_bytes == traits.partial_bytes && context.may_follow(self.members[peer], into.len) =>
            {
                Some((peer, tag, with, into))
            }
            _ => None,
        };
        let Some((.., result)) = is_fit(context, step) else { return };
        while let &[next] = self.schedule.successors(step as usize)
            && let Some((peer, tag, with, into)) = is_fit(context, next)
            && (with, into, self.waits_for[next as usize]) == (result, result, 1)
        {
            self.waits_for[next as usize] = FOLLOWING;
            let (key, fold) = (self.key(peer, tag), self.fold(&steps[next as usize]));
            (step, id) = (next, context.reduce_after(id, next, (key, self.signature), self.span(&into), fold));
        }
    }

    /// Does at most about `most_bytes` of the first local step, and says how many it did.
    #[inline]
    fn work(&mut self, step: u32, most_bytes: usize, streaming: bool) -> usize {
        let what = &self.schedule.steps()[step as usize];
        let from = self.local_done;
        self.local_done = match what {
            Step::Copy { from: source, into } if (source.buffer, into.buffer) == (Buffer::Send, Buffer::Recv) => {
                let len = most_bytes.min(into.len - from);
                self.span(source).copy_result(self.span(into), from, len, streaming);
                from + len
            }
            _ => self.do_locally(what, from, most_bytes),
        };
        let done = self.local_done - from;
        if self.local_done == local::bytes(what) {
            self.local_done = 0;
            self.local.next += 1;
            self.finish(step);
        }
        done
    }

    fn is_callers_code(&self, step: &Step) -> bool {
        matches!(step, Step::Reduce { .. })
            && self.reduction.as_ref().is_some_and(|reduction| !reduction.traits().fused)
    }
}

impl Task for Run {
    fn advance(&mut self, context: &mut TaskContext<'_>) -> Advance {
        if !std::mem::replace(&mut self.walking, true) {
            self.rewind();
            if context.pins() {
                // SAFETY: the call's buffers are borrowed until the task is done.
                unsafe { context.lend([Buffer::Send, Buffer::Recv].map(|buffer| self.used_part(buffer))) };
            }
        }
        let mut allowance = TURN_BYTES;
        loop {
            while let Some(step) = self.ready.front() {
                self.ready.next += 1;
                if !matches!(self.schedule.steps()[step as usize], Step::Copy { .. }) {
                    allowance = allowance.min(AT_ONCE_BYTES);
                }
                self.start(step, context);
            }
            if let Some(step) = context.next_finished() {
                self.finish(step);
                continue;
            }
            let Some(step) = self.local.front() else {
                return if self.left == 0 { Advance::Done } else { Advance::Waiting };
            };
            let what = &self.schedule.steps()[step as usize];
            if self.is_callers_code(what) {
                return Advance::CallOut;
            }
            if allowance < TURN_BYTES && local::bytes(what) - self.local_done > allowance {
                return Advance::Busy;
            }
            let streaming = local::bytes(what) > TURN_BYTES && context.streams_copy(local::bytes(what));
            allowance = allowance.saturating_sub(self.work(step, allowance, streaming));
        }
    }

    fn resume(&mut self, engine: &mut Engine) -> Result<(), Miss> {
        self.run_inline(engine, true)
    }

    fn call_out(&mut self) -> Result<(), String> {
        if let Some(step) = self.local.front() {
            self.work(step, usize::MAX, false);
        }
        Ok(())
    }
}

//! Walks a schedule's graph: starts each step when its predecessors have ended.

use std::sync::Arc;

use selvedge_fabric::{Advance, Fold, Key, Port, Rank, Span, Task};

use super::local::{self, Bases};
use crate::reduction::Reduction;
use crate::schedule::{Schedule, Step};

/// A message's tag is its call's number and then its step's tag.
const STEP_TAG_BITS: u32 = 24;
/// The local work of one turn. More would keep the lanes waiting.
const TURN_BYTES: usize = 32 << 10;
/// Local work this small is done at once, even before the messages just started have been flushed.
const AT_ONCE_BYTES: usize = 4 << 10;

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

    /// Goes back to the start of the schedule, as call `number` in `context`.
    #[inline]
    pub(super) fn rewind(&mut self, context: u64, number: u64, bases: Bases) {
        // The top bit stays clear, so that no tag is the wildcard.
        (self.context, self.tag, self.bases) = (context, number << (STEP_TAG_BITS + 1) >> 1, bases);
        self.waits_for.clear();
        self.ready.clear();
        self.local.clear();
        for (step, &count) in self.schedule.waits_for().iter().enumerate() {
            self.waits_for.push(count);
            if count == 0 {
                self.ready.steps.push(step as u32);
            }
        }
        (self.local_done, self.left) = (0, self.waits_for.len());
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
    fn start(&mut self, step: u32, port: &mut Port<'_>) {
        let key = |peer: usize, tag: u32| Key {
            context: self.context,
            tag: self.tag | u64::from(tag),
            peer: self.members[peer],
        };
        let span = |range| -> Span { self.bases.span(range, &self.schedule) };
        match &self.schedule.steps()[step as usize] {
            Step::Send { peer, tag, from } => {
                if port.send(step, key(*peer, *tag), self.signature, span(from)) {
                    self.finish(step);
                }
            }
            Step::Recv { peer, tag, into } => port.recv(step, key(*peer, *tag), self.signature, span(into), None),
            Step::Swap { peer, tag, range } => port.swap(step, key(*peer, *tag), self.signature, span(range)),
            Step::RecvReduce { peer, tag, with, into, forms, incoming_left } => {
                let combine = self.reduction.as_ref().and_then(|reduction| reduction.combine(*forms));
                let combine = combine.expect("only a built-in reduction is fused");
                // SAFETY: the schedule's edges keep other steps off `with`, which is `into` or disjoint from it.
                let fold = unsafe { Fold::new(combine, self.bases.start(with), *incoming_left) };
                port.recv(step, key(*peer, *tag), self.signature, span(into), Some(fold));
            }
            Step::Copy { .. } | Step::Reduce { .. } | Step::Convert { .. } => self.local.steps.push(step),
            Step::Join => self.finish(step),
        }
    }

    /// Does at most about `most_bytes` of the first local step, and says how many it did.
    #[inline]
    fn work(&mut self, step: u32, most_bytes: usize) -> usize {
        let what = &self.schedule.steps()[step as usize];
        let (from, reduction) = (self.local_done, self.reduction.as_ref());
        self.local_done = local::advance(what, &self.bases, &self.schedule, reduction, from, most_bytes);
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
    fn advance(&mut self, port: &mut Port<'_>) -> Advance {
        let mut allowance = TURN_BYTES;
        loop {
            while let Some(step) = self.ready.front() {
                self.ready.next += 1;
                if !matches!(self.schedule.steps()[step as usize], Step::Copy { .. }) {
                    allowance = allowance.min(AT_ONCE_BYTES);
                }
                self.start(step, port);
            }
            if let Some(step) = port.next_finished() {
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
            allowance = allowance.saturating_sub(self.work(step, allowance));
        }
    }

    fn call_out(&mut self) -> Result<(), String> {
        if let Some(step) = self.local.front() {
            self.work(step, usize::MAX);
        }
        Ok(())
    }
}

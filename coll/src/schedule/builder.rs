//! The arena in which algorithms list their steps.

use selvedge_fabric::Shape;

use super::edges::Hazards;
use super::overlap::{Hull, for_each_cluster};
use super::{Buffer, Form, Forms, Range, Schedule, Step};
use crate::call::{PlanError, ReductionTraits, product, sum};

/// Scratch ranges start on cache lines of their own.
const SCRATCH_ALIGN: usize = 64;

/// A step's index in its schedule.
pub type StepId = usize;

/// Collects steps, and orders those that touch the same bytes as they were listed.
///
/// It keeps its memory between schedules. Finishing takes O(n log n) for n steps, plus one unit for each range
/// that starts or ends inside another: put a [`fence`](Self::fence) between many narrow steps and many wide ones.
#[derive(Debug, Default)]
pub struct Builder {
    steps: Vec<Step>,
    pub(super) shapes: Vec<Shape>,
    pub(super) tables: Vec<Range>,
    pub(super) spans: Vec<Hull>,
    edges: Vec<(u32, u32)>,
    fences: Vec<StepId>,
    hazards: Hazards,
    scratch_end: usize,
    /// Where operands wait for a reduction that the engine may not apply.
    staging: Option<Range>,
    reduction: Option<ReductionTraits>,
    reserved: usize,
    disjoint: bool,
    /// The tags that [`Self::next_tag`] has given for messages to and from each rank.
    tags: Vec<[u32; 2]>,
}

impl Builder {
    /// Starts an empty schedule, for a call with this reduction.
    pub fn reset(&mut self, reduction: Option<ReductionTraits>) {
        self.steps.clear();
        self.shapes.clear();
        self.tables.clear();
        self.edges.clear();
        self.fences.clear();
        self.tags.clear();
        self.disjoint = false;
        (self.scratch_end, self.staging, self.reduction, self.reserved) = (0, None, reduction, 0);
    }

    /// Makes room, here and in the finished schedule, for this many steps and as many edges and shapes.
    /// An algorithm that skips empty blocks calls it, so that other counts need no more memory.
    pub fn reserve(&mut self, steps: usize) {
        self.reserved = steps;
        grow(&mut self.steps, steps);
        grow(&mut self.spans, steps);
        self.hazards.reserve(steps);
        grow(&mut self.edges, steps);
        if !self.shapes.is_empty() {
            grow(&mut self.shapes, steps);
        }
    }

    /// Derives no edges from ranges: no step writes a byte that another touches.
    pub fn assume_disjoint(&mut self) {
        self.disjoint = true;
    }

    /// The steps so far.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The scratch taken so far.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_end
    }

    /// The call's reduction.
    pub fn reduction(&self) -> Option<ReductionTraits> {
        self.reduction
    }

    /// The tag that makes the next message to or from `peer` match in the order listed.
    pub fn next_tag(&mut self, peer: usize, incoming: bool) -> u32 {
        self.tags.resize(self.tags.len().max(peer + 1), [0; 2]);
        let count = &mut self.tags[peer][usize::from(incoming)];
        std::mem::replace(count, *count + 1)
    }

    /// Adds `base` to the tag of every message so far.
    pub fn add_to_tags(&mut self, base: u32) {
        for step in &mut self.steps {
            if let Step::Send { tag, .. }
            | Step::Recv { tag, .. }
            | Step::RecvReduce { tag, .. }
            | Step::Swap { tag, .. } = step
            {
                *tag += base;
            }
        }
    }

    /// Takes `len` fresh bytes of scratch. The first range taken starts at 0.
    pub fn scratch(&mut self, len: usize) -> Result<Range, PlanError> {
        let offset = self.scratch_end.checked_next_multiple_of(SCRATCH_ALIGN).ok_or(PlanError::Overflow)?;
        self.scratch_end = sum(offset, len)?;
        Ok(Range::new(Buffer::Scratch, offset, len))
    }

    /// The bytes that `shape` covers from `offset`.
    pub fn strided(&mut self, buffer: Buffer, offset: usize, shape: Shape) -> Range {
        let mut range = Range::new(buffer, offset, shape.len());
        if !shape.is_contiguous() {
            if self.shapes.last() != Some(&shape) {
                self.shapes.push(shape);
            }
            range.shape = Some(self.shapes.len() as u32 - 1);
        }
        range
    }

    /// Adds any step as it is.
    pub fn push(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Adds a [`Step::Send`], even of nothing.
    pub fn send(&mut self, peer: usize, tag: u32, from: Range) -> StepId {
        self.push(Step::Send { peer, tag, from })
    }

    /// Adds a [`Step::Recv`], even of nothing.
    pub fn recv(&mut self, peer: usize, tag: u32, into: Range) -> StepId {
        self.push(Step::Recv { peer, tag, into })
    }

    /// Adds a [`Step::Swap`].
    pub fn swap(&mut self, peer: usize, tag: u32, range: Range) -> StepId {
        self.push(Step::Swap { peer, tag, range })
    }

    /// Adds a [`Step::Copy`], unless it would change nothing.
    pub fn copy(&mut self, from: Range, into: Range) -> Option<StepId> {
        (from.len > 0 && from != into).then(|| self.push(Step::Copy { from, into }))
    }

    /// Adds a [`Step::Reduce`], unless it is empty.
    pub fn reduce(&mut self, left: Range, right: Range, into: Range, forms: Forms) -> Option<StepId> {
        (into.len > 0).then(|| self.push(Step::Reduce { left, right, into, forms }))
    }

    /// Adds a [`Step::Convert`], unless it is empty.
    pub fn convert(
        &mut self,
        from: Range,
        from_form: Form,
        into: Range,
        into_form: Form,
        divisor: u32,
    ) -> Option<StepId> {
        (into.len > 0).then(|| self.push(Step::Convert { from, from_form, into, into_form, divisor }))
    }

    /// Adds a [`Step::RecvReduce`] or, if the reduction is not fused, a receive and a reduction.
    /// Those receive into `into` where they can, and otherwise take turns at one piece of scratch.
    /// Returns the step that receives.
    pub fn recv_reduce(
        &mut self,
        peer: usize,
        tag: u32,
        with: Range,
        into: Range,
        forms: Forms,
        incoming_left: bool,
    ) -> Result<StepId, PlanError> {
        let Some(reduction) = self.reduction.filter(|reduction| !reduction.fused) else {
            return Ok(self.push(Step::RecvReduce { peer, tag, with, into, forms, incoming_left }));
        };
        let form = if incoming_left { forms.left } else { forms.right };
        let incoming = if with != into && reduction.width(form) == reduction.width(forms.into) {
            into
        } else {
            let count = into.len.checked_div(reduction.width(forms.into)).unwrap_or(0);
            self.stage(product(count, reduction.width(form))?)?
        };
        let step = self.recv(peer, tag, incoming);
        let (left, right) = if incoming_left { (incoming, with) } else { (with, incoming) };
        self.reduce(left, right, into, forms);
        Ok(step)
    }

    fn stage(&mut self, len: usize) -> Result<Range, PlanError> {
        let staging = match self.staging {
            Some(staging) if staging.len >= len => staging,
            Some(staging) if staging.offset + staging.len == self.scratch_end => {
                self.scratch_end = sum(staging.offset, len)?;
                Range { len, ..staging }
            }
            _ => self.scratch(len)?,
        };
        self.staging = Some(staging);
        Ok(staging.part(0, len))
    }

    /// Makes `later` wait for `earlier`, which was added before it. `None` orders nothing.
    pub fn order(&mut self, earlier: impl Into<Option<StepId>>, later: impl Into<Option<StepId>>) {
        if let (Some(earlier), Some(later)) = (earlier.into(), later.into()) {
            debug_assert!(earlier < later);
            self.edges.push((earlier as u32, later as u32));
        }
    }

    /// Lets at most `width` of the steps from `first` on run at once. A width of 0 is no limit.
    pub fn window(&mut self, first: StepId, width: usize) {
        if width > 0 {
            (first.saturating_add(width)..self.steps.len()).for_each(|step| self.order(step - width, step));
        }
    }

    /// Makes every step after this point wait for every step before it.
    pub fn fence(&mut self) {
        if self.steps.len() > self.fences.last().map_or(0, |fence| fence + 1) {
            let fence = self.push(Step::Join);
            self.fences.push(fence);
        }
    }

    /// Derives the edges, and overwrites `into` with the result.
    pub fn finish(&mut self, into: &mut Schedule) -> Result<(), PlanError> {
        if self.fences.last().is_some_and(|fence| fence + 1 == self.steps.len()) {
            self.fences.pop();
            self.steps.pop();
        }
        u32::try_from(self.steps.len()).map_err(|_| PlanError::Overflow)?;
        let mut extents = [0; 3];
        let mut first = 0;
        for index in 0..=self.fences.len() {
            let fence = self.fences.get(index).copied();
            let end = fence.unwrap_or(self.steps.len());
            self.link_between_fences(first..end, &mut extents)?;
            if first > 0 || fence.is_some() {
                for step in first..end {
                    self.order(first.checked_sub(1), step);
                    self.order(step, fence);
                }
            }
            first = end + 1;
        }
        self.edges.sort_unstable();
        self.edges.dedup();
        u32::try_from(self.edges.len()).map_err(|_| PlanError::Overflow)?;
        if into.starts.capacity() <= self.reserved {
            grow(&mut into.steps, self.reserved);
            grow(&mut into.waits_for, self.reserved);
            grow(&mut into.starts, self.reserved + 1);
            grow(&mut into.successors, self.reserved);
        }
        if !self.shapes.is_empty() {
            grow(&mut into.shapes, self.reserved);
        }
        into.steps.clone_from(&self.steps);
        into.shapes.clone_from(&self.shapes);
        (into.extents, into.room) = (extents, self.reserved.max(self.steps.len()));
        into.link(&self.edges);
        Ok(())
    }

    fn link_between_fences(
        &mut self,
        steps: std::ops::Range<StepId>,
        extents: &mut [usize; 3],
    ) -> Result<(), PlanError> {
        self.spans.clear();
        let mut fits = true;
        for step in steps {
            self.steps[step].for_each_range(|range, writes| match Hull::new(range, &self.shapes, step, writes) {
                None => fits = false,
                Some(_) if range.len == 0 => {}
                Some(span) => {
                    let extent = &mut extents[range.buffer as usize];
                    *extent = span.end.max(*extent);
                    if range.buffer != Buffer::Send && !self.disjoint {
                        self.spans.push(span);
                    }
                }
            });
        }
        for_each_cluster(&mut self.spans, &self.shapes, &mut |cluster| self.hazards.derive(cluster, &mut self.edges));
        if fits { Ok(()) } else { Err(PlanError::Overflow) }
    }
}

pub(super) fn grow<T>(list: &mut Vec<T>, capacity: usize) {
    list.reserve(capacity.saturating_sub(list.len()));
}

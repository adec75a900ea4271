//! Runs an alltoallv whose counts change without planning it again: the schedule's shape stays, and its lengths are filled in.
//!
//! No rank knows another's counts, so selection does not look at them. A schedule that was planned for blocks of one
//! byte, and only moves each block straight, therefore serves any counts once its empty messages are left out.
#![forbid(unsafe_code)]

use crate::call::{BlockLayout, Call};
use crate::schedule::{Buffer, Range, Schedule, Step};

/// The calls that have one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TemplateKind {
    Apart,
    InPlace,
}

impl TemplateKind {
    #[inline(always)]
    pub(super) fn of(call: &Call) -> Option<Self> {
        match call {
            Call::Alltoallv { largest_block_bytes: None, .. } => Some(Self::Apart),
            Call::AlltoallvInPlace { .. } => Some(Self::InPlace),
            _ => None,
        }
    }

    /// The call that a template is planned for, given a count of 1 for each rank.
    pub(super) fn call(self, counts: &[usize]) -> Call<'_> {
        let blocks = BlockLayout { element_bytes: 1, counts, displacements: None, shapes: None };
        match self {
            Self::Apart => Call::Alltoallv { send: blocks, recv: blocks, largest_block_bytes: None },
            Self::InPlace => Call::AlltoallvInPlace { blocks },
        }
    }
}

/// In place of a step's index.
const NO_STEP: u32 = u32::MAX;

/// One buffer's steps, and the blocks that they were last filled in with.
#[derive(Default)]
struct Side {
    /// By rank: the step that reads or writes its block.
    steps: Vec<u32>,
    /// `None` while the steps hold no call's blocks.
    element_bytes: Option<usize>,
    counts: Vec<usize>,
    displacements: Option<Vec<usize>>,
    extent: usize,
    longest: usize,
}

pub(super) struct Template {
    pub kind: TemplateKind,
    rank: usize,
    send: Side,
    recv: Side,
    /// The longest block with which an inline run is worth trying.
    inline_bytes: usize,
}

/// What a call's counts come to.
pub(super) struct Filled {
    /// The least (send, receive) bytes.
    pub needed: (usize, usize),
    pub is_small: bool,
}

impl Template {
    /// `None` unless each step of the schedule for [`TemplateKind::call`] moves one whole block between its ranks.
    pub(super) fn new(
        kind: TemplateKind,
        schedule: &Schedule,
        [rank, ranks]: [usize; 2],
        inline_bytes: usize,
    ) -> Option<Self> {
        let mut steps = [vec![NO_STEP; ranks], vec![NO_STEP; ranks]];
        let mut claim = |step: u32, buffer: Buffer, peer: usize, range: Range| {
            range == Range::new(buffer, peer, 1)
                && std::mem::replace(&mut steps[buffer as usize][peer], step) == NO_STEP
        };
        let is_straight = (0..).zip(schedule.steps()).all(|(index, step)| match *step {
            Step::Send { peer, from, .. } => claim(index, Buffer::Send, peer, from),
            Step::Recv { peer, into: range, .. } | Step::Swap { peer, range, .. } => {
                claim(index, Buffer::Recv, peer, range)
            }
            Step::Copy { from, into } => {
                claim(index, Buffer::Send, rank, from) && claim(index, Buffer::Recv, rank, into)
            }
            _ => false,
        });
        let [send, recv] = steps.map(|steps| Side { steps, ..Side::default() });
        is_straight.then_some(Self { kind, rank, send, recv, inline_bytes })
    }

    /// Writes the blocks of `call`, which is of this kind, into the steps. `None` if anything about them needs a closer look.
    #[inline]
    pub(super) fn fill(&mut self, call: &Call, schedule: &mut Schedule) -> Option<Filled> {
        match call {
            Call::Alltoallv { send, recv, .. } => {
                self.send.update(Buffer::Send, send, schedule)?;
                self.recv.update(Buffer::Recv, recv, schedule)?;
                let own = |side: &BlockLayout| side.counts[self.rank] * side.element_bytes;
                (own(send) == own(recv)).then_some(())?;
            }
            Call::AlltoallvInPlace { blocks } => self.recv.update(Buffer::Recv, blocks, schedule)?,
            _ => return None,
        }
        let is_small = self.send.longest.max(self.recv.longest) <= self.inline_bytes;
        Some(Filled { needed: (self.send.extent, self.recv.extent), is_small })
    }
}

impl Side {
    #[inline(always)]
    fn update(&mut self, buffer: Buffer, blocks: &BlockLayout, schedule: &mut Schedule) -> Option<()> {
        let is_same = (self.element_bytes, &self.counts[..], self.displacements.as_deref(), true)
            == (Some(blocks.element_bytes), blocks.counts, blocks.displacements, blocks.shapes.is_none());
        if is_same { Some(()) } else { self.refill(buffer, *blocks, schedule.steps_mut()) }
    }

    /// Blocks that are written must ascend, which shows that they are disjoint.
    #[inline(never)]
    fn refill(&mut self, buffer: Buffer, blocks: BlockLayout, steps: &mut [Step]) -> Option<()> {
        let (ranks, BlockLayout { element_bytes, counts, displacements, shapes }) = (self.steps.len(), blocks);
        if shapes.is_some() || counts.len() != ranks || displacements.is_some_and(|all| all.len() != ranks) {
            return None;
        }
        self.element_bytes = None;
        let (mut end, mut extent, mut longest) = (0usize, 0, 0);
        for (peer, (&count, &index)) in counts.iter().zip(&self.steps).enumerate() {
            let len = count.checked_mul(element_bytes)?;
            let offset = match displacements {
                Some(starts) if len > 0 => starts[peer].checked_mul(element_bytes)?,
                _ => end,
            };
            if buffer == Buffer::Recv && offset < end {
                return None;
            }
            end = offset.checked_add(len)?;
            (extent, longest) = (end.max(extent), len.max(longest));
            let range = match (steps.get_mut(index as usize), buffer) {
                (Some(Step::Send { from, .. } | Step::Copy { from, .. }), Buffer::Send) => from,
                (Some(Step::Recv { into, .. } | Step::Copy { into, .. } | Step::Swap { range: into, .. }), _) => into,
                _ => continue,
            };
            (range.offset, range.len) = (offset, len);
        }
        counts.clone_into(&mut self.counts);
        match displacements {
            Some(starts) => starts.clone_into(self.displacements.get_or_insert_default()),
            None => self.displacements = None,
        }
        (self.element_bytes, self.extent, self.longest) = (Some(element_bytes), extent, longest);
        Some(())
    }
}

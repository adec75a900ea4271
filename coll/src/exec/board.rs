//! The inline run of a schedule that sends once to every other rank of a wide node, or only receives.
//!
//! Its sends become one posting on the rank's board, where there is room. That changes how they travel and nothing
//! else: the steps are those that the checker has proved, and a receive takes its message from either way.

use selvedge_fabric::{Engine, Miss, Part, Rank, Span, Subject};

use super::graph::Run;
use super::inline::InlineStep;
use crate::schedule::{Buffer, Range, Schedule, Step};

/// The sends or the receives of a schedule.
#[derive(Default)]
struct Messages {
    parts: Vec<Part>,
    /// The step of each.
    steps: Vec<u32>,
    /// All of the buffer that they reach.
    extent: Option<Range>,
}

impl Messages {
    /// Takes the parts' places from their steps. A template leaves out its empty messages.
    #[inline]
    fn fill(&mut self, schedule: &Schedule, skips_empty: bool) {
        let mut end = 0;
        for (part, &step) in self.parts.iter_mut().zip(&self.steps) {
            if let Step::Send { from: range, .. } | Step::Recv { into: range, .. } = &schedule.steps()[step as usize] {
                let offset = if range.len == 0 { 0 } else { range.offset };
                (part.offset, part.len) = (offset, Some(range.len).filter(|&len| len > 0 || !skips_empty));
                end = end.max(offset + range.len);
            }
        }
        self.extent.iter_mut().for_each(|extent| extent.len = end);
    }
}

/// An inline order that is all the sends, then the copies, then the receives, with one tag.
#[derive(Default)]
pub(super) struct BoardOrder {
    pub is_fit: bool,
    tag: u32,
    /// By seat.
    sends: Messages,
    /// As they are in the inline order.
    receives: Messages,
    /// Of the sends from seat to seat, if they are evenly laid out.
    stride: Option<usize>,
}

impl BoardOrder {
    /// Forgets the order, and makes room for one of `steps`.
    pub(super) fn reserve(&mut self, steps: usize) {
        self.is_fit = false;
        for side in [&mut self.sends, &mut self.receives] {
            side.parts.clear();
            side.steps.clear();
            side.extent = None;
            side.parts.reserve(steps);
            side.steps.reserve(steps);
        }
    }

    /// Follows [`reserve`](Self::reserve), for a communicator as large as the node.
    pub(super) fn plan(&mut self, schedule: &Schedule, order: &[InlineStep], members: &[Rank], engine: &Engine) {
        let (mut common_tag, mut stage) = (None, 0);
        for next in order {
            let (side, peer, tag, range, its_stage) = match schedule.steps()[next.step()] {
                Step::Send { peer, tag, from } => (&mut self.sends, peer, tag, from, 0),
                Step::Copy { .. } if stage <= 1 => {
                    stage = 1;
                    continue;
                }
                Step::Recv { peer, tag, into } => (&mut self.receives, peer, tag, into, 2),
                _ => return,
            };
            let buffer = side.extent.get_or_insert(Range::new(range.buffer, 0, 0)).buffer;
            let alike = *common_tag.get_or_insert(tag) == tag && buffer == range.buffer && range.shape.is_none();
            let Some(seat) = engine.seat_of(members[peer]).filter(|_| alike && stage <= its_stage) else { return };
            let at =
                if its_stage == 0 { side.parts.partition_point(|part| part.seat < seat) } else { side.parts.len() };
            side.parts.insert(at, Part { seat, offset: 0, len: None });
            side.steps.insert(at, next.step() as u32);
            stage = its_stage;
        }
        [&mut self.sends, &mut self.receives].into_iter().for_each(|side| side.fill(schedule, false));
        let parts = &self.sends.parts;
        let is_even = |first: &Part, stride: usize| {
            parts
                .iter()
                .all(|part| part.len == first.len && part.offset == first.offset + (part.seat - first.seat) * stride)
        };
        self.stride =
            parts.first().and_then(|first| [0, first.len?].into_iter().find(|&stride| is_even(first, stride)));
        // One tag means at most one message for each rank.
        (self.is_fit, self.tag) = (parts.is_empty() || parts.len() + 1 == members.len(), common_tag.unwrap_or(0));
    }
}

impl Run {
    fn whole(&self, side: &Messages) -> Span {
        self.span(&side.extent.unwrap_or(Range::new(Buffer::Scratch, 0, 0)))
    }

    /// Does what [`run_inline`](Self::run_inline) does.
    #[inline(never)]
    pub(super) fn run_on_board(&mut self, engine: &mut Engine, polling: bool) -> Result<(), Miss> {
        let key = self.key(0, self.inline.board.tag);
        let subject = Subject { context: key.context, tag: key.tag, signature: self.signature };
        if self.steps_done == 0 {
            let board = &mut self.inline.board;
            if self.skips_empty {
                board.stride = None;
                [&mut board.sends, &mut board.receives].into_iter().for_each(|side| side.fill(&self.schedule, true));
            }
            let BoardOrder { sends, stride, .. } = &self.inline.board;
            if engine.try_post(subject, self.whole(sends), &sends.parts, *stride) {
                self.steps_done = sends.parts.len();
            }
        }
        let first_receive = self.inline.steps.len() - self.inline.board.receives.parts.len();
        self.run_steps(engine, Some(first_receive), polling)?;
        let (buffer, parts) = (self.whole(&self.inline.board.receives), &self.inline.board.receives.parts);
        loop {
            self.steps_done += engine.take_postings(subject, buffer, &parts[self.steps_done - first_receive..]);
            let Some(&part) = parts.get(self.steps_done - first_receive) else { return Ok(()) };
            engine.try_recv_part(subject, buffer, part, polling)?;
            self.steps_done += 1;
        }
    }
}

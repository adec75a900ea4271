//! The head start of a call whose messages are all small and on the node.
//!
//! Such a call is over in a few cache misses, beside which requests and a walk of the graph would cost as much
//! again. So its steps are first tried one after another, with no request. At the first that cannot be done almost
//! at once, the ordinary [`Run`] takes over from there.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use selvedge_fabric::{BOARD_RANKS, Engine, Miss, Rank};

use super::board::BoardOrder;
use super::graph::Run;
use super::local;
use crate::schedule::{Schedule, Step};

/// Longer schedules gain little, and longer local steps would keep the transports waiting.
const MOST_STEPS: usize = 512;
const MOST_LOCAL_BYTES: usize = 192 << 10;

/// Something to do at once: a step, or one half of a swap.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InlineStep {
    // In the order in which they are preferred, so that the peers are never kept waiting.
    Send(u32),
    SendSwap(u32),
    Local(u32),
    /// From a rank that may need this one's core. Only when those have been served is spinning for others any use.
    ReceiveFromSameCpu(u32),
    Receive(u32),
}

impl InlineStep {
    #[inline(always)]
    pub(super) fn step(self) -> usize {
        let (Self::Send(step)
        | Self::SendSwap(step)
        | Self::Local(step)
        | Self::ReceiveFromSameCpu(step)
        | Self::Receive(step)) = self;
        step as usize
    }
}

/// One order in which a schedule's steps may be done.
#[derive(Default)]
pub(super) struct InlineOrder {
    /// Empty if the schedule is not fit for a head start.
    pub steps: Vec<InlineStep>,
    pub board: BoardOrder,
    waits_for: Vec<u32>,
    ready: BinaryHeap<Reverse<InlineStep>>,
}

impl InlineOrder {
    /// Follows [`reserve`](Self::reserve). The schedule runs none of the caller's code.
    pub(super) fn plan(&mut self, schedule: &Schedule, members: &[Rank], engine: &Engine) {
        let small = |peer: usize, len: usize| engine.inline_bytes(members[peer]).is_some_and(|most| len <= most);
        let fit = |step: &Step| match *step {
            Step::Send { peer, from: range, .. }
            | Step::Recv { peer, into: range, .. }
            | Step::RecvReduce { peer, into: range, .. }
            | Step::Swap { peer, range, .. } => small(peer, range.len),
            _ => local::bytes(step) <= MOST_LOCAL_BYTES,
        };
        if schedule.steps().len() > MOST_STEPS || !schedule.steps().iter().all(fit) {
            return;
        }
        self.order(schedule, |peer| engine.is_in_the_way_of(members[peer]));
        if engine.board_seats() == members.len() {
            self.board.plan(schedule, &self.steps, members, engine);
        }
    }

    fn order(&mut self, schedule: &Schedule, shares_cpu: impl Fn(usize) -> bool) {
        // Receives may leave the schedule's order only if no send waits, or ranks could wait for each other in a cycle.
        let is_free =
            |(step, &waits): (&Step, &u32)| waits == 0 || !matches!(step, Step::Send { .. } | Step::Swap { .. });
        let may_reorder = schedule.steps().iter().zip(schedule.waits_for()).all(is_free);
        let receive = |step: u32, peer: usize| {
            if may_reorder && shares_cpu(peer) {
                InlineStep::ReceiveFromSameCpu(step)
            } else {
                InlineStep::Receive(step)
            }
        };
        let first = |step: u32| match schedule.steps()[step as usize] {
            Step::Send { .. } => InlineStep::Send(step),
            Step::Swap { .. } => InlineStep::SendSwap(step),
            Step::Recv { peer, .. } | Step::RecvReduce { peer, .. } => receive(step, peer),
            _ => InlineStep::Local(step),
        };
        schedule.waits_for().clone_into(&mut self.waits_for);
        self.ready
            .extend((0..).zip(&self.waits_for).filter(|(_, count)| **count == 0).map(|(step, _)| Reverse(first(step))));
        while let Some(Reverse(next)) = self.ready.pop() {
            self.steps.push(next);
            if let (InlineStep::SendSwap(step), Step::Swap { peer, .. }) = (next, &schedule.steps()[next.step()]) {
                self.ready.push(Reverse(receive(step, *peer)));
                continue;
            }
            for &next in schedule.successors(next.step()) {
                self.waits_for[next as usize] -= 1;
                if self.waits_for[next as usize] == 0 {
                    self.ready.push(Reverse(first(next)));
                }
            }
        }
    }

    /// Forgets the steps, and makes room for schedules of `steps`, so that planning them allocates nothing.
    pub(super) fn reserve(&mut self, steps: usize) {
        self.steps.clear();
        self.waits_for.clear();
        self.board.reserve(if steps >= BOARD_RANKS { steps.min(MOST_STEPS) } else { 0 });
        self.steps.reserve(2 * steps.min(MOST_STEPS));
        self.waits_for.reserve(steps.min(MOST_STEPS));
        self.ready.reserve(steps.min(MOST_STEPS));
    }
}

impl Run {
    /// Goes on with the steps until one cannot be done at once. Only if `polling` does it wait at all for a message.
    #[inline(always)]
    pub(super) fn run_inline(&mut self, engine: &mut Engine, polling: bool) -> Result<(), Miss> {
        if self.inline.board.is_fit {
            self.run_on_board(engine, polling)
        } else {
            self.run_steps(engine, None, polling)
        }
    }

    /// The same, one message at a time, up to the step at `end` if there is one.
    #[inline(always)]
    pub(super) fn run_steps(&mut self, engine: &mut Engine, end: Option<usize>, polling: bool) -> Result<(), Miss> {
        while let Some(&next) =
            self.inline.steps.get(self.steps_done).filter(|_| end.is_none_or(|end| self.steps_done < end))
        {
            let step = &self.schedule.steps()[next.step()];
            match (next, step) {
                (_, Step::Send { from: range, .. } | Step::Recv { into: range, .. } | Step::Swap { range, .. })
                    if self.skips_empty && range.len == 0 => {}
                (InlineStep::Send(_), Step::Send { peer, tag, from: range })
                | (InlineStep::SendSwap(_), Step::Swap { peer, tag, range }) => {
                    if !engine.try_send(
                        self.key(*peer, *tag),
                        self.signature,
                        self.span(range),
                        matches!(next, InlineStep::SendSwap(_)),
                    ) {
                        return Err(Miss::Unfit);
                    }
                }
                (
                    _,
                    Step::Recv { peer, tag, into }
                    | Step::Swap { peer, tag, range: into }
                    | Step::RecvReduce { peer, tag, into, .. },
                ) => {
                    let fold = self.fold(step);
                    let target = (self.span(into), fold.as_ref());
                    engine.try_recv(self.key(*peer, *tag), Some(self.signature), target, polling)?;
                }
                (_, Step::Join) => {}
                _ => _ = self.do_locally(step, 0, usize::MAX),
            }
            self.steps_done += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use selvedge_topo::Layout;

    use super::*;
    use crate::call::{Call, ReductionTraits};
    use crate::schedule::Builder;
    use crate::select::{Collective, Settings, plan};

    #[test]
    fn ranks_that_share_cores_never_wait_for_each_other_in_a_cycle() {
        let reduction =
            ReductionTraits { element_bytes: 4, partial_bytes: 4, ordered: false, fused: true, average: false };
        let call = Call::Allreduce { count: 64, reduction, in_place: false };
        for (size, algorithm) in
            (2..=8).flat_map(|size| ["doubling", "halving", "ring", "pairwise"].map(|name| (size, name)))
        {
            let (mut settings, layout) = (Settings::default(), Layout::of_nodes(std::iter::repeat_n(0, size)));
            settings.force(Collective::Allreduce, algorithm).unwrap();
            let planned = |rank: usize| {
                let (mut schedule, mut inline) = (Schedule::default(), InlineOrder::default());
                plan(&call, rank, &layout, &settings, &mut Builder::default(), &mut schedule).unwrap();
                inline.order(&schedule, |peer| peer * 2 / size == rank * 2 / size);
                (schedule, inline.steps.into_iter().peekable())
            };
            let (mut ranks, mut sent): (Vec<_>, HashSet<_>) = ((0..size).map(planned).collect(), HashSet::new());
            for rank in (0..size).cycle().take(100 * size) {
                let (schedule, steps) = &mut ranks[rank];
                steps.next_if(|next| match schedule.steps()[next.step()] {
                    Step::Send { peer, tag, .. } => (sent.insert((rank, peer, tag)), true).1,
                    Step::Recv { peer, tag, .. } | Step::RecvReduce { peer, tag, .. } => {
                        sent.contains(&(peer, rank, tag))
                    }
                    _ => true,
                });
            }
            assert!(ranks.iter_mut().all(|(_, steps)| steps.next().is_none()), "{algorithm} on {size} ranks");
        }
    }
}

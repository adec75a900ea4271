//! The asymmetric in-place alltoallv: one buffer holds the input and then the result, under a budget of scratch.
//!
//! In each round a rank grants its sources as many pages of the result as it has free slots (see [`super::pages`]),
//! and what it sends frees slots for the next. The grants for one round travel with the data of the round before.
//! A rank without a free slot has more left to send than to receive, which cannot hold of all that still
//! receive, so every round moves something. At the end each rank takes its parked pages home.
//!
//! Cost: each byte is sent once and copied at most once more, a cycle of pages taking one extra copy. There are
//! three or four times (buffer / budget) rounds, each with an alltoall of 32-byte records and O(P) bookkeeping.
//! Where all pairs may not connect, [relays](super::relays) cost most bytes one more pass through shared memory.

use std::ops::Range as Interval;

use super::control::{Control, ErrorVote, Participant, SHORT_WORDS, total_bytes};
use super::pages::Paging;
use super::relays::{RELAYED_PAGE_BYTES, RING_BYTES, Relays};
use super::rounds::{Rounds, share};
use super::{Multiphase, MultiphaseKind, Next};
use crate::call::{PlanError, one_each};
use crate::schedule::{Builder, Schedule};

/// What the budget sets aside for each step of a schedule: its copies in the builder, the schedule and the executor.
const BYTES_PER_STEP: usize = 640;
/// The streams and counts kept for each peer.
const BYTES_PER_PEER: usize = 128;
/// The most pieces that a rank sends, and receives, in a round, besides one for each peer.
const QUOTA: Interval<usize> = 2..512;
/// The alignment of ranges of scratch costs no more than this.
const PADDING_BYTES: usize = 192;

#[derive(Debug)]
enum InPlacePhase {
    Counts,
    Vote,
    Tally,
    Rounds(Box<Rounds>),
    Settle(Box<Rounds>),
}

/// Blocks lie packed from the front of the buffer in rank order, before and after. Past the larger of the two
/// totals the buffer is untouched; between them it is left with stale bytes.
#[derive(Debug)]
pub struct InPlace {
    control: Control,
    relays: Option<Relays>,
    phase: InPlacePhase,
    element_bytes: usize,
    capacity_bytes: usize,
    /// Or why there is none.
    paging: Result<Paging, ErrorVote>,
    quota: usize,
    send_counts: Vec<usize>,
    recv_counts: Vec<usize>,
    /// The most pieces that each source sends this rank in a round.
    allowances: Vec<usize>,
}

fn ring_bytes(relays: Option<&Relays>) -> usize {
    relays.map_or(0, |_| RING_BYTES)
}

impl InPlace {
    /// Exchanges blocks within a buffer of `capacity_bytes`, using at most `budget_bytes` more, bookkeeping included.
    pub fn new(
        member: Participant,
        send_counts: &[usize],
        element_bytes: usize,
        capacity_bytes: usize,
        budget_bytes: usize,
        builder: &mut Builder,
    ) -> Result<Self, PlanError> {
        let ranks = member.layout.size();
        one_each("send", "counts", send_counts.len(), ranks)?;
        let relays = Relays::if_needed(&member);
        let control = Control::new(member, SHORT_WORDS, relays.as_ref().map_or(0, Relays::control_bytes), builder)?;
        let ring_bytes = ring_bytes(relays.as_ref());
        let most_page_bytes = if relays.is_some() { RELAYED_PAGE_BYTES } else { usize::MAX };
        let steps = |quota| step_limit(quota, &control) + relays.as_ref().map_or(0, |relays| relays.step_limit(quota));
        let overhead = |quota| {
            control.scratch_bytes + PADDING_BYTES + ring_bytes + ranks * BYTES_PER_PEER + steps(quota) * BYTES_PER_STEP
        };
        let spend = |quota| {
            let left = budget_bytes.checked_sub(overhead(quota));
            let paging = Paging::within(left.unwrap_or(0), capacity_bytes, ranks, most_page_bytes);
            let paging = paging.and_then(|paging| left.map(|_| paging).ok_or(0));
            let needed = |more: usize| more.saturating_add(overhead(quota));
            (quota, paging.map_err(|more| ErrorVote::Budget { needed_bytes: needed(more), budget_bytes }))
        };
        // Steps get a sixteenth of the budget, unless the pages cannot spare it.
        let generous =
            spend((budget_bytes / 16 / ((steps(1) - steps(0)) * BYTES_PER_STEP)).clamp(QUOTA.start, QUOTA.end));
        let (quota, paging) = if generous.1.is_ok() { generous } else { spend(QUOTA.start) };
        Ok(Self {
            control,
            relays,
            phase: InPlacePhase::Counts,
            element_bytes,
            capacity_bytes,
            paging,
            quota,
            send_counts: send_counts.to_vec(),
            recv_counts: Vec::new(),
            allowances: Vec::new(),
        })
    }

    fn spare_bytes(&self) -> usize {
        self.paging.map_or(0, |paging| paging.spare_bytes())
    }

    fn tell_counts(&mut self, area: &mut [u8], builder: &mut Builder) -> Result<(), PlanError> {
        let total = total_bytes(&self.send_counts, 1);
        self.control.exchange(area, builder, SHORT_WORDS, |peer, index| {
            let count = self.send_counts[peer];
            [self.element_bytes, count, share(self.quota, count, total), self.quota][index]
        })
    }

    fn learn_counts(&mut self, area: &[u8]) -> Option<ErrorVote> {
        let column =
            |index| Vec::from_iter((0..self.control.ranks()).map(|peer| self.control.received(area, peer, index)));
        if self.relays.is_some() {
            // A relay has budgeted for the others' pieces by its own quota.
            self.quota = column(3).into_iter().fold(self.quota, usize::min);
        }
        self.allowances = column(2);
        self.recv_counts = column(1);
        let [input, result] =
            [&self.send_counts, &self.recv_counts].map(|counts| total_bytes(counts, self.element_bytes));
        let (needed_bytes, capacity_bytes) = (input.max(result), self.capacity_bytes);
        self.control
            .compare_widths(area, self.element_bytes)
            .or((needed_bytes > capacity_bytes).then_some(ErrorVote::NoRoom { needed_bytes, capacity_bytes }))
            .or(self.paging.err())
    }

    fn grant(
        &mut self,
        mut exchange: Box<Rounds>,
        area: &mut [u8],
        builder: &mut Builder,
    ) -> Result<InPlacePhase, PlanError> {
        let unfinished = exchange.grant(&self.allowances, self.quota);
        self.control.exchange(area, builder, SHORT_WORDS, |peer, index| exchange.record(peer, unfinished)[index])?;
        if let Some(relays) = &self.relays {
            relays.tell(area, self.control.records_end(), builder, |source| exchange.record(source, unfinished));
        }
        Ok(InPlacePhase::Rounds(exchange))
    }
}

/// The bytes of blocks that follow each other from 0.
fn packed(counts: &[usize], element_bytes: usize) -> Vec<Interval<usize>> {
    let next = |end: &mut usize, count: &usize| {
        let start = std::mem::replace(end, *end + count * element_bytes);
        Some(start..*end)
    };
    counts.iter().scan(0, next).collect()
}

/// The most steps in one schedule: the exchange of grants, and each way the quota and a piece for each peer.
fn step_limit(quota: usize, control: &Control) -> usize {
    control.steps + 2 * (quota + control.ranks())
}

impl Multiphase for InPlace {
    fn kind(&self) -> MultiphaseKind {
        MultiphaseKind::InPlace
    }

    fn scratch_bytes(&self) -> usize {
        self.control.scratch_bytes + PADDING_BYTES + self.spare_bytes() + ring_bytes(self.relays.as_ref())
    }

    fn control_bytes(&self) -> usize {
        self.control.bytes()
    }

    fn next(&mut self, area: &mut [u8], builder: &mut Builder, into: &mut Schedule) -> Result<Next, PlanError> {
        self.control.begin(builder)?;
        let (spare, ring) = (builder.scratch(self.spare_bytes())?, builder.scratch(ring_bytes(self.relays.as_ref()))?);
        self.phase = match std::mem::replace(&mut self.phase, InPlacePhase::Tally) {
            InPlacePhase::Counts => {
                self.tell_counts(area, builder)?;
                InPlacePhase::Vote
            }
            InPlacePhase::Vote => {
                let vote = self.learn_counts(area);
                self.control.vote(area, builder, vote)?;
                InPlacePhase::Tally
            }
            InPlacePhase::Tally => {
                self.control.tally(area)?;
                let paging = self.paging.map_err(|_| PlanError::Invalid("this rank's vote was lost"))?;
                let [input, result] =
                    [&self.send_counts, &self.recv_counts].map(|counts| packed(counts, self.element_bytes));
                self.grant(
                    Box::new(Rounds::new(self.control.member.rank, input, result, paging, spare, self.quota)),
                    area,
                    builder,
                )?
            }
            InPlacePhase::Rounds(mut exchange) => {
                let more = exchange.transfer(&self.control, area, self.relays.as_ref(), builder);
                if let Some(relays) = &self.relays {
                    relays.pass_on(&area[self.control.records_end()..], ring, builder)?;
                }
                if more { self.grant(exchange, area, builder)? } else { InPlacePhase::Settle(exchange) }
            }
            InPlacePhase::Settle(mut exchange) => {
                exchange.settle(builder, step_limit(self.quota, &self.control));
                if builder.steps().is_empty() {
                    self.phase = InPlacePhase::Settle(exchange);
                    return Ok(Next::Done);
                }
                InPlacePhase::Settle(exchange)
            }
        };
        self.control.finish(builder, into)
    }

    fn received_counts(&self) -> &[usize] {
        &self.recv_counts
    }
}

//! How the ranks of a collective tell each other a few numbers, and agree to go on or to refuse.

use std::sync::Arc;

use selvedge_topo::Layout;

use super::Next;
use crate::algorithm::{Context, Selector};
use crate::algorithms::alltoall::indexed::TAG_STEP;
use crate::algorithms::alltoall::{ALGORITHMS, Args};
use crate::call::{Collective, PlanError, product, sum};
use crate::schedule::{Buffer, Builder, Range, Schedule};
use crate::select::Settings;

const WORD_BYTES: usize = 8;
/// Words in the records that follow the first exchange.
pub(super) const SHORT_WORDS: usize = 4;
pub(super) type Record = [usize; SHORT_WORDS];
pub(super) const RECORD_BYTES: usize = SHORT_WORDS * WORD_BYTES;
/// Each schedule's tags start this far above the last one's, and stay below 2^24 if its own are below 2^23. One that
/// reaches into the next one's does no harm, since messages match in the order in which they were sent.
const TAGS_PER_PHASE: u32 = 1 << 12;
const PHASES: u32 = 1 << 11;

/// The messages that share a schedule with an exchange of records.
#[derive(Clone, Copy)]
pub(super) enum Stream {
    Straight = 1,
    Relayed,
    Grants,
}

impl Stream {
    /// The exchange has the tags below [`TAG_STEP`], and its multiples.
    pub fn tag(self, number: usize) -> u32 {
        (number as u32 + 1) * TAG_STEP + self as u32
    }
}

fn read_word(area: &[u8], index: usize) -> usize {
    usize::try_from(u64::from_le_bytes(area.as_chunks::<WORD_BYTES>().0[index])).unwrap_or(usize::MAX)
}

fn write_word(area: &mut [u8], index: usize, word: usize) {
    area.as_chunks_mut::<WORD_BYTES>().0[index] = (word as u64).to_le_bytes();
}

pub(super) fn read_record(area: &[u8], index: usize) -> Record {
    std::array::from_fn(|word| read_word(area, index * SHORT_WORDS + word))
}

pub(super) fn write_record(area: &mut [u8], index: usize, record: Record) {
    (index * SHORT_WORDS..).zip(record).for_each(|(at, word)| write_word(area, at, word));
}

/// A rank of a communicator.
#[derive(Clone, Debug)]
pub struct Participant {
    /// Its number, below the layout's size.
    pub rank: usize,
    /// Where all ranks run.
    pub layout: Arc<Layout>,
    /// The same on all ranks.
    pub settings: Settings,
}

/// Why one rank cannot go on.
#[derive(Clone, Copy, Debug)]
pub(super) enum ErrorVote {
    NoRoom { needed_bytes: usize, capacity_bytes: usize },
    Budget { needed_bytes: usize, budget_bytes: usize },
    Width { peer: usize, theirs: usize },
}

/// The control area: a record for each rank, then a record from each, and then what the collective keeps there.
#[derive(Debug)]
pub(super) struct Control {
    pub member: Participant,
    half_bytes: usize,
    more_bytes: usize,
    /// Words in each record of the latest exchange.
    words: usize,
    phase: u32,
    /// The scratch that exchanges take, the control area included.
    pub scratch_bytes: usize,
    /// The steps of an exchange of [`SHORT_WORDS`].
    pub steps: usize,
}

impl Control {
    /// For a first exchange of `first_words` a rank, and later ones of [`SHORT_WORDS`].
    pub fn new(
        member: Participant,
        first_words: usize,
        more_bytes: usize,
        builder: &mut Builder,
    ) -> Result<Self, PlanError> {
        let half_bytes = product(product(first_words.max(SHORT_WORDS), WORD_BYTES)?, member.layout.size())?;
        sum(sum(half_bytes, half_bytes)?, more_bytes)?;
        let mut control = Self { member, half_bytes, more_bytes, words: 0, phase: 0, scratch_bytes: 0, steps: 0 };
        for words in [first_words, SHORT_WORDS] {
            control.begin(builder)?;
            control.list_exchange(words, builder)?;
            control.scratch_bytes = control.scratch_bytes.max(builder.scratch_bytes());
            control.steps = builder.steps().len();
        }
        Ok(control)
    }

    pub fn ranks(&self) -> usize {
        self.member.layout.size()
    }

    pub fn bytes(&self) -> usize {
        self.records_end() + self.more_bytes
    }

    pub fn records_end(&self) -> usize {
        2 * self.half_bytes
    }

    pub fn context(&self, collective: Collective) -> Context<'_> {
        self.member.settings.context(collective, self.member.rank, &self.member.layout)
    }

    /// Starts a schedule.
    pub fn begin(&self, builder: &mut Builder) -> Result<(), PlanError> {
        builder.reset(None);
        builder.scratch(self.bytes()).map(drop)
    }

    /// Gives this schedule the tags of the one before and all above, which only a collective's last ones may have.
    pub fn share_tags(&mut self) {
        self.phase -= 1;
    }

    /// Ends a schedule.
    pub fn finish(&mut self, builder: &mut Builder, into: &mut Schedule) -> Result<Next, PlanError> {
        builder.add_to_tags(self.phase * TAGS_PER_PHASE);
        self.phase = (self.phase + 1) % PHASES;
        builder.finish(into).map(|()| Next::Run)
    }

    /// Adds the steps that send each rank its record of `words`, which is `word(peer, index)` for each index.
    pub fn exchange(
        &mut self,
        area: &mut [u8],
        builder: &mut Builder,
        words: usize,
        word: impl Fn(usize, usize) -> usize,
    ) -> Result<(), PlanError> {
        (0..self.ranks() * words).for_each(|at| write_word(area, at, word(at / words, at % words)));
        self.words = words;
        self.list_exchange(words, builder)
    }

    fn list_exchange(&self, words: usize, builder: &mut Builder) -> Result<(), PlanError> {
        let block_bytes = words * WORD_BYTES;
        let half = |offset| Range::new(Buffer::Scratch, offset, block_bytes * self.ranks());
        let args = Args { block_bytes, input: half(0), output: half(self.half_bytes) };
        Selector { builder, candidates: None }.run(ALGORITHMS, &self.context(Collective::Alltoall), &args).map(drop)
    }

    /// A word of the record that `peer` sent in the latest exchange.
    pub fn received(&self, area: &[u8], peer: usize, index: usize) -> usize {
        read_word(&area[self.half_bytes..], peer * self.words + index)
    }

    /// A vote against the first rank whose record does not start with `width`.
    pub fn compare_widths(&self, area: &[u8], width: usize) -> Option<ErrorVote> {
        let mut widths = (0..self.ranks()).map(|peer| (peer, self.received(area, peer, 0)));
        widths.find(|&(_, theirs)| theirs != width).map(|(peer, theirs)| ErrorVote::Width { peer, theirs })
    }

    /// Adds the steps that tell every rank whether this one objects.
    pub fn vote(&mut self, area: &mut [u8], builder: &mut Builder, vote: Option<ErrorVote>) -> Result<(), PlanError> {
        let record: Record = match vote {
            None => [0; SHORT_WORDS],
            Some(ErrorVote::NoRoom { needed_bytes, capacity_bytes }) => [1, needed_bytes, capacity_bytes, 0],
            Some(ErrorVote::Budget { needed_bytes, budget_bytes }) => [2, needed_bytes, budget_bytes, 0],
            Some(ErrorVote::Width { peer, theirs }) => [3, peer, theirs, 0],
        };
        self.exchange(area, builder, SHORT_WORDS, |_, index| record[index])
    }

    /// After a vote, fails with the error of the lowest rank that has one.
    pub fn tally(&self, area: &[u8]) -> Result<(), PlanError> {
        (0..self.ranks()).try_for_each(|rank| match [0, 1, 2].map(|index| self.received(area, rank, index)) {
            [0, ..] => Ok(()),
            [1, needed_bytes, capacity_bytes] => Err(PlanError::NoRoom { rank, needed_bytes, capacity_bytes }),
            [2, needed_bytes, budget_bytes] => Err(PlanError::Budget { rank, needed_bytes, budget_bytes }),
            [_, peer, theirs] => Err(PlanError::Width { rank, peer, theirs }),
        })
    }
}

/// The bytes of `counts` elements, or `usize::MAX`, which fits in no buffer, if they overflow.
pub(super) fn total_bytes(counts: &[usize], width: usize) -> usize {
    counts.iter().fold(0, |total: usize, count| total.saturating_add(count.saturating_mul(width)))
}

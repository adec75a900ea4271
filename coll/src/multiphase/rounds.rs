//! The rounds of the asymmetric in-place alltoallv: what a rank grants, and the steps that carry grants out.

use std::ops::Range as Interval;

use super::control::{Control, Record, Stream};
use super::pages::{Pages, Paging, pieces};
use super::relays::{Relays, Tags};
use crate::schedule::{Buffer, Builder, Range};

/// `quota * part / total`, rounded up.
pub(super) fn share(quota: usize, part: usize, total: usize) -> usize {
    (quota as u128 * part as u128).div_ceil(total.max(1) as u128).min(quota as u128) as usize
}

/// The progress of the rounds. Intervals are bytes of the input or of the result, one for each peer.
#[derive(Debug)]
pub(super) struct Rounds {
    rank: usize,
    pages: Pages,
    unsent: Vec<Interval<usize>>,
    ungranted: Vec<Interval<usize>>,
    /// What arrives in the next round.
    granted: Vec<Interval<usize>>,
    own_from: usize,
    own_into: usize,
    /// The pages of the own block that take no part in the rounds.
    waiting: Interval<usize>,
    round: usize,
}

impl Rounds {
    /// Starts with the blocks of the input `unsent` and those of the result `ungranted`.
    pub fn new(
        rank: usize,
        unsent: Vec<Interval<usize>>,
        ungranted: Vec<Interval<usize>>,
        paging: Paging,
        spare: Range,
        quota: usize,
    ) -> Self {
        let last = unsent.len() - 1;
        let pages = Pages::new(paging, spare, unsent[last].end, ungranted[last].end);
        // A block that stays on this rank and moves only a little waits where it is, and then moves once.
        let (own_from, own_into) = (unsent[rank].start, ungranted[rank].clone());
        let whole = own_into.start.div_ceil(paging.page_bytes)..own_into.end / paging.page_bytes;
        let shift_pages = own_from.abs_diff(own_into.start).div_ceil(paging.page_bytes);
        let waits = !whole.is_empty() && shift_pages + 2 <= paging.spare_slots && shift_pages <= 2 * quota;
        let waiting = if waits { whole } else { 0..0 };
        let granted = vec![0..0; last + 1];
        Self { rank, pages, unsent, ungranted, granted, own_from, own_into: own_into.start, waiting, round: 0 }
    }

    /// What `peer` is told of the latest grants.
    pub fn record(&self, peer: usize, unfinished: bool) -> Record {
        [self.granted[peer].start, self.granted[peer].end, self.pages.page_bytes, unfinished.into()]
    }

    /// Where byte `at` of the result lies in the input, for a byte of the own block.
    fn own_source(&self, at: usize) -> usize {
        self.own_from + (at - self.own_into)
    }

    /// Lists the transfers that the latest records granted, and returns whether any rank has more to grant.
    pub fn transfer(&mut self, control: &Control, area: &[u8], relays: Option<&Relays>, builder: &mut Builder) -> bool {
        let (ranks, mut more) = (control.ranks(), false);
        let (first, counted) = if relays.is_some() { (0, ranks) } else { (self.rank + 1, 0) };
        let [mut sent, mut received] = [counted; 2].map(Tags::new);
        let hop = |relay: Option<usize>, tags: &mut Tags, peer, index| match relay {
            Some(relay) => (relay, tags.next(relay)),
            None => (peer, Stream::Straight.tag(index)),
        };
        for peer in (first..ranks).chain(0..first) {
            let [there, back] = [(self.rank, peer), (peer, self.rank)].map(|(from, to)| relays?.between(from, to));
            let [start, end, page_bytes, unfinished] = [0, 1, 2, 3].map(|index| control.received(area, peer, index));
            more |= unfinished != 0;
            if peer != self.rank {
                for (index, piece) in pieces(start..end, page_bytes).enumerate() {
                    let (from, (next, tag)) = (self.unsent[peer].start, hop(there, &mut sent, peer, index));
                    builder.send(next, tag, Range::new(Buffer::Recv, from, piece.len()));
                    self.unsent[peer].start += piece.len();
                    self.pages.release(from..from + piece.len());
                }
            }
            for (index, piece) in pieces(self.granted[peer].clone(), self.pages.page_bytes).enumerate() {
                let into = self.pages.locate(piece.start, piece.len());
                if peer == self.rank {
                    let from = self.own_source(piece.start);
                    builder.copy(Range::new(Buffer::Recv, from, piece.len()), into);
                    self.pages.release(from..from + piece.len());
                } else {
                    let (last, tag) = hop(back, &mut received, peer, index);
                    builder.recv(last, tag, into);
                }
            }
        }
        more
    }

    /// Shares out the slots that are free after this round, by what each source has left. Returns whether any
    /// of the result is still not granted.
    pub fn grant(&mut self, allowances: &[usize], quota: usize) -> bool {
        let page_bytes = self.pages.page_bytes;
        let waiting = self.waiting.start * page_bytes..self.waiting.end * page_bytes;
        if self.ungranted[self.rank].start == waiting.start {
            self.ungranted[self.rank].start = waiting.end;
        }
        let left: usize = self.ungranted.iter().map(Interval::len).sum();
        let ranks = self.ungranted.len();
        for (granted, ungranted) in self.granted.iter_mut().zip(&self.ungranted) {
            *granted = ungranted.start..ungranted.start;
        }
        // A piece for each source in turn, so that scarce slots free memory on many ranks.
        self.round += 1;
        let first = (self.rank + self.round) % ranks;
        let limit = |peer: usize| allowances[peer].min(share(quota, self.ungranted[peer].len(), left));
        let mut turns: Vec<_> = (first..ranks).chain(0..first).map(|peer| (peer, limit(peer))).collect();
        while !turns.is_empty() {
            turns.retain_mut(|(peer, pieces_left)| {
                let (granted, end) = (&mut self.granted[*peer], self.ungranted[*peer].end);
                let goes_on = *pieces_left > 0
                    && granted.end < end
                    && !(*peer == self.rank && waiting.contains(&granted.end))
                    && self.pages.claim(granted.end);
                if goes_on {
                    granted.end = end.min((granted.end / page_bytes + 1) * page_bytes);
                    *pieces_left -= 1;
                }
                goes_on
            });
        }
        for (ungranted, granted) in self.ungranted.iter_mut().zip(&self.granted) {
            ungranted.start = granted.end;
        }
        self.ungranted.iter().any(|bytes| !bytes.is_empty())
    }

    /// Lists the next local moves, if there are any.
    pub fn settle(&mut self, builder: &mut Builder, limit: usize) {
        let waiting = std::mem::take(&mut self.waiting);
        if !waiting.is_empty() {
            self.pages.shift(builder, self.own_source(waiting.start * self.pages.page_bytes), waiting);
        }
        self.pages.settle(builder, limit);
    }
}

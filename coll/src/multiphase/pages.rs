//! Where each page of an in-place result is parked until its own place in the buffer is free.
//!
//! The buffer is cut into *slots* of one page each, and scratch adds a few spare ones. Page `i` of the result
//! belongs in slot `i`, its *home*. A slot is free once all the input in it has been sent.

use std::ops::Range as Interval;

use crate::schedule::{Buffer, Builder, Range};

const NONE: u32 = u32::MAX;
/// Bookkeeping for each slot: an entry in each of four lists.
const BYTES_PER_SLOT: usize = 16;
const PAGE_POWERS: Interval<u32> = 6..31;
/// Larger pages are no faster, and fall out of the cache between being freed and being filled.
const PREFERRED_PAGE_BYTES: usize = 1 << 20;

/// Cuts `bytes` at the multiples of `page_bytes`.
pub(super) fn pieces(bytes: Interval<usize>, page_bytes: usize) -> impl Iterator<Item = Interval<usize>> {
    let piece =
        move |start: usize| (start < bytes.end).then(|| start..bytes.end.min((start / page_bytes + 1) * page_bytes));
    std::iter::successors(piece(bytes.start), move |last| piece(last.end))
}

/// How a rank spends its budget.
#[derive(Clone, Copy, Debug)]
pub(super) struct Paging {
    pub page_bytes: usize,
    pub spare_slots: usize,
}

impl Paging {
    /// The paging that makes best use of `bytes`, or else the fewest bytes that would do.
    pub fn within(bytes: usize, capacity_bytes: usize, ranks: usize, most_page_bytes: usize) -> Result<Self, usize> {
        // Each block can leave two slots partly sent and one partly filled; so can the ends of the buffer and of
        // the block that stays. One spare slot more than that lets some rank always receive.
        let stranded = 3 * ranks + 6;
        let largest = capacity_bytes.max(1 << PAGE_POWERS.start).saturating_mul(2);
        let sizes = PAGE_POWERS
            .map(|power| 1_usize << power)
            .filter(|&page_bytes| page_bytes < largest && page_bytes <= most_page_bytes);
        let options = sizes.map(|page_bytes| (page_bytes, capacity_bytes.div_ceil(page_bytes)));
        let options = options.filter(|&(_, pages)| pages < NONE as usize / 4);
        // With a spare slot for every page, nothing ever waits.
        let holding = |bytes: usize, multiple: usize| {
            options.clone().filter_map(move |(page_bytes, pages)| {
                let room = bytes.checked_sub(pages * BYTES_PER_SLOT)? / (page_bytes + BYTES_PER_SLOT);
                let spare_slots = room.min(8 * stranded).min(pages);
                (spare_slots >= pages.min(multiple * stranded)).then_some(Self { page_bytes, spare_slots })
            })
        };
        let need = |(page_bytes, pages): (usize, usize)| {
            pages * BYTES_PER_SLOT + pages.min(stranded) * (page_bytes + BYTES_PER_SLOT)
        };
        let ample = |bytes| holding(bytes, 4).rfind(|paging| paging.page_bytes <= PREFERRED_PAGE_BYTES);
        // A third leaves room for the transports' own buffers, which become resident as they are used.
        ample(bytes / 3)
            .or_else(|| ample(bytes / 2))
            .or_else(|| ample(bytes))
            .or_else(|| holding(bytes, 1).max_by_key(|paging| paging.spare_slots))
            .ok_or_else(|| options.clone().map(need).min().unwrap_or(usize::MAX))
    }

    pub fn spare_bytes(&self) -> usize {
        self.page_bytes * self.spare_slots
    }
}

/// The state of every slot and page of one rank.
#[derive(Debug)]
pub(super) struct Pages {
    pub page_bytes: usize,
    /// The spare slots' memory. They are numbered after the buffer's.
    spare: Range,
    /// The bytes of the buffer that hold input or result.
    used_bytes: usize,
    result_bytes: usize,
    /// For each slot of the buffer, the bytes of input that it still holds.
    unsent: Vec<u32>,
    /// For each slot, the page that it holds.
    tenants: Vec<u32>,
    /// For each page, its slot.
    slots: Vec<u32>,
    /// Whole slots that became free, the latest and so the warmest last. Some have since been taken as homes.
    vacated: Vec<u32>,
    /// A free home that is to be filled next.
    hole: Option<usize>,
    /// Counts through the pages twice: for homes that are free, then for cycles.
    searched: usize,
}

impl Pages {
    pub fn new(paging: Paging, spare: Range, input_bytes: usize, result_bytes: usize) -> Self {
        let (page_bytes, used_bytes) = (paging.page_bytes, input_bytes.max(result_bytes));
        let homes = used_bytes.div_ceil(page_bytes);
        let all = homes + paging.spare_slots;
        let mut vacated = Vec::with_capacity(all);
        vacated.extend(
            (input_bytes.div_ceil(page_bytes)..used_bytes / page_bytes).chain(homes..all).map(|slot| slot as u32),
        );
        Self {
            page_bytes,
            spare,
            used_bytes,
            result_bytes,
            unsent: (0..homes)
                .map(|slot| input_bytes.saturating_sub(slot * page_bytes).min(page_bytes) as u32)
                .collect(),
            tenants: vec![NONE; all],
            slots: vec![NONE; result_bytes.div_ceil(page_bytes)],
            vacated,
            hole: None,
            searched: 0,
        }
    }

    fn is_free(&self, slot: usize) -> bool {
        self.tenants[slot] == NONE && self.unsent.get(slot).is_none_or(|&bytes| bytes == 0)
    }

    /// Whether any page fits in `slot`. The buffer's last may be short.
    fn is_whole(&self, slot: usize) -> bool {
        slot != self.used_bytes / self.page_bytes || slot >= self.unsent.len()
    }

    /// Notes that these bytes of input have gone.
    pub fn release(&mut self, bytes: Interval<usize>) {
        let mut at = bytes.start;
        while at < bytes.end {
            let slot = at / self.page_bytes;
            let len = (bytes.end - at).min(self.page_bytes - at % self.page_bytes);
            self.unsent[slot] -= len as u32;
            if self.unsent[slot] == 0 && self.is_whole(slot) {
                self.vacated.push(slot as u32);
            }
            at += len;
        }
    }

    /// Finds a slot for the page that holds byte `at` of the result, at home if it can. Fails if none is free.
    pub fn claim(&mut self, at: usize) -> bool {
        let page = at / self.page_bytes;
        if self.slots[page] != NONE {
            return true;
        }
        let mut slot = page;
        while !self.is_free(slot) {
            let Some(vacated) = self.vacated.pop() else { return false };
            slot = vacated as usize;
        }
        (self.slots[page], self.tenants[slot]) = (slot as u32, page as u32);
        true
    }

    /// Where `len` bytes of the result lie for now, which start at `at` and are all in one claimed page.
    pub fn locate(&self, at: usize, len: usize) -> Range {
        let (slot, within) = (self.slots[at / self.page_bytes] as usize, at % self.page_bytes);
        match slot.checked_sub(self.unsent.len()) {
            None => Range::new(Buffer::Recv, slot * self.page_bytes + within, len),
            Some(spare) => self.spare.part(spare * self.page_bytes + within, len),
        }
    }

    /// Copies `page` to the free `slot`, and returns the slot that it leaves.
    fn relocate(&mut self, builder: &mut Builder, page: usize, slot: usize) -> usize {
        let at = page * self.page_bytes;
        let len = self.page_bytes.min(self.result_bytes - at);
        let (from, left) = (self.locate(at, len), self.slots[page] as usize);
        (self.tenants[left], self.tenants[slot], self.slots[page]) = (NONE, page as u32, slot as u32);
        builder.copy(from, self.locate(at, len));
        left
    }

    /// Moves the input at `from` straight to `pages`, which were never claimed, once all other input has gone.
    /// Pages parked in the way move to other free slots, of which the caller has made sure there are enough.
    pub fn shift(&mut self, builder: &mut Builder, from: usize, pages: Interval<usize>) {
        let mut refuge = self.tenants.len();
        for home in pages.clone() {
            if self.tenants[home] != NONE {
                let page = self.tenants[home] as usize;
                let usable = |slot: &usize| self.is_free(*slot) && self.is_whole(*slot) && !pages.contains(slot);
                refuge = (0..refuge).rfind(usable).expect("the shift is shorter than the spare slots");
                self.relocate(builder, page, refuge);
            }
            (self.slots[home], self.tenants[home]) = (home as u32, home as u32);
        }
        let len = pages.len() * self.page_bytes;
        builder.copy(Range::new(Buffer::Recv, from, len), Range::new(Buffer::Recv, pages.start * self.page_bytes, len));
        self.unsent.fill(0);
    }

    /// Lists copies that take pages home, until `builder` has `limit` steps or all are home.
    /// Each page moves once, and one more move opens each cycle.
    pub fn settle(&mut self, builder: &mut Builder, limit: usize) {
        let pages = self.slots.len();
        while builder.steps().len() < limit {
            if let Some(home) = self.hole.take() {
                let left = self.relocate(builder, home, home);
                self.hole = (left < pages).then_some(left);
            } else if self.searched < 2 * pages {
                let home = self.searched % pages;
                let tenant = self.tenants[home];
                if tenant == NONE {
                    self.hole = Some(home);
                } else if tenant as usize != home && self.searched >= pages {
                    // Every home is taken by now, so the spare slots are all free.
                    self.hole = Some(self.relocate(builder, tenant as usize, self.unsent.len()));
                }
                self.searched += 1;
            } else {
                return;
            }
        }
    }
}

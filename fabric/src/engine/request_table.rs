//! Where requests live. Unlike a slab, it builds each in place: copying one from the stack would wait for the
//! stores of the message that was just sent.

use std::ops::{Index, IndexMut};

use crate::engine::request::{End, Request};

pub(crate) struct RequestTable {
    slots: Vec<Request>,
    /// The slots from here on are vacant, and not in `free`.
    used: u32,
    free: Vec<u32>,
    /// The slots below this have used up their generations.
    retired: u32,
}

impl RequestTable {
    pub(crate) fn new() -> Self {
        let mut table = Self { slots: Vec::new(), used: 0, free: Vec::new(), retired: 0 };
        table.reserve(crate::INITIAL_REQUESTS);
        table
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        self.slots.reserve(more.saturating_sub(self.free.len() + self.slots.len() - self.used as usize));
        self.free.reserve(self.slots.capacity() - self.free.len());
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.capacity()
    }

    /// One more than the highest index.
    pub(crate) fn slots(&self) -> u32 {
        self.used
    }

    /// A slot for the caller to overwrite.
    #[inline(always)]
    pub(crate) fn vacant(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            if self.used as usize == self.slots.len() {
                self.grow();
            }
            self.used += 1;
            self.used - 1
        })
    }

    #[cold]
    fn grow(&mut self) {
        if self.slots.len() == self.slots.capacity() {
            self.slots.reserve(1);
            // Messages reach their receives in any order, and with many each would miss in the TLB too.
            crate::memory::prefer_huge_pages(
                self.slots.as_mut_ptr().cast(),
                self.slots.capacity() * size_of::<Request>(),
            );
        }
        self.slots.push(Request::vacant());
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, index: u32) {
        self[index].end = End::Vacant;
        if self[index].generation == u32::MAX {
            return self.retire();
        }
        self.free.push(index);
        // Requests end in any order. Starting afresh keeps the next ones side by side.
        if self.free.len() == (self.used - self.retired) as usize {
            self.free.clear();
            self.used = self.retired;
        }
    }

    /// A slot that could only repeat an id is never used again, which costs 256 bytes in four billion requests.
    #[cold]
    fn retire(&mut self) {
        let is_spent = |slot: &&Request| slot.end == End::Vacant && slot.generation == u32::MAX;
        self.retired += self.slots[self.retired as usize..].iter().take_while(is_spent).count() as u32;
    }

    /// Starts to fetch the part of a request that a small message needs.
    #[inline(always)]
    pub(crate) fn prefetch(&self, index: u32) {
        let start = self.slots.as_ptr().wrapping_add(index as usize).cast::<u8>();
        [0, 64].into_iter().for_each(|offset| crate::transport::shm::copy::claim_line(start.wrapping_add(offset)));
    }

    /// Any slot, vacant or not.
    #[inline]
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut Request> {
        self.slots.get_mut(index as usize)
    }
}

impl Index<u32> for RequestTable {
    type Output = Request;

    #[inline]
    fn index(&self, index: u32) -> &Request {
        &self.slots[index as usize]
    }
}

impl IndexMut<u32> for RequestTable {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Request {
        &mut self.slots[index as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_id_comes_twice_as_generations_run_out() {
        let (mut table, mut random) = (RequestTable::new(), fastrand::Rng::with_seed(1));
        let (mut live, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for _ in 0..5000 {
            if random.usize(..6) < live.len() {
                table.remove(live.swap_remove(random.usize(..live.len())));
                continue;
            }
            let index = table.vacant();
            assert_eq!(table[index].end, End::Vacant);
            (table[index].end, table[index].generation) = (End::Pending, table[index].generation.max(u32::MAX - 9) + 1);
            assert!(seen.insert(table[index].id(index)));
            live.push(index);
        }
        assert!(table.retired > 100 && table.slots() < 300, "{} of {}", table.retired, table.slots());
    }
}

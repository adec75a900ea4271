//! A FIFO of numbered entries for each key, with removal from anywhere.
//!
//! Keys are not stored: the owner of the entries tells them. That keeps an unmatched message small.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::MatchKey;

#[derive(Clone, Copy, Default)]
struct Link {
    previous: u32,
    next: u32,
}

#[derive(Clone, Copy)]
struct Head {
    id: u32,
    /// Kept so that growing the table visits no entry.
    hash: u32,
}

#[derive(Default)]
pub(super) struct Chains {
    heads: HashTable<Head>,
    /// By id. Each chain is a circle.
    links: Vec<Link>,
}

#[inline(always)]
fn hash(key: MatchKey) -> u32 {
    let fold = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        (product >> 64) as u64 ^ product as u64
    };
    let mixed = fold(key.tag ^ 0x243f_6a88_85a3_08d3, 0x9e37_79b9_7f4a_7c15) ^ key.context;
    fold(mixed ^ u64::from(key.peer) << 20, 0xd6e8_feb8_6659_fd93) as u32
}

/// The table reads both ends of a hash.
#[inline(always)]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Chains {
    /// Makes room for `entries` more, with ids below `ids`.
    pub(super) fn reserve(&mut self, entries: usize, ids: usize) {
        // A table over half full grows instead of clearing its deleted slots.
        self.heads.reserve(self.heads.len() + 2 * entries, |head| spread(head.hash));
        self.links.reserve(ids.saturating_sub(self.links.len()));
    }

    /// Whether `entries` more fit without allocating, the last of them `id`.
    #[inline(always)]
    pub(super) fn has_room(&self, entries: usize, id: u32) -> bool {
        self.heads.len() + entries <= self.heads.capacity() && (id as usize) < self.links.capacity()
    }

    /// Adds an entry after all of its key that are `older`, which is usually all.
    #[inline(always)]
    pub(super) fn insert(&mut self, id: u32, key_of: impl Fn(u32) -> MatchKey, older: impl Fn(u32) -> bool) {
        if self.links.len() <= id as usize {
            self.links.resize(id as usize + 1, Link::default());
        }
        let (key, links) = (key_of(id), &mut self.links);
        let hash = hash(key);
        let same = |head: &Head| head.hash == hash && key_of(head.id) == key;
        links[id as usize] = match self.heads.entry(spread(hash), same, |head| spread(head.hash)) {
            Entry::Vacant(vacant) => {
                vacant.insert(Head { id, hash });
                Link { previous: id, next: id }
            }
            Entry::Occupied(mut head) => {
                // From both ends at once, so that neither a backlog nor many entries put back make it slow.
                let (mut front, mut back) = (head.get().id, head.get().id);
                while !older(links[back as usize].previous) && older(front) {
                    (front, back) = (links[front as usize].next, links[back as usize].previous);
                }
                let next = if older(links[back as usize].previous) { back } else { front };
                if !older(head.get().id) {
                    head.get_mut().id = id;
                }
                let previous = std::mem::replace(&mut links[next as usize].previous, id);
                links[previous as usize].next = id;
                Link { previous, next }
            }
        };
    }

    #[inline(always)]
    pub(super) fn oldest(&self, key: MatchKey, key_of: impl Fn(u32) -> MatchKey) -> Option<u32> {
        if self.heads.is_empty() {
            return None;
        }
        let hash = hash(key);
        self.heads.find(spread(hash), |head| head.hash == hash && key_of(head.id) == key).map(|head| head.id)
    }

    /// Very likely the oldest entry of `key`, whose link it fetches meanwhile.
    #[inline(always)]
    pub(super) fn foresee(&self, key: MatchKey) -> Option<u32> {
        let hash = hash(key);
        let id = self.heads.find(spread(hash), |head| head.hash == hash)?.id;
        crate::transport::shm::copy::fetch_line(self.links.as_ptr().wrapping_add(id as usize).cast());
        Some(id)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: MatchKey, id: u32) {
        let Link { previous, next } = self.links[id as usize];
        self.links[previous as usize].next = next;
        self.links[next as usize].previous = previous;
        if let Ok(mut head) = self.heads.find_entry(spread(hash(key)), |head| head.id == id) {
            if next == id {
                head.remove();
            } else {
                head.get_mut().id = next;
            }
        }
    }
}

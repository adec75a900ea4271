//! Many small FIFOs in one arena, so that having one for each peer costs no allocation.

use slab::Slab;

use crate::Rank;

/// One FIFO of a [`Queues`].
#[derive(Debug, Default)]
pub(crate) struct Queue {
    head: u32,
    tail: u32,
    len: u32,
}

impl Queue {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }
}

/// The entries of any number of queues.
pub(crate) struct Queues<T> {
    /// Each with the index of the next in its queue.
    entries: Slab<(T, u32)>,
}

impl<T: Copy> Queues<T> {
    pub(crate) fn new() -> Self {
        Self { entries: Slab::with_capacity(crate::INITIAL_REQUESTS) }
    }

    pub(crate) fn reserve(&mut self, entries: usize) {
        self.entries.reserve(entries);
    }

    #[inline]
    pub(crate) fn push(&mut self, queue: &mut Queue, value: T) {
        let index = self.entries.insert((value, 0)) as u32;
        if queue.is_empty() {
            queue.head = index;
        } else {
            self.entries[queue.tail as usize].1 = index;
        }
        queue.tail = index;
        queue.len += 1;
    }

    #[inline]
    pub(crate) fn front(&self, queue: &Queue) -> Option<T> {
        (!queue.is_empty()).then(|| self.entries[queue.head as usize].0)
    }

    #[inline]
    pub(crate) fn pop(&mut self, queue: &mut Queue) -> Option<T> {
        queue.len = queue.len.checked_sub(1)?;
        let (value, next) = self.entries.remove(queue.head as usize);
        queue.head = next;
        Some(value)
    }

    /// Removes the first entry that `wanted` picks.
    pub(crate) fn remove_first(&mut self, queue: &mut Queue, mut wanted: impl FnMut(T) -> bool) -> Option<T> {
        let (mut before, mut at) = (None, queue.head);
        for _ in 0..queue.len {
            let (value, next) = self.entries[at as usize];
            if wanted(value) {
                let Some(before) = before else { return self.pop(queue) };
                self.entries.remove(at as usize);
                self.entries[before as usize].1 = next;
                (queue.tail, queue.len) = (if at == queue.tail { before } else { queue.tail }, queue.len - 1);
                return Some(value);
            }
            (before, at) = (Some(at), next);
        }
        None
    }

    /// Moves the front entry to the back.
    pub(crate) fn rotate(&mut self, queue: &mut Queue) {
        if let Some(value) = self.pop(queue) {
            self.push(queue, value);
        }
    }
}

/// The peers that have work of some kind, each listed once.
pub(crate) struct Worklist {
    peers: Vec<Rank>,
    listed: Vec<bool>,
}

impl Worklist {
    pub(crate) fn new(size: usize) -> Self {
        Self { peers: Vec::with_capacity(size), listed: vec![false; size] }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.peers.len()
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, peer: Rank) {
        if !std::mem::replace(&mut self.listed[peer as usize], true) {
            self.peers.push(peer);
        }
    }

    #[inline]
    pub(crate) fn get(&self, position: usize) -> Rank {
        self.peers[position]
    }

    /// Removes the peer at `position`. Earlier positions keep theirs, so a walk from the back may add and remove.
    #[inline]
    pub(crate) fn take(&mut self, position: usize) -> Rank {
        let peer = self.peers.swap_remove(position);
        self.listed[peer as usize] = false;
        peer
    }
}

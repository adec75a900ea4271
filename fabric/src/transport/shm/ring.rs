//! The positions and sequence flags of a ring of records with one writer and one reader.
//!
//! A record starts on a cache line with its sequence flag, so the reader that sees the sequence flag already has the first bytes.
//! The sequence flag is the record's position since the ring was made, mixed with the job's random key, so that
//! nothing left by an earlier lap passes for it. A record never wraps: the last of a lap runs on into slack.

use std::ops::Range;

use crate::sync::{AtomicU64, Ordering};

pub(super) const LINE_BYTES: usize = 64;

/// One end's place in a ring.
#[derive(Clone, Copy)]
struct Cursor {
    position: u64,
    capacity: u64,
    salt: u64,
}

impl Cursor {
    fn new(capacity: usize, key: u64) -> Self {
        // The top bit keeps every sequence flag apart from fresh memory.
        Self { position: 0, capacity: capacity as u64, salt: key | 1 << 63 }
    }

    #[inline]
    fn offset(&self) -> usize {
        (self.position & (self.capacity - 1)) as usize
    }

    fn lap(&self) -> Range<u64> {
        let start = self.position & !(self.capacity - 1);
        start..start + self.capacity
    }

    #[inline]
    fn flag(&self) -> u64 {
        self.position ^ self.salt
    }

    #[inline(always)]
    fn after(&self, record_bytes: usize) -> u64 {
        if record_bytes == LINE_BYTES {
            return self.position + LINE_BYTES as u64;
        }
        (self.position + record_bytes as u64).min((self.position | (self.capacity - 1)) + 1)
    }
}

/// The longest record, which is also the slack that a ring needs after its capacity.
#[inline]
pub(super) const fn largest_record(capacity: usize) -> usize {
    capacity / 4 + LINE_BYTES
}

pub(super) struct Writer {
    cursor: Cursor,
    /// How far the reader was last known to be.
    read: u64,
}

impl Writer {
    /// `capacity` is a power of two.
    pub(super) fn new(capacity: usize, key: u64) -> Self {
        Self { cursor: Cursor::new(capacity, key), read: 0 }
    }

    /// Where the next record goes, if there is room. Its length is whole lines.
    #[inline(always)]
    pub(super) fn reserve(&mut self, record_bytes: usize, read: &AtomicU64) -> Option<usize> {
        self.reserve_behind(record_bytes, || read.load(Ordering::Acquire))
    }

    /// The same, given a way to ask how far the slowest reader is.
    #[inline(always)]
    pub(super) fn reserve_behind(&mut self, record_bytes: usize, slowest: impl FnOnce() -> u64) -> Option<usize> {
        let end = self.cursor.after(record_bytes);
        if end.wrapping_sub(self.read) > self.cursor.capacity {
            self.read = slowest();
        }
        (end.wrapping_sub(self.read) <= self.cursor.capacity).then(|| self.cursor.offset())
    }

    /// How many bytes have been written, or skipped, since the ring was made.
    #[inline(always)]
    pub(super) fn position(&self) -> u64 {
        self.cursor.position
    }

    /// Where this lap began, and where the next will.
    pub(super) fn lap(&self) -> Range<u64> {
        self.cursor.lap()
    }

    /// Skips the rest of the lap that the last record was in, as that record has told the reader to.
    pub(super) fn wrap(&mut self) {
        self.cursor.position = self.cursor.position.next_multiple_of(self.cursor.capacity);
    }

    /// Where the next record will go.
    pub(super) fn offset(&self) -> usize {
        self.cursor.offset()
    }

    /// The place `bytes` past where the next record will go, if the reader is known to be done with it.
    #[inline(always)]
    pub(super) fn free_offset(&self, bytes: usize) -> Option<usize> {
        let ahead = Cursor { position: self.cursor.position + bytes as u64, ..self.cursor };
        (ahead.position.wrapping_sub(self.read) < ahead.capacity).then(|| ahead.offset())
    }

    #[inline]
    pub(super) fn publish(&mut self, record_bytes: usize, flag: &AtomicU64) {
        flag.store(self.cursor.flag(), Ordering::Release);
        self.cursor.position = self.cursor.after(record_bytes);
    }
}

#[derive(Clone)]
pub(super) struct Reader {
    cursor: Cursor,
    /// How far the writer has been told.
    told: u64,
    tell_every: u64,
}

impl Reader {
    pub(super) fn new(capacity: usize, key: u64) -> Self {
        Self { cursor: Cursor::new(capacity, key), told: 0, tell_every: capacity as u64 / 4 }
    }

    /// One that tells the writer how far it is after this many bytes, and not four times a lap.
    pub(super) fn telling_every(self, bytes: u64) -> Self {
        Self { tell_every: bytes, ..self }
    }

    /// Makes the record in hand, of one line, the last of its lap.
    pub(super) fn wrap(&mut self) {
        self.cursor.position = self.cursor.lap().end - LINE_BYTES as u64;
    }

    /// Where the next record will be.
    #[inline]
    pub(super) fn offset(&self) -> usize {
        self.cursor.offset()
    }

    /// How many bytes have been read since the ring was made.
    pub(super) fn position(&self) -> u64 {
        self.cursor.position
    }

    #[inline]
    pub(super) fn is_ready(&self, flag: &AtomicU64) -> bool {
        flag.load(Ordering::Acquire) == self.cursor.flag()
    }

    /// Moves past a record without telling the writer, for a copy that only looks ahead.
    #[inline(always)]
    pub(super) fn skip(&mut self, record_bytes: usize) {
        self.cursor.position = self.cursor.after(record_bytes);
    }

    /// Moves past a record. True if that gave the writer room.
    #[inline(always)]
    pub(super) fn consume(&mut self, record_bytes: usize, read: &AtomicU64) -> bool {
        self.skip(record_bytes);
        let tell = self.cursor.position - self.told >= self.tell_every;
        if tell {
            self.told = self.cursor.position;
            read.store(self.told, Ordering::Release);
        }
        tell
    }
}

#[cfg(all(test, loom))]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;

    use super::*;

    #[test]
    fn loom_every_record_is_read_whole_and_none_is_overwritten_unread() {
        const CAPACITY: usize = 2 * LINE_BYTES;
        loom::model(|| {
            let lines = [(); 2].map(|()| (AtomicU64::new(0), UnsafeCell::new(0)));
            let ring = Arc::new((lines, AtomicU64::new(0)));
            let writers = ring.clone();
            let writing = loom::thread::spawn(move || {
                let mut writer = Writer::new(CAPACITY, 5);
                for value in 1..=3 {
                    let offset = loop {
                        match writer.reserve(LINE_BYTES, &writers.1) {
                            Some(offset) => break offset,
                            None => loom::thread::yield_now(),
                        }
                    };
                    let (flag, data) = &writers.0[offset / LINE_BYTES];
                    // SAFETY: loom checks that nothing races with this.
                    data.with_mut(|data| unsafe { *data = value });
                    writer.publish(LINE_BYTES, flag);
                }
            });
            let mut reader = Reader::new(CAPACITY, 5);
            for value in 1..=3 {
                let (flag, data) = &ring.0[reader.offset() / LINE_BYTES];
                while !reader.is_ready(flag) {
                    loom::thread::yield_now();
                }
                // SAFETY: loom checks that nothing races with this.
                assert_eq!(data.with(|data| unsafe { *data }), value);
                reader.consume(LINE_BYTES, &ring.1);
            }
            writing.join().unwrap();
        });
    }
}

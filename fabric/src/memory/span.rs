//! Memory with its type erased, and every way in which the engine reads or writes it.

use std::ptr;

use bytemuck::Pod;

use crate::transport::shm::Stores;
use crate::{Combine, Shape};

/// Bytes that an operation reads or writes, contiguous or strided.
///
/// Whoever makes one vouches for it, so its methods are safe; they check only their own bounds.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    start: *mut u8,
    len: usize,
    /// Null if contiguous.
    shape: *const Shape,
}

// SAFETY: the constructors' contract holds whichever thread uses the span.
unsafe impl Send for Span {}

impl Span {
    /// No bytes.
    pub const EMPTY: Self = Self { start: ptr::dangling_mut(), len: 0, shape: ptr::null() };

    /// `len` contiguous bytes.
    ///
    /// # Safety
    /// For as long as the span is used, which for an operation is until it is done, the bytes are initialised
    /// and nothing else writes them. If it is written to, they are writable and nothing else reads them.
    #[inline]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start: start.cast_mut(), len, shape: ptr::null() }
    }

    /// The bytes that `shape` covers from `start`.
    ///
    /// # Safety
    /// As for [`new`](Self::new), and `shape` neither moves nor changes meanwhile.
    #[inline]
    pub unsafe fn strided(start: *const u8, shape: &Shape) -> Self {
        let strided = if shape.is_contiguous() { ptr::null() } else { ptr::from_ref(shape) };
        Self { start: start.cast_mut(), len: shape.len(), shape: strided }
    }

    /// Lends `bytes` as a span to read. `read` must not keep it.
    #[inline]
    pub(crate) fn lend<R>(bytes: &[u8], read: impl FnOnce(Span) -> R) -> R {
        read(Self { start: bytes.as_ptr().cast_mut(), len: bytes.len(), shape: ptr::null() })
    }

    /// A copy made field by field. One made whole waits for the stores that have just built the original.
    #[inline(always)]
    pub(crate) fn rebuilt(&self) -> Self {
        let mut copy = Self::EMPTY;
        (copy.start, copy.len, copy.shape) = (self.start, self.len, self.shape);
        copy
    }

    /// Bytes covered.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no byte is covered.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, unless there are gaps.
    #[inline]
    pub(crate) fn contiguous(&self) -> Option<*mut u8> {
        self.shape.is_null().then_some(self.start)
    }

    /// Part of a contiguous span.
    #[inline(always)]
    pub(crate) fn part(&self, offset: usize, len: usize) -> Self {
        assert!(self.shape.is_null() && self.holds(offset, len));
        Self { start: self.start.wrapping_add(offset), len, shape: ptr::null() }
    }

    /// Whether both are contiguous, and `other` lies within this one.
    pub(crate) fn contains(&self, other: Span) -> bool {
        let offset = other.start.addr().wrapping_sub(self.start.addr());
        self.shape.is_null() && other.shape.is_null() && self.holds(offset, other.len)
    }

    /// The first `len` bytes covered.
    pub(crate) fn prefix(&self, len: usize) -> Self {
        assert!(len <= self.len);
        Self { len, ..*self }
    }

    #[inline]
    fn holds(&self, offset: usize, len: usize) -> bool {
        offset <= self.len && len <= self.len - offset
    }

    /// Visits each contiguous run of the covered bytes `offset..offset + len`, with how many came before it.
    #[inline]
    fn for_runs(&self, offset: usize, len: usize, mut visit: impl FnMut(*mut u8, usize, usize)) {
        assert!(self.holds(offset, len));
        // SAFETY: `strided` requires the shape to outlive the span's use.
        match unsafe { self.shape.as_ref() } {
            None => visit(self.start.wrapping_add(offset), len, 0),
            Some(shape) => {
                let mut before = 0;
                for (at, run) in shape.runs(offset, len) {
                    visit(self.start.wrapping_add(at), run, before);
                    before += run;
                }
            }
        }
    }

    /// Copies `len` covered bytes from `from_offset` here to `into_offset` there. Contiguous spans may overlap.
    #[inline(always)]
    pub fn copy_to(&self, from_offset: usize, into: Span, into_offset: usize, len: usize) {
        if self.shape.is_null() && into.shape.is_null() {
            assert!(self.holds(from_offset, len) && into.holds(into_offset, len));
            // SAFETY: both ranges lie inside spans that their makers vouched for.
            unsafe { crate::transport::shm::copy::copy(self.start.add(from_offset), into.start.add(into_offset), len) }
        } else {
            self.rebuilt().copy_runs_to(from_offset, into.rebuilt(), into_offset, len);
        }
    }

    #[inline(never)]
    fn copy_runs_to(self, from_offset: usize, into: Span, into_offset: usize, len: usize) {
        if self.shape.is_null() {
            let from = self.part(from_offset, len).start;
            // SAFETY: each run lies inside `into`, and the runs add up to the `len` bytes at `from`.
            into.for_runs(into_offset, len, |to, run, before| unsafe { ptr::copy(from.add(before), to, run) });
        } else {
            self.for_runs(from_offset, len, |start, run, before| {
                Self { start, len: run, shape: ptr::null() }.copy_to(0, into, into_offset + before, run);
            });
        }
    }

    /// Copies `len` covered bytes from `offset` to the start of `room`, where another core will read them.
    #[inline(always)]
    pub(crate) fn copy_for_peer(&self, offset: usize, room: Span, len: usize, stores: Stores) {
        if self.shape.is_null() {
            // SAFETY: `part` checks both ranges, and a room never overlaps what is copied to it.
            unsafe {
                crate::transport::shm::copy::copy_for_peer(
                    self.part(offset, len).start,
                    room.part(0, len).start,
                    len,
                    stores,
                )
            }
        } else {
            self.copy_to(offset, room, 0, len);
        }
    }

    /// Stores or reduces the bytes of a message from `offset`, dropping what does not fit.
    #[inline(always)]
    pub(crate) fn accept(&self, fold: Option<&Fold>, offset: usize, data: Span) {
        match fold {
            Some(fold) => fold.apply(*self, offset, data),
            None if offset < self.len => data.copy_to(0, *self, offset, data.len.min(self.len - offset)),
            None => {}
        }
    }

    /// Copies `len` covered bytes at `offset` to the same place in a disjoint span, if `streaming` past the caches. No other
    /// core has touched them, so the C library's copy is as good as any.
    pub fn copy_result(&self, into: Span, offset: usize, len: usize, streaming: bool) {
        match (self.contiguous(), into.contiguous()) {
            (_, Some(_)) if streaming => self.copy_for_peer(offset, into.part(offset, len), len, Stores::NonTemporal),
            // SAFETY: `part` checks both ranges, which their makers vouched for.
            (Some(_), Some(_)) => unsafe { ptr::copy(self.part(offset, len).start, into.part(offset, len).start, len) },
            _ => self.copy_to(offset, into, offset, len),
        }
    }

    /// Like [`accept`](Self::accept), but with these `stores` if it can.
    pub(crate) fn accept_by(&self, stores: Stores, fold: Option<&Fold>, offset: usize, data: Span) {
        match fold {
            Some(fold) if fold.with != self.start && stores == Stores::NonTemporal => {
                fold.apply_streaming(*self, offset, data)
            }
            None if self.shape.is_null() && self.holds(offset, data.len) => {
                data.copy_for_peer(0, self.part(offset, data.len), data.len, stores);
            }
            _ => self.accept(fold, offset, data),
        }
    }

    /// Trades the bytes of two disjoint, contiguous spans of one length.
    pub(crate) fn swap_with(&self, other: Span) {
        assert!(self.shape.is_null() && other.shape.is_null() && self.len == other.len);
        // SAFETY: both were vouched for as writable and, being exclusive, cannot overlap.
        unsafe { crate::transport::shm::copy::swap(self.start, other.start, self.len) }
    }

    /// The value at `offset` of a contiguous span.
    #[inline(always)]
    pub(crate) fn get<T: Pod>(&self, offset: usize) -> T {
        // SAFETY: `part` checked the bounds, and any initialised bytes are a `T`.
        unsafe { self.part(offset, size_of::<T>()).start.cast::<T>().read_unaligned() }
    }

    /// Writes `value` at `offset` of a contiguous span.
    #[inline(always)]
    pub(crate) fn set<T: Pod>(&self, offset: usize, value: T) {
        // SAFETY: `part` checked the bounds.
        unsafe { self.part(offset, size_of::<T>()).start.cast::<T>().write_unaligned(value) }
    }

    /// Copies all of it to the front of `bytes`.
    fn read_into<B: AsMut<[u8]>>(&self, mut bytes: B) -> B {
        let into = bytes.as_mut();
        self.copy_to(0, Self { start: into.as_mut_ptr(), len: into.len(), shape: ptr::null() }, 0, self.len);
        bytes
    }

    /// Adds the bytes of a contiguous span to `bytes`.
    pub(crate) fn append_to(self, bytes: &mut Vec<u8>) {
        if !self.is_empty() {
            // SAFETY: `part` checks that they are contiguous, and their maker vouched for them.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(self.part(0, self.len).start, self.len) });
        }
    }

    pub(crate) fn to_vec(self) -> Vec<u8> {
        self.read_into(vec![0; self.len])
    }

    pub(crate) fn to_array<const N: usize>(self) -> [u8; N] {
        self.read_into([0; N])
    }
}

/// A contiguous [`Span`] of `LEN` bytes, against which most checks of bounds are made by the compiler.
#[derive(Clone, Copy)]
pub(crate) struct FixedSpan<const LEN: usize>(ptr::NonNull<u8>);

// SAFETY: as for the span that it was made from.
unsafe impl<const LEN: usize> Send for FixedSpan<LEN> {}

impl<const LEN: usize> FixedSpan<LEN> {
    /// The front of `span`.
    pub(crate) fn new(span: Span) -> Self {
        Self(ptr::NonNull::new(span.part(0, LEN).start).expect("a span's bytes have an address"))
    }

    #[inline(always)]
    pub(crate) fn part(self, offset: usize, len: usize) -> Span {
        Span { start: self.0.as_ptr(), len: LEN, shape: ptr::null() }.part(offset, len)
    }
}

/// A reduction that a receive applies to data as it arrives, in place of storing it.
#[derive(Clone, Copy, Debug)]
pub struct Fold {
    combine: Combine,
    with: *const u8,
    incoming_left: bool,
}

// SAFETY: the constructor's contract holds whichever thread uses the fold.
unsafe impl Send for Fold {}

impl Fold {
    /// Combines what arrives with the elements at `with`.
    ///
    /// # Safety
    /// Until the receive is done, `with` holds as many elements as the receive's contiguous span, nothing else
    /// writes them, and they are either disjoint from that span or the very same elements.
    #[inline]
    pub unsafe fn new(combine: Combine, with: *const u8, incoming_left: bool) -> Self {
        Self { combine, with, incoming_left }
    }

    /// The widths of (incoming, `with`, resulting) elements, as shifts.
    #[inline]
    fn shifts(&self) -> (u32, u32, u32) {
        let Combine { left_bytes, right_bytes, out_bytes, .. } = self.combine;
        let (incoming, with) = if self.incoming_left { (left_bytes, right_bytes) } else { (right_bytes, left_bytes) };
        (incoming.trailing_zeros(), with.trailing_zeros(), out_bytes.trailing_zeros())
    }

    /// The length of the message whose results fill `into`.
    #[inline]
    pub(crate) fn message_bytes(&self, into: Span) -> usize {
        let (incoming, _, out) = self.shifts();
        into.len >> out << incoming
    }

    /// The same as [`apply`](Self::apply), by way of a little room in the cache.
    fn apply_streaming(&self, into: Span, offset: usize, data: Span) {
        let (mut room, (incoming, with, out)) = ([0u8; 4096], self.shifts());
        let (room, elements) =
            (Span { start: room.as_mut_ptr(), len: room.len(), shape: ptr::null() }, data.len >> incoming);
        for done in (0..elements).step_by(room.len >> out) {
            let (first, count) = ((offset >> incoming) + done, (elements - done).min(room.len >> out));
            let result = into.part(first << out, count << out);
            let fold = Self { with: self.with.wrapping_add(first << with), ..*self };
            fold.apply(room, 0, data.part(done << incoming, count << incoming));
            room.copy_for_peer(0, result, result.len, Stores::NonTemporal);
        }
    }

    /// Reduces `data`, which is whole elements of the message from byte `offset`.
    #[inline(always)]
    pub(crate) fn apply(&self, into: Span, offset: usize, data: Span) {
        let (incoming, with, out) = self.shifts();
        let (first, count) = (offset >> incoming, data.len >> incoming);
        let out = into.part(first << out, count << out).start;
        let (data, with) = (data.part(0, data.len).start.cast_const(), self.with.wrapping_add(first << with));
        let (left, right) = if self.incoming_left { (data, with) } else { (with, data) };
        // SAFETY: `part` bounded the result, `with` has as many elements, and `data` is the engine's or a peer's.
        unsafe { (self.combine.run)(out, left, right, count) }
    }
}

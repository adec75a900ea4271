//! The steps that schedules are made of.

/// The memory that a schedule names. A call in place has only `Recv` and `Scratch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Buffer {
    /// The caller's input, which is never written.
    Send,
    /// The caller's output.
    Recv,
    /// The executor's own, holding nothing at the start.
    Scratch,
}

/// Bytes of one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// Whose bytes.
    pub buffer: Buffer,
    /// The first one.
    pub offset: usize,
    /// How many, gaps not counted.
    pub len: usize,
    /// If strided, the index of its shape among the schedule's. Reductions and conversions take none.
    pub shape: Option<u32>,
}

/// How the values in a range are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// As the caller's elements.
    Element,
    /// As partial results, which are `f32` for `f16` and `bf16` and otherwise the same as elements.
    Partial,
}

/// The forms of a reduction's operands and result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Forms {
    /// Of the left operand.
    pub left: Form,
    /// Of the right operand.
    pub right: Form,
    /// Of the result.
    pub into: Form,
}

/// One thing that a rank does.
///
/// A message is known by its two ranks and its `tag`, which is below 2^24 and used once in each direction of a
/// pair. Both ends name the same length, which may be 0, and the peer is never the rank itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant explains its fields")]
#[repr(u8)]
pub enum Step {
    /// Sends `from`. It may not end until `peer` receives.
    Send { peer: usize, tag: u32, from: Range },
    /// Receives `into`.
    Recv { peer: usize, tag: u32, into: Range },
    /// Receives one operand, the left if `incoming_left`, and reduces it `with` the other as it arrives.
    /// It needs no scratch. `into` is either `with`, in the same form, or disjoint from it.
    RecvReduce { peer: usize, tag: u32, with: Range, into: Range, forms: Forms, incoming_left: bool },
    /// Trades `range` for that of `peer`'s swap with the same tag. It needs no scratch.
    Swap { peer: usize, tag: u32, range: Range },
    /// Copies between ranges of one length. Contiguous ones may overlap.
    Copy { from: Range, into: Range },
    /// Reduces two operands. `into` is either one of them, in the same form, or disjoint from it.
    Reduce { left: Range, right: Range, into: Range, forms: Forms },
    /// Changes the form of values, after dividing them by `divisor` (1 but for an average).
    /// `into` is either `from`, at the same width, or disjoint from it.
    Convert { from: Range, from_form: Form, into: Range, into_form: Form, divisor: u32 },
    /// Does nothing, so that many steps can wait for many others through few edges.
    Join,
}

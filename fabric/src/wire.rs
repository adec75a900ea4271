//! What ranks say to each other: the records that every transport carries, and the packets that hold them on a network.

use bytemuck::{Pod, Zeroable};

use crate::endpoint::Remote;
use crate::engine::RequestId;
use crate::{Rank, Span};

/// Raised whenever the layout or meaning of anything that ranks exchange changes. Joining compares it.
pub const WIRE_VERSION: u32 = 2;

/// The start of a network packet. Records follow, each padded to 8 bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PacketHeader {
    pub job_key: u64,
    pub source: Rank,
    /// Counts the ordered packets from `source` to this rank, and wraps.
    pub sequence: u32,
    /// The eager bytes and the packets that `source` gives back, or lends.
    pub credit_bytes: u32,
    pub credit_packets: u16,
    /// 0 for probes, notices and bare credits, which take no credit and no place in the order.
    pub ordered: u16,
}

impl PacketHeader {
    pub(crate) const BYTES: usize = size_of::<Self>();
}

/// The start of a record. `payload_bytes` follow.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    kind: u16,
    flags: u16,
    pub payload_bytes: u32,
    words: [u64; 4],
}

/// What a message is matched by and checked against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub context: u64,
    pub tag: u64,
    pub len: usize,
    pub signature: u64,
}

impl Envelope {
    /// A copy made field by field, for the reason that a span's is.
    #[inline(always)]
    pub(crate) fn rebuilt(&self) -> Self {
        let mut copy = Self { context: 0, tag: 0, len: 0, signature: 0 };
        (copy.context, copy.tag, copy.len, copy.signature) = (self.context, self.tag, self.len, self.signature);
        copy
    }
}

/// How the sender of an announced message can hand it over. It is the payload of the announcement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Rts {
    pub sender: RequestId,
    /// [`Rts::PRIVATE`], [`Rts::STRIDED`], or where the bytes lie in the node's shared memory.
    pub place: u64,
    /// On a network, a message that can be read has its key here, and its address, past those values, in `place`.
    pub key: u64,
}

impl Rts {
    pub(crate) const PRIVATE: u64 = 0;
    pub(crate) const STRIDED: u64 = 1;

    pub(crate) fn new(sender: RequestId, place: u64) -> Self {
        Self { sender, place, key: 0 }
    }

    pub(crate) fn readable(sender: RequestId, Remote { address, key }: Remote) -> Self {
        Self { sender, place: address + Self::STRIDED + 1, key }
    }

    pub(crate) fn remote(&self) -> Option<Remote> {
        self.place.checked_sub(Self::STRIDED + 1).map(|address| Remote { address, key: self.key })
    }

    pub(crate) fn is_shared(place: u64) -> bool {
        place > Self::STRIDED
    }
}

/// Where a segment is to go on a network. It is the payload of a CTS.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Target {
    /// That of the receive which is posted for it, or the note of its write.
    pub tag: u64,
    pub remote: Remote,
}

/// The payload of a [`Record::EarlyCts`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct EarlyCts {
    pub target: Target,
    /// Of the first segment.
    pub len: u32,
    /// How many bulk RTSs had come from the peer.
    pub seen: u32,
}

/// What a rank is waiting for.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Wait {
    pub peer: Rank,
    pub kind: u32,
    /// How many of the once-a-second rounds have seen it.
    pub rounds: u64,
    pub tag: u64,
    /// 0 unless it is in a collective.
    pub signature: u64,
}

impl Wait {
    pub(crate) const NONE: u32 = 0;
    pub(crate) const RECEIVE: u32 = 1;
    pub(crate) const SEND: u32 = 2;
    pub(crate) const FINISH: u32 = 3;
    /// Added to a kind: the rank only tests now and then, and may be computing in between.
    pub(crate) const POLLED: u32 = 1 << 8;
    /// Added to a kind: the rank's only thread has been blocked for some rounds, in which nothing has moved.
    pub(crate) const BLOCKED: u32 = 1 << 9;
}

/// What a rank says of itself when asked.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Answer {
    /// How far it is with the call in question, to which it gave `signature`.
    pub stage: u32,
    pub draining: u32,
    pub signature: u64,
    pub wait: Wait,
}

/// One thing said to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    /// A whole message, in the payload.
    Eager(Envelope),
    /// A message that waits for its receive. The payload is an [`Rts`].
    Rts(Envelope),
    /// On a node: the message is matched, so its fragments may take the pool's last slots. They start at `offset`.
    Matched { sender: RequestId, offset: usize },
    /// On a node: the message is unexpected, so the offer of its buffer is turned down, and its fragments may go ahead.
    Declined { sender: RequestId },
    /// On a node: part of a message lies in a slot, which the ring tells.
    Fragment { sender: RequestId, offset: usize, len: usize },
    /// The receiver is done with the sender's memory.
    Fin { sender: RequestId },
    /// On a network: send these bytes to the [`Target`] in the payload.
    Cts { sender: RequestId, offset: usize, len: usize, last: bool },
    /// On a network: the same for a collective's message that has not come. The payload is an [`EarlyCts`].
    EarlyCts(Envelope),
    /// On a network: the start of an eager message that is longer than a packet.
    Head(Envelope),
    /// Its next bytes.
    Tail,
    /// On a network: give up the credits that were lent.
    Recall,
    /// The answer to that.
    Repay { packets: u32, bytes: u32 },
    /// On a network: send the first `len` bytes, which are few, as [`Record::Data`].
    Fetch { sender: RequestId, receiver: RequestId, len: usize },
    /// The answer to [`Record::Fetch`], in the payload.
    Data { receiver: RequestId },
    /// On a node: gives back eager credits.
    Credit { bytes: usize },
    /// No more messages or receives will come. If `leaving`, the sender closes once this is acknowledged.
    Goodbye { leaving: bool, listening: bool },
    /// All that came before the goodbye has arrived.
    Acknowledge,
    /// A stalled rank asks whether this one is still in the job.
    Ping,
    /// The job is over. The payload says why.
    Failure,
    /// A stalled rank asks how far this one is with a collective, or is `following` a chain of waits.
    Question { about: RequestId, context: u64, tag: u64, following: bool },
    /// The payload is an [`Answer`].
    Answer { about: RequestId, following: bool },
    /// On a node: the next record is at the start of the ring.
    Wrap,
    /// Some rank has reported a stall.
    Reported,
}

impl Header {
    pub(crate) const BYTES: usize = size_of::<Self>();

    #[inline(always)]
    pub(crate) fn new(record: Record, payload: Span) -> Self {
        let id = bytemuck::cast::<RequestId, u64>;
        let envelope = |e: Envelope| [e.context, e.tag, e.len as u64, e.signature];
        let (kind, flag, words) = match record {
            Record::Eager(e) => (1, false, envelope(e)),
            Record::Rts(e) => (2, false, envelope(e)),
            Record::Matched { sender, offset } => (3, false, [id(sender), 0, offset as u64, 0]),
            Record::Fragment { sender, offset, len } => (4, false, [id(sender), 0, offset as u64, len as u64]),
            Record::Fin { sender } => (5, false, [id(sender), 0, 0, 0]),
            Record::Cts { sender, offset, len, last } => (6, last, [id(sender), 0, offset as u64, len as u64]),
            Record::EarlyCts(e) => (32, false, envelope(e)),
            Record::Head(e) => (33, false, envelope(e)),
            Record::Tail => (34, false, [0; 4]),
            Record::Recall => (35, false, [0; 4]),
            Record::Repay { packets, bytes } => (36, false, [packets.into(), bytes.into(), 0, 0]),
            Record::Fetch { sender, receiver, len } => (7, false, [id(sender), id(receiver), 0, len as u64]),
            Record::Data { receiver } => (8, false, [id(receiver), 0, 0, 0]),
            Record::Credit { bytes } => (9, false, [0, 0, 0, bytes as u64]),
            Record::Goodbye { leaving, listening } => (10, leaving, [listening.into(), 0, 0, 0]),
            Record::Acknowledge => (11, false, [0; 4]),
            Record::Ping => (12, false, [0; 4]),
            Record::Failure => (13, false, [0; 4]),
            Record::Question { about, context, tag, following } => (14, following, [id(about), context, tag, 0]),
            Record::Answer { about, following } => (15, following, [id(about), 0, 0, 0]),
            Record::Reported => (16, false, [0; 4]),
            Record::Wrap => (17, false, [0; 4]),
            Record::Declined { sender } => (18, false, [id(sender), 0, 0, 0]),
        };
        Self { kind, flags: flag.into(), payload_bytes: payload.len() as u32, words }
    }

    /// Writes it at `offset` of a contiguous span, a word at a time, so that it need never be whole in other memory.
    #[inline(always)]
    pub(crate) fn write(self, into: Span, offset: usize) {
        let into = into.part(offset, Self::BYTES);
        into.set(0, self.kind);
        into.set(2, self.flags);
        into.set(4, self.payload_bytes);
        for word in 0..4 {
            into.set(8 + 8 * word, self.words[word]);
        }
    }

    /// What an eager record is addressed with, or `None` for anything else.
    #[inline(always)]
    pub(crate) fn eager(&self) -> Option<Envelope> {
        if let Some(Record::Eager(envelope)) = (self.kind == 1).then(|| self.record()).flatten() {
            Some(envelope)
        } else {
            None
        }
    }

    /// `None` if this is no record, or its payload has the wrong length.
    #[inline(always)]
    pub(crate) fn record(&self) -> Option<Record> {
        let [first, second, third, fourth] = self.words;
        let (sender, flag) = (bytemuck::cast(first), self.flags == 1);
        let (offset, len, payload) = (third as usize, fourth as usize, self.payload_bytes as usize);
        let envelope = Envelope { context: first, tag: second, len: third as usize, signature: fourth };
        Some(match self.kind {
            1 if payload == envelope.len => Record::Eager(envelope),
            2 if payload == size_of::<Rts>() => Record::Rts(envelope),
            3 => Record::Matched { sender, offset },
            4 => Record::Fragment { sender, offset, len },
            5 => Record::Fin { sender },
            6 if payload == size_of::<Target>() => Record::Cts { sender, offset, len, last: flag },
            7 => Record::Fetch { sender, receiver: bytemuck::cast(second), len },
            8 => Record::Data { receiver: sender },
            9 => Record::Credit { bytes: len },
            10 => Record::Goodbye { leaving: flag, listening: first != 0 },
            11 => Record::Acknowledge,
            12 => Record::Ping,
            13 => Record::Failure,
            14 => Record::Question { about: sender, context: second, tag: third, following: flag },
            15 if payload == size_of::<Answer>() => Record::Answer { about: sender, following: flag },
            16 => Record::Reported,
            17 => Record::Wrap,
            18 => Record::Declined { sender },
            32 if payload == size_of::<EarlyCts>() => Record::EarlyCts(envelope),
            33 if payload < envelope.len && envelope.signature == 0 => Record::Head(envelope),
            34 => Record::Tail,
            35 => Record::Recall,
            36 => Record::Repay { packets: first as u32, bytes: second as u32 },
            _ => return None,
        })
    }
}

/// The room that a record takes in a packet.
pub(crate) fn record_bytes(payload_bytes: usize) -> usize {
    Header::BYTES + payload_bytes.next_multiple_of(8)
}

/// Splits the first record and its payload off the rest of a packet's records.
pub(crate) fn split_record(records: Span) -> Option<(Record, Span, Span)> {
    let header: Header = (records.len() >= Header::BYTES).then(|| records.get(0))?;
    let payload_bytes = header.payload_bytes as usize;
    let rest = records.len().checked_sub(record_bytes(payload_bytes))?;
    Some((header.record()?, records.part(Header::BYTES, payload_bytes), records.part(records.len() - rest, rest)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_parses_is_written_back_as_the_same_record(
            kind in 0u16..39, flags in 0u16..2, payload_bytes in 0u32..40, words: [u8; 4], tail in 0usize..48,
        ) {
            let words = words.map(|word| u64::from(word % 24));
            let mut bytes = bytemuck::bytes_of(&Header { kind, flags, payload_bytes, words }).to_vec();
            bytes.resize(Header::BYTES + tail, 7);
            Span::lend(&bytes, |packet| {
                if let Some((record, payload, rest)) = split_record(packet) {
                    assert_eq!(record_bytes(payload.len()) + rest.len(), bytes.len());
                    assert_eq!(Header::new(record, payload).record(), Some(record));
                } else {
                    let fits = (payload_bytes as usize).next_multiple_of(8) <= tail;
                    assert!(!fits || !matches!(kind, 3..=5 | 7..=13 | 34..=36));
                }
            });
        }
    }
}

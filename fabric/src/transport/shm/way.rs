//! The ways to move bulk between two ranks of a node. No result depends on the way, and no one way is always quickest.

use std::str::FromStr;

use bytemuck::{Pod, Zeroable};

/// How a sender writes bytes for its peer to copy out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stores {
    #[default]
    Cached,
    /// Into the slot that it last read from that peer, whose lines its own cache still holds.
    Traded,
    /// Past the caches, for a peer that shares none.
    NonTemporal,
    /// By the processor's string move, which on some takes whole lines over without fetching them. So does the reader.
    String,
}

/// One way to move bulk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Way {
    pub(super) stores: Stores,
    /// Where it can, the receiver reads the sender's buffer instead: mapped if it is shared, or else through the kernel.
    pub(super) single_copy: bool,
    /// The receiver writes the result with non-temporal stores.
    pub(super) streams_result: bool,
}

impl Way {
    const CACHED: Self = Self { stores: Stores::Cached, single_copy: false, streams_result: false };

    /// Each that can be forced, by its name.
    pub const ALL: [(&str, Self); 6] = [
        ("cached", Self::CACHED),
        ("traded", Self { stores: Stores::Traded, ..Self::CACHED }),
        ("non-temporal", Self { stores: Stores::NonTemporal, ..Self::CACHED }),
        ("single-copy", Self { single_copy: true, ..Self::CACHED }),
        ("non-temporal-result", Self { streams_result: true, ..Self::CACHED }),
        ("string", Self { stores: Stores::String, ..Self::CACHED }),
    ];

    /// As the low four bits of a byte.
    #[inline(always)]
    pub(super) fn encode(self) -> u8 {
        self.stores as u8 | u8::from(self.single_copy) << 2 | u8::from(self.streams_result) << 3
    }

    #[inline(always)]
    pub(super) fn decode(bits: u8) -> Self {
        let stores = [Stores::Cached, Stores::Traded, Stores::NonTemporal, Stores::String][usize::from(bits & 3)];
        Self { stores, single_copy: bits & 4 != 0, streams_result: bits & 8 != 0 }
    }
}

impl FromStr for Way {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = Self::ALL.iter().find(|(name, _)| text.replace(['_', ' '], "-").eq_ignore_ascii_case(name));
        let names = || Self::ALL.map(|(name, _)| name).join(", ");
        named.map(|named| named.1).ok_or_else(|| format!("`{text}` is no way to copy; use auto or one of {}", names()))
    }
}

/// Messages that are taken to have one quickest way: those of a band of sizes, of a kind of call and of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Class(u8);

impl Class {
    pub(super) const COUNT: usize = 32;

    /// Each band ends at a power of four, from 4 KiB.
    #[inline(always)]
    pub(super) fn new(len: usize, is_collective: bool, is_shared: bool) -> Self {
        let band = ((len.saturating_sub(1) >> 10 | 1).ilog2() / 2).min(7) as u8;
        Self(band | u8::from(is_collective) << 3 | u8::from(is_shared) << 4)
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }

    /// Its messages are longer than this.
    pub(super) fn least_bytes(self) -> usize {
        1 << (10 + 2 * (self.0 & 7))
    }

    pub(super) fn is_collective(self) -> bool {
        self.0 & 8 != 0
    }

    pub(super) fn is_shared(self) -> bool {
        self.0 & 16 != 0
    }
}

//! The 64 bits of a call that every message of it carries, so that ranks which disagree find out.

use std::hash::{Hash, Hasher};

use crate::call::Call;
use crate::plan::{Algorithm, Collective};
use crate::reduction::Reduction;
use crate::sequence::Kind;

/// Each field's (first bit, width). A missing reduction or root is 0, and any other is one more than itself.
const COLLECTIVE: (u32, u32) = (0, 5);
const ALGORITHM: (u32, u32) = (5, 4);
const REDUCTION: (u32, u32) = (9, 13);
const ROOT: (u32, u32) = (22, 22);
const SIZES: (u32, u32) = (44, 20);

/// Sequences are numbered after the collectives.
const SEQUENCES: [&str; 2] = ["shuffle", "shuffle_in_place"];

/// FNV-1a, which unlike the standard hasher is the same in every build.
struct SizesHasher(u64);

impl Hasher for SizesHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    }

    fn finish(&self) -> u64 {
        self.0 >> 40 ^ self.0 >> 20 ^ self.0
    }
}

const FNV_BASIS: u64 = 0xcbf2_9ce4_8422_2325;

/// A digest that is the same on all ranks.
pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = SizesHasher(FNV_BASIS);
    value.hash(&mut hasher);
    hasher.finish()
}

/// A digest of the sizes that all ranks must give alike, in bytes wherever types may differ.
fn sizes(call: &Call) -> u64 {
    let mut hasher = SizesHasher(FNV_BASIS);
    match *call {
        Call::Alltoall { block_bytes: size, .. }
        | Call::Gather { block_bytes: size, .. }
        | Call::Scatter { block_bytes: size, .. }
        | Call::Allgather { block_bytes: size, .. }
        | Call::Broadcast { bytes: size, .. }
        | Call::Allreduce { count: size, .. }
        | Call::Reduce { count: size, .. } => size.hash(&mut hasher),
        Call::Scan { count, inclusive, .. } => (count, inclusive).hash(&mut hasher),
        Call::ReduceScatter { shares, .. } => shares.hash(&mut hasher),
        Call::Alltoallv { largest_block_bytes, .. } => largest_block_bytes.hash(&mut hasher),
        Call::Allgatherv { recv, .. } => {
            recv.counts.iter().for_each(|count| (count * recv.element_bytes).hash(&mut hasher))
        }
        Call::Barrier | Call::AlltoallvInPlace { .. } | Call::Gatherv { .. } | Call::Scatterv { .. } => {}
    }
    hasher.finish()
}

fn put((first, width): (u32, u32), value: u64) -> u64 {
    (value & ((1 << width) - 1)) << first
}

/// `salt` stands for the settings: ranks that differ in a radix, say, would put blocks in different places.
pub(super) fn sign(call: &Call, algorithm: Algorithm, reduction: Option<&Reduction>, salt: u64) -> u64 {
    put(COLLECTIVE, call.collective() as u64)
        | put(ALGORITHM, algorithm.number.into())
        | put(REDUCTION, reduction.map_or(0, |reduction| u64::from(reduction.code()) + 1))
        | put(ROOT, call.root().map_or(0, |root| root as u64 + 1))
        | put(SIZES, sizes(call) ^ salt)
}

pub(super) fn sign_sequence(kind: Kind, salt: u64) -> u64 {
    let number = Collective::ALL.len() + usize::from(kind == Kind::InPlace);
    put(COLLECTIVE, number as u64) | put(SIZES, digest(kind) ^ salt)
}

/// Puts a signature, which may be a peer's, into words such as `reduce (binomial; sum of f32; root 3; sizes #1c2f0)`.
pub fn describe_signature(signature: u64) -> String {
    let get = |(first, width): (u32, u32)| (signature >> first & ((1 << width) - 1)) as usize;
    let Some(&(collective, name)) = Collective::ALL.get(get(COLLECTIVE)) else {
        let sequence = SEQUENCES.get(get(COLLECTIVE) - Collective::ALL.len());
        return sequence.map_or("an unknown call".into(), |name| format!("{name} (sizes #{:05x})", get(SIZES)));
    };
    let details = [
        collective.algorithms().into_iter().nth(get(ALGORITHM)).map(|name| name.to_string()),
        get(REDUCTION).checked_sub(1).map(|code| Reduction::describe(code as u16)),
        get(ROOT).checked_sub(1).map(|root| format!("root {root}")),
        Some(format!("sizes #{:05x}", get(SIZES))),
    ];
    format!("{name} ({})", details.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

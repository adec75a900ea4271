//! The 64 bits of a call that every message of it carries, so that ranks which disagree find out.

use std::hash::{Hash, Hasher};

use fnv::FnvHasher;

use crate::call::{Call, Shares};
use crate::multiphase::MultiphaseKind;
use crate::reduction::Reduction;
use crate::select::{AlgorithmId, Collective, Settings};

/// The widths of the fields, from the lowest bit. Only calls that have them spend bits on a reduction and a root;
/// what remains holds the size.
const COLLECTIVE_BITS: u32 = 5;
const ALGORITHM_BITS: u32 = 4;
const SETTINGS_BITS: u32 = 9;
const REDUCTION_BITS: u32 = 12;
const ROOT_BITS: u32 = 20;

/// Multi-phase collectives are numbered after the collectives.
const MULTIPHASE: [&str; 2] = ["shuffle", "shuffle_in_place"];

/// A digest that is the same on all ranks, which the standard hasher's need not be from one build to the next.
pub(super) fn digest(value: impl Hash) -> u64 {
    digest_of_all([value])
}

fn digest_of_all(values: impl IntoIterator<Item = impl Hash>) -> u64 {
    let mut hasher = FnvHasher::default();
    values.into_iter().for_each(|value| value.hash(&mut hasher));
    let hash = hasher.finish();
    hash >> 40 ^ hash >> 20 ^ hash
}

/// The size that all ranks must give alike, in bytes, or else a digest of all that they must.
fn size(call: &Call) -> Result<usize, u64> {
    let bytes = |count: usize| count.saturating_mul(call.reduction().map_or(1, |traits| traits.element_bytes));
    match *call {
        Call::Alltoall { block_bytes: size, .. }
        | Call::Gather { block_bytes: size, .. }
        | Call::Scatter { block_bytes: size, .. }
        | Call::Allgather { block_bytes: size, .. }
        | Call::Broadcast { bytes: size, .. }
        | Call::Allreduce { count: size, .. }
        | Call::Reduce { count: size, .. }
        | Call::Scan { count: size, inclusive: true, .. }
        | Call::ReduceScatter { shares: Shares::Equal(size), .. } => Ok(bytes(size)),
        Call::ReduceScatter { shares: Shares::Uneven(counts), .. } => match counts {
            [first, rest @ ..] if rest.iter().all(|count| count == first) => Ok(bytes(*first)),
            _ => Err(digest(counts)),
        },
        Call::Scan { count, .. } => Err(digest(count)),
        Call::Alltoallv { largest_block_bytes, .. } => largest_block_bytes.map_or(Ok(0), |bound| Err(digest(bound))),
        Call::Allgatherv { recv, .. } => Err(digest_of_all(recv.counts.iter().map(|count| count * recv.element_bytes))),
        Call::Barrier
        | Call::AlltoallvInPlace { .. }
        | Call::Gatherv { .. }
        | Call::Scatterv { .. }
        | Call::NeighborAlltoallv { .. } => Ok(0),
    }
}

/// A signature that is being written or read, and how many bits of it have been.
#[derive(Default)]
struct Fields(u64, u32);

impl Fields {
    fn put(mut self, width: u32, value: u64) -> Self {
        self.0 |= (value & ((1 << width) - 1)) << self.1;
        Self(self.0, self.1 + width)
    }

    fn take(&mut self, width: u32) -> u64 {
        self.1 += width;
        self.0 >> (self.1 - width) & ((1 << width) - 1)
    }

    /// The first three fields. Kinds count from 1, so that no signature is 0.
    fn of(kind: usize, algorithm: u8, salt: u64) -> Self {
        Self::default()
            .put(COLLECTIVE_BITS, kind as u64 + 1)
            .put(ALGORITHM_BITS, algorithm.into())
            .put(SETTINGS_BITS, salt)
    }

    /// The last: whether the size is exact, and then it or a digest.
    fn end(self, size: Result<usize, u64>) -> u64 {
        let width = u64::BITS - self.1 - 1;
        let fitting = size.and_then(|size| if size >> width == 0 { Ok(size as u64) } else { Err(digest(size)) });
        self.put(1, fitting.is_ok().into()).put(width, fitting.unwrap_or_else(|digest| digest)).0
    }
}

/// Whether the collective's signatures have a reduction, and whether a root. A reader has no [`Call`] to ask.
fn optional_fields(collective: Collective) -> (bool, bool) {
    use Collective::{Allreduce, Broadcast, Gather, Gatherv, Reduce, ReduceScatter, Scan, Scatter, Scatterv};
    (
        matches!(collective, ReduceScatter | Allreduce | Reduce | Scan),
        matches!(collective, Reduce | Broadcast | Gather | Gatherv | Scatter | Scatterv),
    )
}

/// `salt` stands for the settings: ranks that differ in a radix, say, would put blocks in different places.
pub(super) fn sign(call: &Call, algorithm: AlgorithmId, reduction: Option<&Reduction>, salt: u64) -> u64 {
    debug_assert_eq!(optional_fields(call.collective()), (call.reduction().is_some(), call.root().is_some()));
    let mut fields = Fields::of(call.collective() as usize, algorithm.number, salt);
    if let Some(reduction) = reduction {
        fields = fields.put(REDUCTION_BITS, reduction.code().into());
    }
    if let Some(root) = call.root() {
        fields = fields.put(ROOT_BITS, root as u64);
    }
    fields.end(size(call))
}

pub(super) fn sign_multiphase(kind: MultiphaseKind, salt: u64) -> u64 {
    Fields::of(Collective::ALL.len() + usize::from(kind == MultiphaseKind::InPlace), 0, salt).end(Err(digest(kind)))
}

/// The salt of `settings`: 0 unless the user has chosen something.
pub(super) fn salt_of(settings: &Settings) -> u64 {
    if settings.leave_all_open() { 0 } else { digest(settings) % ((1 << SETTINGS_BITS) - 1) + 1 }
}

/// Puts a signature, which may be a peer's, into words such as `reduce (binomial; sum of f32; root 3; 64 bytes)`.
pub fn describe_signature(signature: u64) -> String {
    use Collective::{Alltoallv, AlltoallvInPlace, Barrier, Gatherv, NeighborAlltoallv, Scatterv};
    let mut fields = Fields(signature, 0);
    let kind = (fields.take(COLLECTIVE_BITS) as usize).wrapping_sub(1);
    let collective = Collective::ALL.get(kind).map(|&(collective, _)| collective);
    let multiphase = || MULTIPHASE.get(kind.wrapping_sub(Collective::ALL.len())).copied();
    let Some(name) = collective.map(Collective::name).or_else(multiphase) else { return "an unknown call".into() };
    let (algorithm, salt) = (fields.take(ALGORITHM_BITS) as usize, fields.take(SETTINGS_BITS));
    let (reduces, rooted) = collective.map_or((false, false), optional_fields);
    let sizeless =
        matches!(collective, Some(Barrier | Alltoallv | AlltoallvInPlace | Gatherv | Scatterv | NeighborAlltoallv));
    let details = [
        collective.and_then(|collective| collective.algorithms().get(algorithm).map(|name| name.to_string())),
        (salt != 0).then(|| format!("algorithm settings #{salt:03x}")),
        reduces.then(|| Reduction::describe(fields.take(REDUCTION_BITS) as u16)),
        rooted.then(|| format!("root {}", fields.take(ROOT_BITS))),
        match (fields.take(1), fields.take(u64::BITS - fields.1)) {
            (0, digest) => Some(format!("sizes #{digest:x}")),
            (_, 0) if sizeless => None,
            (_, size) => Some(format!("{size} bytes")),
        },
    ];
    format!("{name} ({})", details.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

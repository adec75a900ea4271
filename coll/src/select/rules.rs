//! Measured choices of algorithm, which take the cost model's place on communicators of one extent.

use std::collections::BTreeMap;

use selvedge_topo::Layout;

use super::settings::Override;
use super::{Collective, SettingsError};
use crate::algorithms::alltoallv::PADDED;
use crate::call::{Call, Shares};

/// How many ranks a communicator has, and how they are spread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    /// In all.
    pub ranks: usize,
    /// That have any of them.
    pub nodes: usize,
    /// On the fullest node.
    pub ranks_per_node: usize,
}

impl Extent {
    /// That of `layout`.
    pub fn of(layout: &Layout) -> Self {
        let widths = (0..layout.node_count()).map(|node| layout.ranks_on(node).len());
        Self { ranks: layout.size(), nodes: layout.node_count(), ranks_per_node: widths.max().unwrap_or(0) }
    }
}

/// For each collective, the algorithm to use from each of some sizes up to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rules(BTreeMap<(Collective, Option<usize>), Option<Override>>);

impl Rules {
    /// Has calls of at least `from_bytes` use `algorithm`, which is written as for [`force`](super::Settings::force).
    /// With no size, the rule is for the calls that no other covers.
    pub fn add(
        &mut self,
        collective: Collective,
        from_bytes: Option<usize>,
        algorithm: &str,
    ) -> Result<(), SettingsError> {
        use Collective::{Alltoallv, AlltoallvInPlace, Barrier, Gatherv, NeighborAlltoallv, Scatterv};
        let choice = Override::parse(collective, algorithm)?;
        let pads = choice.is_some_and(|choice| PADDED.contains(&usize::from(choice.number)));
        let why = match (collective, from_bytes) {
            (Barrier | AlltoallvInPlace | Gatherv | Scatterv | NeighborAlltoallv, Some(_)) => {
                "has no size that all ranks know; write `any` in place of the size"
            }
            (Alltoallv, None) if pads => {
                "can use that algorithm only with a bound on its blocks; write a size in place of `any`"
            }
            _ if self.0.contains_key(&(collective, from_bytes)) => "has two rules for that size; remove one",
            _ => {
                self.0.insert((collective, from_bytes), choice);
                return Ok(());
            }
        };
        Err(SettingsError::Rule { collective, why })
    }

    /// The rules of `collective` as they would be added, by rising size.
    pub fn of(&self, collective: Collective) -> impl Iterator<Item = (Option<usize>, String)> {
        let rules = self.0.range((collective, None)..=(collective, Some(usize::MAX)));
        rules.map(move |(&(_, from), choice)| (from, choice.map_or("auto".into(), |choice| choice.spell(collective))))
    }

    pub(super) fn choice(&self, call: &Call) -> Option<Override> {
        let collective = call.collective();
        *self.0.range((collective, None)..=(collective, common_bytes(call))).next_back()?.1
    }
}

/// The size that rules go by, which all ranks know: of a block, of the mean block, or of the whole vector.
fn common_bytes(call: &Call) -> Option<usize> {
    let mean = |counts: &[usize], element_bytes: usize| {
        let total = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
        total.saturating_mul(element_bytes) / counts.len().max(1)
    };
    match *call {
        Call::Alltoall { block_bytes: bytes, .. }
        | Call::Gather { block_bytes: bytes, .. }
        | Call::Scatter { block_bytes: bytes, .. }
        | Call::Allgather { block_bytes: bytes, .. }
        | Call::Broadcast { bytes, .. } => Some(bytes),
        Call::Allreduce { count, reduction, .. }
        | Call::Reduce { count, reduction, .. }
        | Call::Scan { count, reduction, .. }
        | Call::ReduceScatter { shares: Shares::Equal(count), reduction, .. } => {
            Some(count.saturating_mul(reduction.element_bytes))
        }
        Call::ReduceScatter { shares: Shares::Uneven(counts), reduction, .. } => {
            Some(mean(counts, reduction.element_bytes))
        }
        Call::Allgatherv { recv, .. } => Some(mean(recv.counts, recv.element_bytes)),
        Call::Alltoallv { largest_block_bytes, .. } => largest_block_bytes,
        Call::Barrier
        | Call::AlltoallvInPlace { .. }
        | Call::Gatherv { .. }
        | Call::Scatterv { .. }
        | Call::NeighborAlltoallv { .. } => None,
    }
}

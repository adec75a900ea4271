//! Leads from each collective to its family of algorithms.

use super::method::names;
use super::{Algorithm, Collective, Context, PlanError, Selector};
use crate::algorithms::{alltoall, alltoallv, alltoallv_inplace, barrier};
use crate::call::Call;

impl Collective {
    /// The names of its algorithms, in the order of their numbers.
    pub fn algorithms(self) -> Vec<&'static str> {
        match self {
            Self::Barrier => names::<barrier::Barrier>(),
            Self::Alltoall => names::<alltoall::Alltoall>(),
            Self::Alltoallv => names::<alltoallv::Alltoallv>(),
            Self::AlltoallvInPlace => names::<alltoallv_inplace::AlltoallvInPlace>(),
            _ => Vec::new(),
        }
    }
}

pub(super) fn dispatch(call: &Call, cx: &Context, selector: &mut Selector) -> Result<Algorithm, PlanError> {
    match *call {
        Call::Barrier => selector.run::<barrier::Barrier>(cx, &()),
        Call::Alltoall { block_bytes, in_place } => alltoall::plan(cx, block_bytes, in_place, selector),
        Call::Alltoallv { ref send, ref recv, largest_block_bytes } => {
            alltoallv::plan(cx, send, recv, largest_block_bytes, selector)
        }
        Call::AlltoallvInPlace { ref blocks } => alltoallv_inplace::plan(cx, blocks, selector),
        _ => Err(PlanError::Invalid("this collective has no algorithm")),
    }
}

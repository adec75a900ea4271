//! Reads and changes a lane's eager limit in a running job, for tuning.

use super::{Engine, Route};
use crate::matching::Body;

/// One of the two ways to another rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Shared memory.
    Node,
    /// libfabric.
    Network,
}

impl Lane {
    fn is(self, route: Route) -> bool {
        matches!((self, route), (Self::Node, Route::Node(_)) | (Self::Network, Route::Network))
    }
}

impl Engine {
    /// The longest message that `lane` sends without asking, if it reaches any rank.
    pub fn eager_limit(&self, lane: Lane) -> Option<usize> {
        self.peers.iter().find(|peer| lane.is(peer.route)).map(|peer| peer.eager_bytes)
    }

    /// Changes that, as far as the lane can. The ends of a message need not agree on it.
    pub fn set_eager_limit(&mut self, lane: Lane, len_bytes: usize) {
        let largest = match lane {
            Lane::Node => self.node.as_ref().map(|lane| lane.largest_payload()),
            Lane::Network => self.network.as_ref().map(|lane| lane.largest_payload()),
        };
        for peer in self.peers.iter_mut().filter(|peer| lane.is(peer.route)) {
            peer.eager_bytes = len_bytes.max(Body::INLINE_BYTES).min(largest.unwrap_or(0));
        }
    }
}

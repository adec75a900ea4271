//! Reads and changes a transport's eager limit in a running job, for tuning.

use super::{Engine, Route};
use crate::engine::matching::Body;

/// One of the two ways to another rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Shared memory.
    Shm,
    /// libfabric.
    Network,
}

impl Transport {
    fn is(self, route: Route) -> bool {
        matches!((self, route), (Self::Shm, Route::Shm(_)) | (Self::Network, Route::Network))
    }
}

impl Engine {
    /// The longest message that `transport` sends without asking, if it reaches any rank.
    pub fn eager_limit(&self, transport: Transport) -> Option<usize> {
        self.peers.iter().find(|peer| transport.is(peer.route)).map(|peer| peer.eager_bytes)
    }

    /// Changes that, as far as the transport can. The ends of a message need not agree on it.
    pub fn set_eager_limit(&mut self, transport: Transport, len_bytes: usize) {
        let largest = match transport {
            Transport::Shm => self.shm.as_ref().map(|transport| transport.largest_payload()),
            Transport::Network => self.network.as_ref().map(|transport| transport.largest_payload()),
        };
        for peer in self.peers.iter_mut().filter(|peer| transport.is(peer.route)) {
            peer.eager_bytes = len_bytes.max(Body::INLINE_BYTES).min(largest.unwrap_or(0));
        }
    }
}

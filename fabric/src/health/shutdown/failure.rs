//! Ends a failed job: the cause goes out to the peers, the transports close, and only then do requests fail.

use std::sync::Arc;
use std::time::Duration;

use super::{Phase, Shutdown, acquaintances};
use crate::transport::Peers;
use crate::transport::net::NetTransport;
use crate::wire::Record;
use crate::{Failure, FailureKind, Span};

/// How long a failing rank waits for its peers to hear of it, and for one on its node to stop writing to it.
const LINGER: Duration = Duration::from_secs(1);

impl Shutdown {
    pub(crate) fn fail(&mut self, failure: Failure, now: Duration, peers: &Peers, network: Option<&NetTransport>) {
        let unreachable = (failure.kind == FailureKind::Died).then_some(failure.culprit);
        self.unanswered = acquaintances(peers, network, false).filter(|&peer| Some(peer) != unreachable).collect();
        self.untold = self.unanswered.clone();
        (self.phase, self.deadline, self.failure) = (Phase::Failing, now + LINGER, Some(Arc::new(failure)));
    }

    pub(crate) fn failure(&self) -> Option<&Arc<Failure>> {
        self.failure.as_ref()
    }

    /// True if a notice went out.
    pub(crate) fn spread_failure(&mut self, peers: &mut Peers, network: &mut NetTransport) -> bool {
        let notice = self.failure.as_ref().map(|failure| failure.encode()).unwrap_or_default();
        let mut worked = false;
        for peer in std::mem::take(&mut self.untold) {
            match Span::lend(&notice, |notice| network.try_send_urgent(peer, Some((Record::Failure, notice)))) {
                Ok(true) => worked = true,
                Ok(false) => self.untold.push(peer),
                Err(_) => self.forget(peers, network, peer),
            }
        }
        worked
    }

    /// Whether all have heard and no peer is `writing` here, or else the time for that is up.
    pub(crate) fn has_lingered(&self, now: Duration, network: Option<&NetTransport>, writing: bool) -> bool {
        let heard = self.untold.is_empty() && self.unanswered.is_empty();
        (heard && !writing && !network.is_some_and(NetTransport::is_sending_packets)) || now >= self.deadline
    }
}

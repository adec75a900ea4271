//! Lets a simulation do to the shared-memory transport's records what a stray write would.

use super::{LINE_BYTES, ShmTransport};
use crate::Span;

impl ShmTransport {
    /// Gives `alter` the first line of each peer's next record: its sequence flag, its header and its first bytes.
    pub(crate) fn alter_next_records(&mut self, mut alter: impl FnMut(&mut [u8])) {
        for link in (0..self.peer_count()).filter(|&peer| self.has_record(peer)).map(|peer| &self.peers[peer]) {
            let line = link.inbound.ring.part(link.reader.offset(), LINE_BYTES);
            let mut bytes = line.to_vec();
            alter(&mut bytes);
            Span::lend(&bytes, |altered| altered.copy_to(0, line, 0, LINE_BYTES));
        }
    }
}

//! The few lines on a job's calls, bytes and waiting that rank 0 prints on request.

use std::io::Write;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::{Comm, Counters, Job};

/// Apart from the world's messages and the joining's.
const CONTEXT: u64 = 4;

/// The sums and extremes over some ranks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Totals {
    ranks: u64,
    collectives: u64,
    /// On the node lane and on the network.
    messages: [u64; 2],
    bytes: [u64; 2],
    dropped_packets: u64,
    waited_usec: u64,
    /// The least and the most that one rank waited, each with that rank.
    least_waited: [u64; 2],
    most_waited: [u64; 2],
}

impl Totals {
    fn of(rank: usize, counters: Counters) -> Self {
        let waited = [counters.waited.as_micros() as u64, rank as u64];
        Self {
            ranks: 1,
            collectives: counters.collectives,
            messages: [counters.node_messages, counters.network_messages],
            bytes: [counters.node_bytes, counters.network_bytes],
            dropped_packets: counters.dropped_packets,
            waited_usec: waited[0],
            least_waited: waited,
            most_waited: waited,
        }
    }

    fn add(&mut self, other: Self) {
        self.ranks += other.ranks;
        self.collectives += other.collectives;
        for lane in 0..2 {
            self.messages[lane] += other.messages[lane];
            self.bytes[lane] += other.bytes[lane];
        }
        self.dropped_packets += other.dropped_packets;
        self.waited_usec += other.waited_usec;
        self.least_waited = self.least_waited.min(other.least_waited);
        self.most_waited = self.most_waited.max(other.most_waited);
    }

    /// Adds up a binomial tree towards rank 0. Plain messages let it pass over ranks that have left.
    fn gather(mut self, comm: &Comm) -> Option<Self> {
        let rank = comm.rank();
        for distance in (0..comm.size().next_power_of_two().ilog2()).map(|round| 1 << round) {
            if rank & distance != 0 {
                let _ = comm.send(&[self], rank - distance, 0);
                return None;
            }
            let mut theirs = [Self::zeroed()];
            if rank + distance < comm.size() && comm.recv(&mut theirs, rank + distance, 0).is_ok() {
                self.add(theirs[0]);
            }
        }
        Some(self)
    }
}

/// Every rank that finishes calls it.
pub(crate) fn print(job: &Job, lasted: Duration) {
    let group = job.world().group();
    let own = Totals::of(group.rank(), job.counters());
    let Some(totals) = own.gather(&Comm::new(group.duplicate(CONTEXT, group.settings().clone()))) else { return };
    let Totals { ranks, collectives, messages, bytes, dropped_packets, .. } = totals;
    let seconds = |usec: u64| Duration::from_micros(usec).as_secs_f64();
    let text = format!(
        "selvedge: summary of {ranks} of {} ranks, over {:.3} s\n\
         selvedge:   collective calls: {collectives} in all\n\
         selvedge:   shared memory: {} messages, {} bytes\n\
         selvedge:   network: {} messages, {} bytes, {dropped_packets} stray packets dropped\n\
         selvedge:   waiting: {:.3} s a rank; the most is rank {}'s {:.3} s\n\
         selvedge:   slowest: rank {}, which waited least ({:.3} s)\n",
        job.world().size(),
        lasted.as_secs_f64(),
        messages[0],
        bytes[0],
        messages[1],
        bytes[1],
        seconds(totals.waited_usec / ranks),
        totals.most_waited[1],
        seconds(totals.most_waited[0]),
        totals.least_waited[1],
        seconds(totals.least_waited[0]),
    );
    let _ = std::io::stderr().write_all(text.as_bytes());
}

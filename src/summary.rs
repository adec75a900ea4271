//! The few lines on a job's calls, bytes and waiting that rank 0 prints on request.

use std::io::Write;
use std::time::{Duration, Instant};

use selvedge_fabric::{MatchKey, Member, Rank};

use crate::{Comm, Counters};

/// Apart from the world's messages and the joining's.
const CONTEXT: u64 = 4;

/// One rank's counters, each of which travels as a message of its own, too short ever to wait for its receive.
type Words = [u64; 7];

fn words(counters: Counters) -> Words {
    let Counters { node_messages, node_bytes, network_messages, network_bytes, dropped_packets, collectives, waited } =
        counters;
    [
        collectives,
        node_messages,
        node_bytes,
        network_messages,
        network_bytes,
        dropped_packets,
        waited.as_micros() as u64,
    ]
}

/// Sends this rank's counters to rank 0, before it drains. If that has left, nobody wants them.
pub(crate) fn contribute(world: &Comm, counters: Counters) {
    let comm = Comm::new(world.core().duplicate(CONTEXT, world.core().settings().clone()));
    let _ = words(counters).into_iter().try_for_each(|word| comm.send(&[word], 0, 0));
}

/// Rank 0 calls it once it has drained, so that the others find it finished as they would without a summary.
pub(crate) fn print(member: &Member, size: usize, own: Counters, joined: Instant) {
    let receive = |peer: Rank| {
        let mut theirs = Words::default();
        for word in &mut theirs {
            *word = member.final_message(MatchKey { context: CONTEXT, tag: 0, peer })?;
        }
        Some((peer, theirs))
    };
    let all: Vec<(Rank, Words)> = [(0, words(own))].into_iter().chain((1..size as Rank).filter_map(receive)).collect();
    let [collectives, node_messages, node_bytes, network_messages, network_bytes, dropped_packets, waited_usec] =
        std::array::from_fn(|at| all.iter().map(|(_, words)| words[at]).sum::<u64>());
    let waits = || all.iter().map(|&(rank, [.., waited_usec])| (waited_usec, rank));
    let (least, most) = (waits().min().unwrap_or_default(), waits().max().unwrap_or_default());
    let seconds = |usec: u64| Duration::from_micros(usec).as_secs_f64();
    let text = format!(
        "selvedge: summary of {} of {size} ranks, over {:.3} s\n\
         selvedge:   collective calls: {collectives} in all\n\
         selvedge:   shared memory: {node_messages} messages, {node_bytes} bytes\n\
         selvedge:   network: {network_messages} messages, {network_bytes} bytes, {dropped_packets} stray packets dropped\n\
         selvedge:   waiting: {:.3} s a rank; the most is rank {}'s {:.3} s\n\
         selvedge:   slowest: rank {}, which waited least ({:.3} s)\n",
        all.len(),
        joined.elapsed().as_secs_f64(),
        seconds(waited_usec / all.len() as u64),
        most.1,
        seconds(most.0),
        least.1,
        seconds(least.0),
    );
    let _ = std::io::stderr().write_all(text.as_bytes());
}

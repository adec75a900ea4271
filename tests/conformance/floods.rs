//! Floods of messages that nobody has asked for yet, and one message too long for 32 bits.
//!
//! These need 9 GiB of memory and some minutes: `cargo test --test conformance -- --ignored --nocapture --test-threads 1`.

use std::sync::Arc;
use std::time::Duration;

use selvedge::{Comm, MAX_TAG, Source, Tag};

use crate::payload::{assert_same, payload};
use crate::support::{Transport, transports};

const DEADLINE: Duration = Duration::from_secs(600);

fn node_lane_and_tcp() -> impl Iterator<Item = Transport<'static>> {
    transports().filter(|transport| matches!(transport.0, "node" | "tcp"))
}

/// A figure of this process's memory, in bytes.
fn memory(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB")).unwrap();
    kib.trim().parse::<usize>().unwrap() << 10
}

/// All other ranks send rank 0 `count` messages between them, each with its own tag, before it receives any.
fn flood(world: &Comm, count: usize, len: usize) {
    let senders = world.size() - 1;
    let messages: Vec<Arc<[u8]>> = (0..251).map(|number| payload(0, number, len).into()).collect();
    let message = |tag: u32| &messages[tag as usize % messages.len()];
    let tags = |sender: usize| (sender as u32 - 1..count as u32).step_by(senders);
    let before = memory("VmRSS:");
    // Each kind of wildcard has an index of its own from its first use.
    let wildcards = [(Source::Any, Tag::Any), (Source::Any, Tag::Is(0)), (Source::Rank(1), Tag::Any)];
    world.barrier().unwrap();
    if world.rank() > 0 {
        let sends: Vec<_> = tags(world.rank()).map(|tag| world.isend(message(tag).clone(), 0, tag).unwrap()).collect();
        world.send::<u8>(&[], 0, MAX_TAG).unwrap();
        return sends.into_iter().for_each(|send| _ = send.wait().unwrap());
    }
    wildcards.into_iter().for_each(|(source, tag)| _ = world.probe(source, tag).unwrap());
    (1..=senders).for_each(|sender| _ = world.recv::<u8>(&mut [], sender, MAX_TAG).unwrap());

    let mut expected: Vec<_> = (1..=senders).map(|sender| tags(sender).peekable()).collect();
    for first in (0..count).step_by(256) {
        let post = |_| world.irecv(vec![0u8; len], Source::Any, Tag::Any).unwrap();
        for receive in (first..count.min(first + 256)).map(post).collect::<Vec<_>>() {
            let (got, status) = receive.wait().unwrap();
            assert_eq!(Some(status.tag), expected[status.source - 1].next());
            assert_same(&got[..status.len_bytes], message(status.tag));
        }
    }
    // The receives in flight; and for each sender, its eager budget and the buffers of its transport.
    let constant = (8 << 20) + 256 * len + senders * (3 << 20);
    let grown = memory("VmHWM:") - before;
    println!(
        "{count} messages of {len} bytes from {senders}: grew by {} MiB, {} bytes each",
        grown >> 20,
        grown / count
    );
    assert!(grown <= constant + 200 * count);
}

#[track_caller]
fn flood_from_one_and_from_many(count: usize, len: usize) {
    for (transport, size) in node_lane_and_tcp().flat_map(|transport| [(transport, 2), (transport, 32)]) {
        transport.ranks(size).deadline(DEADLINE).run(|job| flood(job.world(), count, len));
    }
}

#[test]
#[ignore = "slow: a million messages, also on 32 ranks"]
fn a_million_unexpected_messages_cost_under_200_bytes_each() {
    flood_from_one_and_from_many(1_000_000, 100);
}

#[test]
#[ignore = "slow: moves 40 GiB"]
fn ten_gibibytes_of_unexpected_messages_stay_with_their_senders() {
    flood_from_one_and_from_many(160 << 10, 64 << 10);
}

#[test]
#[ignore = "slow: needs 9 GiB of memory"]
fn a_message_over_four_gibibytes_arrives_whole() {
    const LEN: usize = (1 << 29) + 12_345;
    let elements = || (0..LEN as u64).map(|at| at.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    for transport in node_lane_and_tcp() {
        transport.ranks(2).deadline(DEADLINE).run(|job| {
            if job.world().rank() == 0 {
                return job.world().send(&elements().collect::<Vec<_>>(), 1, 0).unwrap();
            }
            let (got, status) = job.world().recv_vec::<u64>(0, 0).unwrap();
            assert_eq!(status.len_bytes, 8 * LEN);
            assert!(got.into_iter().eq(elements()));
        });
    }
}

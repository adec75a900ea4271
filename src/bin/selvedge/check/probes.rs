//! The measurements. A time is the best of several, since a fault slows them all and a busy machine only some.

use std::collections::HashSet;
use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use selvedge::bytemuck::{Pod, Zeroable};
use selvedge::{Comm, Job};

use super::findings::{BULK_BYTES, Findings, Link, Node};
use crate::bench::case::Case;
use crate::bench::measure::{measure, slowest};
use crate::bench::workload::{Buffers, Workload};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// A link is slow only if it is so each time.
const PASSES: usize = 5;
/// More than one core's share of a cache.
const COPY_BYTES: usize = 16 << 20;
/// A rank's buffer for a collective stays within this, however many ranks there are.
const EXCHANGE_BYTES: usize = 32 << 20;

/// What a rank tells rank 0 of itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "selvedge::bytemuck")]
#[repr(C)]
struct Card {
    copy_usec: f64,
    device: [u8; 32],
}

fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "")
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}

fn usec_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1e6
}

/// Notes who is where without a message, so that even a failure in the first call is told by host.
pub fn roster(job: &Job, findings: &mut Findings) {
    let layout = selvedge::raw::core(job.world()).layout();
    findings.provider = job.provider().map(String::from);
    findings.nodes = Vec::from_iter(job.hosts().iter().map(|host| Node { host: printable(host), ..Node::default() }));
    (0..layout.size()).for_each(|rank| findings.nodes[layout.node_of(rank)].ranks.push(rank));
}

/// Has all of a node's ranks copy memory at once.
pub fn nodes(job: &Job, findings: &mut Findings) -> Result {
    let (world, from, mut to) = (job.world(), vec![1u8; COPY_BYTES], vec![2u8; COPY_BYTES]);
    world.barrier()?;
    let copy_usec = (0..8).fold(f64::INFINITY, |best, _| {
        let began = Instant::now();
        black_box(&mut to).copy_from_slice(black_box(&from));
        best.min(usec_since(began))
    });
    let own = Card { copy_usec, device: padded(job.nic().unwrap_or("")) };
    let mut cards = vec![Card::zeroed(); if world.rank() == 0 { world.size() } else { 0 }];
    world.gather(&[own], &mut cards, 0)?;
    for node in findings.nodes.iter_mut().filter(|_| world.rank() == 0) {
        node.device = printable(&String::from_utf8_lossy(&cards[node.ranks[0]].device));
        node.copy_usec = node.ranks.iter().map(|&rank| cards[rank].copy_usec).fold(0.0, f64::max);
    }
    Ok(())
}

/// Over `nodes` rounds, each node meets every other once, and at most one at a time.
fn partner(node: usize, round: usize, nodes: usize) -> Option<usize> {
    Some((round + nodes - node) % nodes).filter(|&partner| partner != node)
}

/// Times each pair of nodes, between their first ranks, and again those that seem slow.
pub fn links(job: &Job, findings: &mut Findings) -> Result {
    let (world, nodes) = (job.world(), job.node_count());
    let leaders = world.split((job.local_rank() == 0).then_some(0), 0)?;
    let pair = |node, round| partner(node, round, nodes).map(|peer| [node.min(peer), node.max(peer)]);
    for pass in 0..PASSES {
        let suspects: HashSet<_> = findings.slow_links().map(|(pair, _)| pair).collect();
        for round in 0..nodes {
            let is_due = |node| pair(node, round).is_some_and(|pair| pass == 0 || suspects.contains(&pair));
            let mut due: Vec<_> = (0..nodes).map(|node| u8::from(is_due(node))).collect();
            world.broadcast(&mut due, 0)?;
            let Some(leaders) = leaders.as_ref().filter(|_| due.contains(&1)) else { continue };
            let own = match partner(job.node(), round, nodes).filter(|_| due[job.node()] == 1) {
                Some(peer) => [one_way_usec(leaders, peer, 8, 100)?, one_way_usec(leaders, peer, BULK_BYTES, 6)?],
                None => [f64::INFINITY; 2],
            };
            let mut times = vec![[0.0; 2]; if world.rank() == 0 { nodes } else { 0 }];
            leaders.gather(&[own], &mut times, 0)?;
            for (node, [latency_usec, bulk_usec]) in times.into_iter().enumerate() {
                let Some(pair) = pair(node, round).filter(|pair| pair[0] == node) else { continue };
                let best = findings.links.entry(pair).or_insert(Link { latency_usec, bulk_usec });
                *best = Link {
                    latency_usec: best.latency_usec.min(latency_usec),
                    bulk_usec: best.bulk_usec.min(bulk_usec),
                };
            }
        }
    }
    Ok(())
}

/// Half a round trip, as the lower of the two ranks sees it.
fn one_way_usec(comm: &Comm, peer: usize, len_bytes: usize, tries: usize) -> Result<f64> {
    let pattern = |rank: usize| {
        let mut bytes = vec![0; len_bytes];
        fastrand::Rng::with_seed(rank as u64).fill(&mut bytes);
        bytes
    };
    let (sent, expected, mut received) = (pattern(comm.rank()), pattern(peer), vec![0; len_bytes]);
    (0..tries).try_fold(f64::INFINITY, |best, _| {
        received.fill(0);
        let began = Instant::now();
        if comm.rank() < peer {
            comm.send(&sent, peer, 0)?;
        }
        comm.recv(&mut received, peer, 0)?;
        if comm.rank() > peer {
            comm.send(&sent, peer, 0)?;
        }
        let usec = usec_since(began) / 2.0;
        if received != expected {
            return Err(format!("{len_bytes} bytes from node {peer} arrived changed; test both nodes' memory").into());
        }
        Ok(best.min(usec))
    })
}

/// Runs the main collectives over all ranks, with their data checked.
pub fn collectives(world: &Comm, findings: &mut Findings) -> Result {
    let large = (EXCHANGE_BYTES / world.size()).clamp(16, 256 << 10) / 8 * 8;
    for case in [Case::Alltoall, Case::AlltoallvInplace, Case::ReduceScatter, Case::Allreduce] {
        for size in [8, large] {
            let mut workload = Workload::new(world, case, size, Buffers::Private)?;
            let usec = slowest(&measure(world, &mut workload, Duration::from_millis(20))?);
            findings.collectives.push((case.name(), size, usec));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_meets_every_other_once() {
        for (nodes, node) in (1..12).flat_map(|nodes| (0..nodes).map(move |node| (nodes, node))) {
            let mutual = |round| partner(node, round, nodes).filter(|&peer| partner(peer, round, nodes) == Some(node));
            let mut met: Vec<_> = (0..nodes).filter_map(mutual).collect();
            met.sort_unstable();
            assert!(met.into_iter().eq((0..nodes).filter(|&peer| peer != node)));
        }
    }
}

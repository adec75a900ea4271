//! A job on two NUMA nodes and two RDMA devices. `ci/numa-rails` runs it in a virtual machine that has them.

use std::time::Duration;
use std::{fs, thread};

use selvedge::testing::ranks;
use selvedge::{Buf, Job, Sum};

use crate::placement::{assert_bound_apart, under_selvedge_run};

const RAILS: [&str; 2] = ["rxe0", "rxe1"];
const MESSAGE_BYTES: usize = 1 << 20;
/// Soft-RoCE's packets hold at most 4 KiB.
const MESSAGE_PACKETS: u64 = MESSAGE_BYTES as u64 / 4096;

/// Checks the policy of the mapping that holds `memory`, and that all its pages are on `node`.
fn assert_allocated_on(node: usize, memory: &[u8]) {
    let maps = fs::read_to_string("/proc/thread-self/numa_maps").unwrap();
    let start = |line: &str| usize::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap();
    let line = maps.lines().rfind(|line| start(line) <= memory.as_ptr().addr()).unwrap();
    assert!(line.contains(&format!(" prefer:{node} ")) && line.contains(&format!(" N{node}=")), "{line}");
    assert!(!line.contains(&format!(" N{}=", 1 - node)), "{line}");
}

/// The packets that each rail has sent, read while every rank is quiet.
fn packets_sent(job: &Job) -> [u64; 2] {
    job.world().barrier().unwrap();
    // The kernel refreshes the counters when they are 10 ms old.
    thread::sleep(Duration::from_millis(50));
    let read = |rail| fs::read_to_string(format!("/sys/class/infiniband/{rail}/ports/1/hw_counters/sent_pkts"));
    let packets = RAILS.map(|rail| read(rail).unwrap().trim().parse().unwrap());
    job.world().barrier().unwrap();
    packets
}

fn assert_placed(job: &Job) {
    let (world, rank) = (job.world(), job.world().rank());
    assert_eq!(job.provider(), Some("verbs;ofi_rxm"));
    assert_bound_apart(job);
    assert_eq!((job.cpus(), job.numa_node()), (vec![rank], rank / 2));
    let mut message = Buf::<u8>::new(world, MESSAGE_BYTES).unwrap();
    message.fill(0);
    assert_allocated_on(rank / 2, &message);
}

fn assert_each_rail_carries_its_ranks(job: &Job) {
    let (world, rank) = (job.world(), job.world().rank());
    let mut message = vec![0; MESSAGE_BYTES];
    let mut rails = [0; 4];
    rails[rank] = RAILS.iter().position(|&rail| job.nic() == Some(rail)).unwrap();
    world.allreduce_in_place(&mut rails, Sum).unwrap();
    assert_eq!(rails.iter().sum::<usize>(), 2, "the ranks are spread unevenly: {rails:?}");

    for (from, to) in (0..4).flat_map(|from| (0..4).map(move |to| (from, to))).filter(|(from, to)| from != to) {
        let before = packets_sent(job);
        if rank == from {
            message.fill((from * 4 + to) as u8);
            world.send(&message, to, 0).unwrap();
        } else if rank == to {
            world.recv(&mut message, from, 0).unwrap();
            assert!(message.iter().all(|&byte| usize::from(byte) == from * 4 + to));
        }
        let after = packets_sent(job);
        let [own, other] = [rails[from], 1 - rails[from]].map(|rail| after[rail] - before[rail]);
        // The other rail carries the barriers and, if the receiver is on it, acknowledgements.
        assert!(own >= MESSAGE_PACKETS && other < own / 2, "{from} to {to} on {rails:?}: {own} and {other} packets");
    }
}

#[test]
#[ignore = "needs two NUMA nodes, and two Soft-RoCE rails that reach each other"]
fn joined_rails_each_carry_their_ranks_under_selvedge_run() {
    let said = under_selvedge_run("-n 4 --provider verbs", &[("SELVEDGE_RAILS", "routed")], |job| {
        assert_placed(job);
        assert_each_rail_carries_its_ranks(job);
    });
    assert_eq!(said.unwrap_or_default(), "");
}

#[test]
#[ignore = "needs two NUMA nodes, and two Soft-RoCE rails that do not reach each other"]
fn separate_rails_leave_ranks_that_bind_themselves_on_one() {
    ranks(4)
        .env("SELVEDGE_BIND", "core")
        .env("SELVEDGE_SHM", "off")
        .inspect(|exits| {
            let said: String = exits.iter().map(|exit| exit.stderr.as_str()).collect();
            assert!(exits.iter().all(|exit| exit.status.success()));
            assert!(said.lines().count() == 1 && said.contains("no rank uses rxe1"), "{said}");
        })
        .run(|job| {
            assert_placed(job);
            assert_eq!(job.nic(), Some("rxe0"));
        });
}

#[test]
#[ignore = "needs two Soft-RoCE rails"]
fn separate_rails_can_be_chosen_by_name() {
    ranks(2).env("SELVEDGE_SHM", "off").env("SELVEDGE_INTERFACE", "rxe1").env("SELVEDGE_RAILS", "routed").run(|job| {
        assert_eq!(job.nic(), Some("rxe1"));
        let (before, after) = (packets_sent(job), packets_sent(job));
        assert!(after[0] == before[0] && after[1] > before[1], "{before:?} {after:?}");
    });
}

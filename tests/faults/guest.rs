//! What shared memory costs the process that it is a guest in.

use selvedge::Buf;
use selvedge::testing::{Path, ranks};

/// The length of each mapping of the node's file, and whether a core dump leaves it out.
fn shared_mappings() -> Vec<(usize, bool)> {
    let (maps, mut found, mut is_shared) = (std::fs::read_to_string("/proc/self/smaps").unwrap(), Vec::new(), false);
    for line in maps.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Size:", kibibytes, _] if is_shared => found.push((kibibytes.parse::<usize>().unwrap() << 10, false)),
            ["VmFlags:", ref flags @ ..] if is_shared => found.last_mut().unwrap().1 = flags.contains(&"dd"),
            [range, ..] if range.contains('-') => is_shared = line.contains("/memfd:"),
            _ => {}
        }
    }
    found
}

#[test]
fn freed_buffers_of_peers_are_unmapped_and_a_core_dump_holds_only_a_ranks_own() {
    const LEN: usize = 8 << 20;
    ranks(2).path(Path::NodeLane).run(|job| {
        let (world, mut most) = (job.world(), 0);
        for round in 0..40 {
            let mut data = Buf::<u8>::shared(world, LEN).unwrap();
            data[LEN / 2 * (1 - world.rank())] = round;
            world.alltoall_in_place(&mut data).unwrap();
            assert_eq!(data[LEN / 2 * (1 - world.rank())], round);
            let mappings = shared_mappings();
            most = most.max(mappings.iter().map(|mapping| mapping.0).sum());
            assert_eq!(mappings.iter().filter(|mapping| !mapping.1).map(|mapping| mapping.0).sum::<usize>(), LEN);
        }
        assert!(most < 64 << 20, "{most} bytes were mapped");
    });
}

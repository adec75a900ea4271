//! What only a verbs device shows. `run-everywhere` runs these on two Soft-RoCE rails.

use std::fs;

use nix::sys::resource::{Resource, setrlimit};
use selvedge_fabric::endpoint::{EndpointError, Post};
use selvedge_fabric::libfabric::{self, Request};

use crate::opening::assert_refused;
use crate::ranks::{Job, in_processes, request};
use crate::{conforms, transfers};

#[test]
#[ignore = "needs Soft-RoCE"]
fn is_chosen_unasked_and_conforms() {
    Job::on("auto").run(|process| {
        assert_eq!((process.choice.provider.as_str(), process.choice.rdma), ("verbs;ofi_rxm", true));
        assert_eq!(process.choice.warning, None);
        conforms(process);
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn psm3_conforms() {
    let variables = &[("PSM3_HAL", "verbs"), ("PSM3_DEVICES", "self,nic"), ("PSM3_NIC_LOOPBACK", "1")];
    Job { size: 2, devices: &["rxe0"], variables, ..Job::on("psm3") }.run(conforms);
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn each_rail_carries_its_own_ranks() {
    let packets = |device: &str| -> u64 {
        let file = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/sent_pkts");
        fs::read_to_string(file).unwrap().trim().parse().unwrap()
    };
    let job = Job { devices: &["rxe0", "rxe1"], ..Job::on("verbs") };
    job.run(|process| {
        let (mine, other) = if process.rank % 2 == 0 { ("rxe0", "rxe1") } else { ("rxe1", "rxe0") };
        assert_eq!(process.choice.domain, mine);
        for rail in 0..2 {
            let before = (packets(mine), packets(other));
            process.barrier();
            if process.rank % 2 == rail {
                transfers::swap_with(process, process.rank ^ 2, 1 << 20);
            }
            process.barrier();
            // The kernel refreshes the counters when they are 10 ms old.
            std::thread::sleep(std::time::Duration::from_millis(50));
            if process.rank % 2 == rail {
                // 2 MiB in packets of at most 4 KiB.
                assert!(packets(mine) - before.0 >= 512 && packets(other) - before.1 < 16);
            }
            process.barrier();
        }
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn too_large_a_universe_is_named_and_the_fallback_is_said_aloud() {
    in_processes(1, &[("FI_UNIVERSE_SIZE", "1024")], |_, _| {
        let automatic = request("auto");
        assert_refused(&Request { require_rdma: true, ..automatic.clone() }, &["FI_UNIVERSE_SIZE is 1024"]);
        let warning = libfabric::open(&automatic).unwrap().1.warning.unwrap();
        assert!(warning.contains("RDMA hardware (rxe0, rxe1)") && warning.contains("FI_UNIVERSE_SIZE"), "{warning}");
    });
}

/// Whether the limit is met at opening or at the first send depends on the shared receive queue.
fn meets_the_memlock_limit(variables: &[(&str, &str)]) {
    in_processes(1, variables, |_, _| {
        setrlimit(Resource::RLIMIT_MEMLOCK, 8 << 20, 8 << 20).unwrap();
        let error = match libfabric::open(&request("verbs")) {
            Err(error) => error.to_string(),
            Ok((endpoint, choice)) => {
                let mut process = crate::ranks::Process::new(endpoint, choice, &request("verbs"), Default::default());
                let address = process.endpoint.address().to_vec();
                process.endpoint.add_peer(0, &address).unwrap();
                // A posted receive must not make the shortage look like a full queue.
                let into = process.buffer(vec![0; 8]);
                process.recv(1, into.part(0, 8), 0);
                loop {
                    match process.endpoint.inject(0, 0, b"x") {
                        Ok(Post::Retry) => process.progress(),
                        Err(EndpointError::Local(text)) => break text,
                        other => panic!("{other:?}"),
                    }
                }
            }
        };
        assert!(error.contains("memlock limit here is 8192 KiB") && error.contains("ulimit -l"), "{error}");
    });
}

#[test]
#[ignore = "needs Soft-RoCE, and no CAP_IPC_LOCK"]
fn a_small_memlock_limit_is_named() {
    meets_the_memlock_limit(&[]);
}

#[test]
#[ignore = "needs Soft-RoCE, and no CAP_IPC_LOCK"]
fn a_small_memlock_limit_is_named_with_no_shared_receive_queue() {
    meets_the_memlock_limit(&[("FI_OFI_RXM_USE_SRX", "0")]);
}

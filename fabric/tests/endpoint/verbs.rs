//! What only a verbs device shows. `run-everywhere` runs these on two Soft-RoCE rails.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, setrlimit};
use selvedge_fabric::endpoint::Post;
use selvedge_fabric::ofi::{self, OpenOptions};

use crate::opening::assert_refused;
use crate::ranks::{Job, Process, in_processes, request};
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
            std::thread::sleep(Duration::from_millis(50));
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
        assert_refused(&OpenOptions { require_rdma: true, ..automatic.clone() }, &["FI_UNIVERSE_SIZE is 1024"]);
        let warning = ofi::open(&automatic).unwrap().1.warning.unwrap();
        assert!(warning.contains("RDMA hardware (rxe0, rxe1)") && warning.contains("FI_UNIVERSE_SIZE"), "{warning}");
    });
}

/// Opens an endpoint and sends itself a packet.
fn first_transfer() -> Result<(), String> {
    let request = request("verbs");
    let (endpoint, choice) = ofi::open(&request).map_err(|error| error.to_string())?;
    let mut process = Process::new(endpoint, choice, &request, PathBuf::new());
    let address = process.endpoint.address().to_vec();
    process.endpoint.add_peer(0, &address).unwrap();
    // A posted receive must not make a shortage look like a full queue.
    let buffer = process.buffer(vec![0; 2000]);
    process.recv(1, buffer.part(0, 1000), 0);
    let deadline = Instant::now() + Duration::from_secs(20);
    // SAFETY: the buffer is leaked.
    while unsafe { process.endpoint.send(0, 1, buffer.part(1000, 1000), 1) }.map_err(|error| error.to_string())?
        == Post::Retry
    {
        assert!(Instant::now() < deadline, "the send is refused for ever, with no reason given");
        process.progress();
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(process.wait(0), Ok(1000));
    Ok(())
}

/// Each process has its own limit. Between the least and the greatest, either outcome will do, but a hang will not.
fn meets_each_memlock_limit(limits_mib: [u64; 4], variables: &[(&str, &str)]) {
    in_processes(limits_mib.len() as u32, variables, |rank, _| {
        let limit_mib = limits_mib[rank as usize];
        setrlimit(Resource::RLIMIT_MEMLOCK, limit_mib << 20, limit_mib << 20).unwrap();
        match first_transfer() {
            Ok(()) => assert_ne!(rank, 0),
            Err(error) => {
                assert!(rank < 3, "{error}");
                assert!(error.contains(&format!("memlock limit here is {} KiB: raise it", limit_mib << 10)), "{error}");
            }
        }
    });
}

#[test]
#[ignore = "needs Soft-RoCE, and no CAP_IPC_LOCK"]
fn a_small_memlock_limit_is_named() {
    meets_each_memlock_limit([8, 32, 48, 64], &[]);
}

#[test]
#[ignore = "needs Soft-RoCE, and no CAP_IPC_LOCK"]
fn a_small_memlock_limit_is_named_with_no_shared_receive_queue() {
    meets_each_memlock_limit([8, 24, 42, 64], &[("FI_OFI_RXM_USE_SRX", "0")]);
}

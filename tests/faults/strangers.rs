//! Other jobs, other users and stray connections cannot disturb a job.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::socket::{SockaddrIn, getsockname, getsockopt, sockopt};

use crate::jobs::{descriptors, on_both_transports, side_by_side};
use crate::mixed;
use crate::support::Transport;

#[test]
fn jobs_that_start_together_never_meet() {
    side_by_side(on_both_transports(&[1, 2, 3]), |&(transport, seed), slot| {
        slot.ranks(transport, 2).run(|job| {
            let mut random = Rng::with_seed(seed);
            for _ in 0..40 {
                mixed::call(job.world(), &mut random).unwrap();
                std::thread::sleep(Duration::from_millis(50));
            }
            assert_eq!((job.local_size(), job.counters().dropped_packets), (2, 0));
        });
    });
}

#[test]
fn shared_memory_is_open_only_to_its_user() {
    Transport("node").ranks(2).run(|_| {
        let shared = descriptors().into_iter().filter(|(_, file)| file.starts_with("/memfd:"));
        let mode = |(fd, _)| std::fs::metadata(format!("/proc/self/fd/{fd}")).unwrap().permissions().mode() & 0o777;
        assert_eq!(shared.map(mode).collect::<Vec<_>>(), [0o600]);
    });
}

/// Where this very process listens.
fn own_ports() -> Vec<SocketAddr> {
    let listening = |(fd, _)| {
        // SAFETY: the descriptor is only asked about, and a listener stays open as long as its job.
        let socket = unsafe { BorrowedFd::borrow_raw(fd) };
        getsockopt(&socket, sockopt::AcceptConn).ok()?.then(|| getsockname::<SockaddrIn>(fd).ok())?
    };
    descriptors().into_iter().filter_map(listening).map(|address| SocketAddr::V4(address.into())).collect()
}

#[test]
fn garbage_sent_to_a_ranks_port_does_no_harm() {
    Transport("tcp").ranks(2).run(|job| {
        let (ports, mut random, mut kept) = (own_ports(), Rng::with_seed(1), Vec::new());
        assert!(!ports.is_empty() && ports.iter().all(|port| port.ip().is_loopback()), "{ports:?}");
        for (round, len) in [0, 1, 7, 16, 64, 300, 4096].into_iter().cycle().take(21).enumerate() {
            let mut garbage = vec![[0, 0xff, 0][round / 7]; len];
            if round >= 14 {
                random.fill(&mut garbage);
            }
            for port in &ports {
                let mut stream = TcpStream::connect(port).unwrap();
                // The rank may have hung up already.
                let _ = stream.write_all(&garbage);
                kept.extend((round % 2 == 0).then_some(stream));
            }
            (0..3).for_each(|_| mixed::call(job.world(), &mut random).unwrap());
            std::thread::sleep(Duration::from_millis(20));
        }
    });
}

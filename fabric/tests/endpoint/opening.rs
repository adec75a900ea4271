//! Loading libfabric and opening an endpoint do what was asked, or say why not.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use selvedge_fabric::endpoint::EndpointError;
use selvedge_fabric::ofi::{self, Listen, OpenOptions};
use selvedge_fabric::{Config, Member};

use crate::ranks::{in_processes, open_or_skip, request};

#[track_caller]
pub fn assert_refused(request: &OpenOptions, words: &[&str]) {
    let error = ofi::open(request).map(|(_, choice)| choice).unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

#[test]
fn a_missing_library_says_what_to_install_and_may_be_tried_again() {
    in_processes(1, &[], |_, folder| {
        for library in [folder.join("libfabric.so.1"), "libm.so.6".into()] {
            let name = library.to_str().unwrap().to_owned();
            let missing = OpenOptions { library: Some(library), ..request("tcp") };
            assert_refused(&missing, &[&name, "apt install libfabric1", "SELVEDGE_LIBFABRIC"]);
        }
        if open_or_skip(&request("tcp")).is_some() {
            assert_refused(&OpenOptions { library: Some("libm.so.6".into()), ..request("tcp") }, &["cannot also load"]);
        }
    });
}

#[test]
fn loading_leaves_the_signals_alone() {
    in_processes(1, &[], |_, _| {
        let handlers = || {
            (1..32).map(|signal| {
                // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
                unsafe {
                    let mut action: nix::libc::sigaction = std::mem::zeroed();
                    nix::libc::sigaction(signal, std::ptr::null(), &mut action);
                    action.sa_sigaction
                }
            })
        };
        let before: Vec<_> = handlers().collect();
        let _endpoint = open_or_skip(&request("tcp"));
        assert_eq!(handlers().collect::<Vec<_>>(), before);
    });
}

#[test]
fn requests_that_cannot_be_met_say_why() {
    let Some(_) = open_or_skip(&request("tcp")) else { return };
    assert_refused(&request("tpc"), &["no provider named tpc", "available here", "sockets, tcp"]);
    assert_refused(&request("t\0p"), &["no provider named"]);
    assert_refused(&OpenOptions { require_rdma: true, ..request("tcp") }, &["--require-rdma", "does not use RDMA"]);
    assert_refused(&OpenOptions { size: 257, ..request("shm") }, &["at most 256 ranks"]);
    // This address is reserved for documentation, so no host has it.
    let elsewhere = Listen::Address(Ipv4Addr::new(203, 0, 113, 9).into());
    assert_refused(&OpenOptions { listen: elsewhere, ..request("tcp") }, &["203.0.113.9"]);
}

#[test]
fn with_no_hardware_the_choice_is_tcp_and_says_why() {
    if !selvedge_topo::rdma_ports().is_empty() {
        return println!("skipped: this machine has RDMA hardware");
    }
    let automatic = OpenOptions { provider: None, ..request("") };
    let Some((_, choice)) = open_or_skip(&automatic) else { return };
    let expected = match choice.library_version.as_str() {
        "1.15" | "1.16" | "1.18" => "tcp;ofi_rxm",
        "1.17" => "net",
        _ => "tcp",
    };
    assert_eq!((choice.provider.as_str(), choice.domain.as_str(), choice.rdma), (expected, "lo", false));
    assert_eq!(choice.warning, None);
    assert!(
        ["opx", "psm2", "cxi", "efa", "verbs"].iter().zip(&choice.reasons).all(|(name, why)| why.contains(name)),
        "{choice:?}"
    );
    assert_refused(&OpenOptions { require_rdma: true, ..automatic }, &["--require-rdma", "verbs"]);
}

#[test]
fn socket_providers_listen_only_where_they_are_told() {
    for provider in ["tcp", "tcp;ofi_rxm", "sockets"] {
        let Some((endpoint, _)) = open_or_skip(&request(provider)) else { return };
        // A `sockaddr_in`: family, port, address.
        assert_eq!(endpoint.address()[4..8], [127, 0, 0, 1], "{provider}");
    }
}

/// Each is counted with its address, a `sockaddr_in` of 16 bytes.
#[test]
fn an_idle_peer_costs_under_100_bytes_beside_its_address() {
    let held_by_a_rank_of = |size: u32| {
        let before = crate::transfers::HELD_BYTES.get();
        let (endpoint, _) = open_or_skip(&OpenOptions { size, ..request("tcp") })?;
        let address = endpoint.address().to_vec();
        let config = Config { endpoint: Some(endpoint), ..Config::new(0, size as usize, 7) };
        let member = Member::start(config, false).unwrap();
        (1..size).for_each(|peer| member.worker().lock().add_peer(peer, &address).unwrap());
        let held = crate::transfers::HELD_BYTES.get() - before;
        // No peer is there to take leave of.
        member.worker().lock().close();
        Some(held)
    };
    let Some((small, large)) = held_by_a_rank_of(1024).zip(held_by_a_rank_of(32_768)) else { return };
    let each = (large - small) / (32_768 - 1024) - 16;
    println!("an idle peer costs {each} bytes");
    assert!((1..100).contains(&each));
}

#[test]
fn a_malformed_address_is_an_error() {
    for provider in ["tcp", "shm"] {
        let Some((mut endpoint, _)) = open_or_skip(&request(provider)) else { return };
        for address in [&[][..], b"abc", &[b'x'; 5000]] {
            assert!(matches!(endpoint.add_peer(0, address), Err(EndpointError::Connection(_))), "{provider}");
        }
        let address = endpoint.address().to_vec();
        assert!(matches!(endpoint.add_peer(1, &address), Err(EndpointError::Local(_))));
    }
}

#[test]
fn the_shm_file_bears_the_jobs_name_and_a_killed_jobs_file_stops_nobody() {
    const KILLED: &str = "ENDPOINT_TEST_KILLED_JOB";
    if let Ok(job_id) = env::var(KILLED) {
        let _endpoint = open_or_skip(&OpenOptions { job_id, ..request("shm") });
        nix::sys::signal::raise(nix::sys::signal::SIGKILL).unwrap();
    }
    let request = request("shm");
    let Some(_) = open_or_skip(&request) else { return };
    let file = Path::new("/dev/shm").join(format!("selvedge-{}-0", request.job_id));
    let test = std::thread::current().name().unwrap().to_owned();
    Command::new(env::current_exe().unwrap()).args([&test, "--exact"]).env(KILLED, &request.job_id).output().unwrap();
    assert!(file.exists());

    let reopened = ofi::open(&request).map(drop);
    assert!(fs::remove_file(&file).is_err(), "a closed endpoint left its file");
    reopened.unwrap();
}

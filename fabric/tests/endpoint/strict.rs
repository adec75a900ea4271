//! Strict mode catches each breach that it claims to.

use std::fmt::Debug;
use std::path::PathBuf;

use selvedge_fabric::endpoint::*;
use selvedge_fabric::ofi::OpenOptions;

use crate::ranks::{Process, open_or_skip, request};

/// A strict endpoint whose only peer is itself.
fn alone() -> Option<Process> {
    let request = OpenOptions { strict: true, ..request("tcp") };
    let (mut endpoint, choice) = open_or_skip(&request)?;
    let address = endpoint.address().to_vec();
    endpoint.add_peer(0, &address).unwrap();
    Some(Process::new(endpoint, choice, &request, PathBuf::new()))
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, EndpointError>, words: &str) {
    assert!(matches!(&result, Err(EndpointError::Local(text)) if text.contains(words)), "{result:?}");
}

#[track_caller]
fn assert_neither_posts(process: &mut Process, tag: u64, memory: Registered, words: &str) {
    // SAFETY: the memory is leaked.
    unsafe {
        assert_refused(process.endpoint.send(0, tag, memory, 0), words);
        assert_refused(process.endpoint.recv(tag, memory, 0), words);
    }
}

#[test]
fn what_is_over_a_limit_is_refused_and_never_posted() {
    let Some(mut process) = alone() else { return };
    let limits =
        Limits { inject_bytes: 16, message_bytes: 4096, packet_bytes: 4096, tag_bits: 16, ..process.endpoint.limits() };
    assert_eq!(process.endpoint.limits(), limits);
    let (data, into) = (process.buffer(vec![1; 4097]), process.buffer(vec![0; 4096]));
    process.recv(0, into.part(0, 4096), 1);

    assert_neither_posts(&mut process, 0, data.part(0, 4097), "limit of 4096");
    assert_neither_posts(&mut process, 1 << 16, data.part(0, 8), "limit of 16 bits");
    assert_refused(process.endpoint.inject(0, 0, &[1; 17]), "limit of 16");
    assert_refused(process.endpoint.inject(0, 1 << 16, &[1]), "limit of 16 bits");
    assert_refused(process.endpoint.inject(1, 0, &[1]), "rank 1 is not known");

    process.post(|endpoint| endpoint.inject(0, 0, b"first"));
    assert_eq!(process.wait(1), Ok(5));
    assert_eq!(into.read(0, 5), b"first");
}

#[test]
fn a_stale_registration_is_refused_even_when_its_bytes_are_registered_again() {
    let Some(mut process) = alone() else { return };
    let buffer = process.buffer(vec![0; 8]);
    let stale = buffer.part(0, 8);
    process.endpoint.deregister(buffer.registration);
    // SAFETY: the memory is leaked.
    unsafe { process.endpoint.register(stale.start(), 8, Access::ReadWrite) }.unwrap();
    assert_neither_posts(&mut process, 0, stale, "has ended");
}

#[test]
fn another_endpoints_registration_is_refused() {
    let (Some(mut process), Some(mut other)) = (alone(), alone()) else { return };
    process.buffer(vec![0; 8]);
    let foreign = other.buffer(vec![0; 8]);
    assert_neither_posts(&mut process, 0, foreign.part(0, 8), "another endpoint's");
    process.endpoint.deregister(foreign.registration);
    assert_refused(process.endpoint.poll(&mut Vec::new()), "another endpoint's region was deregistered");
}

#[test]
fn deregistering_a_region_in_use_fails_every_later_call() {
    let Some(mut process) = alone() else { return };
    let buffer = process.buffer(vec![0; 8]);
    process.recv(0, buffer.part(0, 8), 0);
    process.endpoint.deregister(buffer.registration);
    assert_eq!(process.endpoint.prepare_sleep(), Sleep::Busy);
    assert_refused(process.endpoint.poll(&mut Vec::new()), "while an operation used it");
    assert_refused(process.endpoint.inject(0, 0, &[1]), "while an operation used it");
}

#[test]
fn empty_regions_and_receives_into_read_only_ones_are_refused() {
    let Some(mut process) = alone() else { return };
    let base = vec![0_u8; 8].leak().as_mut_ptr();
    // SAFETY: the memory is leaked.
    unsafe {
        assert_refused(process.endpoint.register(base, 0, Access::Read), "empty region");
        let region = process.endpoint.register(base, 8, Access::Read).unwrap();
        assert_refused(process.endpoint.recv(0, region.slice(base, 8).unwrap(), 0), "sending only");
    }
}

#[test]
fn changing_a_send_in_flight_fails_it() {
    let Some(mut process) = alone() else { return };
    let (data, into) = (process.buffer(vec![1; 100]), process.buffer(vec![0; 100]));
    process.recv(0, into.part(0, 100), 1);
    process.send(0, 0, data.part(0, 100), 2);
    // SAFETY: the memory is leaked, and the provider runs only when it is called.
    unsafe { data.part(99, 1).start().write(2) };
    assert_refused(process.wait(2), "changed before it completed");
}

//! The libfabric endpoint keeps the promises of its trait, between real processes, on every provider at hand.
//!
//! `SELVEDGE_LIBFABRIC` picks the library, and `FI_PROVIDER_PATH` finds the psm3 plug-in (see `ci/providers`).
//! The ignored tests need an RDMA device: `run-everywhere` runs them in a virtual machine.

mod opening;
mod ranks;
mod strict;
mod transfers;
mod verbs;

use ranks::{Job, Process};

fn conforms(process: &mut Process) {
    transfers::a_sleeper_is_woken_by_a_new_connection(process);
    transfers::every_size_arrives_whole(process);
    transfers::remote_access_reaches_just_the_bytes_named(process);
    transfers::tags_of_the_full_width_do_not_alias(process);
    transfers::an_overrun_ring_loses_nothing(process);
    transfers::a_sleeper_is_woken_only_by_work(process);
    transfers::a_remapped_address_sends_its_new_bytes(process);
    transfers::a_fork_harms_neither_side(process);
    transfers::posting_and_polling_allocate_nothing(process);
}

#[test]
fn tcp() {
    Job::on("tcp").run(conforms);
}

#[test]
fn tcp_under_rxm() {
    Job::on("tcp;ofi_rxm").run(conforms);
}

#[test]
fn sockets() {
    Job::on("sockets").run(conforms);
}

#[test]
fn shm() {
    Job::on("shm").run(conforms);
}

#[test]
fn psm3() {
    Job { variables: &[("PSM3_DEVICES", "self,shm")], ..Job::on("psm3") }.run(conforms);
}

#[test]
fn strict_mode() {
    Job { strict: true, ..Job::on("tcp") }.run(conforms);
}

//! Messages move while their ranks compute or sleep, and a nonblocking call waits for nobody.

use std::time::Duration;

use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;
use selvedge::Comm;

use crate::checks;
use crate::payload::{LENGTHS, assert_same, payload};
use crate::signals::{Signals, until};
use crate::support::transports;

#[test]
fn messages_move_while_their_ranks_are_away() {
    for transport in transports() {
        transport.run(4, |job| check(job.world()));
    }
}

pub fn check(world: &Comm) {
    checks!(world;
        first_sends_to_a_stopped_rank_return_at_once,
        small_messages_leave_a_sender_that_computes,
    );
}

#[test]
fn the_progress_thread_carries_on_an_exchange_by_itself() {
    for transport in transports() {
        transport
            .ranks(2)
            .env("SELVEDGE_PROGRESS_THREAD", "on")
            .run(|job| a_long_chain_of_sends_ends_unattended(job.world()));
    }
}

fn first_sends_to_a_stopped_rank_return_at_once(world: &Comm) {
    let (signals, sleeper) = (Signals::new(world), world.size() - 1);
    let ready = Signals::new(world);
    ready.raise("ready");
    if world.rank() == sleeper {
        // What ucx has taken from this rank for the earlier calls may not leave while it is stopped.
        (0..sleeper).for_each(|sender| _ = ready.wait_for(sender));
        signals.raise(std::process::id());
        raise(Signal::SIGSTOP).unwrap();
        for (sender, len) in (0..sleeper).flat_map(|sender| LENGTHS.map(|len| (sender, len))) {
            assert_same(&world.recv_vec(sender, 0).unwrap().0, &payload(sender, 0, len));
        }
        return;
    }
    let pid = signals.wait_for(sleeper);
    until(|| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("State:\tT").then_some(()));
    let sends = LENGTHS.map(|len| world.isend(payload(world.rank(), 0, len), sleeper, 0).unwrap());
    signals.raise("started");
    if world.rank() == 0 {
        (1..sleeper).for_each(|sender| _ = signals.wait_for(sender));
        std::thread::sleep(Duration::from_secs(2));
        kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGCONT).unwrap();
    }
    sends.into_iter().for_each(|send| _ = send.wait().unwrap());
}

/// On a network, all but the first of a burst are held back for more to join them.
fn small_messages_leave_a_sender_that_computes(world: &Comm) {
    let (signals, partner) = (Signals::new(world), world.size() - 1 - world.rank());
    if world.rank() < partner {
        let sends: Vec<_> = (0..20).map(|number| world.isend(payload(0, number, 24), partner, 0).unwrap()).collect();
        signals.wait_for(partner);
        sends.into_iter().for_each(|send| _ = send.wait().unwrap());
    } else {
        (0..20).for_each(|number| assert_same(&world.recv_vec(partner, 0).unwrap().0, &payload(0, number, 24)));
        signals.raise("received");
    }
}

/// Each of rank 0's sends waits for rank 1's engine. At the watcher's usual few visits a second, they would outlast
/// the deadline.
fn a_long_chain_of_sends_ends_unattended(world: &Comm) {
    const COUNT: usize = 1000;
    let signals = Signals::new(world);
    if world.rank() == 0 {
        (0..COUNT).for_each(|number| world.send_synchronous(&[number], 1, 0).unwrap());
        return signals.raise("sent");
    }
    let receives: Vec<_> = (0..COUNT).map(|_| world.irecv(vec![0usize], 0, 0).unwrap()).collect();
    signals.wait_for(0);
    receives.into_iter().enumerate().for_each(|(number, receive)| assert_eq!(receive.wait().unwrap().0, [number]));
}

/// At the progress thread's usual few visits a second, it would outlast the deadline.
#[test]
fn a_large_message_on_a_node_moves_while_its_sender_or_its_receiver_computes() {
    const LEN: usize = 256 << 20;
    let job = selvedge::testing::ranks(2).path(selvedge::testing::Path::NodeLane).deadline(Duration::from_secs(45));
    job.run(|job| {
        let world = job.world();
        for computes in [0, 1] {
            let (signals, mut data) = (Signals::new(world), vec![0u8; LEN]);
            let away = || _ = (world.rank() == computes).then(|| signals.wait_for(1 - computes));
            if world.rank() == 0 {
                data[LEN - 1] = 7;
                let send = world.isend(data, 1, 0).unwrap();
                away();
                send.wait().unwrap();
            } else {
                let receive = world.irecv(data, 0, 0).unwrap();
                away();
                assert_eq!(receive.wait().unwrap().0[LEN - 1], 7);
            }
            signals.raise("done");
        }
    });
}

//! Tagged messages arrive whole and in order, whatever the network does.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use selvedge_fabric::{Error, MatchKey, Rank, RequestId};

use crate::span;
use crate::world::{World, pattern, seeds};

struct Message {
    from: Rank,
    to: Rank,
    tag: u64,
    data: Vec<u8>,
    room: Vec<u8>,
    send: Option<RequestId>,
    recv: Option<RequestId>,
}

/// Each rank starts its sends and its receives in the list's order, but at any pace, so the nth message of a pair
/// must meet the nth receive, with or without a wildcard tag.
#[test]
fn every_message_reaches_its_own_receive() {
    for seed in seeds() {
        let mut messages = Vec::new();
        let mut world = World::any(seed);
        let size = world.size() as Rank;
        for label in 0..60 {
            let (from, to, tag) = (world.random.u32(..size), world.random.u32(..size), world.random.u64(..2));
            let len = world.any_len();
            let room = if world.random.u8(..8) == 0 { world.any_len() } else { len };
            let (data, room) = (pattern(label, len), vec![0xee; room]);
            messages.push(Message { from, to, tag, data, room, send: None, recv: None });
        }
        let (mut sent, mut received, sends_percent) = (0, 0, world.random.u8(5..95));
        while sent < messages.len() || received < messages.len() {
            if world.random.u8(..100) < sends_percent {
                let Some(message) = messages.get_mut(sent) else { continue };
                let key = MatchKey { context: 7, tag: message.tag, peer: message.to };
                let synchronous = world.random.u8(..5) == 0;
                message.send = world.engines[message.from as usize].send(key, span(&mut message.data), synchronous);
                assert!(!synchronous || message.send.is_some() || sent < received, "seed {seed}");
                sent += 1;
            } else if let Some(message) = messages.get_mut(received) {
                let tag = if world.random.bool() { message.tag } else { MatchKey::ANY_TAG };
                let key = MatchKey { context: 7, tag, peer: message.from };
                message.recv = Some(world.engines[message.to as usize].recv(key, span(&mut message.room)));
                received += 1;
            }
            (0..world.random.usize(..4)).for_each(|_| world.step());
        }
        for (label, message) in messages.iter_mut().enumerate() {
            if let Some(send) = message.send {
                world.run_until(|world| world.engines[message.from as usize].is_done(send));
                assert!(world.engines[message.from as usize].take(send).is_ok(), "seed {seed}");
            }
            // The buffer is the sender's again.
            message.data.fill(0);
            let (recv, len) = (message.recv.unwrap(), message.data.len());
            world.run_until(|world| world.engines[message.to as usize].is_done(recv));
            let outcome = world.engines[message.to as usize].take(recv).map(|got| (got.peer, got.tag, got.len));
            let truncated = Error::Truncated {
                sender: message.from,
                tag: message.tag,
                message_bytes: len,
                buffer_bytes: message.room.len(),
            };
            let expected =
                if len <= message.room.len() { Ok((message.from, message.tag, len)) } else { Err(truncated) };
            assert_eq!(outcome, expected, "seed {seed}");
            let mut bytes = pattern(label as u64, len);
            bytes.resize(message.room.len(), 0xee);
            assert!(message.room == bytes, "seed {seed}: message {label} is wrong");
        }
    }
}

#[test]
fn a_flood_beyond_every_budget_loses_nothing() {
    for (seed, per_node) in [(1, 1), (2, 2)] {
        let mut data: Vec<_> = (0..6000).map(|label| pattern(label, [1, 700, 9000][label as usize % 3])).collect();
        let mut world = World::new(seed, 2, per_node);
        let key = |peer| MatchKey { context: 0, tag: 0, peer };
        let sends: Vec<_> =
            data.iter_mut().filter_map(|data| world.engines[0].send(key(1), span(data), false)).collect();
        (0..20_000).for_each(|_| world.step());
        assert!(sends.iter().any(|&send| !world.engines[0].is_done(send)), "the sender is never held back");
        for expected in &data {
            let mut room = vec![0; expected.len()];
            let recv = world.engines[1].recv(key(0), span(&mut room));
            world.run_until(|world| world.engines[1].is_done(recv));
            assert!(world.engines[1].take(recv).is_ok() && room == *expected);
        }
        world.run_until(|world| !world.engines[0].has_pending());
    }
}

#[test]
fn a_strangers_packets_are_counted_and_change_nothing() {
    let (mut data, mut room) = (pattern(1, 500), vec![0; 500]);
    let mut world = World::new(3, 2, 1);
    let recv = world.engines[1]
        .recv(MatchKey { context: 0, tag: MatchKey::ANY_TAG, peer: MatchKey::ANY_PEER }, span(&mut room));
    (0..200)
        .for_each(|len| world.network.intrude(1, if len % 2 == 0 { pattern(len as u64, len) } else { vec![0; len] }));
    world.run_until(|world| world.engines[1].counters().dropped_packets == 200);
    assert!(!world.engines[1].is_done(recv));
    world.engines[0].send(MatchKey { context: 0, tag: 4, peer: 1 }, span(&mut data), false);
    world.run_until(|world| world.engines[1].is_done(recv));
    assert_eq!(room, data);
}

#[test]
fn on_a_wide_node_light_and_heavy_traffic_take_turns_in_order() {
    // Each rank holds a descriptor for each of the others.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let outcome = crate::job::Job::new(0, 33, crate::job::Nodes::One).run(|world| {
        let mut random = fastrand::Rng::with_seed(1);
        for round in (0..600).take_while(|_| world.rank() < 2) {
            let mut len = || if random.u8(..20) == 0 { random.usize(..9000) } else { 8 };
            let data = Vec::from_iter((0..if round % 50 == 49 { 300 } else { 1 }).map(|_| pattern(round, len())));
            let sends = Vec::from_iter(data.iter().map(|data| world.isend(data.clone(), 1 - world.rank(), 0)));
            for data in data {
                let mut room = vec![0; data.len()];
                assert!(world.recv(&mut room, 1 - world.rank(), 0)?.len_bytes == data.len() && room == data);
            }
            sends.into_iter().try_for_each(|send| send?.wait().map(drop))?;
        }
        Ok(())
    });
    outcome.assert_all_succeeded();
}

//! Which receive gets which message: tags, wildcards, order and probes.

use std::collections::VecDeque;

use selvedge::{Comm, ErrorKind, MAX_TAG, Source, Sum, Tag};

use crate::payload::{LENGTHS, assert_same, payload};
use crate::signals::until;
use crate::support::transports;
use crate::{checks, ring};

#[test]
fn messages_meet_their_receives_in_mpis_order() {
    for transport in transports() {
        transport.run(4, |job| check(job.world()));
    }
}

pub fn check(world: &Comm) {
    checks!(world;
        the_largest_tag_arrives_and_a_larger_is_refused,
        a_rank_outside_the_job_is_refused,
        a_message_takes_the_oldest_receive_that_fits,
        a_receive_takes_the_oldest_message_that_fits,
        wildcards_never_take_a_collectives_messages,
        probes_tell_of_a_message_and_leave_it,
        a_message_of_another_type_is_an_error,
        senders_that_run_ahead_lose_nothing,
    );
}

#[test]
fn order_holds_past_sixteen_bit_counts() {
    for transport in transports() {
        transport.run(2, |job| checks!(job.world(); seventy_thousand_messages, seventy_thousand_collectives));
    }
}

fn the_largest_tag_arrives_and_a_larger_is_refused(world: &Comm) {
    let (to, from) = ring(world);
    for tag in [MAX_TAG + 1, u32::MAX] {
        assert_eq!(world.send(&[0u8], to, tag).unwrap_err().kind(), ErrorKind::InvalidArgument);
        let refused = world.irecv(vec![7u8], from, tag).unwrap_err();
        assert_eq!((refused.error.kind(), refused.buffers), (ErrorKind::InvalidArgument, vec![7]));
    }
    // These would be one tag to anything that kept too few bits.
    let tags = [0, 1 << 16, 1 << 24, 1 << 30, 0xffff, MAX_TAG];
    let sends = tags.map(|tag| world.isend(vec![tag], to, tag).unwrap());
    for tag in tags.into_iter().rev() {
        let (got, status) = world.recv_vec::<u32>(from, tag).unwrap();
        assert_eq!((got, status.tag), (vec![tag], tag));
    }
    sends.into_iter().for_each(|send| _ = send.wait().unwrap());
}

fn a_rank_outside_the_job_is_refused(world: &Comm) {
    for rank in [world.size(), u32::MAX as usize, 1 << 32, usize::MAX] {
        let errors = [world.send(&[0u8], rank, 0).unwrap_err(), world.probe(rank, 0).unwrap_err()];
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::InvalidArgument && !error.is_fatal()));
    }
}

/// A seeded list of what to receive, from `from` or anyone, with one of three tags or any.
fn patterns(from: usize, count: usize) -> Vec<(Source, Tag)> {
    let mut random = fastrand::Rng::with_seed(3);
    let pattern = |_| {
        let tag = random.u32(0..4);
        (if random.bool() { Source::Any } else { from.into() }, if tag == 3 { Tag::Any } else { tag.into() })
    };
    (0..count).map(pattern).collect()
}

fn fits(wanted: Tag, tag: u32) -> bool {
    wanted == Tag::Any || wanted == Tag::Is(tag)
}

fn numbered(sender: usize, number: usize) -> Vec<u8> {
    payload(sender, number, if number % 16 == 5 { LENGTHS[2] } else { LENGTHS[number % 2] })
}

fn a_message_takes_the_oldest_receive_that_fits(world: &Comm) {
    let (to, from) = ring(world);
    let patterns = patterns(from, 64);
    let post = |&(source, tag)| (tag, world.irecv(vec![0u8; LENGTHS[2]], source, tag).unwrap());
    let mut receives: Vec<_> = patterns.iter().map(post).collect();
    world.barrier().unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    let mut exchanges = Vec::new();
    while !receives.is_empty() {
        let tag = random.u32(0..3);
        if let Some(oldest) = receives.iter().position(|(wanted, _)| fits(*wanted, tag)) {
            let send = world.isend(numbered(world.rank(), exchanges.len()), to, tag).unwrap();
            exchanges.push((tag, send, receives.remove(oldest).1));
        }
    }
    for (number, (tag, send, receive)) in exchanges.into_iter().enumerate() {
        let (got, status) = receive.wait().unwrap();
        assert_eq!((status.source, status.tag), (from, tag));
        assert_same(&got[..status.len_bytes], &numbered(from, number));
        send.wait().unwrap();
    }
}

fn a_receive_takes_the_oldest_message_that_fits(world: &Comm) {
    let (to, from) = ring(world);
    let mut random = fastrand::Rng::with_seed(5);
    let mut waiting: Vec<(usize, u32)> = (0..64).map(|number| (number, random.u32(0..3))).collect();
    let send = |&(number, tag)| world.isend(numbered(world.rank(), number), to, tag).unwrap();
    let sends: Vec<_> = waiting.iter().map(send).collect();
    world.sendrecv::<u8, u8>((&[], to, 9), (&mut [], from, 9)).unwrap();
    for (source, wanted) in patterns(from, 200) {
        let Some(oldest) = waiting.iter().position(|&(_, tag)| fits(wanted, tag)) else { continue };
        let ((number, tag), (got, status)) = (waiting.remove(oldest), world.recv_vec(source, wanted).unwrap());
        assert_eq!((status.source, status.tag), (from, tag));
        assert_same(&got, &numbered(from, number));
    }
    assert_eq!(waiting, []);
    sends.into_iter().for_each(|send| _ = send.wait().unwrap());
}

fn wildcards_never_take_a_collectives_messages(world: &Comm) {
    let anything = world.irecv(vec![0u64], Source::Any, Tag::Any).unwrap();
    let mut total = [1];
    world.allreduce_in_place(&mut total, Sum).unwrap();
    assert_eq!(total, [world.size()]);
    assert_eq!(anything.cancel().unwrap(), (vec![0], None));
}

fn probes_tell_of_a_message_and_leave_it(world: &Comm) {
    let (to, from) = ring(world);
    for (tag, len) in (0..).zip([0].into_iter().chain(LENGTHS)) {
        assert_eq!(world.try_probe(from, tag).unwrap(), None);
        world.barrier().unwrap();
        let send = world.isend(payload(world.rank(), 0, len), to, tag).unwrap();
        let status =
            if tag % 2 == 0 { world.probe(from, tag).unwrap() } else { until(|| world.try_probe(from, tag).unwrap()) };
        assert_eq!((status.source, status.tag, status.len_bytes), (from, tag, len));
        assert_eq!(world.probe(Source::Any, Tag::Any).unwrap(), status);
        assert_eq!(world.try_probe(to, tag).unwrap(), None);
        let (got, received) = world.recv_vec::<u64>(Source::Any, tag).unwrap();
        assert_eq!((received, received.count::<u64>()), (status, len / 8));
        assert_same(selvedge::bytemuck::cast_slice(&got), &payload(from, 0, len));
        send.wait().unwrap();
    }
}

fn a_message_of_another_type_is_an_error(world: &Comm) {
    let (to, from) = ring(world);
    let sends = [5, 5, 5, 4].map(|len| world.isend(vec![1u8; len], to, 0).unwrap());
    let errors = [
        world.recv(&mut [0u32; 2], from, 0).unwrap_err(),
        world.recv_vec::<u32>(from, 0).unwrap_err(),
        world.irecv(vec![0u32; 2], from, 0).unwrap().wait().unwrap_err().error,
    ];
    for error in errors {
        assert_eq!((error.kind(), error.culprit(), error.is_fatal()), (ErrorKind::Truncated, Some(from), false));
    }
    assert_eq!(world.recv_vec::<u32>(from, 0).unwrap().0, [0x0101_0101]);
    sends.into_iter().for_each(|send| _ = send.wait().unwrap());
}

/// Each sends more than the receiver will hold for it, so the later messages wait with their senders.
fn senders_that_run_ahead_lose_nothing(world: &Comm) {
    const COUNT: usize = 10_000;
    let message = |sender, number| payload(sender, number, [8, 200][number % 2]);
    if world.rank() > 0 {
        let sends: Vec<_> =
            (0..COUNT).map(|number| world.isend(message(world.rank(), number), 0, 0).unwrap()).collect();
        world.send::<u8>(&[], 0, 1).unwrap();
        return sends.into_iter().for_each(|send| _ = send.wait().unwrap());
    }
    (1..world.size()).for_each(|sender| _ = world.recv::<u8>(&mut [], sender, 1).unwrap());
    let post = |_| world.irecv(vec![0u8; 200], Source::Any, 0).unwrap();
    let mut counts = vec![0; world.size()];
    for receive in (0..COUNT * (world.size() - 1)).map(post).collect::<Vec<_>>() {
        let (got, status) = receive.wait().unwrap();
        assert_same(&got[..status.len_bytes], &message(status.source, counts[status.source]));
        counts[status.source] += 1;
    }
    assert!(counts[1..].iter().all(|&count| count == COUNT));
}

/// Starts 70,000 things and ends each in turn, with a few hundred in flight.
fn in_a_window<R>(mut start: impl FnMut(usize) -> R, mut end: impl FnMut(usize, R)) {
    let mut window = VecDeque::new();
    for first in (0..70_000).step_by(500) {
        window.extend((first..first + 500).map(|number| (number, start(number))));
        window.drain(..).for_each(|(number, started)| end(number, started));
    }
}

fn seventy_thousand_messages(world: &Comm) {
    let (to, from) = ring(world);
    let len = |number| if number % 331 == 0 { 40_000 } else { 8 + number % 50 };
    let start = |number| {
        let send = world.isend(payload(world.rank(), number, len(number)), to, 0).unwrap();
        (send, world.irecv(vec![0u8; len(number)], from, 0).unwrap())
    };
    in_a_window(start, |number, (send, receive)| {
        assert_same(&receive.wait().unwrap().0, &payload(from, number, len(number)));
        send.wait().unwrap();
    });
}

fn seventy_thousand_collectives(world: &Comm) {
    let start = |number| world.iallreduce_in_place(vec![number], Sum).unwrap();
    in_a_window(start, |number, sum| assert_eq!(sum.wait().unwrap(), [number * world.size()]));
}

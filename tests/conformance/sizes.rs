//! Messages on both sides of every limit arrive whole, whatever memory they are in and whichever side comes first.

use selvedge::{Buf, Comm, ErrorKind};

use crate::payload::{assert_same, payload};
use crate::support::transports;
use crate::{checks, ring};

const KIB: usize = 1 << 10;
/// Follows each receive's room, and must stay.
const GUARD: u8 = 0xa5;

#[test]
fn messages_of_every_size_arrive_whole() {
    for transport in transports() {
        transport.run(4, |job| check(job.world()));
    }
}

pub fn check(world: &Comm) {
    checks!(world;
        short_lengths,
        lengths_that_just_fill_a_packet,
        lengths_around_each_limit,
        lengths_around_the_devices_largest_message,
        shared_and_private_memory_mix,
        a_rank_sends_to_itself,
        a_message_too_long_for_its_receive_spoils_nothing_else,
    );
}

#[test]
fn the_eager_limit_changes_no_result() {
    for transport in transports() {
        for limit in ["0", "1MiB"] {
            transport.ranks(2).env("SELVEDGE_EAGER_LIMIT", limit).run(|job| {
                checks!(job.world(); short_lengths, lengths_that_just_fill_a_packet, lengths_around_each_limit);
                pass_round(job.world(), ring(job.world()), (60 * KIB - 96..60 * KIB).step_by(7), [Buf::new; 2]);
            });
        }
    }
}

type Allocate = fn(&Comm, usize) -> selvedge::Result<Buf<u8>>;

fn around(limits: &[usize]) -> impl Iterator<Item = usize> + Clone {
    limits.iter().flat_map(|limit| [limit - 1, *limit, limit + 1])
}

/// Sends a message of each length, first to receives that are posted and then to ones that are not. The memory is
/// lent, so that it can be of any kind, and starts at odd addresses.
fn pass_round<M: AsMut<[u8]>>(
    world: &Comm,
    (to, from): (usize, usize),
    lengths: impl Iterator<Item = usize> + Clone,
    [for_sends, for_receives]: [fn(&Comm, usize) -> selvedge::Result<M>; 2],
) {
    let total = lengths.clone().map(|len| len + 1).sum();
    let (mut out, mut back) = (for_sends(world, total).unwrap(), for_receives(world, total).unwrap());
    let guarded = |sender| {
        let messages = lengths.clone().map(|len| payload(sender, 0, len));
        messages.fold(Vec::new(), |mut all, message| {
            all.extend(message);
            all.push(GUARD);
            all
        })
    };
    let (out, back, expected) = (out.as_mut(), back.as_mut(), guarded(from));
    out.copy_from_slice(&guarded(world.rank()));
    for receives_first in [true, false] {
        back.fill(GUARD);
        selvedge::scope(|scope| {
            let (mut out, mut back) = (&*out, &mut *back);
            let mut send = |len: usize| world.isend(scope.lend(&out.split_off(..=len).unwrap()[..len]), to, 0).unwrap();
            let mut receive = |len| world.irecv(scope.lend_mut(back.split_off_mut(..=len).unwrap()), from, 0).unwrap();
            let (mut sends, mut receives) = (Vec::new(), Vec::new());
            if receives_first {
                receives.extend(lengths.clone().map(&mut receive));
                world.barrier().unwrap();
            }
            sends.extend(lengths.clone().map(&mut send));
            if !receives_first {
                // It travels behind the others, so they have all been heard of.
                world.sendrecv::<u8, u8>((&[], to, 1), (&mut [], from, 1)).unwrap();
                receives.extend(lengths.clone().map(&mut receive));
            }
            for (receive, len) in receives.into_iter().zip(lengths.clone()) {
                let (_, status) = receive.wait().unwrap();
                assert_eq!((status.source, status.tag, status.len_bytes), (from, 0, len));
            }
            sends.into_iter().for_each(|send| _ = send.wait().unwrap());
        });
        assert_same(back, &expected);
    }
}

fn plain(_: &Comm, len: usize) -> selvedge::Result<Vec<u8>> {
    Ok(vec![0; len])
}

fn short_lengths(world: &Comm) {
    pass_round(world, ring(world), 0..=260, [plain; 2]);
}

fn lengths_that_just_fill_a_packet(world: &Comm) {
    pass_round(world, ring(world), (4 * KIB - 96..4 * KIB).chain(16 * KIB - 96..16 * KIB), [plain; 2]);
    // Only a lone message fills one of tcp's.
    for len in around(&[60 * KIB - 64, 100 * KIB - 104, 100 * KIB - 64]) {
        pass_round(world, ring(world), [len].into_iter(), [plain; 2]);
    }
}

fn lengths_around_each_limit(world: &Comm) {
    let limits = [4, 8, 16, 32, 64, 128, 256, 512].map(|kib| kib * KIB);
    pass_round(world, ring(world), around(&limits).chain([1 << 20]), [plain; 2]);
}

fn lengths_around_the_devices_largest_message(world: &Comm) {
    pass_round(world, ring(world), [8 << 20, (8 << 20) + 1].into_iter(), [plain; 2]);
}

fn shared_and_private_memory_mix(world: &Comm) {
    let kinds: [Allocate; 2] = [Buf::new, Buf::shared];
    for kinds in kinds.into_iter().flat_map(|for_sends| kinds.map(|for_receives| [for_sends, for_receives])) {
        pass_round(world, ring(world), around(&[1, 4 * KIB, 256 * KIB]), kinds);
    }
}

fn a_rank_sends_to_itself(world: &Comm) {
    let lengths = around(&[1, 16, 16 * KIB, 512 * KIB]);
    pass_round(world, (world.rank(), world.rank()), lengths.clone(), [plain; 2]);
    pass_round(world, (world.rank(), world.rank()), lengths, [Buf::shared; 2]);
}

fn a_message_too_long_for_its_receive_spoils_nothing_else(world: &Comm) {
    let (to, from) = ring(world);
    let cases = [(8, 4), (1, 0), (3000, 2999), (200_000, 0), (200_000, 4), (1 << 20, 512 * KIB + 1)];
    for ((len, room), allocate) in
        cases.into_iter().flat_map(|case| [(case, Buf::new as Allocate), (case, Buf::shared)])
    {
        let mut long = allocate(world, len).unwrap();
        long.copy_from_slice(&payload(world.rank(), 0, len));
        let long = world.isend(long, to, 0).unwrap();
        let next = world.isend(payload(world.rank(), 1, 100), to, 0).unwrap();

        let mut back = vec![GUARD; len];
        let error = world.recv(&mut back[..room], from, 0).unwrap_err();
        assert_eq!((error.kind(), error.culprit(), error.is_fatal()), (ErrorKind::Truncated, Some(from), false));
        assert!(error.to_string().contains(&len.to_string()), "{error}");
        assert_same(&back[..room], &payload(from, 0, len)[..room]);
        assert_same(&back[room..], &vec![GUARD; len - room]);
        assert_same(&world.recv_vec(from, 0).unwrap().0, &payload(from, 1, 100));
        long.wait().unwrap();
        next.wait().unwrap();
    }
}

//! A receive may be dropped at any moment: its message goes to the next, in its sender's order.

use std::time::Duration;

use selvedge::{Comm, ErrorKind, Result, Source, Tag, scope};

use crate::job::{Job, Nodes, TRANSPORTS, compute};
use crate::world::{pattern, seeds};

const MESSAGES: u64 = 24;
const LONGEST: usize = 700_000;

fn message(number: u64) -> Vec<u8> {
    pattern(number, [0, 5, 900, 20_000, 70_000, LONGEST][number as usize % 6])
}

fn send_all(world: &Comm) -> Result<()> {
    let sends = Vec::from_iter((0..MESSAGES).map(|number| world.isend(message(number), 1, number as u32)));
    sends.into_iter().try_for_each(|send| Ok(send?.wait().map(drop)?))
}

/// Posts a few receives of any size, lets them get some way, and drops them in any order.
fn post_and_drop(world: &Comm, random: &mut fastrand::Rng) -> Result<()> {
    let mut lent = vec![0u8; LONGEST];
    scope(|scope| {
        let borrowing = random.bool().then(|| world.irecv(scope.lend_mut(&mut lent), 0, Tag::Any)).transpose()?;
        let mut receives = Vec::new();
        for _ in 0..random.u8(..4) {
            let tag = if random.bool() { Tag::Any } else { Tag::Is(random.u32(..MESSAGES as u32)) };
            receives.push(world.irecv(vec![0u8; [3, 30_000, LONGEST][random.usize(..3)]], Source::Any, tag)?);
        }
        for _ in 0..random.u8(..12) {
            world.progress();
            compute(Duration::ZERO);
        }
        random.shuffle(&mut receives);
        drop((receives, borrowing));
        Ok(())
    })
}

#[test]
fn no_message_is_lost_or_overtaken_whenever_receives_are_dropped() {
    for seed in seeds().take_while(|seed| seed * 5 < seeds().end) {
        let outcome = Job::new(seed, 2, TRANSPORTS[seed as usize % 2]).run(move |world| {
            if world.rank() == 0 {
                return send_all(world);
            }
            let mut random = fastrand::Rng::with_seed(seed);
            for number in 0..MESSAGES {
                (0..random.u8(..3)).try_for_each(|_| post_and_drop(world, &mut random))?;
                let (data, status) = world.recv_vec::<u8>(0, Tag::Any)?;
                assert!(u64::from(status.tag) == number && data == message(number), "message {number}: {status:?}");
            }
            Ok(())
        });
        outcome.assert_all_succeeded();
        assert_eq!(outcome.reports, [""; 0]);
    }
}

#[test]
fn a_receive_that_is_posted_gets_what_a_dropped_one_had_and_a_short_one_still_fails() {
    let outcome = Job::new(0, 1, Nodes::One).run(|world| {
        let (first, second) = (world.irecv(vec![0u8; 2], 0, 0)?, world.irecv(vec![0u8; 3], 0, 0)?);
        world.send(&[1u8, 2, 3, 4], 0, 0)?;
        drop(first);
        let failed = second.wait().unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffers), (ErrorKind::Truncated, vec![1, 2, 3]));
        assert_eq!(world.try_probe(0, 0)?, None);
        Ok(())
    });
    outcome.assert_all_succeeded();
}

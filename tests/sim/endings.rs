//! Ranks that fail, die, finish or leave never make another wait for ever, and lose nothing that they sent.

use selvedge_fabric::{Error, FailureKind, MatchKey, Rank, RequestId};

use crate::job::{Job, TRANSPORTS, compute};
use crate::span;
use crate::world::{World, pattern, seeds};

fn key(peer: usize) -> MatchKey {
    MatchKey { context: 0, tag: 0, peer: peer as Rank }
}

/// Every rank but the last waits for the next one, so only one of them waits for the last.
fn wait_in_a_chain(world: &mut World) -> Vec<RequestId> {
    (0..world.size() - 1).map(|rank| world.engines[rank].recv(key(rank + 1), span(&mut []))).collect()
}

fn assert_all_blame_the_last(world: &mut World, waits: Vec<RequestId>, kind: FailureKind) {
    // Asking after each is what makes it waited for.
    world.run_until(|world| {
        waits.iter().zip(&mut world.engines).map(|(&id, engine)| engine.is_done(id)).min() == Some(true)
    });
    for (rank, id) in waits.into_iter().enumerate() {
        let outcome = world.engines[rank].take(id);
        let Err(Error::Failed(failure)) = outcome else { panic!("seed {}: {outcome:?}", world.seed) };
        assert_eq!((failure.kind, failure.culprit as usize), (kind, world.size() - 1), "seed {}", world.seed);
    }
}

#[test]
fn the_cause_of_a_failure_reaches_every_rank() {
    for seed in seeds() {
        let mut world = World::any(seed);
        let (waits, last) = (wait_in_a_chain(&mut world), world.size() - 1);
        world.engines[last].fail(FailureKind::Aborted, last as Rank, "it asked to".into());
        assert_all_blame_the_last(&mut world, waits, FailureKind::Aborted);
    }
}

#[test]
fn a_rank_that_the_network_loses_is_blamed_by_all() {
    for seed in seeds().take(20) {
        let mut world = World::new(seed, 2 + seed as usize % 5, 1);
        let (waits, last) = (wait_in_a_chain(&mut world), world.size() - 1);
        world.network.kill(last as Rank);
        world.stopped[last] = true;
        assert_all_blame_the_last(&mut world, waits, FailureKind::Died);
    }
}

#[test]
fn waiting_for_a_rank_that_has_finished_is_an_error_for_that_wait_alone() {
    for seed in seeds().take(30) {
        let mut data = pattern(seed, 100);
        let mut world = World::any(seed);
        world.engines[1].drain();
        let waits = [
            world.engines[0].recv(key(1), span(&mut [])),
            world.engines[0].send(key(1), span(&mut data), true).unwrap(),
        ];
        for id in waits {
            world.run_until(|world| world.engines[0].is_done(id));
            assert_eq!(world.engines[0].take(id), Err(Error::PeerFinished(1)), "seed {seed}");
        }
        assert_eq!(world.engines[0].failure(), None);
    }
}

#[test]
fn what_a_rank_sent_before_it_left_still_arrives() {
    for seed in seeds() {
        let mut world = World::any(seed);
        let mut data: Vec<_> = (0..20).map(|label| pattern(label, world.any_len())).collect();
        let mut rooms: Vec<_> = data.iter().map(|data| vec![0; data.len()]).collect();
        let receives: Vec<_> = rooms.iter_mut().map(|room| world.engines[1].recv(key(0), span(room))).collect();
        for data in &mut data {
            world.engines[0].send(key(1), span(data), false);
        }
        world.engines[0].drain();
        world.run_until(|world| world.engines[0].is_drained());
        world.engines[0].leave();
        world.run_until(|world| world.engines[0].may_leave());
        assert!(world.engines[0].close());
        for id in receives {
            world.run_until(|world| world.engines[1].is_done(id));
            assert!(world.engines[1].take(id).is_ok(), "seed {seed}");
        }
        assert!(rooms == data, "seed {seed}");
    }
}

#[test]
fn a_panic_under_the_lock_closes_the_transports_before_it_unwinds_a_buffer_away() {
    for nodes in TRANSPORTS {
        let outcome = Job::new(0, 2, nodes).run(|world| {
            if world.rank() == 0 {
                return world.send(&vec![1u8; 4 << 20], 1, 0);
            }
            let (mut room, mut turns) = (vec![0; 4 << 20], 0..);
            let unwound = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                // SAFETY: it only starts a receive and waits.
                let mut engine = unsafe { selvedge::sim::worker(world) }.lock();
                engine.recv(key(0), span(&mut room));
                engine.wait_until(|_| turns.next() == Some(2) && std::panic::resume_unwind(Box::new(())));
            }));
            room.fill(9);
            compute(std::time::Duration::from_secs(2));
            assert!(unwound.is_err() && room.iter().all(|&byte| byte == 9));
            world.barrier()
        });
        let error = outcome.results[1].as_ref().unwrap_err();
        assert_eq!((error.kind(), error.culprit()), (selvedge::ErrorKind::Aborted, Some(1)), "{error}");
    }
}

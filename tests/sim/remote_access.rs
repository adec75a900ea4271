//! No byte lands in memory that was given back, nor is read from it, whatever ends a remote read or write midway.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use selvedge_fabric::{FailureKind, MatchKey, Rank, Task};

use crate::span;
use crate::steps::{AllAtOnce, Step};
use crate::world::{World, pattern, seeds};

const LEN: usize = 600_000;
const GIVEN_BACK: u8 = 0xdd;

/// Says when the engine has let go of a dropped request's memory.
struct Witness(Arc<AtomicBool>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn kills_timeouts_and_drops_in_mid_access_touch_nothing_that_was_given_back() {
    let mut interrupted = 0;
    for seed in seeds() {
        // Rank 0 receives from rank 1: by a read, or as a collective's step, which is written.
        let mut buffers = [vec![0; LEN], pattern(seed, LEN)];
        let mut tasks = [AllAtOnce::default(), AllAtOnce::default()];
        let mut world = World::with_remote_access(seed);
        let (is_step, victim, event) = (seed % 2 == 0, world.random.usize(..2), seed / 2 % 3);
        let requests = [0, 1].map(|rank| {
            let (key, bytes) = (MatchKey { context: 1, tag: 0, peer: 1 - rank as Rank }, span(&mut buffers[rank]));
            let (engine, task) = (&mut world.engines[rank], &mut tasks[rank]);
            task.signature = 1;
            task.steps.push(([Step::Recv(None), Step::Send][rank], key, bytes));
            match (is_step, rank) {
                // SAFETY: the task outlives the world.
                (true, _) => unsafe { engine.start_task(NonNull::from(task as &mut dyn Task)) },
                (false, 0) => engine.recv(key, bytes),
                (false, _) => engine.send(key, bytes, false).unwrap(),
            }
        });
        world.run_until(|world| world.network.is_in_mid_access() || world.engines[0].has_ended(requests[0]));
        interrupted += usize::from(world.network.is_in_mid_access());

        let released = Arc::new(AtomicBool::new(false));
        match event {
            0 => {
                world.network.kill(victim as Rank);
                world.stopped[victim] = true;
            }
            1 => {
                // Its peer is paused, and so neither answers nor stops its NIC.
                world.engines[victim].fail(FailureKind::TimedOut, victim as Rank, "it timed out".into());
                world.stopped[1 - victim] = true;
            }
            _ => world.engines[victim].abandon(requests[victim], Box::new(Witness(released.clone()))),
        }
        let mut back = [false; 2];
        while back != [true; 2] {
            for rank in 0..2 {
                let is_back = match event {
                    0 if rank == victim => true,
                    2 if rank == victim => released.load(Ordering::Relaxed),
                    _ => world.engines[rank].is_done(requests[rank]),
                };
                if is_back && !std::mem::replace(&mut back[rank], true) {
                    let succeeded = rank == 0 && victim == 1 && world.engines[0].take(requests[0]).is_ok();
                    assert!(!succeeded || buffers[0] == pattern(seed, LEN), "seed {seed}");
                    buffers[rank].fill(GIVEN_BACK);
                    world.stopped[1 - victim] = false;
                }
            }
            world.step();
        }
        (0..200).for_each(|_| world.step());
        assert!(buffers[0] == vec![GIVEN_BACK; LEN], "seed {seed}");
    }
    assert!(interrupted >= seeds().count() / 4, "only {interrupted} were in mid-access");
}

/// An early CTS names its message by tag and count alone.
#[test]
fn bulk_messages_of_one_tag_each_reach_their_own_receive() {
    for seed in seeds() {
        let mut data = Vec::from_iter((0..40).map(|label| pattern(label, [5000, 100, 5000, 9000][label as usize % 4])));
        let mut rooms = Vec::from_iter(data.iter().map(|data| vec![0; data.len()]));
        let mut tasks = [(); 2].map(|()| Vec::from_iter(data.iter().map(|_| AllAtOnce::default())));
        let mut world = World::new(seed, 2, 1);
        let (mut started, sends_percent) = ([Vec::new(), Vec::new()], world.random.u8(10..90));
        while started.iter().any(|started| started.len() < data.len()) {
            let rank = usize::from(world.random.u8(..100) < sends_percent);
            let next = started[rank].len();
            let Some(task) = tasks[rank].get_mut(next) else { continue };
            let (step, bytes) =
                if rank == 0 { (Step::Recv(None), &mut rooms[next]) } else { (Step::Send, &mut data[next]) };
            task.signature = 1;
            task.steps.push((step, MatchKey { context: 1, tag: 0, peer: 1 - rank as Rank }, span(bytes)));
            // SAFETY: the task outlives the world.
            started[rank].push(unsafe { world.engines[rank].start_task(NonNull::from(task as &mut dyn Task)) });
            (0..world.random.usize(..6)).for_each(|_| world.step());
        }
        world.run_until(|world| !world.engines.iter().any(|engine| engine.has_pending()));
        assert!(started[0].iter().all(|&id| world.engines[0].take(id).is_ok()) && rooms == data, "seed {seed}");
    }
}
